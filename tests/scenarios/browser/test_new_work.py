"""Workflows, tenants, progress and schedules, watched and repaired."""

from playwright.sync_api import expect

from tests.router.console.scenes import spawn, task_step
from tests.scenarios.browser.controls import ask, button
from tests.support.stubs import seconds
from tests.support.waiting import eventually


def test_a_workflow_is_followed_signalled_cancelled_and_revived(api, queue, page):
    steps = f"{queue}.steps"
    api.enqueue(queue, "order")
    spawn(api, queue, [task_step("1:reserve", steps), task_step("2:book", steps)], "two steps")
    page.goto(f"/task?queue={queue}&key=order")
    expect(page.locator("#why")).to_contain_text("waits for two steps.")
    left, right = (card.bounding_box() for card in page.locator(".card").all())
    assert left["y"] == right["y"] and left["x"] < right["x"]

    api.complete_all(api.pull_exactly(steps, 2))
    members = [task_step(f"3.{n}:resize[300]", steps) for n in range(300)]
    spawn(api, queue, members, "signal 'approval'", until_events=1000, signals=["approval"])
    failing = api.pull_one(steps)
    api.settle(failing, "fail", error="not an image", permanent=True)
    expect(page.locator(".stage").last).to_contain_text("299 open")
    page.get_by_role("link", name="1 dead").click()
    expect(page.locator("tbody tr")).to_contain_text([failing.parent.step])
    page.go_back()

    expect(ask(page, "Signal").get_by_label("approval")).to_be_checked()
    button(page, "Send the signal").click()
    expect(page.locator(".card").last).to_contain_text("approval")

    expect(ask(page, "Cancel")).to_contain_text("open steps (299 now) are cancelled too")
    button(page, "Cancel the workflow").click()
    expect(page.locator("#timeline")).to_contain_text("299 cancelled")
    expect(ask(page, "Revive")).to_contain_text("Steps that are done are kept")
    button(page, "Revive the workflow").click()
    assert api.pull_one(queue).flow.steps == 303


def test_a_flooding_tenant_is_found_paused_and_limited(api, queue, page):
    api.fill(queue, 2, "quiet", tenant="quiet")
    api.fill(queue, 200, "flood", tenant="flood")
    page.goto(f"/queue?name={queue}")
    page.get_by_role("link", name="Tenants").click()
    first = page.locator("tbody tr").first
    expect(first).to_contain_text("flood")
    button(first, "Pause").click()
    expect(first.locator(".badge")).to_have_text("paused")
    assert {task.tenant for task in api.pull_exactly(queue, 2, lease=seconds(3600))} == {"quiet"}
    assert not api.pull(queue, 50)

    first.get_by_role("link", name="flood").click()
    page.get_by_label("Max leased").fill("3")
    button(page, "Save limits").click()
    expect(page.get_by_role("status")).to_have_text("The settings were saved.")
    button(page, "Resume").click()
    api.pull_exactly(queue, 3, lease=seconds(3600))
    expect(page.locator("#head .badge")).to_have_text("max leased")
    assert not api.pull(queue)


def test_a_tasks_attempts_worker_and_progress_are_live(api, queue, page):
    api.enqueue(queue, "k")
    page.goto(f"/task?queue={queue}&key=k")
    api.settle(api.pull_one(queue, worker="host-1"), "fail", error="busy", retry_delay=seconds(0))
    running = api.pull_one(queue, worker="host-2", lease=seconds(3600))
    for done in 1, 3:
        api.settle(running, "extend", progress=b'{"done": %d, "total": 4}' % done)
        expect(page.get_by_role("progressbar")).to_have_attribute("value", str(done / 4))
    expect(page.locator("#facts")).to_contain_text("Workerhost-2")
    expect(page.locator("#attempt-1")).to_contain_text("on host-1")
    expect(page.locator("#attempt-1")).to_contain_text("busy")


def test_a_schedule_says_why_it_skips_and_is_paused_fired_and_resumed(api, queue, page):
    api.call("PutSchedule", schedule={"name": queue, "every": seconds(1), "task": {"queue": queue}})
    page.goto("/schedules")
    row = page.locator(f"#schedule-{queue}")
    expect(row).to_contain_text("skipping")
    expect(row).to_contain_text("is still pending")
    button(row, "Pause").click()
    expect(row.locator(".badge")).to_have_text("paused")

    stale = page.context.new_page()
    stale.goto("/schedules")
    for tab in stale, page:
        button(ask(tab.locator(f"#schedule-{queue}"), "Fire"), "Fire it now").click()
        expect(tab.locator(".ask[open]")).to_contain_text("is still pending")
    button(page, "Fire it now anyway").dblclick()
    expect(page.get_by_role("status")).to_have_text("The schedule was fired.")
    button(stale, "Fire it now anyway").click()
    expect(stale.get_by_role("status")).to_contain_text("no task was added")
    eventually(lambda: api.stats(queue).pending == 2)

    button(row, "Resume").click()
    expect(button(row, "Pause")).to_be_visible()
    api.call("DeleteSchedule", name=queue)


def test_a_task_is_enqueued_by_hand(api, queue, page):
    api.configure(queue, max_attempts=3)
    page.goto(f"/queue?name={queue}")
    page.get_by_role("link", name="Enqueue…").click()
    page.get_by_label("Payload").fill('{\n"order": 81}')
    button(page, "Enqueue").dblclick()
    expect(page.get_by_role("status")).to_have_text("The task was enqueued.")
    assert api.stats(queue).pending == 1
    assert api.pull_one(queue).payload == b'{\n"order": 81}'
