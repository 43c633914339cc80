"""A task's row. Lanes, flags and the form of ids are part of the stored format."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from hashlib import blake2b
from operator import attrgetter
from typing import Annotated, get_args, get_origin

from google.protobuf.message import DecodeError

from shardq.limits import MAX_PRIORITY
from shardq_cluster.format.times import SECOND
from shardq_cluster.v1.records_pb2 import Details

# Lanes below WAITING can be delivered from: one for each priority, highest first, then the same
# again for tasks demoted by their failures. A leased task stays in its lane.
DEMOTED = 2 * MAX_PRIORITY + 1
# A task that has a tenant is in the same lane plus this, so that those without are read alone.
OF_TENANT = -64
WAITING = 40  # Behind the head of its group.
PARKED = 41
DONE = 50
CANCELLED = 51
DEAD = 52

# Flags.
STARTED = 1  # Holds its group until it ends.
CANCELLING = 2  # Cancelled while leased.
HAS_SUCCESSOR = 4
BACKING_OFF = 8
LAPSED = 16
STEP = 32  # Of a chain.
OF_LARGE_CHAIN = 64
STEP_FLAGS = STEP | OF_LARGE_CHAIN
PARENT = 128  # Has a record of steps.
DEAD_REASON_SHIFT = 8
DEAD_REASON_MASK = 7
CHILD = 2048  # Its parent has yet to hear of its end.
HELD = 4096  # Parked in place of pending, while a job rewrites its record.
KEPT = 8192  # Its parent may need it again, so retention does not apply.
HAS_OUTPUT = 16384
# Features hear of what becomes of such a task.
FOLLOWED = STEP | CHILD | PARENT | HAS_OUTPUT

# As max_attempts: the queue's setting applies.
QUEUE_ATTEMPTS = -1
# The low bits of an id are its slot, which makes ids unique across shards.
SLOT_BITS = 12
_SERIALS_BEGIN = 1_767_225_600 * SECOND  # 2026-01-01
# Peers hear of the last serial rounded up by this, so that they seldom need to be told.
SERIAL_ROUNDING = (1 << 20) - 1
# A body up to this size is read with its row; a larger one only when it is needed.
INLINE_BYTES = 2048

# A position is (time, id) as one number, which sorts the same way and faster.
ID_BITS = 63
ID_BYTES = 8
ID_MASK = (1 << ID_BITS) - 1
NEVER = 1 << 62
END = NEVER << ID_BITS


class DamagedRow(Exception):
    """The rules cannot handle this stored row, so it must be set aside."""

    def __init__(self, row: "Row", cause: Exception) -> None:
        super().__init__(f"{type(cause).__name__}: {cause}"[:300])
        self.identity = row.identity


@contextmanager
def blaming(row: "Row") -> Iterator[None]:
    """For rules that nobody asked for, such as timers: their failure is the row's."""
    try:
        yield
    except DamagedRow:
        raise
    except Exception as error:
        raise DamagedRow(row, error) from error


@dataclass(slots=True)
class Row:
    """Changed only as a copy, through `Shard.transition`. Times are microseconds; 0 is none.

    The store builds its statements from these fields, so a column is declared only here and in
    a migration.
    """

    identity: Annotated[bytes, "bytea"]
    queue: Annotated[str, "text"]
    id: Annotated[int, "bigint"]
    lane: Annotated[int, "smallint"]
    # Its place in its lane: when it can be delivered, or when it finished.
    ready_at: Annotated[int, "bigint"]
    due_at: Annotated[int, "bigint"]
    created_at: Annotated[int, "bigint"]
    expire_at: Annotated[int, "bigint"]
    # When the broker must act on it unasked: its expiry, or its park's timeout.
    alarm_at: Annotated[int, "bigint"]
    priority: Annotated[int, "smallint"]
    # Attempts that have ended.
    attempts: Annotated[int, "integer"]
    max_attempts: Annotated[int, "integer"]
    flags: Annotated[int, "smallint"]
    # The length of its identity's group prefix while it holds or waits for its group; else 0.
    group_length: Annotated[int, "smallint"]
    # The nonce of the last applied `complete` for this identity.
    completed_by: Annotated[bytes, "bytea"]
    tenant: Annotated[bytes, "bytea"]
    # The digest of the request id under which it was enqueued, or 0.
    created_by: Annotated[int, "bigint"]
    # The body. None means not loaded, and so unchanged in Postgres.
    payload: bytes | None
    details: bytes | None
    # Of payload and details together.
    size: int

    def copy(self) -> "Row":
        return Row(*_values_of(self))

    def position(self) -> int:
        """In its lane. Windows spell this out, to save a call for each row."""
        return self.ready_at << ID_BITS | self.id

    def delivery_size(self) -> int:
        """No less than it takes in a response. The token spells the identity out in hex."""
        return self.size + 3 * len(self.identity) + len(self.tenant) + 160

    def read_details(self) -> Details:
        assert self.details is not None, "details are not loaded"
        try:
            return Details.FromString(self.details)
        except DecodeError as error:
            raise DamagedRow(self, error) from error

    def write_details(self, details: Details) -> None:
        assert self.details is not None, "details are not loaded"
        data = details.SerializeToString()
        self.size += len(data) - len(self.details)
        self.details = data

    def dead_reason(self) -> int:
        return self.flags >> DEAD_REASON_SHIFT & DEAD_REASON_MASK

    def write_payload(self, payload: bytes) -> None:
        assert self.details is not None, "details are not loaded"
        self.payload = payload
        self.size = len(payload) + len(self.details)


_values_of = attrgetter(*[each.name for each in fields(Row)])
# The SQL type of each column that is always read with its row, in the order of the fields.
COLUMNS: dict[str, str] = {
    each.name: get_args(each.type)[1] for each in fields(Row) if get_origin(each.type) is Annotated
}


def request_digest(request_id: bytes) -> int:
    return int.from_bytes(blake2b(request_id, digest_size=8).digest(), signed=True)


def time_and_id(position: int) -> tuple[int, int]:
    return position >> ID_BITS, position & ID_MASK


def first_serial_at(now: int) -> int:
    """Above every serial that any shard can have issued by this time, since none issues 2^19 in a
    second. So ids that start here are new even in a restored database."""
    return min(max(now - _SERIALS_BEGIN, 0) * 2**19 // SECOND, 2**50)
