"""Why a task waits, on its page and its queue's, and what a worker or a tenant has."""

import pytest
from playwright.sync_api import expect

import shardq
from shardq_cluster.config.placement import wanted_owners
from shardq_cluster.format.identity import slot_for
from shardq_cluster.security.tokens import digest_of
from tests.router.access.files import SECRET
from tests.router.console.scenes import HTML, spawn, task_step
from tests.router.console.visitor import Visitor
from tests.scenarios.browser.controls import button, log_in
from tests.scenarios.browser.test_looks import OUT_OF_REACH, SCREENS
from tests.sdk.conftest import client, gate, start, worker
from tests.support.stubs import seconds
from tests.support.waiting import eventually

__all__ = ["client", "gate", "start", "worker"]

pytestmark = pytest.mark.timeout(400)


def follow(page, name):
    with page.expect_navigation():
        page.locator("#why").get_by_role("link", name=name, exact=True).last.click()


def test_the_links_lead_from_a_stuck_workflow_to_each_way_out(api, queue, page, worker, start):
    charges = f"{queue}.charge"

    @worker.task(charges)
    def charge() -> None: ...

    @worker.workflow(queue)
    async def order(flow: shardq.Flow) -> None:
        await flow.run(charge.options(group="card"))

    api.enqueue(charges, HTML, group="card")
    api.settle(api.pull_one(charges), "fail", error=HTML, permanent=True, uncaught=True)
    api.call("UpdateTenant", queue=charges, tenant="acme", limits={"paused": True})
    api.configure(charges, paused=True)
    order.options(key="k", tenant="acme").enqueue()
    address, reasons = f"/task?queue={queue}&key=k", page.locator("#why .badge")
    page.goto(address)
    expect(reasons).to_have_text(["no consumer"])
    start(worker)

    for reason, way in ("queue paused", "The queue"), ("tenant paused", "The tenant"):
        expect(reasons).to_have_text(["steps", reason])
        follow(page, way)
        button(page, "Resume").click()
        expect(button(page, "Pause")).to_be_visible()
        page.goto(address)
    expect(reasons).to_have_text(["steps", "group", "dead"])
    expect(page.locator("#why")).to_contain_text(HTML)
    follow(page, "The one in front")
    expect(page.get_by_role("heading", level=1)).to_have_text(HTML)
    api.cancel(charges, HTML, group="card")
    page.goto(address)
    expect(page.locator("#head .badge")).to_have_text("done")
    expect(page.locator("#why")).to_have_count(0)


def test_workflows_that_wait_by_design_do_not_hide_those_that_are_stuck(
    api, queue, page, client, worker, start
):
    ship = client.declare(f"{queue}.ship", int, returns=int)

    @worker.workflow(queue)
    async def order(flow: shardq.Flow, needs_approval: bool) -> None:
        if needs_approval:
            await flow.signal("approve")
        await flow.any(flow.run(ship, 81), flow.signal("stop"))

    start(worker)
    for _ in range(60):
        order.enqueue(True)
    eventually(lambda: api.stats(queue).parked == 60, 60)
    order.enqueue(False)
    page.goto(f"/queue?name={queue}")
    expect(page.locator("#why .badge")).to_have_text(["signal", "signal", "no consumer"])
    expect(page.locator("#why")).to_contain_text(f"nothing consumes the queue {queue}.ship")


def test_a_queue_of_350_000_tasks_is_explained_and_its_tasks_counted(crowded, open_page):
    page = open_page(crowded.http)
    page.goto("/task?queue=orders&key=order-8&group=customer-81")
    expect(page.locator("#why .badge")).to_have_text(["not due"])
    page.goto("/tenants?queue=orders")
    expect(page.locator("[data-label=Pending]")).to_have_text(["350,000"])


def test_a_workers_task_is_found_behind_350_000_others(crowded, open_page):
    crowded.api.enqueue("reports", "annual")
    task = crowded.api.pull_one("reports", worker="host-2:388", lease=seconds(600))
    page = open_page(crowded.http)
    page.goto("/worker?name=host-2:388")
    expect(page.locator("tbody a.name")).to_have_text(["annual"])
    crowded.api.settle(task)


def test_run_now_leaves_the_first_of_501_due_tasks_first(cluster, api, queue, page, worker, start):
    ran = []
    worker.handler(queue, concurrency=1)(lambda task: ran.append(task.key))
    api.enqueue(queue, "first")
    # Only one shard's tasks have an order.
    owners = wanted_owners(dict.fromkeys(cluster.brokers, 1))
    keys = [
        key for key in map(str, range(3000)) if owners[slot_for(key)] == owners[slot_for("first")]
    ]
    api.enqueue_all([{"queue": queue, "key": key} for key in keys[:500]])
    page.goto(f"/task?queue={queue}&key=first")
    button(page, "Run now").click()
    expect(page.locator("#notice")).to_have_text("The task was already due, so it keeps its place.")
    start(worker)
    assert eventually(lambda: ran)[0] == "first"


