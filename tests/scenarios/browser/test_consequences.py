"""What would erase work or run it again says how much, and asks."""

from playwright.sync_api import expect

from tests.router.console.scenes import failed_chain, kill, spawn, task_step
from tests.scenarios.browser.controls import ask, button
from tests.support.stubs import seconds, settlement


def test_a_cancel_says_when_the_task_is_erased(api, queue, page):
    kill(api, queue, 1, "no")
    for retention, words in (3600, "revived for 1h, and is then erased"), (0, "erased at once"):
        api.configure(queue, retention=seconds(retention))
        page.goto(f"/task?queue={queue}&key=k0")
        expect(ask(page, "Cancel")).to_contain_text(words)


def test_a_revival_counts_the_steps_that_run_again(api, queue, page):
    api.enqueue(queue, "k")
    spawn(api, queue, [task_step(f"{n}:part", f"{queue}.part") for n in range(5)])
    parts = api.pull_exactly(f"{queue}.part", 5)
    api.complete_all(parts[:3])
    api.settle_all([settlement(task, "fail", permanent=True) for task in parts[3:]])
    api.settle(api.pull_one(queue), "fail", permanent=True)
    page.goto(f"/task?queue={queue}&key=k")
    expect(ask(page, "Revive")).to_contain_text("kept (3). Those that failed or were cancelled (2)")
    button(page, "Revive the workflow").click()
    expect(page.get_by_role("status")).to_have_text("The task was revived.")

    failed_chain(api, f"{queue}.chain", queue)
    page.goto(f"/chain?id={queue}")
    page.get_by_role("link", name="boot").click()
    expect(ask(page, "Revive")).to_contain_text("the later steps (1) run too")


def test_only_a_count_that_has_reached_its_end_can_be_confirmed(crowded, open_page):
    count = crowded.api.call("DeleteTasks", filter={"queue": "orders"}, dry_run=True).operation
    crowded.api.call("StopOperation", id=count.id)
    page = open_page(crowded.http)
    page.goto(f"/operation?id={count.id}")
    expect(button(page, "Count again")).to_be_visible()
    expect(button(page, "Delete them")).to_have_count(0)
    page.goto("/tasks?queue=orders&key=order-7-34999")
    button(page, "Delete…").click()
    question = page.locator("form", has=button(page, "Delete them"))
    expect(question).to_contain_text("9 tasks will be erased for good", timeout=120_000)
    expect(question).to_contain_text("its workflow. Tasks that")


def test_a_tenant_shows_its_breaker_and_is_reset(api, queue, page, screenshots):
    limits = {"weight": 3, "breaker": {"min_attempts": 2, "open_for": seconds(3600)}}
    api.call("UpdateTenant", queue=queue, tenant="acme", limits=limits)
    api.fill(queue, 12, tenant="acme")
    failing = api.pull_exactly(queue, 9)
    api.settle_all([settlement(task, "fail", retry_delay=seconds(0)) for task in failing])
    page.goto(f"/tenants?queue={queue}")
    page.get_by_role("link", name="breaker", exact=True).click()
    expect(page.locator("#breaker")).to_contain_text("its breaker holds them back")

    expect(ask(page, "Reset")).to_contain_text("It loses 2 settings of its own")
    page.screenshot(path=screenshots / "tenant-reset-question.png")
    button(page, "Drop its own limits").click()
    expect(page.get_by_label("Weight")).to_be_empty()
    api.pull_exactly(queue, 12)
