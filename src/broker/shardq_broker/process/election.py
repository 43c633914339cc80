"""Standing by until this node holds its shard's lock."""

import asyncio
import logging
import time

from shardq_broker.core.clock import Clock
from shardq_broker.store import lock, timeline
from shardq_broker.store.session import Connection, Database

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.1
_SILENCE_SECONDS = 2.5


async def win_lock(connection: Connection, database: Database, clock: Clock) -> None:
    """Evicts a holder that has not shown a sign of life, by our own clock."""
    heartbeat, unchanged_since = None, time.monotonic()
    announced = False
    while not await lock.try_lock(connection, database):
        if not announced:
            log.info("Standing by: another node serves this shard")
            announced = True
        if clock.is_check_due():
            clock.confirm(await timeline.fresh_postgres_time(connection))
        asked_at = time.monotonic()
        latest = await lock.read_heartbeat(connection, database)
        if latest is None or latest != heartbeat:
            heartbeat, unchanged_since = latest, time.monotonic()
        elif asked_at - unchanged_since > _SILENCE_SECONDS:
            log.warning("The serving node has gone silent; ending its session")
            await lock.evict(connection, latest[0])
            heartbeat = None
        await asyncio.sleep(_POLL_SECONDS)
