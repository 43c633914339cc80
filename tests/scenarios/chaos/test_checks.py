"""The checks must pass a good history, and notice each kind of bad one."""

import pytest

from tests.scenarios.chaos import queues, verdict
from tests.scenarios.chaos.events import (
    TASK,
    calm,
    cancel,
    delivery,
    enqueue,
    event,
    restore,
    room,
    settle,
    steady,
    stored,
    writes,
)
from tests.scenarios.chaos.features import BY_QUEUE, operators, repeats, workflows
from tests.scenarios.chaos.features.chains import STEPS
from tests.scenarios.chaos.features.follow_ups import CHILDREN, PARENTS
from tests.scenarios.chaos.features.held_groups import HELD, NEXT
from tests.scenarios.chaos.features.limits import LIMITED, MAX_LEASED
from tests.scenarios.chaos.features.notices import DYING, NOTICES
from tests.scenarios.chaos.features.rates import PACED, RATE
from tests.scenarios.chaos.features.schedules import TICKS
from tests.scenarios.chaos.features.tenants import SHARED, TENANT_MAX_LEASED, TENANT_RATE
from tests.scenarios.chaos.features.topics import COPIES
from tests.scenarios.chaos.history import SECOND, History, Recorder


def step(at, name, chain="c1", **results):
    facts = {"queue": STEPS, "group": "r", "chain": chain, "step": name}
    return delivery(at, f"{name}!", key=f"{chain}{name}", results=results, **facts)


def chain(name, at):
    return [
        event("chain", 0, chain=name),
        step(at, "reserve", name),
        step(at + 4, "charge", name, reserve="reserve!"),
        step(at + 8, "ship", name, reserve="reserve!", charge="charge!"),
        event("stored chain", 99, chain=name, state="DONE"),
    ]


def flow_step(at=2, key="w/keyed"):
    return delivery(at, f"t{at}", queue=workflows.STEPS, key=key, parent="w", step="keyed")


def wake(at, *record, events=None):
    facts = {"record": record, "events": events or len(record), "whole": True}
    return delivery(at, f"t{at}", queue=workflows.FLOWS, key="w", **facts)


def tick(second):
    return stored("PENDING", queue=TICKS, key=f"tick@1970-01-01T00:00:0{second}Z")


def limited(number):
    return [delivery(2, f"t{n}", queue=LIMITED, key=f"k{n}") for n in range(number)]


def paced(seconds):
    instants = [1 + seconds * n / RATE for n in range(RATE + 1)]
    return [delivery(at, f"t{at}", queue=PACED, key=f"k{at}") for at in instants]


def of_tenant(tenant, instants):
    leases = {f"{tenant}{n}": at for n, at in enumerate(instants)}
    return [
        delivery(at, name, queue=SHARED, key=name, tenant=tenant, expires=at + 0.1)
        for name, at in leases.items()
    ]


def tenant_paced(seconds):
    return of_tenant("paced", [1 + seconds * n / TENANT_RATE for n in range(TENANT_RATE + 1)])


def overtaker(priority):
    return [
        enqueue(40, key="new", priority=priority),
        delivery(41, "t2", key="new"),
        settle(42, "t2"),
        stored(key="new", result="t2"),
    ]


def erasure(state):
    return [
        enqueue(queue=queues.BULK, key="0-in-1"),
        event("operation", 2, rpc="DeleteTasks", prefix="0-in", outcome="op"),
        event("stored operation", 99, id="op", state=state),
    ]


