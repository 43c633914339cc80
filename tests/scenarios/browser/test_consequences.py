"""What would erase work or run it again says how much, and asks."""

import pytest
from playwright.sync_api import expect

from shardq.v1.admin_service_pb2 import OPERATION_STATE_STOPPED
from tests.router.console.scenes import failed_chain, kill, spawn, task_step
from tests.scenarios.browser.controls import ask, button
from tests.support.stubs import fails_with, seconds, settlement
from tests.support.waiting import eventually


def test_a_cancel_says_when_the_task_is_erased(api, queue, page):
    kill(api, queue, 1, "no")
    for retention, words in (3600, "revived for 1h, and is then erased"), (0, "erased at once"):
        api.configure(queue, retention=seconds(retention))
        page.goto(f"/task?queue={queue}&key=k0")
        expect(ask(page, "Cancel")).to_contain_text(words)


def test_a_bulk_cancel_says_when_its_tasks_are_erased(api, queue, page):
    kill(api, queue, 2, "no")
    for retention, words in (3600, "revived for 1h, and are then erased"), (0, "erased at once"):
        api.configure(queue, retention=seconds(retention))
        page.goto(f"/tasks?queue={queue}")
        button(page, "Cancel…").click()
        expect(page.locator("form", has=button(page, "Cancel them"))).to_contain_text(words)


def test_erasing_a_tenant_names_its_chains_also_when_no_task_is_left(api, queue, page):
    api.configure(queue, retention=seconds(0))
    api.chain("Start", queue, tenant=queue, steps=[{"queue": queue}])
    api.settle(api.pull_one(queue), "fail", permanent=True)
    api.operate("DeleteTasks", filter={"queue": queue})
    page.goto(f"/tasks?tenant={queue}")
    button(page, "Delete…").click()
    question = page.locator("form", has=button(page, "Delete them"))
    expect(question).to_contain_text("the tenant's chains")
    button(page, "Delete them").click()
    expect(page.locator("#head .badge")).to_have_text("done")
    with fails_with("NOT_FOUND"):
        api.chain("Get", queue)


def test_a_revival_counts_the_steps_that_run_again(api, queue, page):
    api.enqueue(queue, "k")
    spawn(api, queue, [task_step(f"{n}:part", f"{queue}.part") for n in range(5)])
    parts = api.pull_exactly(f"{queue}.part", 5)
    api.complete_all(parts[:3])
    api.settle_all([settlement(task, "fail", permanent=True) for task in parts[3:]])
    api.settle(api.pull_one(queue), "fail", permanent=True)
    page.goto(f"/task?queue={queue}&key=k")
    expect(ask(page, "Revive")).to_contain_text("kept (3). Those that failed or were cancelled (2)")
    expect(page.locator(".ask[open]")).not_to_contain_text("do not retry")
    button(page, "Revive the workflow").click()
    expect(page.get_by_role("status")).to_have_text("The task was revived.")

    failed_chain(api, f"{queue}.chain", queue)
    page.goto(f"/chain?id={queue}")
    page.get_by_role("link", name="boot").click()
    expect(ask(page, "Revive")).to_contain_text("the later steps (1) run too")


@pytest.mark.timeout(400)
def test_only_a_count_that_has_reached_its_end_can_be_confirmed(crowded, open_page):
    def stopped_early():
        begun = crowded.api.call("DeleteTasks", filter={"queue": "orders"}, dry_run=True).operation
        crowded.api.call("StopOperation", id=begun.id)
        return crowded.api.finished(begun).state == OPERATION_STATE_STOPPED and begun

    count = eventually(stopped_early, 120)
    page = open_page(crowded.http)
    page.goto(f"/operation?id={count.id}")
    expect(button(page, "Count again")).to_be_visible()
    expect(button(page, "Delete them")).to_have_count(0)
    page.goto("/tasks?queue=orders&key=order-7-34999")
    button(page, "Delete…").click()
    question = page.locator("form", has=button(page, "Delete them"))
    expect(question).to_contain_text("9 tasks will be erased for good", timeout=120_000)
    expect(question).to_contain_text("a refund. Tasks that")


@pytest.mark.timeout(400)
def test_an_idle_expiry_counts_350_000_tasks(crowded, open_page):
    page = open_page(crowded.http)
    page.goto("/queue?name=orders")
    page.get_by_label("Delete the queue if unconsumed for").fill("7d")
    button(page, "Save settings").click()
    expect(page.locator(".draft .note")).to_contain_text("deletes orders with its 350,000 tasks")


def test_a_tenant_shows_its_breaker_and_is_reset(api, queue, page, screenshots):
    limits = {"weight": 3, "breaker": {"min_attempts": 2, "open_for": seconds(3600)}}
    api.call("UpdateTenant", queue=queue, tenant="acme", limits=limits)
    api.fill(queue, 12, tenant="acme")
    failing = api.pull_exactly(queue, 9)
    api.settle_all([settlement(task, "fail", retry_delay=seconds(0)) for task in failing])
    page.goto(f"/tenants?queue={queue}")
    page.get_by_role("link", name="breaker", exact=True).click()
    expect(page.locator("#breaker")).to_contain_text("its breaker holds them back")
    expect(page.get_by_label("Failure ratio")).to_have_attribute("placeholder", "0.5 when on")

    expect(ask(page, "Reset")).to_contain_text("It loses 2 settings of its own")
    page.screenshot(path=screenshots / "tenant-reset-question.png")
    button(page, "Drop its own limits").click()
    expect(page.get_by_label("Weight")).to_be_empty()
    api.pull_exactly(queue, 12)
