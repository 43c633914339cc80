"""The first reason that applies to one task, and its sentence."""

from dataclasses import dataclass
from datetime import timedelta

from shardq.v1 import task_pb2 as api
from shardq_cluster.errors import quoted
from shardq_cluster.format.records import CHAINS
from shardq_cluster.format.times import micros, timestamp
from shardq_cluster.v1.link_pb2 import Situation
from shardq_cluster.values.error_text import main_line
from shardq_cluster.values.typed_times import rough_span
from shardq_cluster.values.words import counted
from shardq_router.reports.waiting.limits import Limits

_LIMITS_IN_ORDER = api.WAIT_REASON_BREAKER, api.WAIT_REASON_RATE_LIMIT, api.WAIT_REASON_MAX_LEASED


@dataclass(frozen=True)
class Finding:
    reason: api.WaitReason.ValueType
    # What follows the task's name in the message.
    words: str
    ends_at: int = 0
    of_tenant: bool = False

    def as_cause(self, task: api.Task, step: str) -> api.WaitCause:
        cause = api.WaitCause(
            reason=self.reason,
            queue=task.queue,
            key=task.key,
            group=task.group,
            tenant=task.tenant,
            state=task.state,
            step=step,
            end_time=timestamp(self.ends_at) if self.ends_at else None,
            of_tenant=self.of_tenant,
            worker=task.worker,
        )
        cause.message = f"{_subject(task, step)} {self.words}"
        return cause


@dataclass(frozen=True)
class Surroundings:
    """What a due task shares with the others of its queue and its tenant."""

    queue: Limits
    tenant: Limits
    consumers: int
    is_deleting: bool


def own_cause(situation: Situation) -> Finding | None:
    """None for a task that is due."""
    task, now = situation.task, situation.now
    if task.state == api.TASK_STATE_LEASED:
        lease = f"Its lease ends {_in(micros(task.lease_expire_time), now)} unless it is extended."
        words = f"is running on {_worker(task)}, in attempt {task.attempt:,}. {lease}"
        return Finding(api.WAIT_REASON_RUNNING, words)
    if task.state == api.TASK_STATE_PARKED:
        return _parked(situation)
    if task.state != api.TASK_STATE_PENDING:
        return Finding(api.WAIT_REASON_FINISHED, _finished(task))
    if (due_at := micros(task.due_time)) <= now:
        return None
    way_out = "Reschedule it to run it sooner."
    if situation.backing_off:
        words = f"has failed{_error(task)}. It is tried again {_in(due_at, now)}. {way_out}"
        return Finding(api.WAIT_REASON_BACKOFF, words, due_at)
    return Finding(api.WAIT_REASON_NOT_DUE, f"is due {_in(due_at, now)}. {way_out}", due_at)


def cause_when_due(situation: Situation, around: Surroundings) -> Finding:
    task = situation.task
    queue, tenant = f"the queue {task.queue}", f"its tenant {quoted(task.tenant)}"
    if around.is_deleting:
        words = f"will not run: {queue} is being deleted, with all its tasks."
        return Finding(api.WAIT_REASON_QUEUE_PAUSED, words)
    if around.queue.own.limits.paused:
        return Finding(api.WAIT_REASON_QUEUE_PAUSED, f"is due, but {queue} is paused. Resume it.")
    if around.tenant.own.limits.paused:
        words = f"is due, but {tenant} is paused in {task.queue}. Resume that tenant."
        return Finding(api.WAIT_REASON_TENANT_PAUSED, words, of_tenant=True)
    if situation.HasField("in_front"):
        return behind_group(situation)
    for reason in _LIMITS_IN_ORDER:
        for whose, limits in (tenant, around.tenant), (queue, around.queue):
            if limits.holding(has_consumer=around.consumers > 0) == reason:
                words, ends_at = _at_limit(reason, whose, limits, situation.now)
                return Finding(reason, f"is due, but {words}", ends_at, limits is around.tenant)
    leased = counted(around.queue.leased, "task")
    if not around.consumers:
        words = f"is due, but nothing consumes {queue}. Start a worker for it, or check its name."
        if around.queue.leased:
            words += f" Whoever holds {leased} of it has gone, or pulls only between tasks."
        return Finding(api.WAIT_REASON_NO_CONSUMER, words)
    waited = rough_span(timedelta(microseconds=situation.now - micros(task.due_time)))
    words = (
        f"has been due for {waited}, and waits for its turn: {queue} has "
        f"{counted(around.consumers, 'consumer')}, busy with {leased}. "
        f"{'It is demoted for its failures, so others go first. ' * situation.demoted}"
        "Add workers, or raise their concurrency."
    )
    return Finding(api.WAIT_REASON_BACKLOG, words)


