"""Pages speak in their own words, whole, and show what they know without a hover."""

import re
from datetime import UTC, datetime

from playwright.sync_api import expect

from tests.router.console.scenes import kill
from tests.scenarios.browser.controls import button
from tests.support.replicas import Deployment
from tests.support.stubs import seconds


def test_a_refusal_has_none_of_the_apis_names(api, queue, page):
    api.enqueue(queue)
    page.goto(f"/tasks?queue={queue}&state=leased")
    button(page, "Retry…").click()
    expect(page.get_by_role("alert")).to_contain_text("Nothing was done: state must be dead")
    page.goto("/tasks?key=%00")
    expect(page.get_by_role("alert")).to_have_text(re.compile("^key has a NUL"))


def test_a_long_cause_is_cut_between_words(api, queue, page):
    kill(api, queue, 1, "the gateway declined " * 20)
    for path, cause in ("/tasks", "td.fill"), ("/dead", "tbody code"):
        page.goto(f"{path}?queue={queue}")
        expect(page.locator(cause)).to_have_text(re.compile(" (the|gateway|declined)…$"))


def test_a_header_needs_a_name(api, queue, page):
    api.enqueue(queue, "k", headers={"": "by the API"})
    page.goto(f"/task?queue={queue}&key=k")
    expect(page.get_by_role("term").filter(has_text="(no name)")).to_be_visible()
    page.goto(f"/enqueue?queue={queue}")
    for typed, words in ("=1", "write it as name=value"), ("a=1\na=2", "two values for 'a'"):
        page.get_by_label("Headers").fill(typed)
        button(page, "Enqueue").click()
        expect(page.locator("#mistake")).to_contain_text(words)


def test_the_manuals_progress_gets_a_bar(api, queue, page):
    api.enqueue(queue, "k")
    api.settle(api.pull_one(queue, lease=seconds(3600)), "extend", progress=b'{"page": 1, "of": 4}')
    page.goto(f"/task?queue={queue}&key=k")
    expect(page.get_by_role("progressbar")).to_have_attribute("value", "0.25")


def test_a_schedule_shows_its_instants_and_its_buttons_beside_a_long_cron_line(
    make_cluster, queue, open_page
):
    # Months away, so that its hour is never under way.
    month = (datetime.now(UTC).month + 5) % 12 + 1
    cron = f"{','.join(map(str, range(59)))} 0 1 {month} *"
    # The page lists every schedule, and any of them could widen it.
    own = make_cluster(shards=1)
    own.api.call("PutSchedule", schedule={"name": queue, "cron": cron, "task": {"queue": queue}})
    page = open_page(own.http)
    page.goto("/schedules")
    row = page.locator(f"#schedule-{queue}")
    assert re.findall(rf"{month:02}-01 00:(\d\d):00 UTC", row.inner_text()) == ["00", "01", "02"]
    assert page.locator(".scroll").evaluate("table => table.scrollWidth <= table.clientWidth")


def test_a_queue_says_how_many_of_its_due_tasks_are_deliverable(api, queue, page):
    api.fill(queue, 5, group="one at a time")
    api.fill(queue, 2, "free")
    page.goto(f"/queue?name={queue}")
    expect(page.locator("#deliverable b")).to_have_text("3")


def test_the_replicas_of_serve_are_listed(postgres, tmp_path, open_page, screenshots):
    deployment = Deployment(tmp_path, postgres.dsn)
    try:
        replicas = deployment.start(2)
        page = open_page(f"http://{replicas[0].http}")
        page.goto("/cluster")
        expect(page.locator("#replicas .badge")).to_have_text(["serving", "standing by"])
        assert set(page.locator("#replicas code").all_inner_texts()) == {it.link for it in replicas}
        page.screenshot(path=screenshots / "replicas.png")
    finally:
        deployment.close()
