"""A task's output: an item as it is read, and what a delivery has yet to store."""

import threading
from dataclasses import dataclass
from typing import Any

from shardq._codec import decode, encode
from shardq.errors import FailedPrecondition, InvalidArgument
from shardq.limits import MAX_OUTPUT_BYTES, MAX_OUTPUT_ITEM_BYTES
from shardq.protocol.reasons import Reason
from shardq.v1.task_service_pb2 import OutputAppend

# What an item takes in memory, besides its bytes.
_ITEM_OVERHEAD = 48
_APPEND_ITEMS = 1000
_APPEND_BYTES = 256 << 10


@dataclass(frozen=True, slots=True)
class OutputItem:
    """One value that a handler has emitted. `number` counts from 1, and resumes a reader.

    `delivery` rises whenever the handler has started over, also where `attempt` does not: after
    `NotNow`, a `Park`, a revival or `RunAgain`. A workflow's later wakes do not start over.
    """

    number: int
    attempt: int
    delivery: int
    raw_value: bytes

    @property
    def value(self) -> Any:
        return decode(self.raw_value, "the item of output")


def encode_item(value: object) -> bytes:
    if isinstance(value, bytes | bytearray | memoryview):
        raise InvalidArgument("output is JSON, and this is bytes; emit it as text or in base64")
    data = encode(value, "the item of output")
    if len(data) > MAX_OUTPUT_ITEM_BYTES:
        raise InvalidArgument(
            f"the item of output is {len(data)} bytes, over the limit of {MAX_OUTPUT_ITEM_BYTES} "
            "(1 MiB); emit it in parts"
        )
    return data


def refusal_of_output(reason: str, problem: str) -> FailedPrecondition:
    error = FailedPrecondition(f"the task's output is refused: {problem}")
    error.reason = reason
    return error


class Emitted:
    """What one delivery has emitted. Any thread may add to it, and several may send it."""

    __slots__ = (
        "_lock",
        "_stored",
        "_total_bytes",
        "has_raised",
        "is_closed",
        "memory",
        "refusal",
        "unstored",
    )

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._stored = 0
        self._total_bytes = 0
        self.unstored: list[bytes] = []
        # About how many bytes those take.
        self.memory = 0
        # The cluster takes no more. If that is not because the lease has ended: its reason and why.
        self.is_closed = False
        self.refusal: tuple[str, str] | None = None
        # The handler has heard of a refusal, so what it makes of that stands.
        self.has_raised = False

    def admit(self, size: int) -> None:
        """Counts an item against the limit. What earlier attempts took, only the cluster knows."""
        if self.refusal:
            raise refusal_of_output(*self.refusal)
        with self._lock:
            if self._total_bytes + size > MAX_OUTPUT_BYTES:
                raise refusal_of_output(Reason.OUTPUT_FULL, "it would pass 16 MiB for the run")
            self._total_bytes += size

    def add(self, data: bytes) -> None:
        self.admit(len(data))
        with self._lock:
            if not self.is_closed:
                self.unstored.append(data)
                self.memory += len(data) + _ITEM_OVERHEAD

    def next_append(self, token: str) -> OutputAppend:
        with self._lock:
            offset, values = self._stored, self.unstored[:_APPEND_ITEMS]
        size = 0
        for count, value in enumerate(values if self.memory > _APPEND_BYTES else ()):
            if (size := size + len(value)) > _APPEND_BYTES and count:
                del values[count:]
                break
        return OutputAppend(lease_token=token, offset=offset, values=values)

    def note_stored(self, append: OutputAppend) -> None:
        with self._lock:
            if (count := append.offset + len(append.values) - self._stored) > 0:
                done = self.unstored[:count]
                del self.unstored[:count]
                self._stored += count
                self.memory -= sum(map(len, done)) + _ITEM_OVERHEAD * len(done)

    def close(self, refusal: tuple[str, str] | None = None) -> None:
        with self._lock:
            self.is_closed, self.refusal, self.memory = True, refusal, 0
            self.unstored.clear()
