"""Changing and copying queue settings."""

from collections.abc import Iterable
from heapq import nsmallest

from shardq.protocol.reasons import Reason
from shardq.v1.admin_service_pb2 import Queue
from shardq_broker.core.records import content_of, store_record
from shardq_broker.turn.turn import LinkCall, Turn
from shardq_cluster.errors import WrongState
from shardq_cluster.format.records import ledger_of, settings_name
from shardq_cluster.v1.link_pb2 import Reply
from shardq_cluster.v1.records_pb2 import Ledger, QueueSettings
from shardq_cluster.values.queue_settings import updated

_SETTINGS_AT_ONCE = 2000


async def settings_at_home(turn: Turn, home: bytes) -> QueueSettings | None:
    """The queue's latest settings; None if the caller must ask again."""
    if not await turn.load_whole(home):
        return None
    return content_of(turn.shard.work.rows[home], QueueSettings)


async def publish_settings(
    turn: Turn, home: bytes, settings: QueueSettings, after: int
) -> QueueSettings:
    shard = turn.shard
    # The copy is ahead only if the home's database was restored from a backup.
    settings.version = max(after, shard.queue(settings.queue.name).settings.version) + 1
    before = shard.queue(settings.queue.name).settings
    is_deletion = settings.deleting or settings.deleted
    settings.deleted_at_version = settings.version if is_deletion else before.deleted_at_version
    store_record(shard, home, settings)
    shard.configure(settings)
    if not settings.queue.HasField("breaker"):
        await _close_breaker(turn, settings.queue.name)
    return settings


async def _close_breaker(turn: Turn, name: str) -> None:
    """Nobody reports on a queue without limits, so its ledger would keep the phase for ever."""
    identity = ledger_of(name)
    await turn.load([identity])
    row = turn.shard.work.rows[identity]
    await turn.load_bodies_regardless(filter(None, [row]), payloads=True)
    if (ledger := content_of(row, Ledger)).breaker:
        ledger.ClearField("breaker")
        store_record(turn.shard, identity, ledger)


def refuse_if_deleting(settings: QueueSettings) -> None:
    if settings.deleting:
        problem = f"queue {settings.queue.name} is being deleted; try again when that is done"
        raise WrongState(problem, Reason.QUEUE_BEING_DELETED)


async def update_queue(turn: Turn, call: LinkCall) -> Reply:
    """Answers with the new settings. A dry run also gives the present ones."""
    home = call.subjects[0]
    if (before := await settings_at_home(turn, home)) is None:
        return Reply(again=True)
    refuse_if_deleting(before)
    settings = QueueSettings(queue=updated(before.queue, call.request.update_queue))
    if call.request.update_queue.dry_run:
        return Reply(settings=[settings, before])
    return Reply(settings=[await publish_settings(turn, home, settings, before.version)])


async def install(turn: Turn, call: LinkCall) -> Reply:
    await install_all(turn, call.request.install_settings.settings)
    return Reply()


async def install_all(turn: Turn, copies: Iterable[QueueSettings]) -> None:
    for settings in copies:
        turn.shard.configure(settings)


async def read(turn: Turn, call: LinkCall) -> Reply:
    """Runs in a turn, so that no peer copies settings that then fail to commit."""
    shard, after = turn.shard, call.request.read_settings.after
    found = [queue.settings for queue in shard.queues.values() if queue.settings.version]
    found += [
        overrides
        for queue in shard.queues.values()
        if queue.has_tenants
        for overrides in queue.tenants.overrides.values()
    ]
    found += [
        QueueSettings(queue=Queue(name=name), version=version, deleted=True)
        for name, version in nsmallest(
            _SETTINGS_AT_ONCE, (each for each in shard.deleted_queues.items() if each[0] > after)
        )
    ]
    later = (settings for settings in found if settings_name(settings) > after)
    return Reply(settings=nsmallest(_SETTINGS_AT_ONCE, later, key=settings_name))
