"""Each death in a queue with `on_dead` has exactly one notice."""

import json
from collections import Counter
from contextlib import suppress
from weakref import WeakSet

import grpc

from shardq.v1.admin_service_pb2 import GetQueueRequest, UpdateQueueRequest
from tests.scenarios.chaos.client import CALL_SECONDS
from tests.scenarios.chaos.feature import Feature
from tests.scenarios.chaos.levels import is_upgraded, rpc_for
from tests.scenarios.chaos.load import new_tasks
from tests.support.stubs import settlement

DYING, NOTICES = "dying", "notices"
DOOMED = "doomed"

# By their recorders: the runs in which the setting is in force.
_configured = WeakSet()


def produce(client, number):
    if _is_configured(client):
        client.enqueue(new_tasks(DYING, f"{DOOMED}{number}", 2, tenant="acme" * (number % 2)))
    else:
        # So that a run that never gets past the release has traffic in these queues too.
        client.enqueue([*new_tasks(DYING, number, 1), *new_tasks(NOTICES, number, 1)])


def _is_configured(client):
    """A shard that is away learns of it only later, so all must answer before and after."""
    if client.recorder not in _configured and is_upgraded(client):
        router, request = client.router, UpdateQueueRequest(queue={"name": DYING})
        request.queue.on_dead = NOTICES
        with suppress(grpc.RpcError):
            if _all_answer(router):
                rpc_for(router, request)(request, timeout=CALL_SECONDS)
                if _all_answer(router):
                    _configured.add(client.recorder)
    return client.recorder in _configured


def _all_answer(router):
    found = router.admin.GetQueue(GetQueueRequest(name=DYING), timeout=CALL_SECONDS)
    return not found.stats.unreachable_shards


def answer(task, completion):
    is_doomed = task.key.startswith(DOOMED)
    return settlement(task, "fail", error="hopeless", permanent=True) if is_doomed else completion


def _notices(history):
    stored = history.of("stored", queue=NOTICES)
    return [json.loads(task.payload) for task in stored if task.payload.startswith("{")]


def check(history):
    """A notice is in its dead task's slot, so a restore undoes both or neither."""
    deaths = {(task.key, task.id) for task in history.of("stored", queue=DYING, state="DEAD")}
    told = Counter((notice["key"], notice["id"]) for notice in _notices(history))
    for key, id in deaths | told.keys():
        if told[key, id] != (owed := int((key, id) in deaths)):
            yield f"{key} with the id {id} has {owed} deaths and {told[key, id]} notices"


FEATURE = Feature(
    queues={DYING: {}, NOTICES: {}},
    producers=[produce],
    checks={"Notices": check},
    counts=lambda history: {"notices of deaths": len(_notices(history))},
    answer=answer,
)
