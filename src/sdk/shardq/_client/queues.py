"""Queues' settings and counts, and the state of the cluster."""

from collections.abc import AsyncGenerator, Sequence
from dataclasses import asdict, dataclass, field
from datetime import datetime, timedelta
from typing import Any, TypedDict, Unpack

from google.protobuf.field_mask_pb2 import FieldMask

from shardq._client.base import Base
from shardq._client.faces import iteration, operation
from shardq._client.tenants import Breaker, TenantLimits, limits_message
from shardq._model.messages import build, to_record
from shardq._model.times import Span
from shardq.errors import InvalidArgument
from shardq.limits import MAX_PAYLOAD_BYTES
from shardq.v1 import admin_service_pb2 as api


class QueueChanges(TypedDict, total=False):
    max_attempts: int | None
    min_backoff: Span | None
    max_backoff: Span | None
    lease: Span | None
    retention: Span | None
    dead_retention: Span | None
    paused: bool | None
    hold_group_on_dead: bool | None
    demote_after_attempts: int | None
    demote_after_lateness: Span | None
    demoted_share: float | None
    rate_limit: float | None
    burst: int | None
    max_leased: int | None
    max_pending: int | None
    max_payload: int | None
    breaker: Breaker | None
    topics: Sequence[str] | None
    per_tenant: TenantLimits | None
    idle_expiry: Span | None
    on_dead: str | None


@dataclass(frozen=True)
class QueueSettings:
    name: str
    max_attempts: int
    min_backoff: timedelta
    max_backoff: timedelta
    lease: timedelta
    retention: timedelta
    dead_retention: timedelta | None
    paused: bool
    hold_group_on_dead: bool | None
    demote_after_attempts: int
    demote_after_lateness: timedelta | None
    demoted_share: float
    rate_limit: float | None
    burst: int | None
    max_leased: int | None
    max_pending: int | None
    breaker: Breaker | None
    topics: list[str]
    per_tenant: TenantLimits | None = field(default=None, kw_only=True)
    idle_expiry: timedelta | None = field(default=None, kw_only=True)
    on_dead: str | None = field(default=None, kw_only=True)
    max_payload: int = field(default=MAX_PAYLOAD_BYTES, kw_only=True)


@dataclass(frozen=True)
class QueueStats:
    pending: int
    due: int
    due_is_lower_bound: bool
    leased: int
    parked: int
    done: int
    dead: int
    cancelled: int
    oldest_due_age: timedelta | None
    blocked_by: list[str]
    unreachable_shards: list[str]
    consumers: int = 0
    # The due tasks that one more consumer could be given now.
    deliverable: int = 0


@dataclass(frozen=True)
class Queue(QueueSettings):
    stats: QueueStats


@dataclass(frozen=True)
class Erasure:
    """What a shorter retention, dead retention or idle expiry does to the tasks that are stored."""

    setting: str
    # Those that it erases sooner than they would have gone, and how many of them at once.
    tasks: int
    at_once: int
    unreachable_shards: list[str]
    summary: str


@dataclass(frozen=True)
class Shard:
    name: str
    serving: bool
    node: str
    standbys: list[str]
    weight: float
    slots: int
    wanted_slots: int
    moving_slots: int
    tasks: int
    removable: bool


@dataclass(frozen=True)
class Cluster:
    name: str
    balanced: bool
    shards: list[Shard]
    problems: list[str]
    # The level of the API that the router and every broker support.
    level: int


@dataclass(frozen=True)
class WorkerStatus:
    """A connected consumer. Those that give no name are listed as one, whose name is empty."""

    name: str
    queues: list[str]
    tasks_held: int
    connect_time: datetime


@dataclass(frozen=True)
class QueueMinute:
    """Unless the minute is `known`, its figures are None."""

    start_time: datetime
    known: bool
    # During the minute.
    enqueued: int | None
    delivered: int | None
    completed: int | None
    failed: int | None
    died: int | None
    # At its end.
    pending: int | None
    due: int | None
    leased: int | None
    dead: int | None
    oldest_due_age: timedelta | None
    due_is_lower_bound: bool
    # The most that were pending during it.
    peak_pending: int | None = None


class Queues(Base):
    @operation
    async def update_queue(
        self, name: str, *, max_erased: int | None = None, **settings: Unpack[QueueChanges]
    ) -> QueueSettings:
        """Change the settings that are given. None returns one to its default.

        A shorter retention or idle expiry also erases stored tasks. If that is more than
        `max_erased` of them, it raises FailedPrecondition and changes nothing.
        """
        request = _update_of(name, dict(settings), max_erased=max_erased)
        return to_record(QueueSettings, (await self.caller.call(request)).queue)

    @operation
    async def count_erasures(self, name: str, **settings: Unpack[QueueChanges]) -> list[Erasure]:
        """What `update_queue` would erase with these settings. This changes nothing."""
        response = await self.caller.call(_update_of(name, dict(settings), dry_run=True))
        return [to_record(Erasure, erasure) for erasure in response.erasures]

    @operation
    async def get_queue(self, name: str) -> Queue:
        """Read a queue's settings and `stats`, or raise NotFound."""
        response = await self.caller.call(build(api.GetQueueRequest, name=name))
        return to_record(Queue, response.queue, stats=to_record(QueueStats, response.stats))

    @operation
    async def get_queue_history(self, *queues: str, span: Span | None = None) -> list[QueueMinute]:
        """The last hour, or a `span` of up to a day, oldest first. Several queues are summed."""
        request = build(api.GetQueueHistoryRequest, queues=queues, span=span)
        response = await self.caller.call(request)
        return [to_record(QueueMinute, minute) for minute in response.minutes]

    @iteration
    async def list_queues(self, prefix: str = "") -> AsyncGenerator[Queue, None]:
        """Yield queues by name."""
        async for page in self.caller.pages(build(api.ListQueuesRequest, prefix=prefix)):
            for queue in page.queues:
                yield to_record(Queue, queue, stats=to_record(QueueStats, page.stats[queue.name]))

    @iteration
    async def list_workers(self, queue: str = "") -> AsyncGenerator[WorkerStatus, None]:
        """Yield the connected workers by name: those of one queue, or all."""
        async for page in self.caller.pages(build(api.ListWorkersRequest, queue=queue)):
            for worker in page.workers:
                yield to_record(WorkerStatus, worker)

    @operation
    async def get_cluster(self) -> Cluster:
        """Report on each shard."""
        return to_record(Cluster, await self.caller.call(api.GetClusterRequest()))


def _update_of(name: str, fields: dict[str, Any], **options: Any) -> api.UpdateQueueRequest:
    if isinstance(fields.get("topics"), str):
        raise InvalidArgument("topics is one str; must be a list of patterns")
    if isinstance(breaker := fields.get("breaker"), Breaker):
        fields["breaker"] = build(api.Breaker, **asdict(breaker))
    if isinstance(per_tenant := fields.get("per_tenant"), TenantLimits):
        fields["per_tenant"] = limits_message(**vars(per_tenant))
    return build(
        api.UpdateQueueRequest,
        queue=build(api.Queue, name=name, **fields),
        update_mask=FieldMask(paths=fields) if fields else None,
        **options,
    )
