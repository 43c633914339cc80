"""Following a task's wait from shard to shard, as far as the caller may look."""

import asyncio
from operator import attrgetter

from google.protobuf.empty_pb2 import Empty

from shardq.v1 import task_pb2 as api
from shardq.v1.admin_service_pb2 import ExplainQueueResponse
from shardq.v1.task_service_pb2 import ExplainTaskResponse
from shardq_cluster.errors import NotFound, Unreachable
from shardq_cluster.format.identity import Named, identity_for, slot_of
from shardq_cluster.format.records import CHAINS
from shardq_cluster.link.shard_client import PATIENCE_SECONDS, ShardClient
from shardq_cluster.security.principal import Scope, caller
from shardq_cluster.v1.link_pb2 import Front, ReadLimits, Reply, Request, Situation
from shardq_router.reports.paging import ask_some, out_of_reach
from shardq_router.reports.waiting import causes
from shardq_router.reports.waiting.causes import Finding, Surroundings
from shardq_router.reports.waiting.limits import Limits

_LONGEST_PATH = 16
# After so many tasks, only the oldest open step of each workflow is followed.
_MOST_LOOKS = 32
_MOST_FRONTS = 12
# Of the parked tasks: so many of the oldest, and as many of the newest.
_PARKED_AT_EACH_END = 4
# Under a max_leased that binds, a place is still free for a moment between two quick tasks.
_LOOKS_AT_LEASES, _LOOK_SECONDS = 6, 0.005
_MOVE_SECONDS = 1.0
# Of several steps, the stuck one is that whose cause is least likely to pass by itself.
_STUCK_FIRST = [
    api.WAIT_REASON_QUEUE_PAUSED,
    api.WAIT_REASON_TENANT_PAUSED,
    api.WAIT_REASON_NO_CONSUMER,
    api.WAIT_REASON_BREAKER,
    api.WAIT_REASON_BACKOFF,
    api.WAIT_REASON_SIGNAL,
    api.WAIT_REASON_UNSPECIFIED,
    api.WAIT_REASON_NOT_DUE,
    api.WAIT_REASON_STEPS,
    api.WAIT_REASON_GROUP,
    api.WAIT_REASON_RATE_LIMIT,
    api.WAIT_REASON_MAX_LEASED,
    api.WAIT_REASON_BACKLOG,
    api.WAIT_REASON_RUNNING,
    api.WAIT_REASON_FINISHED,
]

Path = list[api.WaitCause]


async def explain_task(shards: ShardClient, identity: bytes) -> ExplainTaskResponse:
    inquiry = _Inquiry(shards, _MOST_LOOKS)
    path = await inquiry.path_from(await inquiry.situation_of(identity, PATIENCE_SECONDS))
    missing = sorted(inquiry.missing)
    return ExplainTaskResponse(explanation=_explanation(path, missing), unreachable_shards=missing)


async def explain_queue(shards: ShardClient, name: str) -> ExplainQueueResponse:
    replies, missing = await ask_some(shards, Request(read_fronts=name))
    if not any(reply.count for reply in replies):
        raise out_of_reach(missing) if missing else NotFound(f"there is no queue {name}")
    fronts = _sample([front for reply in replies for front in reply.fronts])
    inquiry = _Inquiry(shards, _MOST_LOOKS + len(fronts))
    paths = await asyncio.gather(*map(inquiry.path_if_any, fronts))
    by_cause: dict[object, Path] = {}
    for path in paths:
        # It may have been delivered since it was found.
        if path and path[0].reason > api.WAIT_REASON_RUNNING:
            by_cause.setdefault(_kind_of(path), path)
    return ExplainQueueResponse(
        explanations=[_explanation(path, []) for path in by_cause.values()],
        unreachable_shards=sorted({*missing, *inquiry.missing}),
    )


def _sample(found: list[Front]) -> list[Front]:
    """The longest wait comes first."""
    found = sorted(found, key=attrgetter("since"))
    oldest: dict[tuple[int, bytes], Front] = {}
    for front in found:
        if not front.parked:
            oldest.setdefault((front.lane, front.tenant), front)
    parked = [front for front in found if front.parked]
    del parked[_PARKED_AT_EACH_END:-_PARKED_AT_EACH_END]
    return sorted([*list(oldest.values())[:_MOST_FRONTS], *parked], key=attrgetter("since"))


def _kind_of(path: Path) -> object:
    """Waits are alike if they begin alike, and end at the same obstacle."""
    last = path[-1]
    return path[0].reason, last.reason, last.queue, last.tenant * last.of_tenant


def _explanation(path: Path, missing: list[str]) -> api.Explanation:
    sentences = [cause.message for cause in path]
    if missing:
        sentences.append(f"This may be incomplete: {out_of_reach(missing)}.")
    return api.Explanation(reason=path[0].reason, message=" ".join(sentences), causes=path)


def _stuckness(path: Path) -> int:
    is_behind_death = len(path) > 1 and path[-1].state == api.TASK_STATE_DEAD
    signals = [cause for cause in path if cause.reason == api.WAIT_REASON_SIGNAL]
    ranks = [_STUCK_FIRST.index(cause.reason) for cause in [*signals, path[-1]]]
    return -1 if is_behind_death else min(ranks)


