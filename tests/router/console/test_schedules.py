from datetime import UTC, datetime


def test_a_schedule_shows_its_next_firings(api, queue, visitor):
    schedule = {"name": queue, "cron": "0 9 1 6 *", "time_zone": "Asia/Tokyo"}
    put = api.call("PutSchedule", schedule={**schedule, "task": {"queue": queue}}).schedule
    page = visitor.get("/schedules")
    while not page.all(id=f"schedule-{queue}"):
        page = page.follow("Next page")
    row = page.one(id=f"schedule-{queue}")
    api.call("DeleteSchedule", name=queue)

    assert "0 9 1 6 * Asia/Tokyo" in row.text and "-06-01 00:00:00 UTC" in row.text
    shown = [datetime.fromisoformat(each["datetime"]) for each in row.all("time")]
    assert shown == [each.ToDatetime(UTC) for each in put.next_fire_times[:3]]
