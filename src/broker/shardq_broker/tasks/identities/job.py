"""Fills the filter of identities beside the turns. Until it knows a slot, turns read its keys."""

import time
from functools import partial

from shardq_broker.store.identities import page_after
from shardq_broker.store.listings import Readers
from shardq_broker.turn.leader import Leader
from shardq_broker.turn.turn import Stage, Turn

# A page holds up the turns for about a millisecond.
_PAGE_ROWS = 2000
# Reading takes at most a quarter of the time, also when Postgres must go to its disk.
_REST = 3
_LOOK_SECONDS = 1
# For slots that had no room.
_RETRY_SECONDS = 600


class IdentityReader:
    def __init__(self, leader: Leader, readers: Readers) -> None:
        self._leader = leader
        self._readers = readers
        self._slots_version = 0
        self._retry_at = 0.0

    async def run_once(self) -> float:
        shard = self._leader.shard
        if (after := shard.identities.read_on_after()) is None:
            if shard.slots.version == self._slots_version and time.monotonic() < self._retry_at:
                return _LOOK_SECONDS
            self._slots_version = await self._leader.perform(_start, Stage.OPEN)
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            return 0
        async with self._readers.connection() as connection:
            began = time.monotonic()
            page = await page_after(connection, after, _PAGE_ROWS)
        spent = time.monotonic() - began
        await self._leader.perform(partial(_add, page=page), Stage.OPEN)
        return _REST * spent


async def _start(turn: Turn) -> int:
    turn.shard.identities.start_reading(turn.shard.slots.served)
    return turn.shard.slots.version


async def _add(turn: Turn, page: list[bytes]) -> None:
    turn.shard.identities.add_page(page, is_last=len(page) < _PAGE_ROWS)
