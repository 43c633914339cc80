"""What an operator, a producer or time can do to a task."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

from shardq.v1 import task_pb2 as tasks
from shardq.v1.task_service_pb2 import ResetWorkflowRequest
from tests.scenarios.meetings.cell import DEAD, EXHAUSTED, RUNNING, SIGNAL, STATES, WAITING
from tests.scenarios.meetings.kinds import KINDS
from tests.support.stubs import TIMEOUT

_MODES = "keep", "ensure", "coalesce", "replace"


@dataclass(frozen=True)
class Action:
    meets: str
    # Each takes a cell, and may return an operation. The cluster comes to rest after each.
    stages: tuple[Callable, ...] = ()
    # Takes the cluster, and serves all the cells of the action at once, before the stages.
    for_all: Callable | None = None
    # It would disturb the cells of other actions.
    alone: bool = False
    tenant: str | None = None
    expires: bool = False


def _on_subject(verb, **fields):
    def act(cell):
        task = cell.subject
        cell.send(getattr(cell.api, verb), task.queue, task.key, group=task.group, **fields)

    return act


_cancel, _reschedule = _on_subject("cancel"), _on_subject("reschedule")


def _cancel_and_revive(cell):
    _cancel(cell)
    _reschedule(cell)


def _enqueue(mode, tenant=None):
    def act(cell):
        task, payload = cell.subject, json.dumps(cell.payload(cell.kind.subject, "*")).encode()
        fields = {"group": task.group, "tenant": tenant or task.tenant, "payload": payload}
        on_conflict = tasks.OnConflict.Value(f"ON_CONFLICT_{mode.upper()}")
        cell.send(cell.api.enqueue, task.queue, task.key, on_conflict=on_conflict, **fields)

    return act


def _enqueue_as_another_tenant(cell):
    for mode in _MODES:
        cell.refusal = ""
        _enqueue(mode, "initech")(cell)
        if not cell.refusal:
            return


def _shorten_lease(cell):
    assert cell.api.settle(cell.held[0], "extend", lease=timedelta(minutes=1)) == "APPLIED"


def _forget_others(cell):
    for queue in cell.queues - {cell.subject.queue}:
        cell.api.configure(queue, retention=timedelta(0))


def _configure(**settings):
    def act(cell):
        cell.api.configure(cell.subject.queue, **settings)

    return act


def _delete_queue(cell):
    return cell.send(_start, cell.api, "DeleteQueue", name=cell.subject.queue)


def _start(api, rpc, **fields):
    return api.call(rpc, **fields).operation


def _on_chain(verb):
    def act(cell):
        chain = cell.subject.chain
        cell.send(cell.api.chain, verb, chain.id or cell.name, resource=chain.resource)

    return act


def _reset(cell):
    def reset(**fields):
        return cell.api.tasks.ResetWorkflow(ResetWorkflowRequest(**fields), timeout=TIMEOUT).task

    task, step = cell.subject, f"1:{cell.queue('reserve')}"
    cell.send(reset, queue=task.queue, key=task.key, group=task.group, to_step=step)


def _move_every_slot(cluster):
    cluster.add_shard("c").start()
    cluster.set_weights(a=0, b=0)
    cluster.wait_until_ready(120)


def _by_queue(rpc):
    return lambda cell: cell.send(_start, cell.api, rpc, filter={"queue": cell.subject.queue})


def _bulk(verb, meets):
    rpc, tenant = f"{verb.title()}Tasks", f"to-{verb}"

    def over(**request):
        return lambda cluster: cluster.api.operate(rpc, **request)

    return {
        f"{verb} by queue": Action(meets, (_by_queue(rpc),)),
        f"{verb} by tenant": Action(meets, for_all=over(filter={"tenant": tenant}), tenant=tenant),
        f"{verb} all": Action(meets, for_all=over(all=True), alone=True),
    }


_no_retention = _configure(retention=timedelta(0))
_short_dead_retention = _configure(dead_retention=timedelta(minutes=1))

MOVES = {
    "slot move waiting": Action(WAITING, for_all=_move_every_slot),
    "slot move running": Action(RUNNING, for_all=_move_every_slot),
    "slot move and revive": Action(DEAD, (_reschedule,), for_all=_move_every_slot),
}
ACTIONS = {
    **{f"leave {state}": Action(state) for state in STATES},
    **{f"cancel {state}": Action(state, (_cancel,)) for state in STATES},
    "revive": Action(DEAD, (_reschedule,)),
    "revive exhausted": Action(EXHAUSTED, (_reschedule,)),
    "cancel and revive": Action(WAITING, (_cancel_and_revive,)),
    "cancel and forget and revive": Action(WAITING, (_forget_others, _cancel, _reschedule)),
    "make due": Action(WAITING, (_reschedule,)),
    **{f"{mode} {state}": Action(state, (_enqueue(mode),)) for mode in _MODES for state in STATES},
    **{
        f"intrude {state}": Action(state, (_enqueue_as_another_tenant,), tenant="acme")
        for state in (WAITING, DEAD)
    },
    "signal": Action(WAITING, (_on_subject("signal", data=SIGNAL),)),
    "named signal": Action(WAITING, (_on_subject("signal", name="news", data=SIGNAL),)),
    "expire": Action(WAITING, expires=True),
    "lapse": Action(RUNNING, (_shorten_lease,)),
    "retention 0": Action(WAITING, (_forget_others, _no_retention)),
    "dead retention": Action(DEAD, (_short_dead_retention,)),
    "dead retention exhausted": Action(EXHAUSTED, (_short_dead_retention,)),
    **_bulk("retry", DEAD),
    **_bulk("cancel", WAITING),
    **_bulk("delete", WAITING),
    "retry exhausted by queue": Action(EXHAUSTED, (_by_queue("RetryTasks"),)),
    "delete exhausted by queue": Action(EXHAUSTED, (_by_queue("DeleteTasks"),)),
    "delete the queue": Action(WAITING, (_delete_queue,)),
    "abort its chain": Action(WAITING, (_on_chain("Abort"),)),
    "retry its chain": Action(DEAD, (_on_chain("Retry"),)),
    **{f"reset {state}": Action(state, (_reset,)) for state in (WAITING, DEAD, EXHAUSTED)},
    **MOVES,
}


def cells_of(actions, kinds=KINDS):
    """Each action with each kind that it can meet."""
    return [
        (it, name) for it in actions for name in kinds if ACTIONS[it].meets in KINDS[name].states
    ]