def test_a_worker_leads_to_its_tasks_and_their_progress(api, queue, page, client, start, gate):
    worker = shardq.Worker(client, name=f"{queue}:1")

    @worker.task(queue, concurrency=2)
    def export() -> None:
        shardq.current_task().report_progress({"done": 62, "total": 100})
        gate.wait()

    api.enqueue(queue, "of another")
    api.pull_one(queue, worker="other", lease=seconds(600))
    for key in "ab":
        export.options(key=key).enqueue()
    start(worker)
    page.goto(f"/workers?queue={queue}")
    page.get_by_role("link", name=f"{queue}:1").click()
    expect(page.locator("tbody a.name")).to_have_text(["a", "b"])
    expect(page.locator("[data-label=Progress]")).to_contain_text(["62%", "62%"])
    gate.set()
    expect(page.locator(".empty")).to_contain_text("No task is leased")


def test_tasks_without_a_tenant_have_a_row(api, queue, page):
    api.fill(queue, 5000)
    api.settle(api.pull_one(queue), "fail", permanent=True)
    api.pull_one(queue, lease=seconds(600))
    api.fill(queue, 5, "of-acme", tenant="acme", group="g")
    page.goto(f"/tenants?queue={queue}")
    expect(page.locator("tbody a.name")).to_have_text(["Tasks without a tenant", "acme"])
    expect(page.locator("tbody tr").first.locator("[data-label].number")).to_contain_text(
        ["4,998", "s", "4,998", "1", "1"]
    )
    expect(button(page, "Pause")).to_have_count(1)
    page.locator("[data-label=Dead] a").first.click()
    expect(page.locator("tbody a.name")).to_have_count(1)


def stuck_shop(api):
    api.enqueue("shop.charge", "refund-17", group="card-81")
    declined = {"error": "card declined", "permanent": True, "uncaught": True}
    api.settle(api.pull_one("shop.charge"), "fail", **declined)
    steps = {
        "order-81": task_step("1:charge", "shop.charge", group="card-81"),
        "order-82": task_step("1:audit", "ledger"),
        "order-83": task_step("1:ship", "shop.ship"),
    }
    for key, step in steps.items():
        api.enqueue("shop.order", key)
        spawn(api, "shop.order", [step], f"step {step['name']!r}")
    api.settle(api.pull_one("shop.ship"), "fail", error="HTTP 503 from the carrier", permanent=True)
    api.settle(api.pull_one("shop.order"), "fail", error="StepFailed: HTTP 503", permanent=True)
    api.fill("shop.charge", 3, "export-")
    for task in api.pull_exactly("shop.charge", 2, worker="host-1:412", lease=seconds(600)):
        api.settle(task, "extend", progress=b'{"done": 62, "total": 100}')
    api.configure("shop.charge", max_leased=2)
    api.call("UpdateTenant", queue="shop.charge", tenant="acme", limits={"paused": True})
    api.enqueue("shop.charge", "invoice-7", tenant="acme")


def test_a_token_that_reads_sees_as_far_as_its_queues(make_cluster, open_page, screenshots):
    cluster = make_cluster(shards=1, extra=SECRET)
    stuck_shop(cluster.api)
    cluster.extra += f"[[tokens]]\nname = 'r'\nsha256 = '{digest_of('r')}'\nread = ['shop.*']\n"
    cluster.write_config()
    eventually(lambda: Visitor(cluster.http).get("/").address.startswith("/login"))
    page = open_page(cluster.http)
    page.goto("/")
    log_in(page, "r")
    pages = {
        "workflow": ("/task?queue=shop.order&key=order-81", "'refund-17' is dead (card declined)"),
        "hidden": ("/task?queue=shop.order&key=order-82", "ledger, to which this token has no"),
        "queue": ("/queue?name=shop.charge", "is at its max_leased of 2"),
        "worker": ("/worker?name=host-1:412&queue=shop.charge", "62%"),
        "tenants": ("/tenants?queue=shop.charge", "Tasks without a tenant"),
        "dead": ("/dead?queue=shop.ship", "step 1:ship of order-83"),
    }
    for name, (address, words) in pages.items():
        page.goto(address)
        expect(page.locator("main")).to_contain_text(words)
        expect(page.locator("main").get_by_role("button")).to_have_count(0)
        for href in page.locator("main a[href^='/']").evaluate_all("all => all.map(a => a.href)"):
            assert page.request.get(href).status == 200, href
        for (screen, size), colours in zip(SCREENS.items(), ["light", "dark"], strict=True):
            page.set_viewport_size(size)
            page.emulate_media(color_scheme=colours)
            page.screenshot(path=screenshots / "reader" / f"{name}-{screen}.png", full_page=True)
            assert not page.evaluate(OUT_OF_REACH), name
