"""The write of a turn: one statement, and so one round trip and one commit."""

from collections.abc import Iterable
from functools import cache
from itertools import chain, count
from operator import attrgetter, eq

from shardq.limits import MAX_PAYLOAD_BYTES
from shardq_broker.core import journal
from shardq_broker.core.rows import COLUMNS, Row
from shardq_broker.core.shard import Shard
from shardq_broker.store.arrays import blob_array, blobs_or_nulls, packers, texts
from shardq_broker.store.prepared import Values, first_value
from shardq_broker.store.session import Connection
from shardq_cluster.format.records import settings_name


class _Columns:
    """Rows as an array for each column. A column whose values are all equal is sent as one."""

    def __init__(self, names: Iterable[str]) -> None:
        kinds = {name: {**COLUMNS, "details": "bytea"}[name] for name in names}
        self.names = ", ".join(kinds)
        # In a select list, unnest streams its arrays side by side, and pads them with nulls.
        self.arrays = ", ".join(f"unnest({{{it}}}::{kinds[it]}[]) AS {it}" for it in kinds)
        self.values = ", ".join(f"coalesce(new.{it}, ({{{it}}}::{kinds[it]}[])[1])" for it in kinds)
        self.parameters = list(kinds)
        self._values_of = attrgetter(*kinds)
        self._packers = list(map(packers, kinds.values()))

    def pack(self, rows: list[Row]) -> list[bytes]:
        columns, height = zip(*map(self._values_of, rows), strict=True), len(rows)
        return [
            one(values[0]) if values.count(values[0]) == height else many(values)
            for (one, many), values in zip(self._packers, columns, strict=True)
        ]


# `identity` finds the row, and `queue` is a part of it.
_CHANGING = [name for name in COLUMNS if name not in ("identity", "queue")]
# All that the end of an attempt changes, unless it brings a result or an error.
_ENDING = ["lane", "ready_at", "alarm_at", "attempts", "flags", "completed_by"]
_unchanged_by_ending = attrgetter(
    *(name for name in _CHANGING if name not in _ENDING), "payload", "details"
)
_INSERTED = _Columns([*_CHANGING, "queue", "details"])
_UPDATED = _Columns(_CHANGING)
_ENDED = _Columns(_ENDING)

# A statement, and the names of its parameters in the order in which they are given.
Part = tuple[str, tuple[str, ...]]

# The writer knows of every identity that it names, so no insert can conflict.
_INSERT: Part = (
    f"""INSERT INTO tasks (identity, payload, {_INSERTED.names})
    SELECT new.identity, new.payload, {_INSERTED.values}
    FROM (
        SELECT unnest({{identity}}::bytea[]) AS identity, unnest({{payload}}::bytea[]) AS payload,
            {_INSERTED.arrays}
    ) AS new""",
    ("identity", "payload", *_INSERTED.parameters),
)
# With a plain `=`, a plan that was made while the table was tiny walks the whole primary key.
_UPDATE: Part = (
    f"""UPDATE tasks SET ({_UPDATED.names}) = ({_UPDATED.values}),
        payload = coalesce(new.payload, tasks.payload),
        details = coalesce(new.details, tasks.details)
    FROM (
        SELECT unnest({{identity}}::bytea[]) AS identity, unnest({{payload}}::bytea[]) AS payload,
            unnest({{details}}::bytea[]) AS details, {_UPDATED.arrays}
    ) AS new
    WHERE tasks.identity = ANY(ARRAY[new.identity])""",
    ("identity", "payload", "details", *_UPDATED.parameters),
)
# Postgres copies an array's items several times, which doubles the time for a large body. So the
# turn's largest row has a part of its own.
_INSERT_LARGE: Part = (
    f"""INSERT INTO tasks (identity, payload, {_INSERTED.names})
    SELECT {{identity}}::bytea, {{payload}}::bytea, {_INSERTED.values}
    FROM (SELECT {_INSERTED.arrays}) AS new""",
    _INSERT[1],
)
_UPDATE_LARGE: Part = (
    f"""UPDATE tasks SET ({_UPDATED.names}) = ({_UPDATED.values}),
        payload = coalesce({{payload}}::bytea, tasks.payload),
        details = coalesce({{details}}::bytea, tasks.details)
    FROM (SELECT {_UPDATED.arrays}) AS new
    WHERE tasks.identity = ANY(ARRAY[{{identity}}::bytea])""",
    _UPDATE[1],
)
_END: Part = (
    f"""UPDATE tasks SET ({_ENDED.names}) = ({_ENDED.values})
    FROM (SELECT unnest({{identity}}::bytea[]) AS identity, {_ENDED.arrays}) AS new
    WHERE tasks.identity = ANY(ARRAY[new.identity])""",
    ("identity", *_ENDED.parameters),
)
_DELETE: Part = "DELETE FROM tasks WHERE identity = ANY({identity}::bytea[])", ("identity",)
_CONFIGURE: Part = (
    """INSERT INTO queues (name, settings)
    SELECT unnest({names}::text[]), unnest({settings}::bytea[])
    ON CONFLICT (name) DO UPDATE SET settings = excluded.settings""",
    ("names", "settings"),
)
_FORGET: Part = "DELETE FROM queues WHERE name = ANY({names}::text[])", ("names",)
_COMPACT: Part = (
    "DELETE FROM journal WHERE number >= {first}::bigint AND number < {next}::bigint",
    ("first", "next"),
)
_APPEND: Part = (
    """INSERT INTO journal (number, entry) VALUES ({number}::bigint, {entry}::bytea)
    RETURNING clock_timestamp()""",
    ("number", "entry"),
)

