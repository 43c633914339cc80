"""Every action does what its screen says, once."""

from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from shardq.v1.chain_service_pb2 import CHAIN_STATE_ABORTED, CHAIN_STATE_DONE
from tests.router.access.files import SECRET
from tests.router.console.scenes import failed_chain, kill, require_tokens
from tests.scenarios.browser.controls import ask, button
from tests.support.stubs import seconds
from tests.support.waiting import eventually


def operations_on(api, queue):
    found = api.call("ListOperations").operations
    return [each for each in found if each.filter.queue == queue and not each.dry_run]


def test_rerunning_an_aborted_chain_names_all_that_will_run(api, queue, page, screenshots):
    failed_chain(api, queue, queue)
    api.chain("Abort", queue)
    page.goto(f"/chain?id={queue}")
    question = ask(page.locator("#step-1"), "Rerun")
    expect(question).to_contain_text("This undoes the abort")
    expect(question).to_contain_text("These will run, in order: reserve, boot, bill.")
    page.screenshot(path=screenshots / "rerun-question.png")
    assert api.chain("Get", queue).state == CHAIN_STATE_ABORTED

    button(question, "Undo the abort and run").click()
    for name in "reserve", "boot", "bill":
        task = api.pull_one(queue)
        assert task.chain.step == name
        api.settle(task)


def test_a_double_click_a_reload_and_a_stale_tab_rerun_a_step_once(api, queue, page):
    api.chain("Start", queue, steps=[{"name": "bill", "queue": queue}])
    api.settle(api.pull_one(queue))
    stale = page.context.new_page()
    for tab in stale, page:
        tab.goto(f"/chain?id={queue}")
        ask(tab, "Rerun")

    button(page, "Rerun the step").dblclick()
    expect(page.locator("#head .badge")).to_have_text("running")
    expect(page.locator("#problem")).to_have_count(0)
    api.settle(api.pull_one(queue))
    page.reload()

    button(stale, "Rerun the step").click()
    expect(stale.get_by_role("alert")).to_contain_text("Nothing was done: the chain has changed")
    expect(stale.locator(".ask[open]")).to_have_count(0)
    expect(stale).to_have_url(f"/chain?id={queue}&step=bill")
    stale.reload()
    expect(stale.locator("#problem")).to_have_count(0)
    assert api.chain("Get", queue).state == CHAIN_STATE_DONE
    assert api.stats(queue).totals.enqueued == 2


def test_a_second_press_while_the_first_is_on_its_way_sends_nothing(api, queue, page):
    api.enqueue(queue)
    page.goto(f"/queue?name={queue}")
    methods = []
    page.on("request", lambda sent: methods.append(sent.method))
    button(page, "Pause").evaluate("(button) => { button.click(); button.click(); }")
    expect(page.get_by_role("status")).to_have_text("The queue was paused.")
    assert methods.count("POST") == 1


def test_the_second_click_of_two_does_not_press_what_the_first_brought(api, queue, page):
    api.enqueue(queue)
    page.goto(f"/queue?name={queue}")
    button(page, "Pause").click()
    button(page, "Resume").hover()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    assert page.evaluate("document.body.hasAttribute('aria-busy')") is False
    assert api.call("GetQueue", name=queue).queue.paused


def test_no_button_is_shown_before_its_guard_has_loaded(api, queue, page):
    api.enqueue(queue)
    held = []
    page.route("**/forms.js", lambda route: held.append(route))
    page.goto(f"/queue?name={queue}", wait_until="commit")
    is_styled = """() => document.readyState !== "loading"
        && [...document.querySelectorAll("link[rel=stylesheet]")].every((link) => link.sheet)"""
    eventually(lambda: page.evaluate(is_styled) and held)
    page.evaluate("requestAnimationFrame(() => window.shown = true); 0")
    # Enough round trips for a page that could be shown to have been.
    for _ in range(50):
        assert page.evaluate("window.shown") is None
    held[0].continue_()
    eventually(lambda: page.evaluate("window.shown"))


def test_a_count_starts_one_operation_and_a_stopped_one_can_go_on(api, queue, page):
    api.fill(queue, 400)
    page.goto(f"/tasks?queue={queue}")
    button(page, "Delete…").click()
    expect(page.locator("#matched")).to_have_text("400")
    stale = page.context.new_page()
    stale.goto(page.url)
    stale.get_by_label("Tasks a second").fill("2")
    stale.locator("#pulse").click()

    page.get_by_label("Tasks a second").fill("1")
    button(page, "Delete them").click()
    expect(button(page, "Stop")).to_be_visible()
    page.go_back()
    expect(page.locator("#confirmed")).to_contain_text("is running")
    expect(button(page, "Delete them")).to_have_count(0)

    button(stale, "Delete them").click()
    expect(stale.get_by_role("status")).to_contain_text("already been confirmed")
    button(stale, "Stop").click()
    expect(stale.locator("#head .badge")).to_have_text("stopped")
    assert [each.rate for each in operations_on(api, queue)] == [1]

    button(stale, "Count what is left…").click()
    expect(stale.locator("#matched")).to_have_text(str(api.stats(queue).pending))
    button(stale, "Delete them").click()
    expect(stale.locator("#head .badge")).to_have_text("done")
    assert not api.stats(queue).pending