RUN = [enqueue(), delivery(), settle(), stored()]
LATE = [enqueue(), delivery(50), settle(51), stored(), calm(5, 60)]
STALLED = [enqueue(), delivery(6), settle(7), stored(), steady(0.5, 8)]
AGAIN = [*RUN[:3], delivery(9, "t2"), settle(10, "t2"), stored(result="t2")]
ORPHANED = [
    *(delivery(queue=PARENTS), settle(end=3), stored(queue=PARENTS)),
    restore(4, 5, "k/t1"),
]
LATEST = {"queue": queues.REPLACED, "mode": "REPLACE"}
IN_GROUP = {"queue": queues.GROUPED, "group": "g"}
SCHEDULED = [event("schedule", 0), event("unschedule", 9)]
ENDED, SIGNALLED = ["keyed", "DONE", 1, "w keyed"], ["go", "DONE", 1, "w"]
SIGNAL = event("named signal", 1, key="w", end=1, outcome="OK")
HANGING = event("unfinished workflow", 90, key="w", served=True)
LOST_STEP = [[workflows.STEPS, "", "w/keyed"]]
UPGRADED = event("upgraded", 0)
TWO_PAYLOADS = [
    delivery(queue=queues.COALESCED),
    delivery(6, "t2", queue=queues.COALESCED, payload="later"),
]
PASSING = delivery(queue=HELD, group="g", key=NEXT)
SPAWNED = [delivery(1, "t0", key="w"), settle(1.5, "t0", "spawn", end=1.5)]


def runs_of_step(*instants):
    step = {"queue": operators.programs.FORGOTTEN, "key": "w/s"}
    return [
        e for at in instants for e in (delivery(at, f"t{at}", **step), settle(at + 1, f"t{at}"))
    ]


def follow_up(tenant):
    child = {"queue": CHILDREN, "key": "k/t1"}
    return [
        *(delivery(queue=PARENTS), settle(), stored(queue=PARENTS, tenant="acme")),
        *(delivery(4, "t2", **child), settle(5, "t2"), stored(**child, result="t2", tenant=tenant)),
    ]


DEATH = stored("DEAD", queue=DYING, id="7")


def notice(key):
    return stored("PENDING", queue=NOTICES, key=key, payload='{"key": "k", "id": "7"}')


def cancel_in_group(at):
    return event("cancel", at, queue=HELD, group="g", key="doomed")


def router(at, released):
    return event("version", at, router="r", released=released)


RETRIED = [enqueue(1, "DUPLICATE", sdk="typescript", end=1.5), *RUN[1:]]

GOOD = {
    "an SDK's retry through a router of the release": [UPGRADED, router(0, True), *RETRIED],
    "an SDK's retry on a broker of the release": [router(0, False), event("upgraded", 4), *RETRIED],
    "a step that was delivered and then cancelled": [
        delivery(queue=workflows.UNRETAINED, id="1"),
        stored("CANCELLED", queue=workflows.STEPS, id="1"),
        event("cancel", 3, queue=workflows.STEPS, key="k"),
    ],
    "a death with its notice": [
        *(delivery(queue=DYING, id="7"), settle(action="fail", permanent=True)),
        *(DEATH, notice("n1")),
    ],
    "a step whose spawn a restore undid": [*SPAWNED, restore(0.5, 4, "w"), *runs_of_step(2, 6)],
    "one id for two payloads on the release": [*TWO_PAYLOADS, event("upgraded", 4)],
    "one id for two payloads after a restore": [UPGRADED, *TWO_PAYLOADS, restore(1, 5)],
    "a follow-up of the same tenant": [UPGRADED, *follow_up("acme")],
    "a follow-up without a tenant on the release": follow_up(""),
    "a group that goes on after a cancel": [cancel_in_group(1), PASSING],
    "a step and its ending": [flow_step(), wake(6, ENDED), wake(10, ENDED)],
    "a named signal": [SIGNAL, wake(6, SIGNALLED)],
    "a workflow whose step a restore erased": [HANGING, restore(1, 2, erased=LOST_STEP)],
    "one run": RUN,
    "an unanswered enqueue that was lost": [enqueue(outcome=None)],
    "an unanswered enqueue that was applied": [enqueue(outcome=None), *RUN[1:]],
    "an unanswered complete that was applied": [*RUN[:2], settle(outcome=None), stored()],
    "an unanswered complete that was lost": [
        *(enqueue(), delivery(), settle(outcome=None)),
        *(delivery(9, "t2"), settle(10, "t2"), stored(result="t2")),
    ],
    "an unanswered REPLACE that arrived last": [
        enqueue(1, None, **LATEST, payload="late"),
        enqueue(2, **LATEST),
        stored("PENDING", queue=queues.REPLACED, payload="late"),
    ],
    "a lapsed lease": [delivery(), delivery(5, "t2")],
    "a long wait during faults": [*LATE[:-1], room(5, 50), calm(40, 200)],
    "a long wait behind higher priorities": [*LATE, *overtaker(priority=1)],
    "a wait for a worker that is busy": [*STALLED, room(1, 2), room(5, 6)],
    "a wait behind a backlog": [*STALLED, room(1, 6, unused=5)],
    "a wait for a lease whose delivery was lost": [*STALLED[:-1], steady(1.5, 8), room(1, 6)],
    "a task that was completed while it was listed": [
        *(*RUN, steady(2.5, 9), room(2.5, 9), event("waiting", 2.9, **TASK, priority=0)),
    ],
    "one writer after another": writes("x", "x", "y", "z"),
    "an enqueue after the dump is lost": [enqueue(), restore(0.5, 2)],
    "a completion after the dump runs again": [*AGAIN, restore(1.5, 4)],
    "a lease after the dump is forgotten": [delivery(), restore(1, 3), delivery(4, "t2")],
    "a follow-up that a restore erased": [
        *ORPHANED[:-1],
        restore(3.5, 5, "k/t1", erased=[[CHILDREN, "", "k/t1"]]),
    ],
    "a backup's claim": [restore(1, 2, given_away=[7]), event("owners", 3, shared=[7])],
    "two chains in turn": chain("c1", 1) + chain("c2", 20),
    "every tick": [*SCHEDULED, tick(1), tick(2), tick(3)],
    "a full limit": limited(MAX_LEASED),
    "a full rate": paced(1),
    "two tenants at their limits": [
        each for name in ("a", "b") for each in of_tenant(name, [2] * TENANT_MAX_LEASED)
    ],
    "no limit without a tenant": of_tenant("", [2] * (TENANT_MAX_LEASED + 1)),
    "a tenant's full rate": tenant_paced(1),
    "an erasure": erasure("DONE"),
}

