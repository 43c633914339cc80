"""Judging a whole history."""

from collections import Counter

from tests.scenarios.chaos import idle_wait, queues
from tests.scenarios.chaos.features import BY_QUEUE, FEATURES
from tests.scenarios.chaos.guarantees import GUARANTEES

_LEAST_COMPLETIONS_A_FAULT = 5
_MOST_FAULTS_A_CALM = 100


def surprises(history):
    """Crashes, tracebacks and statuses that no fault explains."""
    yield from (surprise.what for surprise in history.of("surprise"))


def enough_traffic(history):
    """A cluster that does nothing breaks no guarantee, so such a run proves nothing."""
    faults, deliveries = history.of("fault"), history.of("delivery")
    if not faults or not history.of("owners") or not history.of("counts"):
        yield "the run has no faults, or was not observed to its end"
        return
    if len({write.shard for write in history.of("write")}) < (1 if history.of("replicas") else 2):
        yield "the shards' writers were not seen"
    if len(history.of("steady")) * _MOST_FAULTS_A_CALM < len(faults):
        yield f"only {len(history.of('steady'))} calms were judged"
    meanwhile = history.count_completions(faults[0].start, faults[-1].start)
    if meanwhile < _LEAST_COMPLETIONS_A_FAULT * len(faults):
        yield f"only {meanwhile} tasks were completed among the faults"
    for queue in set(BY_QUEUE) - {queues.FUTURE} - {e.queue for e in deliveries}:
        yield f"nothing was delivered from {queue}"
    if history.of("typescript"):
        for what, number in _typescript_counts(history).items():
            if not number:
                yield f"there were no {what}"


def _typescript_counts(history):
    enqueued = history.of("enqueue", sdk="typescript", outcome="CREATED")
    completed = history.of("settle", sdk="typescript", action="complete", outcome="APPLIED")
    return {
        "tasks enqueued from TypeScript": len(enqueued),
        "tasks completed in TypeScript": len(completed),
    }


CHECKS = {
    **GUARANTEES,
    **{name: check for feature in FEATURES for name, check in feature.checks.items()},
    "No surprise": surprises,
    "Enough traffic": enough_traffic,
}


def violations(history):
    """By the name of what was violated."""
    return {name: found for name, check in CHECKS.items() if (found := list(check(history)))}


def counts(history):
    kinds = "enqueue", "settle", "cancel", "reschedule", "signal", "publish", "chain", "operation"
    calls = [call for kind in (*kinds, "operator", "change") for call in history.of(kind)]
    faults = Counter(fault.name for fault in history.of("fault"))
    actions = Counter(call.action for call in history.of("operator") if call.outcome)
    waits = [
        idle for _, idle, most in idle_wait.waits(history) if most < idle_wait.LONGEST_RECOVERY
    ]
    return {
        "faults": faults.total(),
        **{f"  {name}": number for name, number in sorted(faults.items())},
        "requests, each task of a batch counted": len(calls),
        **{f"  {kind}": number for kind, number in Counter(call.kind for call in calls).items()},
        "  unanswered, so possibly applied": sum(not (call.end or call.rewound) for call in calls),
        "  in reach of a restore": sum(bool(call.rewound) for call in calls),
        "operators' actions that were answered": actions.total(),
        **{f"  {name} (workflows)": number for name, number in sorted(actions.items())},
        **{name: n for each in FEATURES for name, n in (each.counts(history) or {}).items()},
        **_typescript_counts(history),
        "calms judged": len(history.of("steady")),
        "  tasks that waited in them": len(waits),
        "  longest idle wait, in ms": max(waits, default=0) // 1000,
        "deliveries": len(history.of("delivery")),
        "tasks stored at the end": len(history.stored),
        "samples of the slots' owners": len(history.of("owners")),
        "sessions seen to write": len({write.session for write in history.of("write")}),
    }