def behind_group(situation: Situation) -> Finding:
    group = quoted(situation.task.group)
    if situation.task.queue == CHAINS:
        return Finding(api.WAIT_REASON_GROUP, f"waits for its resource {group}.")
    words = f"waits behind {quoted(situation.in_front.key)}, which is first in its group {group}."
    return Finding(api.WAIT_REASON_GROUP, words)


def _at_limit(reason: int, whose: str, limits: Limits, now: int) -> tuple[str, int]:
    chosen = limits.own.limits
    away = " A shard that is out of reach may hold part of that." * limits.lacks_shard
    if reason == api.WAIT_REASON_RATE_LIMIT:
        return f"{whose} is at its rate_limit of {chosen.rate_limit:g} a second.{away} Raise it.", 0
    if reason == api.WAIT_REASON_MAX_LEASED:
        limit = f"its max_leased of {chosen.max_leased:,}"
        return f"{whose} is at {limit}.{away} Raise it, or let a running task end.", 0
    way_out = "Mend what makes attempts fail, or turn the breaker off."
    if (probes_at := limits.probes_at) > now:
        probe = f"It tries one task {_in(probes_at, now)}."
        return f"the breaker of {whose} is open. {probe} {way_out}", probes_at
    return f"the breaker of {whose} lets only a few through, until they succeed. {way_out}", 0


def _parked(situation: Situation) -> Finding:
    task, wakes_at = situation.task, situation.wakes_at
    if situation.held:
        words = "waits while its record of steps is rewritten. It then goes on by itself."
        return Finding(api.WAIT_REASON_STEPS, words)
    steps = counted(max(task.flow.open - situation.open_timers, 1), "open step")
    has_steps = situation.open_steps or (task.flow.open and not situation.plain_park)
    if situation.missing_signals or not has_steps:
        names = " or ".join(map(quoted, situation.missing_signals or task.flow.awaited_signals))
        signal = f"the signal {names}" if names else "a signal"
        words = f"waits for {signal}. Send it."
        if situation.open_steps:
            # The signal may be the one that calls the steps off, so it is not urged.
            words = f"waits for {task.flow.waiting_for or signal}, and has {steps}."
        if wakes_at:
            clock = "Its wait times out" if situation.plain_park else "Its next timer ends"
            words += f" {clock} {_in(wakes_at, situation.now)}."
        return Finding(api.WAIT_REASON_SIGNAL, words, wakes_at * situation.plain_park)
    if wakes_at and task.flow.open <= situation.open_timers:
        timer = f"Its next timer ends {_in(wakes_at, situation.now)}."
        words = f"waits for {task.flow.waiting_for or 'a timer'}. {timer}"
        return Finding(api.WAIT_REASON_STEPS, words, wakes_at)
    if task.queue == CHAINS:
        return Finding(api.WAIT_REASON_STEPS, "waits for its present step.")
    return Finding(api.WAIT_REASON_STEPS, f"waits for {task.flow.waiting_for or steps}.")


def _finished(task: api.Task) -> str:
    if task.state == api.TASK_STATE_DONE:
        return "is done."
    if task.queue == CHAINS:
        is_failed = task.state == api.TASK_STATE_DEAD
        return f"has failed{_error(task)}. Retry it, or abort it." if is_failed else "was aborted."
    if task.state == api.TASK_STATE_DEAD:
        why = ": it expired" if task.dead_reason == api.DEAD_REASON_EXPIRED else _error(task)
        return f"is dead{why}. Revive it, or cancel it."
    if task.HasField("lease_expire_time"):
        return f"was cancelled, but keeps its place until {_worker(task)} ends its lease."
    return "was cancelled. Revive it to run it after all."


def _subject(task: api.Task, step: str) -> str:
    if task.queue == CHAINS:
        return f"Chain {quoted(task.key)}" if task.key else "Another chain"
    if step:
        return f"Step {quoted(step)}"
    return f"{'Workflow' if task.HasField('flow') else 'Task'} {quoted(task.key)}"


def _worker(task: api.Task) -> str:
    return quoted(task.worker) if task.worker else "a worker that gave no name"


def _error(task: api.Task) -> str:
    return f" ({line})" if (line := main_line(task.last_error)) else ""


def _in(instant: int, now: int) -> str:
    return f"in {rough_span(max(timedelta(microseconds=instant - now), timedelta(seconds=1)))}"