def test_the_filter_on_the_screen_is_the_one_that_is_counted(api, queue, page):
    api.fill(queue, 3, "old")
    api.fill(queue, 5, "new")
    page.goto(f"/tasks?queue={queue}")
    page.get_by_label("Key starts with").fill("old")
    button(page, "Delete…").click()
    expect(page.locator("#matched")).to_have_text("3")
    expect(page.locator("#facts")).to_contain_text("Key starts withold")


def test_a_move_explains_a_mistake_and_asks_about_a_surprise(api, queue, page, screenshots):
    expiry = datetime.now(UTC) + timedelta(hours=5)
    api.enqueue(queue, "k", delay=seconds(3600), expire_time=expiry)
    before = api.get(queue, "k").due_time
    page.goto(f"/task?queue={queue}&key=k")
    question = ask(page, "Move")
    field = question.get_by_label("A delay from now")

    field.fill("tomorrow")
    field.press("Enter")
    expect(field).to_have_accessible_description(
        "'tomorrow' is not a time; write one like 2027-03-01T09:00Z, "
        "'2027-03-01 09:00 Europe/Berlin', 'in 2h' or '2h ago'"
    )
    expect(field).to_have_value("tomorrow")
    page.screenshot(path=screenshots / "move-mistake.png")

    for typed, warning in ("2020-01-01 09:00Z", "is in the past"), ("6h", "dead without running"):
        field.fill(typed)
        field.press("Enter")
        expect(question).to_contain_text(warning)
        assert api.get(queue, "k").due_time == before
    page.screenshot(path=screenshots / "move-question.png")
    button(question, "Move the task anyway").click()
    expect(page.get_by_role("status")).to_have_text("The task was moved.")
    assert api.get(queue, "k").due_time.ToDatetime(UTC) > expiry


@pytest.mark.parametrize(
    ("label", "advice"),
    [("Failure ratio", "must be above 0"), ("Max pending", "0 would switch it off")],
)
def test_a_misleading_zero_is_refused_beside_its_field(api, queue, page, label, advice):
    api.configure(queue, max_pending=50)
    before = api.call("GetQueue", name=queue).queue
    page.goto(f"/queue?name={queue}")
    field = page.get_by_label(label).first
    field.fill("0")
    button(page, "Save settings").click()
    expect(field).to_be_focused()
    expect(page.locator("#mistake")).to_contain_text(advice)
    assert api.call("GetQueue", name=queue).queue == before


def test_pausing_keeps_unsaved_settings(api, queue, page):
    api.enqueue(queue)
    page.goto(f"/queue?name={queue}")
    api.configure(queue, max_attempts=7)
    expect(page.get_by_label("Max attempts")).to_have_value("7")

    page.get_by_label("Max attempts").fill("9")
    button(page, "Pause").click()
    expect(button(page, "Resume")).to_be_visible()
    expect(page.get_by_label("Max attempts")).to_have_value("9")
    expect(page.get_by_text("Not saved yet.")).to_be_in_viewport()
    button(page, "Save settings").click()
    expect(page.get_by_role("status")).to_have_text("The settings were saved.")
    assert api.call("GetQueue", name=queue).queue.max_attempts == 9


def test_tab_stays_within_an_open_question(api, queue, page):
    kill(api, queue, 1, "no")
    page.goto(f"/task?queue={queue}&key=k0")
    question = ask(page, "Move")
    for key in ["Tab"] * 5 + ["Shift+Tab"] * 7:
        page.keyboard.press(key)
        expect(question.locator(":focus")).to_have_count(1)
    page.keyboard.press("Escape")
    expect(page.get_by_text("Move…")).to_be_focused()
    expect(question).to_have_count(0)


def test_logging_in_and_out_works_in_two_tabs(make_cluster, open_page):
    cluster = make_cluster(shards=1, extra=SECRET)
    require_tokens(cluster, ops="*")
    first = open_page(cluster.http)
    tabs = first, first.context.new_page()
    for tab in tabs:
        tab.goto("/enqueue")
    for tab in tabs:
        tab.get_by_label("Token").fill("ops-secret")
        button(tab, "Log in").click()
        expect(tab.get_by_role("heading", level=1)).to_have_text("Enqueue a task")
    for tab in tabs:
        button(tab, "Log out").click()
        expect(tab.get_by_label("Token")).to_be_visible()
        expect(tab.get_by_role("alert")).to_have_count(0)