_COMPACT_AFTER_BYTES = 1 << 20
_ENTRY_OVERHEAD = 500
# Postgres counts its microseconds from 2000.
_POSTGRES_EPOCH = 946_684_800_000_000


class Writer:
    def __init__(self, connection: Connection, entries: list[tuple[int, bytes]]) -> None:
        self._connection = connection
        self._first = entries[0][0] if entries else 0
        self._last = entries[-1][0] if entries else 0
        self._snapshot_bytes = 0
        self._bytes_since = sum(len(entry) + _ENTRY_OVERHEAD for _, entry in entries)

    async def write(self, shard: Shard) -> int:
        """Returns Postgres's time."""
        work, parts = shard.work, _row_changes(shard)
        if work.settings_dirty or work.overrides:
            settings = [*(each.settings for each in work.settings_dirty), *work.overrides.values()]
            parts[_CONFIGURE] = [
                texts(list(map(settings_name, settings))),
                blob_array([each.SerializeToString() for each in settings]),
            ]
        if work.void_overrides and (void := work.void_overrides - work.overrides.keys()):
            parts[_FORGET] = [texts(list(void))]
        self._last += 1
        number = self._last.to_bytes(8)
        # Waiting for several times the snapshot's size keeps its cost a fraction of the turns'.
        is_long = self._bytes_since > _COMPACT_AFTER_BYTES + 4 * self._snapshot_bytes
        if is_long or work.wants_snapshot:
            entry = journal.snapshot(shard)
            parts[_COMPACT] = [self._first.to_bytes(8), number]
            self._first, self._snapshot_bytes, self._bytes_since = self._last, len(entry), 0
        else:
            entry = journal.changes(shard)
            self._bytes_since += len(entry) + _ENTRY_OVERHEAD
        parts[_APPEND] = [number, entry]
        statement, values = _as_one_statement(tuple(parts)), list(chain(*parts.values()))
        now = await first_value(self._connection, statement, values)
        return int.from_bytes(now, signed=True) + _POSTGRES_EPOCH


def _row_changes(shard: Shard) -> dict[Part, Values]:
    inserted, former, updated, deleted = [], [], [], []
    rows = shard.work.rows
    for identity, stored in shard.work.stored.items():
        row = rows[identity]
        if row is None:
            if stored:
                deleted.append(identity)
        elif stored is None:
            inserted.append(row)
        else:
            former.append(stored)
            updated.append(row)
    parts = _inserts(inserted) if inserted else {}
    if updated:
        parts |= _updates(former, updated)
    if deleted:
        parts[_DELETE] = [blob_array(deleted)]
    return parts


def _inserts(rows: list[Row]) -> dict[Part, Values]:
    parts: dict[Part, Values] = {}
    if (index := _index_of_large(rows)) is not None:
        large = rows.pop(index)
        parts[_INSERT_LARGE] = [large.identity, large.payload, *_INSERTED.pack([large])]
    if rows:
        payloads = blob_array(list(map(attrgetter("payload"), rows)))
        parts[_INSERT] = [_identities(rows), payloads, *_INSERTED.pack(rows)]
    return parts


def _updates(former: list[Row], rows: list[Row]) -> dict[Part, Values]:
    if all(map(eq, map(_unchanged_by_ending, former), map(_unchanged_by_ending, rows))):
        return {_END: [_identities(rows), *_ENDED.pack(rows)]}
    pairs = list(zip(former, rows, strict=True))
    # A null leaves the stored body as it is.
    payloads = [None if new.payload is old.payload else new.payload for old, new in pairs]
    details = [None if new.details is old.details else new.details for old, new in pairs]
    parts: dict[Part, Values] = {}
    if (index := _index_of_large(rows)) is not None:
        large, body = rows.pop(index), (payloads.pop(index), details.pop(index))
        parts[_UPDATE_LARGE] = [large.identity, *body, *_UPDATED.pack([large])]
    if rows:
        bodies = blobs_or_nulls(payloads), blobs_or_nulls(details)
        parts[_UPDATE] = [_identities(rows), *bodies, *_UPDATED.pack(rows)]
    return parts


def _index_of_large(rows: list[Row]) -> int | None:
    sizes = [row.size for row in rows]
    return sizes.index(most) if (most := max(sizes)) > MAX_PAYLOAD_BYTES else None


def _identities(rows: list[Row]) -> bytes:
    return blob_array([row.identity for row in rows])


@cache
def _as_one_statement(parts: tuple[Part, ...]) -> str:
    """With $1, $2 and so on for the parameters of each part in turn."""
    numbers = count(1)
    *first, last = [
        text.format_map({name: f"${next(numbers)}" for name in names}) for text, names in parts
    ]
    steps = ", ".join(f"step{number} AS ({part})" for number, part in enumerate(first))
    return f"WITH {steps} {last}" if first else last
