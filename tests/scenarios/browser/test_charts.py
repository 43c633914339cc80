import math
import re
import time

from playwright.sync_api import expect

from tests.broker.reports.history.planting import figures, plant
from tests.router.console.scenes import kill


def a_day(now):
    """Calm, with a backlog twelve hours ago and an outage of two hours six hours ago."""
    minutes = {}
    for ago in [*range(2, 20), *range(24, 300), *range(420, 1440)]:
        flow = round(600 + 300 * math.sin(ago / 200) + 40 * math.sin(ago))
        backlog = 5000 if 660 < ago < 780 else 0
        minutes[now - ago] = figures(
            enqueued=flow,
            completed=flow // 4 if backlog else flow,
            failed=flow // 2 if backlog else 0,
            pending=backlog + 30,
            due=backlog,
            leased=8,
            wait_milliseconds=backlog * 240,
        )
    return minutes


def point_at(page, hours_ago):
    box = page.locator(".chart svg").nth(1).bounding_box()
    page.mouse.move(box["x"] + box["width"] - (box["width"] - 34) * hours_ago / 24, box["y"] + 30)


def test_charts_show_last_night_and_what_is_unknown(make_cluster, open_page, queue, screenshots):
    cluster = make_cluster(shards=2)
    cluster.api.enqueue_all([{"queue": queue, "key": str(number)} for number in range(40)])
    plant(cluster, {queue: a_day(int(time.time()) // 60)})
    page = open_page(cluster.http)
    page.goto(f"/queue?name={queue}")
    due, note = page.locator("[data-measure=due] b"), page.locator("#charts-note")
    expect(note).to_contain_text("Grey is unknown")
    expect(due).to_have_text("40")
    page.screenshot(path=screenshots / "charts-hour.png")

    cluster.brokers["b"].kill()
    expect(due).to_have_text(re.compile(r"≥ \d+"))
    page.get_by_role("link", name="Day", exact=True).click()
    point_at(page, 12)
    expect(due).to_have_text("5K")
    expect(page.locator("[data-measure=age] b")).to_have_text("20m")
    page.screenshot(path=screenshots / "charts-day.png")
    point_at(page, 6)
    expect(due).to_have_text("\N{EN DASH}")
    point_at(page, 3)
    expect(due).to_have_text("0")

    page.route("**/history?*", lambda route: route.abort())
    page.reload()
    expect(page.locator("[data-range=day]")).to_have_attribute("aria-current", "true")
    expect(note).to_contain_text("History cannot be read")


def test_a_count_that_stopped_early_is_a_bound_in_the_charts_key(api, queue, page):
    def stop_early(route):
        # Only a queue too large for a test makes a broker say so.
        response = route.fetch()
        body = re.sub(r"(dueIsLowerBound\S+) false", r"\1 true", response.text())
        route.fulfill(response=response, body=body)

    api.fill(queue, 3)
    page.route("**/queue?*", stop_early)
    page.goto(f"/queue?name={queue}")
    expect(page.locator("[data-measure=due]")).to_have_text("due ≥ 3")
    expect(page.locator("[data-measure=pending]")).to_have_text("pending 3")
    page.unroute_all(behavior="wait")


def test_an_event_at_the_turn_of_a_minute_is_counted_once(api, queue, page):
    turn = int(time.time()) // 60 * 60

    def minute(end, failed):
        levels = dict.fromkeys(["enqueued", "completed", "pending", "due", "leased", "age"], 0)
        return [end * 1000, {**levels, "failed": failed, "peak": 0}]

    # The cluster's own minutes cannot be made to turn between two refreshes.
    answers = {
        turn - 2: {"minutes": [], "running": minute(turn, 5)},
        turn + 4: {"minutes": [], "running": minute(turn + 60, 0)},
        turn + 10: {"minutes": [minute(turn, 6)], "running": minute(turn + 60, 0)},
    }

    def answer(route):
        now = page.evaluate("Date.now()")
        route.fulfill(json={"now": now, **answers[now // 1000]})

    api.enqueue(queue, delay={"seconds": 3600})
    page.route("**/history?*", answer)
    page.clock.set_fixed_time(turn - 2)
    page.goto(f"/queue?name={queue}")
    failed = page.locator("[data-measure=failed] b")
    expect(failed).to_have_text("5")

    # The minute has ended, but is not yet recorded.
    with page.expect_response("**/history?*"):
        page.clock.set_fixed_time(turn + 4)
    kill(api, queue, 1, "no")
    expect(page.locator("#counts .red")).to_have_text("1")
    expect(failed).to_have_text("5")
    page.clock.set_fixed_time(turn + 10)
    expect(failed).to_have_text("6")
