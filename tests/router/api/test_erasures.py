"""Dry runs of settings: what they would erase, and that they change nothing."""

import pytest

from shardq.v1.admin_service_pb2 import Queue
from tests.support.stubs import fails_with, seconds, settlement
from tests.support.waiting import eventually

HOUR = seconds(3600)


@pytest.fixture
def used(api, queue):
    """It has 5 dead tasks, 3 done, 1 cancelled and 2 pending."""
    api.fill(queue, 8)
    taken = api.pull_exactly(queue, 8)
    api.settle_all([settlement(task, "fail", permanent=True) for task in taken[:5]])
    api.complete_all(taken[5:])
    api.cancel(queue, api.fill(queue, 3, "later")[0])
    return queue


def update(api, name, options, **settings):
    return api.call("UpdateQueue", queue=Queue(name=name, **settings), **options)


def erasures(api, name, **settings):
    found = update(api, name, {"dry_run": True}, **settings).erasures
    return {each.setting: (each.tasks, each.at_once) for each in found}


def chosen(api, name):
    found, token = [], ""
    while True:
        page = api.call("ListSettings", page_size=1000, page_token=token)
        found += [each for each in page.settings if each.queue.name.startswith(name)]
        if not (token := page.next_page_token):
            return found


def test_a_dry_run_counts_what_each_setting_erases_over_all_shards(api, used):
    brief = seconds(0.000001)
    assert erasures(api, used, dead_retention=brief, retention=seconds(0), idle_expiry=HOUR) == {
        "dead_retention": (5, 5),
        "retention": (4, 4),
        "idle_expiry": (11, 0),
    }
    assert erasures(api, used, dead_retention=HOUR) == {"dead_retention": (5, 0)}
    assert not chosen(api, used)
    assert (api.stats(used).dead, api.stats(used).done) == (5, 3)


def test_only_a_shorter_time_erases(api, used):
    assert erasures(api, used, retention=HOUR, idle_expiry=seconds(0), max_attempts=1) == {}
    api.configure(used, dead_retention=HOUR, idle_expiry=HOUR, retention=2 * HOUR)
    assert erasures(api, used, dead_retention=2 * HOUR, idle_expiry=HOUR) == {}
    reset = update(api, used, {"dry_run": True, "update_mask": {"paths": ["*"]}})
    assert [each.summary for each in reset.erasures] == [
        f"Setting the retention to 1h erases 4 done or cancelled tasks of {used} within that time."
    ]


def test_max_erased_refuses_a_change_that_erases_more(api, used):
    with fails_with("FAILED_PRECONDITION", f"erases 5 dead tasks of {used} at once"):
        update(api, used, {"max_erased": 4}, dead_retention=seconds(0), paused=True)
    assert not chosen(api, used)
    assert update(api, used, {"max_erased": 0}, paused=True).queue.paused
    [erasure] = update(api, used, {"max_erased": 5}, dead_retention=seconds(0)).erasures
    assert erasure.tasks == 5
    eventually(lambda: not api.stats(used).dead)


def test_dry_runs_check_a_request_and_create_nothing(api, queue):
    assert update(api, queue, {"dry_run": True}, burst=3).queue.burst == 3
    tenant = {"queue": queue, "tenant": "acme", "dry_run": True}
    assert api.call("UpdateTenant", limits={"weight": 3}, **tenant).limits.weight == 3
    schedule = {"name": queue, "cron": "@daily", "task": {"queue": queue}}
    assert api.call("PutSchedule", schedule=schedule, dry_run=True).schedule.next_fire_times
    with fails_with("INVALID_ARGUMENT", "lease"):
        update(api, queue, {"dry_run": True}, lease=seconds(0))
    with fails_with("INVALID_ARGUMENT", "weight"):
        api.call("UpdateTenant", limits={"weight": 0}, **tenant)
    with fails_with("INVALID_ARGUMENT"):
        api.call("PutSchedule", schedule=schedule | {"cron": "often"}, dry_run=True)
    for rpc in ("GetQueue", "GetSchedule"):
        with fails_with("NOT_FOUND"):
            api.call(rpc, name=queue)


def test_the_chosen_settings_are_listed_without_defaults(api, queue):
    api.enqueue(f"{queue}.plain")
    for name in (queue, f"{queue}.gone", f"{queue}.other"):
        api.configure(name, burst=3)
    for tenant, limits in [("b", {"weight": 2}), ("a", {"burst": 1}), ("none", {})]:
        api.call("UpdateTenant", queue=queue, tenant=tenant, limits=limits)
    api.operate("DeleteQueue", name=f"{queue}.gone")
    found = chosen(api, queue)
    assert [(each.queue, each.tenant, each.overrides.weight) for each in found] == [
        (Queue(name=queue, burst=3), "", 0),
        (Queue(name=queue), "a", 0),
        (Queue(name=queue), "b", 2),
        (Queue(name=f"{queue}.other", burst=3), "", 0),
    ]
    first = api.call("ListSettings", page_size=2)
    second = api.call("ListSettings", page_size=2, page_token=first.next_page_token)
    assert [*first.settings, *second.settings] == list(
        api.call("ListSettings", page_size=4).settings
    )
