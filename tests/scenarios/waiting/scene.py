"""One task behind any set of causes, and ways to remove each by what its explanation names."""

from contextlib import ExitStack

from shardq.v1.task_pb2 import WaitReason
from shardq.v1.task_service_pb2 import ExplainTaskRequest
from shardq_cluster.values.words import short_names
from tests.router.console.scenes import spawn, task_step
from tests.support.stubs import TIMEOUT, seconds
from tests.support.waiting import eventually

HOUR = seconds(3600)
NAMES = short_names(WaitReason.DESCRIPTOR)
# The consumer is on another router than the one that is asked.
ASKED, CONSUMED = 0, 1


def explain(api, queue, key, group=""):
    request = ExplainTaskRequest(queue=queue, key=key, group=group)
    return api.tasks.ExplainTask(request, timeout=TIMEOUT).explanation


def reasons(explanation):
    return [NAMES.get(cause.reason) for cause in explanation.causes]


def explained_as(api, expected, queue, key, group=""):
    def probe():
        found = explain(api, queue, key, group)
        assert reasons(found)[: len(expected)] == expected, found.message
        return found

    return eventually(probe, 15)


class Scene(ExitStack):
    """With `of_tenant`, the breaker and the limits are the tenant's and not the queue's."""

    def __init__(self, cluster, queue, causes, of_tenant):
        super().__init__()
        self.api, self._other = cluster.through(ASKED), cluster.through(CONSUMED)
        self.queue, self.causes, self.of_tenant = queue, causes, of_tenant
        self.group = queue if "group" in causes else ""
        self.consumer = None

    def build(self):
        self._hold_back_by_its_own_state()
        self._use_up_limits()
        if "queue_paused" in self.causes:
            self.api.configure(self.queue, paused=True)
        if "tenant_paused" in self.causes:
            self.api.call("UpdateTenant", queue=self.queue, tenant="acme", limits={"paused": True})
        if "no_consumer" not in self.causes:
            self._consume()
        if "backlog" in self.causes:
            self.api.enqueue(f"{self.queue}.busy", "long")
            [self._busy_with] = self.consumer.take(1)
        if not self.causes & {"signal", "steps", "not_due", "backoff"}:
            self.api.reschedule(self.queue, "k", group=self.group)

    def remove(self, explanation):
        first, *later = explanation.causes
        task = {"queue": first.queue, "key": first.key, "group": first.group}
        match reason := NAMES[first.reason]:
            case "signal":
                self.api.signal(**task)
            case "steps" | "group":
                self.api.cancel(later[0].queue, later[0].key, group=later[0].group)
            case "not_due" | "backoff":
                self.api.reschedule(**task)
            case "no_consumer":
                self._consume()
            case "backlog":
                self.api.settle(self._busy_with)
            case _:
                mask = {"paths": ["paused" if reason.endswith("paused") else reason]}
                if first.of_tenant:
                    named = {"queue": first.queue, "tenant": first.tenant}
                    self.api.call("UpdateTenant", update_mask=mask, **named)
                else:
                    self.api.call("UpdateQueue", queue={"name": first.queue}, update_mask=mask)

    def _hold_back_by_its_own_state(self):
        api, queue = self.api, self.queue
        if self.group:
            api.settle(self._deliver("front", group=queue), "fail", permanent=True, uncaught=True)
        if "signal" in self.causes:
            api.settle(self._deliver("k"), "park")
        elif "backoff" in self.causes:
            api.settle(self._deliver("k"), "fail", retry_delay=HOUR)
        elif "steps" in self.causes:
            api.enqueue(queue, "k", tenant="acme")
            spawn(api, queue, [task_step("1:charge", f"{queue}.steps")])
        else:
            api.enqueue(queue, "k", tenant="acme", group=self.group, delay=HOUR)

    def _use_up_limits(self):
        if "max_leased" in self.causes:
            if self.of_tenant:
                # A tenant's ledger hears only a little later of a lease from before its limit.
                self._limit(max_leased=2)
            self._deliver("holder")
        limits = {
            "breaker": {"min_attempts": 1, "open_for": HOUR},
            "rate_limit": 0.001,
        }
        if chosen := {name: limits[name] for name in limits if name in self.causes}:
            self._limit(**chosen)
            # One tenant's failures alone do not open the queue's breaker.
            used = self._deliver("used", tenant="acme" * self.of_tenant)
            self.api.settle(used, "fail", retry_delay=HOUR)
        if "breaker" in self.causes:
            self.api.enqueue(self.queue, "witness", tenant="acme", delay=HOUR)
            self._await_open_breaker()
        if "max_leased" in self.causes:
            self._limit(max_leased=1)

    def _await_open_breaker(self):
        def is_open():
            self.api.reschedule(self.queue, "witness")
            # A rate limit alone leaves nothing deliverable. Only the ledger has a time to probe.
            [cause] = explain(self.api, self.queue, "witness").causes
            is_in_ledger = NAMES[cause.reason] == "breaker" and cause.HasField("end_time")
            return is_in_ledger and self.api.stats(self.queue).deliverable == 0

        eventually(is_open)
        self.api.cancel(self.queue, "witness")

    def _limit(self, **limits):
        if self.of_tenant:
            self.api.call("UpdateTenant", queue=self.queue, tenant="acme", limits=limits)
        else:
            self.api.configure(self.queue, **limits)

    def _deliver(self, key, tenant="acme", **fields):
        self.api.enqueue(self.queue, key, tenant=tenant, **fields)
        return self.api.pull_one(self.queue, lease=HOUR)

    def _consume(self):
        queues = [self.queue, f"{self.queue}.busy"]
        self.consumer = self.enter_context(self._other.subscribe(queues, worker="w", lease=HOUR))
