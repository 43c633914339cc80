"""The remembered answers of calls with a request id.

They are kept for an hour. So these calls are made while the cluster's clock is decades ahead, and
the clock is then put back.
"""

from shardq.v1.task_pb2 import TASK_STATE_CANCELLED
from shardq.v1.task_service_pb2 import ENQUEUE_OUTCOME_CREATED, ListStepsRequest
from tests.released.common import DECADES, as_json, tasks_in
from tests.support.stubs import fails_with

NAME = "format_3.answers"
QUEUE = "repeats"
LATER = {"queue": QUEUE, "delay": DECADES}


def _calls(api):
    kept = api.enqueue(key="kept", request_id="keep", **LATER)
    assert kept.outcome == ENQUEUE_OUTCOME_CREATED
    replacing = {"on_conflict": "ON_CONFLICT_REPLACE", "payload": b"first"}
    replaced = api.enqueue(key="replaced", request_id="replace", **replacing, **LATER)
    assert replaced.outcome == ENQUEUE_OUTCOME_CREATED
    assert api.cancel(QUEUE, "cancelled", request_id="cancel").state == TASK_STATE_CANCELLED
    api.reschedule(key="moved", request_id="move", **LATER)
    api.signal(QUEUE, "signalled", name="once", request_id="signal")
    api.chain("Abort", "repeated", request_id="abort")
    api.call("DeleteSchedule", name="repeated", request_id="delete")


def _put_schedule(api):
    api.call("PutSchedule", schedule={"name": "repeated", "every": DECADES, "task": {"queue": "q"}})


def fill(cluster):
    api = cluster.api
    api.configure(QUEUE, retention=DECADES)
    api.call("AdvanceClock", duration=DECADES)
    for key in ("cancelled", "moved", "signalled"):
        api.enqueue(key=key, **LATER)
    api.chain("Start", "repeated", steps=[{"name": "only", "queue": "repeats.steps"}])
    _put_schedule(api)
    _calls(api)
    # What each call would undo if it were applied again.
    api.enqueue(key="replaced", on_conflict="ON_CONFLICT_REPLACE", payload=b"second", **LATER)
    api.reschedule(key="cancelled", **LATER)
    api.chain("Retry", "repeated")
    api.call("AdvanceClock", reset=True)
    _put_schedule(api)


def shown(api):
    return as_json(
        tasks=tasks_in(api, [QUEUE]),
        signals=api.tasks.ListSteps(ListStepsRequest(queue=QUEUE, key="signalled")).steps,
        chains=[api.chain("Get", "repeated")],
    )


def carry_on(cluster, notes):
    api = cluster.api
    before = shown(api)
    _calls(api)
    assert shown(api) == before
    api.call("DeleteSchedule", name="repeated", request_id="another")
    with fails_with("NOT_FOUND"):
        api.call("DeleteSchedule", name="repeated", request_id="a third")
