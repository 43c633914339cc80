"""The guarantees. Each check yields a sentence for every violation in a history.

A call without an outcome may have been applied, at any time after it began.
"""

from collections import Counter, defaultdict
from itertools import pairwise
from math import inf

from tests.scenarios.chaos import queues
from tests.scenarios.chaos.features import FEATURES
from tests.scenarios.chaos.features.workflows import STEPS, UNRETAINED
from tests.scenarios.chaos.history import SECOND, grouped
from tests.scenarios.chaos.idle_wait import no_idle_wait

FINISHED = "DONE", "DEAD", "CANCELLED"
_CLOCK_ERROR = SECOND


def _undone(history):
    return {identity for each in FEATURES for identity in each.may_be_undone(history) or []}


def durable(history):
    undone = _undone(history)
    yield from _enqueues_last(history, undone)
    for identity, deliveries in history.deliveries.items():
        task = history.stored.get(identity)
        if identity[0] in queues.REPEATED or identity in undone:
            continue
        for delivery in deliveries:
            for complete in history.applied(delivery, "complete"):
                if not task or (task.state, task.result) != ("DONE", complete.result):
                    yield f"{identity} was completed with {complete.result}, but is {task}"
            died = any(fail.permanent for fail in history.applied(delivery, "fail"))
            if died and not (task and task.state in ("DEAD", "CANCELLED")):
                yield f"{identity} failed permanently, but is {task}"
    for cancel in history.of("cancel", outcome="CANCELLED"):
        task = history.stored.get(cancel.identity)
        later = [e for e in history.deliveries[cancel.identity] if e.granted > cancel.end]
        if later or not task or task.state != "CANCELLED":
            yield f"{cancel.identity} was cancelled, but is {task} after {len(later)} deliveries"
    for moved in history.of("reschedule", outcome="PENDING"):
        task = history.stored.get(moved.identity)
        if not task or task.due > moved.due + queues.YEAR / 2:
            yield f"{moved.identity} was rescheduled, but is {task}"


def _enqueues_last(history, undone):
    erased = tuple(operation.prefix for operation in history.of("operation", rpc="DeleteTasks"))
    for identity, calls in history.enqueues.items():
        queue, _, key = identity
        if identity in undone or (queue == queues.BULK and key.startswith(erased)):
            continue
        task, answered = history.stored.get(identity), [call for call in calls if call.outcome]
        if answered and not task:
            yield f"{identity} was acknowledged and is gone"
        elif calls[0].mode == "KEEP" and any(call.outcome == "CREATED" for call in answered[1:]):
            yield f"{identity} was acknowledged and later created again"
        elif task:
            taken = [call for call in answered if call.outcome != "DUPLICATE"]
            possible = taken[-1:] + [call for call in calls if not call.outcome]
            if not possible and calls[0].sdk and history.may_have_met_the_release(calls[0]):
                # The release drops request ids, so an SDK's own retry is a duplicate there.
                possible = calls[:1]
            if task.payload not in [call.payload for call in possible]:
                yield f"{identity} has the payload {task.payload!r}, which is not the latest"


def at_least_once(history):
    rested = max((calm.start for calm in history.of("calm")), default=0)
    signalled = {signal.identity for signal in history.of("signal") if signal.outcome}
    cancels = {e.identity for e in history.of("cancel") + history.of("change", call="cancel")}
    for identity, task in history.stored.items():
        runs = [e for e in history.deliveries[identity] if e.id == task.id]
        tried = [e for delivery in runs for e in history.settlements[delivery.token]]
        if task.state == "PARKED":
            if identity in signalled or not any(e.action == "park" for e in tried):
                yield f"{identity} was left PARKED"
        elif task.state not in FINISHED:
            if task.state != "PENDING" or task.due < rested:
                yield f"{identity} was left {task.state}"
        elif task.state == "DONE":
            if not any(e.action == "complete" and e.result == task.result for e in tried):
                yield f"{identity} is done, but no worker completed it"
            elif runs[-1].payload != task.payload:
                yield f"{identity} is done, but its latest payload was never delivered"
        elif task.state == "DEAD":
            if not any(e.permanent for e in tried):
                yield f"{identity} is dead, but no worker gave it up"
        elif identity not in cancels and task.queue != queues.BULK:
            yield f"{identity} is cancelled, but nobody cancelled it"


def never_early(history):
    moves, undone = grouped(history.of("reschedule"), "identity"), _undone(history)
    retried = tuple(operation.prefix for operation in history.of("operation", rpc="RetryTasks"))
    for identity, deliveries in history.deliveries.items():
        queue, _, key = identity
        for delivery in deliveries:
            asked = [
                call.due
                for call in history.enqueues.get(identity, []) + moves[identity]
                # COALESCE keeps the earlier due time of an older payload.
                if call.payload in (None, delivery.payload) or call.mode == "COALESCE"
            ]
            if queue == queues.BULK and key.startswith(retried):
                asked = []
            due = max(min(asked, default=0), delivery.due)
            if delivery.granted > delivery.start + _CLOCK_ERROR:
                yield f"{identity} was leased {delivery.granted - delivery.start} µs in the future"
            if (early := due - min(delivery.granted, delivery.start)) > 0:
                yield f"{identity} was delivered {early} µs early"
        # A step that is cancelled and revived keeps its id, and is due at once.
        for first, second in pairwise(deliveries if identity not in undone else []):
            # A reschedule or a COALESCE may bring a waiting task forward.
            if first.id == second.id and not moves[identity] and queue != queues.COALESCED:
                for settled in history.applied(first, "fail", "release")[:1]:
                    began = history.held_until(first)
                    if second.granted < began + settled.delay:
                        yield f"{identity} came back before the delay of its {settled.action}"


