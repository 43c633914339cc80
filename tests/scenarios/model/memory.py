"""Stands in for the table of tasks, beneath the few functions of the store that the model reaches.

As Postgres does, it has only what turns have written, and gives new rows without large bodies.
"""

import sys
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from shardq_broker.core.rows import ID_BITS, INLINE_BYTES, NEVER, WAITING
from shardq_broker.store import identities, listings, output, reads, tenants, timeline, workflows
from shardq_cluster.format.identity import INTERNAL
from shardq_cluster.format.records import CLEANUPS, FLOW_STEPS, OUTPUT_REMAINS, PARCELS


def _position(row):
    return row.ready_at << ID_BITS | row.id


def _read(stored, payload=True):
    row = stored.copy()
    row.size = len(row.payload) + len(row.details)
    if row.size > INLINE_BYTES or not payload:
        row.payload = None
    if row.size > INLINE_BYTES and row.details:
        row.details = None
    return row


def _up_to(rows, time_of, start, until, limit, payload=False):
    """Up to `limit` rows from a position as far as a time, and then the first after that time."""
    rows = sorted(rows, key=lambda row: (time_of(row), row.id))
    due = [it for it in rows if time_of(it) <= until and time_of(it) << ID_BITS | it.id >= start]
    later = [row for row in rows if time_of(row) > until]
    return [_read(row, payload) for row in due[:limit] + later[:1]]


def _ready_at(row):
    return row.ready_at


class Table:
    """It is passed as the connection, and is the writer too. The shard owns every slot."""

    def __init__(self):
        self.rows = {}

    async def write(self, shard):
        for identity, before in shard.work.stored.items():
            # The real writer goes by `before`, so a wrong one would fail it or lose the write.
            assert (before is None) == (identity not in self.rows), identity
            if not (after := shard.work.rows[identity]):
                self.rows.pop(identity, None)
                continue
            row = after.copy()
            if before:
                stored = self.rows[identity]
                if after.payload is None or after.payload is before.payload:
                    row.payload = stored.payload
                if after.details is None or after.details is before.details:
                    row.details = stored.details
            assert row.payload is not None and row.details is not None, identity
            self.rows[identity] = row

    async def ping(self):
        pass

    def _lane(self, queue, lane, tenant=b""):
        return [
            row
            for row in self.rows.values()
            if row.lane == lane and row.queue == queue and (not tenant or row.tenant == tenant)
        ]

    async def rows_named(self, names):
        return [_read(self.rows[each]) for each in names if each in self.rows]

    async def fill_bodies(self, rows, *, payloads):
        for row in rows:
            if stored := self.rows.get(row.identity):
                if row.payload is None and payloads:
                    row.payload = stored.payload
                if row.details is None:
                    row.details = stored.details

    async def rows_behind(self, slots, windows, horizon):
        lanes = [(self._lane(it.queue, it.lane, it.tenant), it.watermark) for it in windows]
        return [
            _up_to(rows, _ready_at, start, horizon, most, payload=True)
            for (rows, start), most in zip(lanes, windows.values(), strict=True)
        ]

    async def lane_from(self, slots, queue, lane, position, until, limit):
        return _up_to(self._lane(queue, lane), _ready_at, position, until, limit)

    async def alarms_from(self, slots, position, now, limit):
        rows = [row for row in self.rows.values() if row.alarm_at]
        return _up_to(rows, lambda row: row.alarm_at, position, now, limit)

    async def first_in_groups(self, limits):
        found = []
        for prefix, most in limits.items():
            rows = [it for it in self.rows.values() if it.identity[: it.group_length] == prefix]
            rows.sort(key=lambda row: (row.lane == WAITING, row.due_at, row.id))
            found += map(_read, rows[:most])
        return found

    async def entries_after(self, starts, limit):
        entries = sorted((it for it in self.rows.values() if it.queue == FLOW_STEPS), key=_ready_at)
        return [
            [_read(it) for it in entries if it.tenant == id.encode() and it.ready_at > after][
                :limit
            ]
            for id, after in starts
        ]

    async def first_ready(self, slots, spans):
        lanes = [(map(_ready_at, self._lane(span.queue, span.lane)), span) for span in spans]
        return [
            min((at for at in times if span.start <= at <= span.end), default=NEVER)
            for times, span in lanes
        ]

    async def first_of_each(self, queue, lane, after, limit):
        firsts = {}
        for row in sorted(self._lane(queue, lane), key=_position):
            if row.tenant > after:
                firsts.setdefault(row.tenant, _position(row))
        return sorted(firsts.items())[:limit]

    async def scan_lane(self, slots, lane, tenant, position, needles, most_scanned, most_found):
        rows = sorted(self._lane(*lane, tenant), key=_position)
        return [
            _read(row, payload=False)
            for row in rows
            if _position(row) >= position
            and needles[0] in row.identity
            and needles[1] in row.details
        ][:most_found]

    async def scan(self, slots, after, sought, most_scanned, most_found):
        rows = [
            _read(row, payload=False)
            for identity, row in sorted(self.rows.items())
            if identity > after
            and identity[2:].startswith(sought.prefix)
            and not row.queue.startswith(INTERNAL)
            and row.lane in sought.lanes
            and sought.tenant in (b"", row.tenant)
            and sought.in_identity in identity
            and sought.in_details in row.details
        ][:most_found]
        return rows, rows[-1].identity if len(rows) == most_found else b""

    async def newest_records(self, slots, queue, *_, **__):
        """The model has no chains and no schedules."""
        assert all(row.queue != queue for row in self.rows.values())
        return []

    records_by_name = newest_records

    async def remains_to_purge(self, slots, *_):
        """Its tasks emit nothing."""
        return await self.newest_records(slots, OUTPUT_REMAINS)

    async def has_parcels(self, slots, until):
        rows = self.rows.values()
        return any(row.queue in (PARCELS, CLEANUPS) and row.created_at <= until for row in rows)


def _either(real, name):
    def read(connection, *arguments, **options):
        if isinstance(connection, Table):
            return getattr(connection, name)(*arguments, **options)
        return real(connection, *arguments, **options)

    return read


@contextmanager
def tables_accepted():
    """Meanwhile the store's functions take a Table in place of a connection."""
    store = identities, listings, output, reads, tenants, timeline, workflows
    users = [each for name, each in sys.modules.items() if name.startswith("shardq_broker.")]
    with ExitStack() as stack:
        for name in [name for name in vars(Table) if not name.startswith("_")]:
            for real in {getattr(module, name) for module in store if hasattr(module, name)}:
                for module in [each for each in users if getattr(each, name, None) is real]:
                    stack.enter_context(patch.object(module, name, _either(real, name)))
        yield
