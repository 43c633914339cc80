"""The kinds of task: how each comes to be, and the application's code around it."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

import shardq
from tests.scenarios.meetings.cell import DELAY, EXHAUSTED, PADDING, STATES
from tests.scenarios.meetings.output import emit


@dataclass(frozen=True)
class Kind:
    # (cell) -> None
    start: Callable
    # The role that the action meets, and the roles around it.
    subject: str = "task"
    others: tuple[str, ...] = ()
    # Which of the subject's deliveries is held to make it a running task.
    midway: int = 1
    tenant: str | None = None
    has_successor: bool = False
    parks: bool = False
    repeats: bool = False
    emits: bool = False
    step_has_key: bool = False
    refunds_a_death: bool = False
    # The workflow and its step `charge` are each in a group.
    has_groups: bool = False
    # Its payloads, also those that an action sends, take a response past 4 MiB.
    is_large: bool = False
    # In which an action can meet it. How a task died matters only in a group.
    states: tuple[str, ...] = tuple(each for each in STATES if each != EXHAUSTED)


def _new_task(cell, role, **options):
    usual = {"key": f"{role}-{cell.name}", "tenant": cell.tenant, "expire_time": cell.expiry(role)}
    return shardq.NewTask(cell.queue(role), cell.payload(role), **usual | options)


def _at_once(role):
    return lambda cell: cell.client.enqueue_many([_new_task(cell, role)])


def _plain(cell):
    cell.client.enqueue_many([_new_task(cell, "task", delay=cell.delay)])


def _large(cell):
    cell.api.configure(cell.queue("task"), max_payload=2 * len(PADDING))
    _plain(cell)


def _in_a_group(cell):
    options = {"group": cell.name, "delay": cell.delay, "max_attempts": cell.max_attempts}
    cell.client.enqueue_many([_new_task(cell, role, **options) for role in ("task", "next")])


def _workflow_in_a_group(cell):
    cell.client.enqueue_many([_new_task(cell, "flow", group=cell.name)])


def join_groups(cell):
    """Just before the action, when the workflow has got as far as it will."""
    if cell.kind.has_groups:
        options = {"group": cell.name, "delay": cell.delay}
        cell.client.enqueue_many([_new_task(cell, role, **options) for role in ("next", "then")])


def _beside_another_tenant(cell):
    other = _new_task(cell, "other", tenant="globex", delay=cell.delay)
    cell.client.enqueue_many([_new_task(cell, "task", delay=cell.delay), other])


def _followed_up(cell):
    cell.api.configure(cell.queue("origin"), retention=timedelta(0))
    _at_once("origin")(cell)


def _notice(cell):
    origin, subject = cell.queue("origin"), cell.queue("task")
    cell.api.configure(origin, on_dead=subject, dead_retention=timedelta(0))
    cell.api.configure(subject, on_dead=subject)
    _at_once("origin")(cell)
    cell.api.settle(cell.api.pull_one(origin), "fail", permanent=True)
    [notice] = cell.api.list_tasks(queue=subject)
    cell.api.reschedule(subject, notice.key, delay=cell.delay)


def _scheduled(cell):
    task = _new_task(cell, "task", key="", expire_time=None, delay=cell.delay)
    cell.client.put_schedule(cell.name, task, every=timedelta(days=365))
    cell.client.fire_schedule(cell.name)


def _chain_step(cell, role):
    delay = cell.delay if role in ("task", "work") else None
    return shardq.Step(
        cell.queue(role), cell.payload(role), name=role, delay=delay, max_attempts=cell.max_attempts
    )


def _chain(*roles):
    def start(cell):
        steps = [_chain_step(cell, role) for role in roles]
        cell.client.start_chain(steps, id=cell.name, tenant=cell.tenant)

    return start


def _in_groups(subject, **traits):
    return Kind(_workflow_in_a_group, subject, _STEPS, has_groups=True, **traits)


_STEPS = "flow", "reserve"

KINDS = {
    "plain": Kind(_plain),
    "follow-up": Kind(_followed_up, others=("origin",)),
    "scheduled": Kind(_scheduled),
    "notice": Kind(_notice, others=("origin",)),
    "large": Kind(_large, is_large=True),
    "with output": Kind(_at_once("task"), emits=True),
    "grouped": Kind(_in_a_group, states=STATES),
    "tenant's": Kind(_beside_another_tenant, tenant="acme"),
    "with successor": Kind(_at_once("task"), has_successor=True),
    "parked": Kind(_at_once("task"), parks=True),
    "repeating": Kind(_at_once("task"), midway=2, repeats=True),
    "chain step": Kind(_chain("first", "task", "last"), others=("first",), states=STATES),
    "parent": Kind(_chain("parent", "last"), "parent", ("work",)),
    "child step": Kind(_chain("parent", "last"), "work", ("parent",), states=STATES),
    "workflow": Kind(_at_once("flow"), "flow", _STEPS, midway=2),
    "workflow with successor": Kind(_at_once("flow"), "flow", _STEPS, midway=2, has_successor=True),
    "child workflow": Kind(_at_once("outer"), "flow", (*_STEPS, "outer"), midway=2),
    "step": Kind(_at_once("flow"), "charge", _STEPS),
    "keyed step": Kind(_at_once("flow"), "charge", _STEPS, step_has_key=True),
    "handled step": Kind(_at_once("flow"), "charge", _STEPS, refunds_a_death=True),
    "grouped workflow": _in_groups("flow", midway=2, states=STATES),
    "grouped step": _in_groups("charge", states=STATES),
    "handled grouped step": _in_groups("charge", refunds_a_death=True, states=(EXHAUSTED,)),
}


def handle(cell, task):
    """Every role but the workflows."""
    role, kind = task.payload["role"], cell.kind
    if role == "origin":
        follow_up = _new_task(cell, "task", tenant=None, delay=cell.delay)
        return shardq.Done(follow_ups=[follow_up])
    if role == "parent" and not task.payload["mark"]:
        cell.client.run_child_chain(task, [_chain_step(cell, "work")], resource=f"{cell.name}.r")
    if kind.emits:
        emit(cell, task)
        if cell.delay and not cell.has_waited:
            cell.has_waited = True
            return shardq.NotNow(delay=cell.delay)
    if (kind.parks or kind.repeats) and not cell.has_waited:
        cell.has_waited = True
        if kind.repeats:
            return shardq.RunAgain(delay=cell.delay)
        return shardq.Park(timeout=1 if cell.is_failing else DELAY)
    if role in ("task", "other", "work", "charge") and cell.is_failing:
        return (shardq.Retry if cell.max_attempts else shardq.Fail)("the provider is down")
    return shardq.RunAgain(delay=DELAY) if kind.repeats else None


async def order(cell, flow):
    await _step(cell, flow, "reserve")
    key = f"charge-{cell.name}" if cell.kind.step_has_key else ""
    group = cell.name if cell.kind.has_groups else ""
    options = {"key": key, "group": group, "delay": cell.delay, "max_attempts": cell.max_attempts}
    await _or_else(cell, flow, _step(cell, flow, "charge", **options), "refund")


async def outer(cell, flow):
    await _or_else(cell, flow, _step(cell, flow, "flow"), "undo")


def _step(cell, flow, role, **options):
    return flow.run(cell.queue(role), cell.payload(role), expire_time=cell.expiry(role), **options)


async def _or_else(cell, flow, step, compensation):
    try:
        await step
    except shardq.StepFailed as failure:
        if failure.step.state == "dead" and not cell.kind.refunds_a_death:
            raise
        await _step(cell, flow, compensation)
