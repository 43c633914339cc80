import os
import shutil
from datetime import timedelta

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.cluster import Cluster
from tests.support.stubs import Drain

expect.set_options(timeout=30_000)


@pytest.fixture(scope="package")
def chromium():
    """$CHROMIUM, or one on PATH, or else Playwright's own."""
    installed = map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])
    path = os.environ.get("CHROMIUM") or next(filter(None, installed), None)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--no-proxy-server"])


@pytest.fixture
def open_page(chromium):
    """Opens a tab on a site. A script error, a breach of the policy or an alert fails the test."""
    contexts, faults = [], []

    def open_page(site, **options):
        contexts.append(chromium.new_context(base_url=site, **options))
        contexts[-1].on("page", lambda page: watch(page, site))
        return contexts[-1].new_page()

    def watch(page, site):
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog.message) or dialog.dismiss())
        page.on(
            "console", lambda line: "Content Security" in line.text and faults.append(line.text)
        )
        page.on("request", lambda sent: sent.url.startswith(site) or faults.append(sent.url))

    yield open_page
    for context in contexts:
        context.close()
    assert not faults


@pytest.fixture
def page(open_page, cluster):
    return open_page(cluster.http)


@pytest.fixture
def screenshots(pytestconfig):
    return pytestconfig.rootpath / "build" / "screenshots"


@pytest.fixture(scope="package")
def crowded(postgres, tmp_path_factory):
    """350,000 tasks in `orders`, due tomorrow, and a worker that is kept busy in `ticks`.

    Two come after all the rest in a listing: `order-7`, and `order-8` in a group. Change nothing.
    """
    cluster = Cluster(tmp_path_factory.mktemp("cluster"), postgres.dsn, shards=2)
    try:
        api = cluster.start().api
        api.fill("orders", 349_998, "order-7-", delay=timedelta(days=1))
        api.enqueue("orders", "order-7", delay=timedelta(days=2))
        api.enqueue("orders", "order-8", group="customer-81", delay=timedelta(days=2))
        ticks = {"name": "ticks", "every": timedelta(seconds=1), "task": {"queue": "ticks"}}
        api.call("PutSchedule", schedule=ticks)
        with Drain(api, "ticks"):
            yield cluster
        assert not cluster.tracebacks()
    finally:
        cluster.close()
