"""What becomes of an output, and of its readers, as its task goes on or goes."""

import pytest

from shardq.v1 import admin_service_pb2 as admin
from shardq.v1 import task_pb2 as pb
from shardq_cluster.errors import NotFound
from shardq_cluster.format.identity import identity_of
from shardq_cluster.format.records import OUTPUT_CHUNKS
from shardq_cluster.v1.link_pb2 import Request
from tests.broker import requests
from tests.broker.features.output.calls import (
    append,
    appending,
    erase_what_is_due,
    going_on,
    read,
    reading,
    rows_of_output,
    tags,
    values,
)
from tests.support.stubs import seconds


def deleting(task):
    subject = identity_of(task.queue, "", task.key) + int(task.id).to_bytes(8)
    return Request(subjects=[subject], apply={"kind": admin.OPERATION_KIND_DELETE})


def run_again(shard, task):
    shard.settle(task, "reschedule")


def succeed(shard, task):
    shard.enqueue(mode="COALESCE")
    shard.settle(task)


def replace_its_retry(shard, task):
    shard.settle(task, "fail")
    shard.enqueue(mode="REPLACE")


def revive(shard, task):
    shard.settle(task, "fail", permanent=True)
    shard.reschedule()


def retain_nothing(shard, task):
    shard.configure(retention=seconds(0))
    shard.settle(task)


def outlive_retention(shard, task):
    shard.settle(task)
    shard.advance(3601)


def give_its_key_away(shard, task):
    shard.settle(task)
    shard.enqueue(mode="REPLACE")


def delete(shard, task):
    shard.ask(deleting(task))


NEW_RUNS = [run_again, succeed, replace_its_retry, revive]
ENDS = [retain_nothing, outlive_retention, give_its_key_away]


@pytest.mark.parametrize("start_anew", NEW_RUNS)
def test_a_new_run_erases_the_last_ones_items_and_counts_on(shard, start_anew):
    append(shard, task := shard.start(), "a", "b")
    start_anew(shard, task)
    erase_what_is_due(shard)
    assert not shard.stored(OUTPUT_CHUNKS)
    shard.restart()
    append(shard, shard.take_one(), "c")
    assert tags(read(shard)) == tags(read(shard, after=1)) == [(3, 1, 2)]


@pytest.mark.parametrize("start_anew", NEW_RUNS)
def test_a_reader_that_is_behind_follows_into_the_new_run(shard, start_anew):
    task = shard.start()
    place = going_on(read(shard, follows=True))
    append(shard, task, "a")
    start_anew(shard, task)
    erase_what_is_due(shard)
    append(shard, shard.take_one(), "b")
    assert values(read(shard, **place)) == ["a", "b"]
    assert values(read(shard)) == ["b"]
    shard.advance(60)
    erase_what_is_due(shard)
    assert values(read(shard, **place)) == ["b"]


def test_a_revived_workflow_keeps_its_output(shard):
    append(shard, task := shard.start(), "a")
    shard.settle(task, "spawn", steps=[{"name": "s", "value": b""}])
    revive(shard, task)
    append(shard, shard.take_one(), "b")
    assert values(read(shard)) == ["a", "b"]


@pytest.mark.parametrize("last", ["release", "fail", "complete"])
def test_a_workflow_that_is_reset_keeps_its_output(shard, last):
    append(shard, task := shard.start(), "a")
    shard.settle(task, "spawn", steps=[{"name": "s", "value": b""}])
    shard.settle(task, last, **{"permanent": True} if last == "fail" else {})
    shard.ask(Request(subjects=[identity_of("q", "", "k")], reset_flow="s"))
    assert values(read(shard)) == ["a"]


def test_a_workflows_next_run_gets_its_signals_and_not_its_output(shard):
    append(shard, task := shard.start(), "a")
    shard.settle(task, "spawn", steps=[{"name": "s", "value": b""}])
    shard.ask(Request(subjects=[identity_of("q", "", "k")], named_signal={"name": "unseen"}))
    run_again(shard, task)
    assert values(read(shard)) == []


