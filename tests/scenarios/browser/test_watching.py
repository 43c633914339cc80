import re

from playwright.sync_api import expect

from tests.router.console.scenes import chained_traceback, failed_chain
from tests.support.stubs import seconds
from tests.support.waiting import eventually


def test_rates_and_charts_follow_the_traffic(api, queue, page):
    api.enqueue(queue, "first")
    page.goto(f"/?prefix={queue}")
    page.get_by_role("link", name="Minutes").click()
    rate = page.locator("[data-rate=enqueued]")
    expect(rate).to_have_text("0")

    eventually(lambda: api.enqueue(queue) and re.search("[1-9]", rate.text_content()))
    pending = page.locator("[data-measure=pending] b")
    api.complete_all(api.pull_exactly(queue, api.stats(queue).pending - 1))
    expect(pending).to_have_text("1")
    expect(page.locator(".chart path.line")).to_have_count(8)


def test_a_refresh_keeps_focus_on_the_same_task_and_keeps_typing(api, queue, page):
    api.enqueue(queue, "second", delay=seconds(7200))
    page.goto(f"/tasks?queue={queue}")
    page.get_by_label("Group").fill("half typed")
    page.get_by_role("link", name="second").focus()

    api.enqueue(queue, "first", delay=seconds(3600))
    expect(page.locator("tbody a.name")).to_have_text(["first", "second"])
    expect(page.get_by_role("link", name="second")).to_be_focused()
    expect(page.get_by_label("Group")).to_have_value("half typed")


def test_the_keyboard_alone_finds_and_cancels_a_task(api, queue, page):
    api.enqueue(queue, "wanted", delay=seconds(7200))
    api.enqueue(queue, "other", delay=seconds(3600))
    page.goto("/")
    with page.expect_navigation():
        page.keyboard.type("gt")
    with page.expect_navigation():
        page.keyboard.type(f"/{queue}\n")
    with page.expect_navigation():
        page.keyboard.type("jjjkj\n")
    expect(page.get_by_role("heading", level=1)).to_have_text("wanted")

    for key in ["Tab", "Enter", "Tab", "Tab", "Tab", "Enter", "Tab", "Tab"]:
        page.keyboard.press(key)
    expect(page.get_by_role("button", name="Cancel the task")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_have_text("The task was cancelled.")
    assert api.stats(queue).cancelled == 1


def test_a_notice_goes_when_it_is_no_longer_true(api, queue, page):
    api.enqueue(queue, delay=seconds(3600))
    page.goto(f"/queue?name={queue}")
    page.get_by_role("button", name="Pause").click()
    expect(page.get_by_role("status")).to_be_visible()
    api.configure(queue, paused=False)
    expect(page.get_by_role("button", name="Pause")).to_be_visible()
    assert not page.get_by_role("status").count()


def test_live_says_when_a_selection_holds_the_page(api, queue, page):
    api.enqueue(queue, "k")
    page.goto(f"/task?queue={queue}&key=k")
    page.get_by_role("heading", level=1).select_text()
    expect(page.locator("#pulse")).to_have_text("Held")
    page.evaluate("getSelection().removeAllRanges()")
    expect(page.locator("#pulse")).to_have_text("Live")


def test_a_failed_steps_cause_comes_first(api, queue, page):
    failed_chain(api, queue, queue, error=chained_traceback())
    page.goto(f"/chain?id={queue}")
    expect(page.locator("#cause")).to_have_text("Step boot failed: RuntimeError: do not retry")
    expect(page.locator(".failure > *").first).to_have_text("RuntimeError: do not retry")
    frames = page.locator(".failure pre")
    expect(frames).to_be_hidden()

    page.get_by_text("Traceback", exact=True).click()
    api.chain("Abort", queue)
    expect(page.locator("#head .badge")).to_have_text("aborted")
    expect(frames).to_be_visible()


def test_a_pasted_key_is_found_first_and_long_keys_are_told_apart(api, queue, page):
    key = "customers/eu-west/" + "0123456789abcdef" * 6 + "/invoice-1"
    api.fill(queue, 120, key)
    api.enqueue(queue, key, delay=seconds(3600))
    page.goto(f"/tasks?queue={queue}")
    page.get_by_label("Key starts with").fill(f" {key} ")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    expect(page.locator("tbody a.name").first).to_have_text(key)
    assert page.locator("td.key").evaluate_all(
        "cells => cells.every(cell => cell.scrollWidth <= cell.clientWidth)"
    )
    expect(page.locator("tbody .shared").nth(1)).to_have_text(key)


def test_a_row_does_not_move_away_from_under_the_pointer(api, queue, page):
    api.fill(queue, 2, "a", tenant="first")
    api.fill(queue, 1, "b", tenant="second")
    page.goto(f"/tenants?queue={queue}")
    page.get_by_role("button", name="Pause").first.hover()
    api.fill(queue, 5, "c", tenant="second")
    expect(page.locator("#pulse")).to_have_text("Held")
    expect(page.locator("tbody a.name")).to_have_text(["first", "second"])
    page.mouse.move(0, 0)
    expect(page.locator("tbody a.name")).to_have_text(["second", "first"])
