"""What a shard has yet to tell another: a workflow's order to its step, and a bulk action."""

from shardq.v1.admin_service_pb2 import OPERATION_STATE_DONE
from shardq.v1.task_pb2 import TASK_STATE_CANCELLED
from tests.released.common import DECADES, as_json, settings_of
from tests.scenarios.upgrade.placement import name_on
from tests.support.waiting import eventually

NAME = "format_3.unfinished"
QUEUES = ["near", "far", "bulk"]


def _spawn(api):
    step = {"name": "far", "task": {"queue": "far", "key": name_on("b")}}
    assert api.settle(api.pull_one("near"), "spawn", steps=[step], wait={}) == "APPLIED"


def fill(cluster):
    api = cluster.api
    for queue in QUEUES:
        api.configure(queue, retention=DECADES)
    api.fill("bulk", 8, delay=DECADES)
    api.enqueue("near", name_on("a"))
    _spawn(api)
    [step] = eventually(lambda: api.list_tasks(queue="far"))
    return {"far_id": step.id}


def interrupt(cluster):
    """The last thing that is done to the cluster."""
    api = cluster.api
    operation = api.call("CancelTasks", filter={"queue": "bulk"}, rate=1).operation
    assert eventually(lambda: api.stats("bulk").cancelled) < 8
    cluster.brokers["b"].stop()
    eventually(lambda: not api.shard("b").serving)
    api.cancel("near", name_on("a"))
    return {"operation": operation.id}


def shown(api):
    """Their tasks change as soon as both shards serve."""
    return as_json(queues=settings_of(api, QUEUES))


def carry_on(cluster, notes):
    api = cluster.api
    operation = api.finished(api.call("GetOperation", id=notes["operation"]).operation)
    assert (operation.state, operation.changed) == (OPERATION_STATE_DONE, 8)
    assert api.stats("bulk").cancelled == 8
    eventually(lambda: api.get("far", name_on("b")).state == TASK_STATE_CANCELLED)
    api.reschedule("near", name_on("a"))
    _spawn(api)
    assert api.pull_one("far").id == notes["far_id"]