@pytest.mark.parametrize("go", [*ENDS, delete])
def test_the_output_goes_with_its_task(shard, go):
    task = shard.start()
    shard.turn(*[appending(task, number, offset=number) for number in range(1100)])
    go(shard, task)
    erase_what_is_due(shard)
    assert not rows_of_output(shard)


def test_items_of_the_turn_that_deletes_the_task_go_too(shard):
    task = shard.start()
    shard.turn(appending(task, "a"), deleting(task), requests.enqueue(requests.new_task()))
    erase_what_is_due(shard)
    assert not rows_of_output(shard)


@pytest.mark.parametrize("go", ENDS)
def test_a_reader_that_is_behind_has_a_minute_to_finish(shard, go):
    task = shard.start()
    place = going_on(read(shard, follows=True))
    append(shard, task, "a")
    go(shard, task)
    shard.restart()
    shard.enqueue()
    append(shard, shard.take_one(), "of the next task")
    shard.advance(55)
    erase_what_is_due(shard)
    page = read(shard, **place)
    assert (values(page), page.ended, page.state) == (["a"], True, pb.TASK_STATE_DONE)
    assert tags(read(shard)) == [(1, 1, 1)]
    shard.advance(5)
    with pytest.raises(NotFound):
        read(shard, **place)
    erase_what_is_due(shard)
    assert shard.stored(OUTPUT_CHUNKS) == 1


def test_a_number_alone_resumes_a_task_that_has_just_gone(shard):
    for word in "earlier", "latest":
        task = shard.start()
        read(shard, follows=True)
        append(shard, task, "seen", word)
        retain_nothing(shard, task)
    page = read(shard, after=1)
    assert (values(page), page.ended) == (["latest"], True)
    with pytest.raises(NotFound):
        read(shard)


def test_what_lingers_is_read_only_under_its_tasks_name(shard):
    task = shard.start()
    place = going_on(read(shard, follows=True))
    append(shard, task, "secret")
    retain_nothing(shard, task)
    with pytest.raises(NotFound):
        read(shard, queue="another", **place)


def test_a_deletion_ends_its_readers_at_once(shard):
    append(shard, task := shard.start(), "a")
    waiting = reading(**(place := going_on(read(shard, follows=True), waits=True)))
    shard.turn(waiting)
    delete(shard, task)
    assert waiting.id in shard.replies
    with pytest.raises(NotFound):
        read(shard, **place | {"after": 0})
    erase_what_is_due(shard)
    assert not rows_of_output(shard)


def test_a_purge_reaches_what_lingers_of_its_tenant_alone(shard):
    places = {}
    for tenant in "acme", "acme2":
        task = shard.start(tenant, tenant=tenant)
        places[tenant] = going_on(read(shard, tenant, follows=True))
        append(shard, task, tenant)
        retain_nothing(shard, task)
    purge = Request(purge_output={"tenant": "acme", "until": shard.now})
    assert shard.ask(purge).count == 1
    erase_what_is_due(shard)
    assert shard.ask(purge).count == 0
    assert shard.stored(OUTPUT_CHUNKS) == 1
    assert values(read(shard, "acme2", **places["acme2"])) == ["acme2"]


def test_a_task_whose_details_are_damaged_still_takes_its_output_along(shard):
    append(shard, task := shard.start(), "a")
    shard.settle(task, "fail", retry_delay=seconds(0))
    shard.sql("UPDATE tasks SET details = '\\xff'::bytea WHERE queue = 'q'")
    shard.restart()
    shard.survives_faults = True
    shard.turn(requests.cancel())
    shard.turn()
    assert shard.get().dead_reason == pb.DEAD_REASON_DAMAGED
    assert values(read(shard)) == ["a"]
    delete(shard, task)
    erase_what_is_due(shard)
    assert not rows_of_output(shard)