def one_lease(history):
    by_holder = defaultdict(list)
    resets = grouped([e for e in history.of("operator", action="reset") if not e.refusal], "key")
    for delivery in history.of("delivery"):
        queue, group, key = delivery.identity
        by_holder[queue, group, "" if group else key].append(delivery)
    for holder, deliveries in by_holder.items():
        for first, second in pairwise(sorted(deliveries, key=lambda e: e.granted)):
            # A reset ends the workflow's lease.
            revoked = [e.start for e in resets[first.key] if (e.end or inf) > first.granted]
            if second.granted < min([history.held_until(first), *revoked]):
                yield f"{holder} had two leases at once: {first.token} and {second.token}"


def final(history):
    excused = {identity for each in FEATURES for identity in each.may_run_again(history) or []}
    respawns = _spawns_undone(history)
    for identity, deliveries in history.deliveries.items():
        completed, restores = set(), sorted(respawns[identity[2].rpartition("/")[0]])
        for delivery in deliveries:
            if delivery.id in completed and restores and restores[0] < delivery.granted:
                # Its workflow has forgotten this step, and starts it again with its id.
                completed.remove(delivery.id)
                del restores[0]
            if delivery.id in completed:
                yield f"{identity} was delivered again after it was completed"
            if history.applied(delivery, "complete"):
                completed.add(delivery.id)
        runs = {e.id for e in deliveries if not e.rewound}
        if identity[0] not in queues.REPEATED and identity not in excused and len(runs) > 1:
            yield f"{identity} was enqueued to run once, and had several runs"


def _spawns_undone(history):
    """By workflow's key: when a restore undid some of its spawns."""
    undone = defaultdict(set)
    for delivery in history.of("delivery"):
        for spawn in history.settlements[delivery.token]:
            if spawn.action == "spawn" and spawn.rewound:
                later = [e.stopped for e in history.of("restore") if e.stopped >= spawn.start]
                undone[delivery.key].add(min(later))
    return undone


def unique_ids(history):
    named = defaultdict(list)
    for task in history.of("delivery") + history.of("stored"):
        named[task.id].append(task)
    for id, tasks in named.items():
        # A step that was delivered and then cancelled is known by both names of its queue.
        identities = {(STEPS if e.queue == UNRETAINED else e.queue, *e.identity[1:]) for e in tasks}
        if len(identities) > 1 and not _is_one_step_started_again(tasks):
            yield f"the id {id} was given to each of {sorted(identities)}"
        # The release kept the id of a coalesced task, and a restore forgets that it was delivered.
        lasting = [e for e in tasks if not e.rewound and (e.granted or e.start) > history.upgraded]
        if len(payloads := {e.payload for e in lasting if e.queue in queues.REPEATED}) > 1:
            yield f"the id {id} was given to each of the payloads {sorted(payloads)}"


def _is_one_step_started_again(tasks):
    """A nested workflow that is restored to before its first step gives that step its id again.

    The last part of the step's key is new.
    """
    steps = {(task.queue, task.key.rpartition("/")[0]) for task in tasks}
    kept = {task.identity for task in tasks if not task.rewound}
    return len(steps) == 1 and steps.pop()[1].count("/") >= 2 and len(kept) <= 1


def one_owner(history):
    for sample in history.of("owners"):
        if shared := set(sample.shared or []) - _claimed_by_a_backup(history, sample):
            yield f"two shards owned slot {min(shared)} at {sample.start}"
    for identity, copies in Counter(task.identity for task in history.of("stored")).items():
        if copies > 1:
            yield f"{identity} is stored {copies} times"
    for shard, writes in grouped(history.of("write"), "shard").items():
        replaced = set()
        for first, second in pairwise(sorted(writes, key=lambda e: e.at)):
            if first.session != second.session:
                replaced.add(first.session)
                if second.session in replaced:
                    yield f"{first.session} and {second.session} both wrote {shard} at {second.at}"


def _claimed_by_a_backup(history, sample):
    """A restored shard's records are old until it has met its peers, which one calm allows."""
    slots = set()
    for restore in history.of("restore"):
        rested = [calm.end for calm in history.of("calm") if calm.start > restore.stopped]
        if restore.stopped < sample.start < min(rested, default=inf):
            slots.update(restore.given_away)
    return slots


GUARANTEES = {
    "Durable": durable,
    "At least once": at_least_once,
    "Never early": never_early,
    "One lease": one_lease,
    "Final": final,
    "Unique ids": unique_ids,
    "One owner": one_owner,
    "No idle wait": no_idle_wait,
}
