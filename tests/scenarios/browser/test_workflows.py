"""Signalling, resetting and tracing workflows that a real worker runs."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

import shardq
from shardq.v1.chain_service_pb2 import StartChainRequest
from tests.router.console.scenes import HTML, spawn, task_step
from tests.scenarios.browser.controls import ask, button
from tests.support.waiting import eventually


@pytest.fixture
def order(cluster, api, queue, page):
    """Opens a workflow that has charged and shipped, and waits. Gives the steps that have run."""
    ran = []
    with shardq.Client(cluster.target) as client, ThreadPoolExecutor(1) as threads:
        worker = shardq.Worker(client)

        @worker.task(f"{queue}.charge")
        def charge() -> None:
            ran.append("charge")

        @worker.task(f"{queue}.ship")
        def ship() -> None:
            ran.append("ship")

        @worker.workflow(queue)
        async def job(flow: shardq.Flow) -> None:
            await flow.run(charge)
            await flow.run(ship)
            await flow.any(flow.signal("reject"), flow.signal("approve", data_type=int))

        job.options(key="k").enqueue()
        threads.submit(worker.run)
        try:
            eventually(lambda: api.get(queue, "k").flow.awaited_signals)
            page.goto(f"/task?queue={queue}&key=k")
            yield ran
        finally:
            worker.stop()


def test_a_signal_is_chosen_checked_and_shown(api, queue, page, order, screenshots):
    question = ask(page, "Signal")
    expect(question.get_by_role("radio")).to_have_count(2)
    expect(question.locator(":checked")).to_have_count(0)
    button(question, "Send the signal").click()
    expect(page.locator("#mistake")).to_contain_text("name is required")

    question.get_by_label("another name").fill("aprove")
    question.get_by_label("Data").fill("looks fine")
    button(question, "Send the signal").click()
    expect(page.locator("#mistake")).to_contain_text("is not JSON")
    question.get_by_label("Data").fill('"looks fine"')
    button(question, "Send the signal").click()
    expect(question).to_contain_text("It may never ask for 'aprove'")
    page.screenshot(path=screenshots / "signal-question.png")
    assert api.get(queue, "k").flow.steps == 2

    question.get_by_label("another name").clear()
    question.get_by_label("approve").check()
    button(question, "Send the signal anyway").click()
    expect(page.locator("#set-aside")).to_contain_text("could not use 1 signal")
    expect(page.locator(".card").last).to_contain_text("signal set aside")
    expect(page.locator(".card pre")).to_have_text(['"looks fine"'])

    expect(ask(page, "Signal").get_by_label("Data")).to_be_empty()
    question.get_by_label("approve").check()
    question.get_by_label("Data").fill("81")
    button(question, "Send the signal").click()
    expect(page.locator("#head .badge")).to_have_text("done")
    page.get_by_role("link", name="List all").click()
    expect(page.locator("tbody pre")).to_have_text(['"looks fine"', "81"])


def test_a_signals_choices_arrive_in_a_question_that_was_opened_between_turns(api, queue, page):
    api.enqueue(queue, "k")
    spawn(api, queue, [], until_events=1, signals=["start"])
    api.signal(queue, "k", name="start")
    page.goto(f"/task?queue={queue}&key=k")
    question = ask(page, "Signal")
    expect(question).to_contain_text("It waits for no signal")
    question.get_by_label("Data").fill("81")

    spawn(api, queue, [], until_events=2, signals=["reject", "approve"])
    question.get_by_label("approve").check()
    button(question, "Send the signal").click()
    expect(page.locator(".card").last).to_contain_text("approve")
    expect(page.locator(".card pre")).to_have_text(["81"])


def test_a_reset_lists_what_may_run_again_and_runs_it_once(api, queue, page, order):
    page.locator(".card").last.get_by_role("link", name="Reset to here…").click()
    expect(page.locator("#again")).to_contain_text("1 step that succeeded")
    expect(page.locator("tbody a.name")).to_contain_text(["ship"])
    stale = page.context.new_page()
    stale.goto(page.url)
    assert order == ["charge", "ship"]

    # The notice goes as soon as the workflow moves on.
    api.configure(queue, paused=True)
    button(page, "Reset the workflow").click()
    expect(page.get_by_role("status")).to_have_text("The workflow was reset.")
    api.configure(queue, paused=False)
    eventually(lambda: len(order) == 3)
    with stale.expect_response(lambda answer: answer.request.method == "POST"):
        button(stale, "Reset the workflow").click()
    page.reload()
    expect(page.locator("#why")).to_contain_text("approve")
    assert order == ["charge", "ship", "ship"]


def test_a_failure_shows_however_many_stages_follow_it(api, queue, page):
    api.enqueue(queue, "k")
    spawn(api, queue, [task_step("1:book", f"{queue}.book")])
    api.settle(api.pull_one(f"{queue}.book"), "fail", error="no seats", permanent=True)
    for _ in range(70):
        api.signal(queue, "k", name="tick", data=HTML.encode())
    page.goto(f"/task?queue={queue}&key=k")
    expect(page.locator("#earlier")).to_contain_text("left out")
    expect(page.locator(".card").first).to_contain_text("no seats")
    expect(page.locator(".card pre").last).to_have_text(HTML)


def test_a_step_and_its_child_chain_link_to_each_other(api, queue, page):
    api.chain("Start", f"{queue}-order", steps=[{"name": "provision", "queue": queue}])
    child = StartChainRequest(
        id=f"{queue}-disk",
        resource=queue,
        steps=[{"queue": f"{queue}.disk"}],
        parent_lease_token=api.pull_one(queue).lease_token,
    )
    api.chains.StartChain(child, timeout=60)
    title = page.get_by_role("heading", level=1)
    page.goto(f"/chain?id={queue}-order")
    page.get_by_role("link", name=child.id).click()
    expect(title).to_have_text(child.id)
    page.get_by_role("link", name="provision").click()
    page.locator("#timeline").get_by_role("link", name=child.id).click()
    expect(title).to_have_text(child.id)
    page.get_by_role("link", name=f"{queue}-order").click()
    expect(title).to_have_text(f"{queue}-order")
