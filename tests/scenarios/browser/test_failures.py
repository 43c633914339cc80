"""What failed, as Dead, a chain's card and the charts tell it."""

import re
from concurrent.futures import ThreadPoolExecutor

from playwright.sync_api import expect

import shardq
from tests.router.console.scenes import kill_each, spawn, task_step
from tests.scenarios.browser.controls import button
from tests.sdk.conftest import gate
from tests.support.stubs import seconds
from tests.support.waiting import eventually

__all__ = ["gate"]


def redrive(page, row, count):
    button(row, "Redrive…").click()
    expect(page.locator("#matched")).to_have_text(str(count))
    button(page, "Redrive them").click()
    expect(page.locator("#head .badge")).to_have_text("done")


def test_errors_that_differ_in_a_code_or_a_name_are_redriven_apart(api, queue, page):
    pairs = ["HTTP/1.1 503", "HTTP/1.1 400", "Error code: 429", "Error code: 401"]
    pairs += ["SMTP 550", "SMTP 421", "s3 is down", "auth0 is down"]
    kill_each(api, queue, [f"{error} for order {number}" for error in pairs for number in (7, 81)])
    page.goto(f"/dead?queue={queue}")
    rows = page.locator("tbody tr")
    assert {*rows.locator("code").all_text_contents()} == {f"{it} for order *" for it in pairs}
    redrive(page, rows.filter(has_text="HTTP/1.1 503"), 2)
    assert api.stats(queue).dead == 14


def test_dead_lists_a_workflow_once_and_its_button_charges_once(
    make_cluster, open_page, gate, screenshots
):
    cluster, charged = make_cluster(shards=2), []
    api, page = cluster.api, open_page(cluster.http)
    api.configure("charge", max_attempts=1)
    with shardq.Client(cluster.target) as client, ThreadPoolExecutor(1) as threads:
        worker = shardq.Worker(client)

        @worker.task("charge")
        def charge(number: int) -> None:
            if not gate.is_set():
                raise ConnectionError(f"no answer for order {number}")
            charged.append(number)

        @worker.workflow("pay")
        async def pay(flow: shardq.Flow, number: int) -> None:
            await flow.run(charge.options(key=f"charge-{number}"), number)

        @worker.workflow("order")
        async def order(flow: shardq.Flow, number: int) -> None:
            await flow.run(pay, number)

        for number in range(20):
            order.options(key=f"order-{number}").enqueue(number)
        threads.submit(worker.run)
        try:
            eventually(lambda: api.stats("order").dead == 20, 60)
            page.goto("/dead")
            expect(page.locator("#dead header")).to_contain_text("20 dead tasks")
            row = page.locator("tbody tr")
            expect(row).to_contain_text(["20 workflows. The example\u2019s step 1:charge failed."])
            expect(row.locator("[data-label='Do not retry']")).to_have_text("0")
            page.screenshot(path=screenshots / "dead-workflows.png")
            gate.set()
            redrive(page, row, 20)
            eventually(lambda: api.stats("order").done == 20, 60)
        finally:
            worker.stop()
    assert sorted(charged) == list(range(20))
    page.goto("/dead")
    expect(page.locator(".empty")).to_have_text("No dead tasks.")


def test_a_step_whose_workflow_lives_is_listed_apart(api, queue, page):
    api.enqueue(queue, "order")
    spawn(api, queue, [task_step("1:mail", queue)], until_events=2)
    api.settle(api.pull_one(queue), "fail", error="bounced", permanent=True)
    kill_each(api, queue, ["bounced"] * 2)
    page.goto(f"/dead?queue={queue}")
    expect(page.locator("[data-label=Tasks]")).to_have_text(["2", "1"])
    redrive(page, page.locator("tbody tr").filter(has_text="step 1:mail of order"), 1)
    assert api.stats(queue).dead == 2


def test_a_step_that_is_cancelled_between_retries_was_cancelled(api, queue, page):
    api.chain("Start", queue, steps=[{"name": "boot", "queue": queue}])
    api.settle(task := api.pull_one(queue), "fail", error="no capacity", retry_delay=seconds(3600))
    api.cancel(queue, task.key, group=task.group)
    page.goto(f"/chain?id={queue}")
    expect(page.locator("#cause")).to_have_text("Step boot was cancelled or deleted.")
    expect(page.locator("#step-1")).to_contain_text("An earlier attempt")
    page.goto(f"/chains?id={queue}")
    expect(page.locator("[data-label=Error]")).to_have_text(["step boot was cancelled or deleted"])


def test_the_charts_of_a_new_cluster_show_counts_and_the_peak(make_cluster, open_page, screenshots):
    cluster = make_cluster(shards=1)
    api, page = cluster.api, open_page(cluster.http)
    api.fill("mail", 300)
    *sent, first, second = api.pull_exactly("mail", 300)
    api.complete_all(sent)
    for task in first, second:
        api.settle(task, "fail", permanent=True)
    page.goto("/queue?name=mail")
    captions, failed = page.locator(".chart svg").first, page.locator("[data-measure=failed] b")
    expect(failed).to_have_text("2")
    expect(page.locator("[data-measure=peak] b")).to_have_text("300")
    expect(captions).to_contain_text(re.compile(r"\dm ago"))
    expect(page.locator("rect.unknown")).to_have_count(0)

    kill_each(api, "mail", ["bounced"], "later")
    expect(failed).to_have_text("3")
    page.screenshot(path=screenshots / "charts-new.png")
