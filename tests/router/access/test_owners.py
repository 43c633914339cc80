"""What a token may do with a queue that it may both produce and consume."""

import pytest

from shardq.v1 import task_pb2 as tasks
from shardq.v1.task_service_pb2 import SubscribeRequest
from shardq_cluster.security.principal import Patterns
from tests.support.stubs import fails_with, seconds
from tests.support.waiting import eventually

MINUTE = seconds(60)


def denied(*words):
    return fails_with("PERMISSION_DENIED", *words)


def pending_in(queue):
    return {"queue": queue, "state": tasks.TASK_STATE_PENDING}


def test_it_owns_only_what_both_scopes_cover():
    owned = Patterns(["a*", "b", "cd*", "e"]) & Patterns(["ab*", "b*", "c*", "f", "a"])
    assert owned.written == {"ab*", "a", "b", "cd*"}
    assert not (Patterns(["a"]) & Patterns(["ab*"])).written


def test_it_lists_and_purges_pending_tasks(secured, ours):
    worker = secured.caller("worker")
    secured.api.enqueue(ours, "running")
    secured.api.pull_one(ours)
    secured.api.enqueue(ours, "waiting")
    assert [task.key for task in worker.call("ListTasks", filter=pending_in(ours)).tasks] == [
        "waiting"
    ]
    purge = worker.call("CancelTasks", filter=pending_in(ours)).operation
    eventually(lambda: worker.call("GetOperation", id=purge.id).operation.HasField("finish_time"))
    stats = worker.call("GetQueue", name=ours).stats
    assert (stats.pending, stats.leased, stats.cancelled) == (0, 1, 1)


@pytest.mark.parametrize("rpc", ["ListTasks", "CancelTasks"])
def test_that_is_no_way_to_other_tasks(secured, ours, theirs, rpc):
    dead = {"queue": ours, "state": tasks.TASK_STATE_DEAD}
    for wanted in (pending_in(theirs), pending_in(""), dead):
        with denied():
            secured.caller("worker").call(rpc, filter=wanted)
    for token in ("producer", "consumer"):
        with denied():
            secured.caller(token).call(rpc, filter=pending_in(ours))


def test_it_confirms_only_a_count_that_it_could_have_started(secured, ours, theirs):
    worker = secured.caller("worker")
    secured.api.enqueue(ours, "waiting")
    for rpc, wanted in [
        ("DeleteTasks", pending_in(ours)),
        ("RetryTasks", pending_in(ours)),
        ("CancelTasks", {"queue": ours}),
        ("CancelTasks", pending_in(theirs)),
    ]:
        count = secured.api.call(rpc, filter=wanted, dry_run=True).operation
        with denied():
            worker.call("ConfirmOperation", id=count.id)
    count = worker.call("CancelTasks", filter=pending_in(ours), dry_run=True).operation
    worker.call("ConfirmOperation", id=count.id)
    eventually(lambda: worker.call("GetQueue", name=ours).stats.cancelled == 1)


def test_it_cannot_watch_other_queues(secured, theirs):
    operation = secured.api.call("CancelTasks", filter=pending_in(theirs)).operation
    with denied():
        secured.caller("worker").call("GetOperation", id=operation.id)
    with denied(theirs):
        secured.caller("worker").call("GetQueue", name=theirs)


def test_it_listens_through_a_temporary_queue(secured, ours):
    worker = secured.caller("worker")
    for topic in ("first", "second"):
        worker.configure(ours, idle_expiry=MINUTE, topics=[f"{ours}.{topic}"], retention=seconds(0))
    worker.rpc("TaskService/Publish", topic=f"{ours}.second", tasks=[{"key": "k"}])
    assert worker.pull_one(ours).key == "k"


def test_it_cannot_listen_to_others(secured, ours, theirs):
    for topic in (theirs, "*", "ours*"):
        with denied():
            secured.caller("worker").configure(ours, idle_expiry=MINUTE, topics=[topic])
    with denied(theirs):
        secured.caller("worker").configure(theirs, idle_expiry=MINUTE)
    listener = secured.grant("listener", produce=[ours], consume=[ours, theirs])
    with denied(theirs):
        listener.configure(ours, idle_expiry=MINUTE, topics=[theirs])


@pytest.mark.parametrize(
    ("settings", "mask"),
    [
        ({"topics": ["ours.a"]}, []),
        ({"idle_expiry": seconds(0)}, []),
        ({"idle_expiry": MINUTE, "rate_limit": 0}, []),
        ({"idle_expiry": MINUTE}, ["idle_expiry", "paused"]),
        ({"idle_expiry": MINUTE}, ["topics"]),
        ({"idle_expiry": MINUTE}, ["*"]),
    ],
)
def test_it_changes_nothing_else_of_a_temporary_queue(secured, ours, settings, mask):
    secured.api.configure(ours, idle_expiry=MINUTE)
    update = {"queue": {"name": ours, **settings}, "update_mask": {"paths": mask}}
    with denied("administer"):
        secured.caller("worker").call("UpdateQueue", **update)


def test_it_cannot_make_a_lasting_queue_expire(secured, ours, theirs):
    worker = secured.caller("worker")
    secured.api.configure(ours, paused=True)
    secured.api.enqueue(theirs)
    secured.api.call("UpdateTenant", queue=f"{ours}.t", tenant="t", limits={"paused": True})
    everywhere = secured.grant("everywhere", produce=["*"], consume=["*"])
    for caller, queue in [(worker, ours), (worker, f"{ours}.t"), (everywhere, theirs)]:
        with denied("not a temporary queue"):
            caller.configure(queue, idle_expiry=MINUTE)
    secured.caller("admin").configure(ours, idle_expiry=MINUTE)


def test_waiting_on_a_queue_does_not_make_it_a_lasting_one(secured, ours):
    worker = secured.caller("worker")
    waiting = worker.tasks.Subscribe(SubscribeRequest(queues=[ours]), timeout=60)
    try:
        eventually(lambda: secured.api.call("ListQueues", prefix=ours).queues)
        worker.configure(ours, idle_expiry=MINUTE)
    finally:
        waiting.cancel()
