"""Cron expressions that people bring from other crons."""

import pytest

from tests.support.cluster import run_shardq
from tests.support.stubs import fails_with


def fire_times(api, queue, cron):
    api.call("PutSchedule", schedule={"name": queue, "cron": cron, "task": {"queue": queue}})
    schedule = api.call("DeleteSchedule", name=queue).schedule
    assert schedule.cron == cron
    return list(schedule.next_fire_times)


@pytest.mark.parametrize(
    ("names", "numbers"),
    [
        ("* MON-SUN", "* 0-6"),
        ("* sat-sun", "* 6,0"),
        ("* 5-SUN", "* 5-7"),
        ("* WED,FRI-MON", "* 3,5,6,0,1"),
        ("* FRI-TUE/2", "* 5,0,2"),
        ("NOV-FEB *", "11,12,1,2 *"),
    ],
)
def test_a_range_of_names_may_wrap(api, queue, names, numbers):
    day = "1" if names.endswith("*") else "*"
    found = fire_times(api, queue, f"0 0 {day} {names}")
    assert found == fire_times(api, queue, f"0 0 {day} {numbers}")


@pytest.mark.parametrize("weekdays", ["5-1", "FRI-XYZ", "FRI-MON/0", "FRI-"])
def test_other_ranges_are_still_refused(api, queue, weekdays):
    with fails_with("INVALID_ARGUMENT", "day-of-week"):
        fire_times(api, queue, f"0 0 * * {weekdays}")


@pytest.mark.parametrize(("cron", "warns"), [("*/90 * * * *", True), ("*/15 */6 */2 * *", False)])
def test_the_command_line_warns_of_a_step_that_is_no_interval(cluster, api, queue, cron, warns):
    put = run_shardq("schedule", "put", queue, queue, "--cron", cron, "--target", cluster.target)
    assert put.returncode == 0, put.stderr
    assert ("--every" in put.stderr) == warns
    api.call("DeleteSchedule", name=queue)
