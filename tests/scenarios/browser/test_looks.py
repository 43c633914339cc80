"""Opens every page in four ways and four scenes, and leaves the pictures in build/screenshots."""

import pytest
from playwright.sync_api import expect

from shardq_cluster.security.tokens import digest_of
from shardq_router.http.console.routes import PAGES
from tests.router.access.files import SECRET
from tests.router.console.visitor import Visitor
from tests.scenarios.browser.controls import log_in
from tests.scenarios.browser.shop import LONG, LONG_TEXT, add_long_names, open_shop
from tests.support.waiting import eventually

# Each test takes some 80 pictures.
pytestmark = pytest.mark.timeout(400)

LISTS = ["/", "/tasks", "/dead", "/chains", "/schedules", "/workers", "/operations", "/cluster"]
EVERYDAY = {
    **{path[1:] or "queues": path for path in LISTS},
    "tasks": "/tasks?queue=billing.charges",
    "cancelled": "/tasks?queue=thumbnails&state=cancelled",
    "queue": "/queue?name=billing.charges",
    "tenants": "/tenants?queue=hooks",
    "tenant": "/tenant?queue=hooks&tenant=acme",
    "task": "/task?queue=billing.charges&key=invoice-7001",
    "worker": "/worker",
    "running": "/task?queue=exports&key=export-77",
    "workflow": "/task?queue=order&key=order-81",
    "steps": "/steps?queue=order&key=order-81&prefix=4.&state=dead",
    "reset": "/steps?queue=order&key=order-81&reset=2:reserve",
    "enqueue": "/enqueue?queue=hooks",
    "chain": "/chain?id=order-4117&resource=server-81",
    "waiting": "/chain?id=order-4119&resource=server-81",
    "unknown": "/no/such/page",
}
WITH_LONG_NAMES = {
    **{path[1:] or "queues": path for path in LISTS[:-1]},
    "tasks": f"/tasks?queue={LONG}",
    "queue": f"/queue?name={LONG}",
    "tenants": f"/tenants?queue={LONG}",
    "tenant": f"/tenant?queue={LONG}&tenant={LONG}",
    "workflow": f"/task?queue={LONG}&key={LONG_TEXT}&group={LONG_TEXT}",
    "steps": f"/steps?queue={LONG}&key={LONG_TEXT}&group={LONG_TEXT}",
    "chain": f"/chain?id={LONG_TEXT}&resource={LONG}",
}
SCREENS = {"desktop": {"width": 1280, "height": 720}, "phone": {"width": 375, "height": 720}}
# Whatever sticks out of the screen or of its table, and any cell that a phone hides.
OUT_OF_REACH = """() => [
  document.documentElement.scrollWidth > innerWidth && "the page",
  ...[...document.querySelectorAll(".scroll")]
    .map((table) => table.scrollWidth > table.clientWidth && "a table"),
  ...[...document.querySelectorAll("td")].map((cell) => innerWidth < 400
    && (!cell.checkVisibility() || cell.scrollWidth > cell.clientWidth) && cell.textContent.trim()),
].filter(Boolean)"""


@pytest.fixture
def look_at(open_page, screenshots):
    def look_at(cluster, scene, pages, token=""):
        page, faults = open_page(cluster.http), {}
        if token:
            page.goto("/login")
            log_in(page, token)
        for name, path in pages.items():
            status = page.goto(path).status
            assert status == (404 if name == "unknown" else 200) or scene == "outage", name
            expect(page.get_by_role("heading", level=1)).to_be_visible()
            if scene == "reader":
                expect(page.locator("main form[method=post], [href*='reset=']")).to_have_count(0)
            if scene == "outage":
                expect(page.locator("#missing")).to_contain_text("shard b is out of reach")
            for screen, size in SCREENS.items():
                page.set_viewport_size(size)
                for colours in "light", "dark":
                    page.emulate_media(color_scheme=colours)
                    picture = screenshots / scene / f"{name}-{screen}-{colours}.png"
                    page.screenshot(path=picture, full_page=True)
                    shade = page.evaluate("getComputedStyle(document.body).backgroundColor")
                    assert (int(shade[4:].partition(",")[0]) < 128) == (colours == "dark")
                if found := page.evaluate(OUT_OF_REACH):
                    faults[name, screen] = found
        assert not faults

    return look_at


def count_of(cluster, **wanted):
    operation = cluster.api.operate("RetryTasks", filter=wanted, dry_run=True)
    return {"operation": f"/operation?id={operation.id}"}


def test_with_no_data_and_with_long_names(make_cluster, look_at):
    cluster = make_cluster(shards=1)
    look_at(cluster, "empty", {path[1:] or "queues": path for path in LISTS})
    cluster.api.configure("new", max_attempts=3)
    pages = {"queue": "/queue?name=new", "tenants": "/tenants?queue=new"}
    look_at(cluster, "empty", pages | count_of(cluster, queue="new"))

    add_long_names(cluster.api)
    with cluster.api.subscribe(f"{LONG}.w", worker=LONG):
        pages = WITH_LONG_NAMES | count_of(cluster, queue=LONG, key_prefix=LONG[:20])
        look_at(cluster, "long", pages)


@pytest.mark.parametrize("scene", ["everyday", "outage"])
def test_with_something_on_every_page(make_cluster, look_at, scene):
    cluster = make_cluster(shards=2, standbys=int(scene == "everyday"))
    open_shop(cluster.api)
    pages = EVERYDAY | count_of(cluster, queue="webhooks")
    seen = {path.partition("?")[0] for path in pages.values()}
    assert seen >= PAGES.keys() - {"/history", "/login", "/task/download"}
    if scene == "outage":
        cluster.brokers["b"].kill()
        eventually(lambda: not cluster.api.shard("b").serving)
    with cluster.api.subscribe(["emails.reminders", "exports"], worker="host-1:412"):
        look_at(cluster, scene, pages)


def test_with_a_token_that_only_reads(make_cluster, look_at):
    cluster = make_cluster(shards=1, standbys=1, extra=SECRET)
    open_shop(cluster.api)
    cluster.extra += f"[[tokens]]\nname = 'r'\nsha256 = '{digest_of('reader')}'\nread = ['*']\n"
    cluster.write_config()
    eventually(lambda: Visitor(cluster.http).get("/").address.startswith("/login"))
    names = "queue", "tenant", "running", "workflow", "reset", "chain", "schedules", "cluster"
    look_at(cluster, "reader", {name: EVERYDAY[name] for name in names}, token="reader")