class _Inquiry:
    def __init__(self, shards: ShardClient, most_looks: int) -> None:
        self.missing: set[str] = set()
        self._shards = shards
        self._looks_left = most_looks
        self._limits: dict[tuple[str, str], dict[str, Reply]] = {}
        self._reading_limits = asyncio.Lock()

    async def situation_of(self, identity: bytes, patience: float = 0) -> Situation:
        """Without `patience` it waits for a slot that moves, but not for a shard that is down."""
        self._looks_left -= 1
        if not patience and self._owner_of(identity) in self._shards.topology.leaders:
            patience = _MOVE_SECONDS
        asked = Request(subjects=[identity], read_situation=Empty())
        reply = await self._shards.call(
            asked, repeatable=True, seconds=max(patience, _MOVE_SECONDS), patience=patience
        )
        return reply.situation

    async def path_if_any(self, front: Front) -> Path:
        try:
            return await self.path_from(await self.situation_of(front.identity))
        except NotFound:
            return []
        except Unreachable:
            self.missing.add(self._owner_of(front.identity))
            return []

    async def path_from(
        self, situation: Situation, step: str = "", above: tuple[bytes, ...] = ()
    ) -> Path:
        task = situation.task
        finding = causes.own_cause(situation) or await self._cause_when_due(situation)
        above = *above, identity_for(task)
        ways: list[tuple[Named, str]] = []
        if finding.reason == api.WAIT_REASON_GROUP and situation.HasField("in_front"):
            ways = [(situation.in_front, "")]
        elif finding.reason in (api.WAIT_REASON_STEPS, api.WAIT_REASON_SIGNAL):
            ways = [(each, each.name) for each in situation.open_steps]
        if len(above) >= _LONGEST_PATH:
            ways = []
        ways = ways[: max(self._looks_left, 1)]
        below = await asyncio.gather(*(self._follow(*way, above) for way in ways))
        return [finding.as_cause(task, step), *min(below, key=_stuckness, default=[])]

    async def _follow(self, named: Named, step: str, above: tuple[bytes, ...]) -> Path:
        identity, may = identity_for(named), caller.get().may
        task = api.Task(queue=named.queue, group=named.group, key=named.key)
        try:
            if identity in above:
                words = "is where this began, so they wait for each other. Cancel one of them."
            elif named.queue != CHAINS and not may(Scope.LOOK_UP, named.queue):
                words = f"is in the queue {named.queue}, to which this token has no right."
            else:
                situation = await self.situation_of(identity)
                if all(may(Scope.LOOK_UP, queue) for queue in situation.chain_queues):
                    return await self.path_from(situation, step, above)
                # A parent's record names its own chain, but nothing names the one in front.
                task.key = named.key if step else ""
                words = "has steps in queues to which this token has no right."
        except NotFound:
            words = "is not stored: it is on its way to its shard, or has just ended."
        except Unreachable as error:
            self.missing.add(self._owner_of(identity))
            words = f"cannot be looked at, or run: {error}. Bring that shard back."
        return [Finding(api.WAIT_REASON_UNSPECIFIED, words).as_cause(task, step)]

    async def _cause_when_due(self, situation: Situation) -> Finding:
        task = situation.task
        if task.queue == CHAINS:
            return causes.behind_group(situation)
        async with self._reading_limits:
            for look in range(_LOOKS_AT_LEASES):
                await asyncio.sleep(_LOOK_SECONDS * bool(look))
                around = await self._surroundings(task, afresh=look > 0)
                finding = causes.cause_when_due(situation, around)
                limits = around.queue.own.limits, around.tenant.own.limits
                is_capped = any(each.max_leased for each in limits)
                if finding.reason != api.WAIT_REASON_BACKLOG or not is_capped or self.missing:
                    break
        return finding

    async def _surroundings(self, task: api.Task, *, afresh: bool) -> Surroundings:
        if afresh or (task.queue, task.tenant) not in self._limits:
            asked = Request(read_limits=ReadLimits(queue=task.queue, tenant=task.tenant))
            # A shard that is frozen costs its full wait only once.
            seconds = _MOVE_SECONDS if self.missing else PATIENCE_SECONDS
            self._limits[task.queue, task.tenant], missing = await self._shards.ask_all(
                asked, seconds
            )
            self.missing.update(missing)
        replies, identity = self._limits[task.queue, task.tenant], identity_for(task)
        if not (at_owner := replies.get(self._owner_of(identity))):
            raise self._shards.unreachable(identity)
        own, parts = at_owner.limits, [reply.limits for reply in replies.values()]
        return Surroundings(
            queue=Limits(own.of_queue, [part.of_queue for part in parts], bool(self.missing)),
            tenant=Limits(own.of_tenant, [part.of_tenant for part in parts], bool(self.missing)),
            consumers=max(part.consumers for part in parts),
            is_deleting=bool(own.settings.deleting),
        )

    def _owner_of(self, identity: bytes) -> str:
        return self._shards.topology.owners[slot_of(identity)]
