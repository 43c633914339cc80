"""A time without faults, in which probes show that the cluster recovers and then keeps up."""

import time
from contextlib import suppress
from itertools import count

import grpc

from shardq.v1 import task_pb2 as tasks
from tests.scenarios.chaos import load, observe, queues
from tests.scenarios.chaos.history import SECOND, now
from tests.scenarios.chaos.idle_wait import JUDGED, LONGEST_RECOVERY
from tests.support.waiting import eventually

LONGEST_WAIT = 3 * SECOND
_PROBE_ROUNDS = 10
_PROBE_PAUSE_SECONDS = 0.2
_numbers = count()


def stay_calm(stage, client, longest_wait=LONGEST_WAIT, when_steady=lambda: None):
    recorder = client.recorder
    calm = recorder.begin("calm", [{}])
    failure = _recover(stage, client)
    if not failure:
        steady = recorder.begin("steady", [{"longest_wait": longest_wait}])
        when_steady()
        recorder.end(steady, [{"failure": _probe(stage, client, longest_wait)}])
    recorder.end(calm, [{"failure": failure}])


def _recover(stage, client):
    """Returns what went wrong, if anything, as does `_probe`."""
    seconds = LONGEST_RECOVERY / SECOND

    def every_router_reaches_every_shard():
        stage.restart_refused()
        with suppress(grpc.RpcError):
            reports = [stubs.cluster() for stubs in client.routers]
            return all(shard.serving for report in reports for shard in report.shards)

    try:
        eventually(every_router_reaches_every_shard, seconds)
        probes = _probes(stage)
        eventually(lambda: client.enqueue(probes), seconds)
    except AssertionError:
        return f"a shard was still out of reach after {seconds:.0f} s"
    return _wait_for_probes(stage, seconds)


def _probe(stage, client, longest_wait):
    _note_waiting_tasks(stage.cluster.api, client.recorder)
    for _ in range(_PROBE_ROUNDS):
        if not client.enqueue(_probes(stage), seconds=longest_wait / SECOND + 1):
            return "an enqueue got no answer"
        time.sleep(_PROBE_PAUSE_SECONDS)
    return _wait_for_probes(stage, LONGEST_RECOVERY / SECOND)


def _probes(stage):
    """With a dozen keys for each worker, a shard is seldom without one."""
    prefix = f"probe{next(_numbers)}"
    names = [queues.ONLY_FOR[style] for style in stage.styles]
    return [task for name in names for task in load.new_tasks(name, prefix, 12)]


def _wait_for_probes(stage, seconds):
    if not observe.wait_until_done(stage.cluster.api, queues.ONLY_FOR.values(), seconds):
        return f"the probes were not done after {seconds:.0f} s"
    return None


def _note_waiting_tasks(api, recorder):
    """What the faults left due and unleased must not wait any longer than a new task."""
    for queue in JUDGED:
        asked = now()
        recorder.begin(
            "waiting",
            [
                {"start": asked, "queue": queue, "key": task.key, "priority": task.priority}
                for task in api.list_tasks(queue=queue, state=tasks.TASK_STATE_PENDING)
                if task.due_time.ToMicroseconds() < asked
            ],
        )
