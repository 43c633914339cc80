"""The metrics of tasks' output."""

from tests.router.api.test_output import append
from tests.scenarios.telemetry.scraping import Page

NAMES = [f"shardq_output_{name}_total" for name in ("items", "size_bytes", "full")]


def test_stored_items_are_counted_once(watched, queue):
    api, before = watched.api, Page(watched.brokers["a"])
    api.enqueue(queue)
    task = api.pull_one(queue)
    for _ in range(2):
        append(api, task, b"1", b"234")
    api.settle(task)
    after = Page(watched.brokers["a"])
    assert [after(name) - before(name) for name in NAMES] == [2, 4, 0]
