"""`shardq tasks --json`, into `shardq enqueue --file`."""

import json
from datetime import UTC, datetime

import pytest

from tests.router.console.scenes import kill, spawn, task_step
from tests.support.stubs import seconds
from tests.support.waiting import eventually

PAYLOADS = [b'{"sum": 1.10}', b"", b"null", b"\xff\0", '{\n "to": "Zoë"\n}\n'.encode(), b" 7"]


def copy(cli, queue, *options, edit=str, status=0):
    listing = edit(cli("tasks", queue, "--json", *options).stdout)
    return cli("enqueue", f"{queue}.copy", "--file", "-", input=listing, status=status)


def as_enqueued(api, queue):
    names = "group", "tenant", "payload", "headers", "priority", "max_attempts", "expire_time"
    tasks = api.list_tasks(queue=queue, include_payloads=True)
    return {task.key: [getattr(task, name) for name in (*names, "due_time")] for task in tasks}


def test_pending_tasks_are_copied_to_the_byte(cli, api, queue):
    assert copy(cli, queue).stdout == "No tasks.\n"
    times = {"delay": seconds(3600), "expire_time": datetime(2999, 1, 1, tzinfo=UTC)}
    for number, payload in enumerate(PAYLOADS):
        api.enqueue(queue, f"k{number}", payload=payload, **times)
    options = {"group": "g", "tenant": "acme", "priority": -3, "max_attempts": 0}
    api.enqueue(queue, "full", headers={"a": "ë"}, **options, **times)
    assert copy(cli, queue).stdout == "7 created.\n"
    assert as_enqueued(api, f"{queue}.copy") == as_enqueued(api, queue)
    assert copy(cli, queue).stdout == "7 duplicate.\n"


def test_a_listing_may_pass_through_a_filter_that_edits_it(cli, api, queue):
    def edit(listing):
        return "\n".join(json.dumps(it | {"payload": {"to": "Bo"}}) for it in json.loads(listing))

    api.enqueue(queue, "k", payload=PAYLOADS[4])
    copy(cli, queue, edit=edit)
    assert api.get(f"{queue}.copy", "k").payload == b'{"to": "Bo"}'


def test_a_dead_task_is_copied_once_its_state_is_deleted(cli, api, queue):
    kill(api, queue, 1, "declined")
    copy(cli, queue, edit=lambda listing: listing.replace('"state": "dead", ', ""))
    assert api.pull_one(f"{queue}.copy").attempt == 1


def test_a_group_keeps_its_order_behind_a_task_that_backs_off(cli, api, queue):
    keys = api.fill(queue, 3, group="g")
    api.settle(api.pull_one(queue), "fail", retry_delay=seconds(3600))
    copy(cli, queue)
    assert [task.key for task in api.list_tasks(queue=f"{queue}.copy")] == keys
    assert not api.pull(f"{queue}.copy")


def test_only_what_would_run_the_same_is_copied(cli, api, queue):
    api.enqueue(queue, "order")
    spawn(api, queue, [task_step("1:charge", queue, key="step", delay=seconds(60))], until_events=1)
    # A step with a key of its own may travel in a parcel.
    eventually(lambda: api.list_tasks(queue=queue, key="step"))
    api.enqueue(queue, "done")
    api.settle(api.pull_one(queue))
    api.enqueue(queue, "running")
    api.pull_one(queue)
    api.signal(queue, "order", name="wake")
    api.chain("Start", queue, steps=[{"queue": queue}])
    api.enqueue(queue, "plain")
    result = copy(cli, queue, status=1)
    assert result.stdout == "1 created, 5 rejected.\n"
    for cause in "workflow under way", "step of a workflow", "of a chain", '"done"', '"leased"':
        assert cause in result.stderr
    assert as_enqueued(api, f"{queue}.copy").keys() == {"plain"}


@pytest.mark.parametrize(
    ("options", "edit", "cause"),
    [
        (["--no-payloads"], str, "without its payload"),
        ([], lambda listing: listing.rstrip("]\n"), "cut short"),
    ],
)
def test_a_listing_that_lacks_something_does_not_pass_for_whole(
    cli, api, queue, options, edit, cause
):
    api.enqueue(queue, "k", payload=b"7")
    assert cause in copy(cli, queue, *options, edit=edit, status=1).stderr
    assert b"" not in [fields[2] for fields in as_enqueued(api, f"{queue}.copy").values()]