BAD = {
    "Final: a step whose spawn the dump has": [*SPAWNED, restore(1.8, 4, "w"), *runs_of_step(2, 6)],
    "Final: a step twice for one restore": [*SPAWNED, restore(0.5, 4, "w"), *runs_of_step(2, 6, 9)],
    "Unique ids: one for two payloads": [UPGRADED, *TWO_PAYLOADS],
    "Follow-ups: without the tenant": [UPGRADED, *follow_up("")],
    "Notices: missing": [DEATH],
    "Notices: two": [DEATH, notice("n1"), notice("n2")],
    "Notices: without a death": [notice("n1")],
    "Held groups: not held": [PASSING],
    "Held groups: before the cancel": [PASSING, cancel_in_group(3)],
    "Durable: lost": [enqueue()],
    "Durable: a duplicate of nothing": RETRIED,
    "Durable: a duplicate of nothing, between routers of the release": [
        *(UPGRADED, router(0, True), router(0.5, False), *RETRIED, router(2, True)),
    ],
    "Unique ids: in two queues": [delivery(id="1"), stored(queue=workflows.STEPS, id="1")],
    "Durable: lost from before the dump": [enqueue(), restore(1.5, 2)],
    "Durable: lost after the restore": [enqueue(3), restore(1.5, 2)],
    "Durable: lost on a shard that was not restored": [enqueue(), restore(0.5, 2, "other")],
    "Final: completed before the dump": [*RUN[:2], settle(end=3), *AGAIN[3:], restore(4, 5)],
    "One lease: after the restore": [restore(0.5, 1), delivery(), delivery(4, "t2")],
    "Follow-ups: missing, and not erased": ORPHANED,
    "Unique ids: reused": [delivery(id="1"), restore(1, 3), stored(key="other", id="1")],
    "Unique ids: one step as two tasks": [
        delivery(key="flow/1:nested/1:step/a", id="1"),
        stored(key="flow/1:nested/1:step/b", id="1"),
    ],
    "Never early: by a clock that is ahead": [delivery(granted=3600)],
    "At least once: parked despite a signal": [
        *(delivery(), settle(action="park"), stored("PARKED")),
        event("signal", 4, **TASK, outcome="PENDING"),
    ],
    "One owner: two writers": writes("x", "y", "x"),
    "One owner: a backup's claim that stays": [
        *(restore(1, 2, given_away=[7]), calm(3, 4), event("owners", 5, shared=[7])),
    ],
    "No idle wait: a stall of 5 s": [*STALLED, *(room(at, at + 1) for at in range(1, 6))],
    "No idle wait: left by a fault": [
        *(*STALLED[:-1], steady(1.5, 8), room(1, 6, "subscribe")),
        event("waiting", 2, **TASK, priority=0),
    ],
    "No idle wait: probes that time out": [steady(1, 31, failure="the probes were not done")],
    "No idle wait: no recovery": [event("calm", 1, end=31, failure="a shard was out of reach")],
    "Durable: lost and made again": [*RUN, enqueue(1.5)],
    "Durable: an old payload": [
        *(enqueue(1, **LATEST), enqueue(2, "REPLACED", **LATEST, payload="new")),
        stored("PENDING", queue=queues.REPLACED),
    ],
    "Durable: a completion undone": [*RUN[:3], stored("PENDING")],
    "Durable: a death undone": [*RUN[:2], settle(action="fail", permanent=True), stored()],
    "Durable: delivered after a cancel": [enqueue(), cancel(1.5), delivery(), stored("CANCELLED")],
    "Durable: a reschedule undone": [
        event("reschedule", 2, **TASK, due=3, outcome="PENDING"),
        stored("PENDING", due=queues.YEAR // SECOND),
    ],
    "At least once: left pending": [enqueue(), stored("PENDING"), calm(10, 11)],
    "At least once: left leased": [*RUN[:2], stored("LEASED")],
    "At least once: done unseen": [enqueue(), stored()],
    "At least once: dead unasked": [*RUN[:2], stored("DEAD")],
    "At least once: cancelled unasked": [enqueue(), stored("CANCELLED")],
    "Never early: before its due time": [enqueue(due=2.000001), delivery()],
    "Never early: before its retry": [
        *(delivery(), settle(action="fail", delay=5), delivery(7, "t2")),
    ],
    "One lease: of a task": [delivery(), delivery(4, "t2")],
    "One lease: of a group": [delivery(**IN_GROUP), delivery(3, "t2", **IN_GROUP, key="next")],
    "One lease: extended": [delivery(), settle(4, action="extend", lease=9), delivery(8, "t2")],
    "One lease: kept by grace": [delivery(), delivery(6, "t2"), settle(8, action="release")],
    "Final: delivered again": [*RUN, delivery(9, "t2")],
    "Final: run again": [*RUN, delivery(9, "t2", id="2")],
    "One owner: two claims": [event("owners", 1, shared=[7])],
    "One owner: two rows": [*RUN, stored()],
    "No idle wait: beside an idle worker": [*LATE, room(5, 50)],
    "No idle wait: overtaken": [*LATE, *overtaker(priority=0)],
    "Exact counts: one too many": [*RUN, event("counts", 99, queue=queues.PLAIN, DONE=2)],
    "Group order: overtaken": [
        *(enqueue(1, **IN_GROUP), enqueue(2, **IN_GROUP, key="next")),
        *(delivery(3, **IN_GROUP, key="next"), delivery(9, "t2", **IN_GROUP)),
    ],
    "max_leased: one too many": limited(MAX_LEASED + 1),
    "rate_limit: too fast": paced(0.99),
    "A tenant's max_leased: one too many": of_tenant("a", [2] * (TENANT_MAX_LEASED + 1)),
    "A tenant's max_leased: after another ledger's restore": [
        restore(0.5, 1),
        *of_tenant("a", [2] * (TENANT_MAX_LEASED + 1)),
    ],
    "A tenant's rate_limit: too fast": tenant_paced(0.99),
    "Topics: no copy": [event("publish", 1, key="k", end=2)],
    "Topics: one copy of two": [event("publish", 1, key="k"), stored(queue=COPIES[0])],
    "Schedules: a gap": [*SCHEDULED, tick(1), tick(3)],
    "Schedules: stopped": [*SCHEDULED, tick(1)],
    "Follow-ups: missing": [stored(queue=PARENTS)],
    "Follow-ups: from a stale lease": [stored(queue=CHILDREN, key="k/t0")],
    "Bulk operations: unfinished": erasure("RUNNING"),
    "Bulk operations: a task missed": [*erasure("DONE"), stored(queue=queues.BULK, key="0-in-1")],
    "Bulk operations: a task too many": [
        *erasure("DONE"),
        enqueue(queue=queues.BULK, key="0-out-1"),
    ],
    "Signals: lost": [event("signal", 1, **TASK, data="go", outcome="PENDING"), stored("PARKED")],
    "Chains: never ran": chain("c1", 1)[:1],
    "Chains: a step skipped": [e for e in chain("c1", 1) if e.get("step") != "charge"],
    "Chains: a result lost": [*chain("c1", 1), step(13, "ship")],
    "Chains: interleaved": chain("c1", 1) + chain("c2", 3),
    "Steps are created once: two tasks": [flow_step(), flow_step(6, "w/other")],
    "Endings are seen once: counted twice": [flow_step(), wake(6, ENDED, events=2)],
    "Endings are seen once: taken back": [wake(6, ENDED), wake(10, ["timer", "DONE", 1, ""])],
    "Endings are seen once: a lost signal": [SIGNAL, flow_step(), wake(6, ENDED)],
    "Endings are seen once: a doubled signal": [SIGNAL, wake(6, SIGNALLED, ["go", "DONE", 2, "w"])],
    "Steps' results: another's": [flow_step(), wake(6, ["keyed", "DONE", 1, "v keyed"])],
    "Steps' results: a failure for no reason": [flow_step(), wake(6, ["keyed", "DEAD", 1, ""])],
    "Steps' results: of a step that never ran": [wake(6, ENDED)],
    "No workflow hangs: parked": [HANGING],
    "No workflow hangs: a restore of other tasks": [HANGING, restore(1, 2, "w")],
    "No surprise: a crash": [event("surprise", 1, what="broker-a0 stopped by itself")],
}


@pytest.mark.parametrize("name", GOOD)
def test_a_good_history_passes(name):
    assert list(verdict.violations(History(GOOD[name]))) == ["Enough traffic"]


@pytest.mark.parametrize("name", BAD)
def test_a_bad_history_is_noticed(name):
    assert name.split(":")[0] in verdict.violations(History(BAD[name]))


def test_every_check_has_a_bad_history():
    elsewhere = {"Enough traffic", *operators.FEATURE.checks, *repeats.FEATURE.checks}
    assert {name.split(":")[0] for name in BAD} | elsewhere == set(verdict.CHECKS)


@pytest.mark.parametrize(
    ("completions", "unserved", "passes"),
    [(40, None, True), (3, None, False), (40, "steps", False)],
)
def test_a_run_needs_traffic_among_its_faults(completions, unserved, passes):
    events = [event("fault", 0), event("fault", 10), event("owners", 1), event("counts", 99)]
    events += [delivery(queue=queue) for queue in BY_QUEUE if queue != unserved]
    events += [steady(11, 12), event("write", 1, shard="a"), event("write", 1, shard="b")]
    events += [settle(5)] * completions + [settle(50)] * 100
    assert passes == (not list(verdict.enough_traffic(History(events))))


def test_a_call_whose_caller_was_killed_is_read_back_without_an_outcome(tmp_path):
    recorder = Recorder(tmp_path)
    answered, _ = recorder.begin("enqueue", [{"key": "answered"}, {"key": "in doubt"}])
    recorder.end([answered], [{"outcome": "CREATED"}])
    recorder.close()
    [path] = tmp_path.iterdir()
    path.write_text(path.read_text() + '{"n": 1, "outc')
    outcomes = {call.key: call.outcome for call in History.read(tmp_path).of("enqueue")}
    assert outcomes == {"answered": "CREATED", "in doubt": None}
