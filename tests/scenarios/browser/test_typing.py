"""Nothing that was typed is lost, whatever becomes of the form."""

import json

import pytest
from playwright.sync_api import expect

from tests.router.access.files import SECRET
from tests.router.console.scenes import require_tokens
from tests.router.console.visitor import Visitor
from tests.scenarios.browser.controls import button, log_in
from tests.support.cluster import Cluster
from tests.support.stubs import Drain
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def fragile(postgres, tmp_path_factory):
    """A cluster that needs a login. A test that stops a node starts it again."""
    cluster = Cluster(tmp_path_factory.mktemp("cluster"), postgres.dsn, shards=1, extra=SECRET)
    try:
        cluster.start().api.enqueue("mail")
        require_tokens(cluster, ops="*")
        yield cluster
    finally:
        cluster.close()


def is_serving(cluster):
    try:
        return Visitor(cluster.http).get("/healthz").status == 200
    except OSError:
        return False


@pytest.fixture
def settings(fragile, open_page):
    page = open_page(fragile.http)
    page.goto("/queue?name=mail")
    log_in(page, "ops-secret")
    expect(page.locator("#pulse")).to_be_visible()
    return page


def test_a_payload_is_taken_up_to_its_limit_and_kept_beyond_it(api, queue, page):
    api.configure(queue, max_attempts=3)
    page.goto(f"/enqueue?queue={queue}")
    field = page.get_by_label("Payload")
    # Each of these characters is sent as three.
    fitting = json.dumps("{" * (2**20 - 2))
    field.evaluate("(field, text) => field.value = text", f"{fitting} ")
    button(page, "Enqueue").click()
    expect(page.locator("#mistake")).to_contain_text("1048577 bytes")
    assert field.input_value() == f"{fitting} "

    field.evaluate("(field) => field.value = field.value.trim()")
    button(page, "Enqueue").click()
    expect(page.get_by_role("status")).to_have_text("The task was enqueued.")
    with Drain(api, queue) as worker:
        [(_, task)] = eventually(lambda: worker.seen)
    assert task.payload == fitting.encode()


@pytest.mark.parametrize(("lost", "attempts"), [("router", "11"), ("shard", "12")])
def test_a_form_outlasts_an_outage_and_its_banner_does_not(fragile, settings, lost, attempts):
    node = fragile.routers[0] if lost == "router" else fragile.brokers["a"]
    field = settings.get_by_label("Max attempts")
    field.fill(attempts)
    node.kill()
    try:
        button(settings, "Save settings").click()
        expect(settings.locator("#problem")).to_be_in_viewport()
        expect(settings.locator("#problem")).to_contain_text(lost)
        expect(field).to_have_value(attempts)
    finally:
        node.start()
        eventually(lambda: is_serving(fragile))
    expect(settings.locator("#problem")).to_contain_text("The cluster answers again")
    button(settings, "Save settings").click()
    expect(settings.get_by_role("status")).to_have_text("The settings were saved.")
    expect(field).to_have_attribute("value", attempts)
    expect(settings.get_by_role("alert")).to_have_count(0)


def test_a_form_outlasts_its_login(settings):
    field = settings.get_by_label("Max attempts")
    field.fill("13")
    settings.context.clear_cookies(name="shardq_session")
    expect(settings.locator("#trouble")).to_contain_text("your login has ended")
    button(settings, "Save settings").click()
    with settings.context.expect_page() as opened:
        settings.locator("#problem").get_by_role("link", name="Log in again").click()
    log_in(opened.value, "ops-secret")

    expect(field).to_have_value("13")
    button(settings, "Save settings").click()
    expect(settings.get_by_role("status")).to_have_text("The settings were saved.")
    expect(field).to_have_attribute("value", "13")


def test_back_after_a_login_that_took_two_tries_is_no_error(fragile, open_page):
    page = open_page(fragile.http)
    page.goto("/healthz")
    page.goto("/workers")
    page.get_by_label("Token").fill("guess")
    button(page, "Log in").click()
    expect(page.get_by_role("alert")).to_contain_text("does not accept")
    log_in(page, "ops-secret")
    page.go_back()
    expect(page).to_have_url("/healthz")


def test_the_focus_stays_on_a_row_that_is_paused(api, queue, page):
    for name in "abc":
        api.enqueue(f"{queue}.{name}")
    page.goto(f"/?prefix={queue}")
    row = page.get_by_role("row").filter(has_text=f"{queue}.b")
    button(row, "Pause").press("Enter")
    expect(button(row, "Resume")).to_be_focused()


def test_a_page_that_is_not_found_never_leads_back_to_itself(api, queue, page):
    api.enqueue(queue, "k")
    page.goto(f"/tasks?queue={queue}")
    page.locator("#pulse").click()
    api.operate("DeleteTasks", filter={"queue": queue})
    page.get_by_role("link", name="k", exact=True).click()
    # The page looks again by itself, and the second look begins once the first is shown.
    for _ in range(2):
        page.wait_for_event("request", lambda sent: sent.resource_type == "fetch")
    page.get_by_role("link", name="Go back").click()
    expect(page).to_have_url(f"/tasks?queue={queue}")
