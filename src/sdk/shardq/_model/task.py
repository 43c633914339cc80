"""A task as a handler receives it, or as it is read back."""

import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Generic, Literal, TypeAlias

from typing_extensions import TypeVar

from shardq._codec import Decoder, decode, decoder_for, encode
from shardq._model.messages import read, to_record
from shardq._model.output import Emitted, encode_item
from shardq._model.steps import FlowStatus, Parent
from shardq._model.times import from_cluster_time
from shardq.errors import FailedPrecondition, InvalidArgument
from shardq.v1 import task_pb2

T = TypeVar("T", default=Any)
V = TypeVar("V")

TaskState: TypeAlias = Literal["pending", "leased", "parked", "done", "dead", "cancelled"]
DeadReason: TypeAlias = Literal["attempts_exhausted", "permanent_failure", "expired", "damaged"]

_MAX_PROGRESS_BYTES = 4 << 10
_UNDECODED: Any = object()
_JSON = decoder_for(Any)
_log = logging.getLogger("shardq.worker")


class Results(Mapping[str, Any]):
    """The results of a chain's steps by name, each decoded from JSON when it is read."""

    def __init__(self, raw: Mapping[str, bytes]) -> None:
        self._raw = dict(raw)

    def decode(self, step: str, kind: type[V]) -> V:
        """One result as a model, a dataclass or bytes."""
        result: V = decode(self._raw[step], f"the result of {step!r}", decoder_for(kind))  # type: ignore[arg-type]
        return result

    def __getitem__(self, step: str) -> Any:
        return decode(self._raw[step], f"the result of {step!r}")

    def __contains__(self, step: object) -> bool:
        return step in self._raw

    def __iter__(self) -> Iterator[str]:
        return iter(self._raw)

    def __len__(self) -> int:
        return len(self._raw)

    def __repr__(self) -> str:
        return f"Results({self._raw})"


@dataclass(frozen=True)
class ChainContext:
    """What a step knows of its chain."""

    id: str
    resource: str
    step: str
    results: Results


@dataclass(frozen=True)
class Signal:
    """What woke a parked task."""

    raw_data: bytes
    error: str
    timed_out: bool

    @property
    def data(self) -> Any:
        return decode(self.raw_data, "the signal's data")


@dataclass(frozen=True)
class Attempt:
    """One that failed, or whose lease lapsed."""

    attempt: int
    start_time: datetime | None
    end_time: datetime
    worker: str
    error: str
    # The exception's class, as `module.Name`. Empty if the lease lapsed.
    error_type: str


class _Field(Generic[V]):
    """Read from the message on demand, so that a delivery costs only what its handler uses."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name.removeprefix("raw_")

    def __get__(self, task: "Task[Any] | None", owner: type) -> V:
        return self if task is None else self._read(task.message)  # type: ignore[return-value]

    def _read(self, message: task_pb2.Task) -> Any:
        return getattr(message, self._name)


class _Converted(_Field[V]):
    def _read(self, message: task_pb2.Task) -> Any:
        return read(message, self._name)


class _Time(_Field[V]):
    def _read(self, message: task_pb2.Task) -> Any:
        time = read(message, self._name)
        return time and from_cluster_time(time)


class Task(Generic[T]):
    """A task. As a handler's annotation, `Task[Model]` or `Task[bytes]` types its payload.

    `cancelled` turns true within a few seconds when someone cancels a task that is running.
    `lease_lost` turns true when what its handler returns will no longer count.
    `lease_safe_until` is the `time.monotonic()` up to which a `TaskStream` vouches for its lease.
    `message` is the `shardq.v1` Task that the other attributes are read from; do not change it.
    """

    __slots__ = (
        "__weakref__",
        "_decoder",
        "_emitted",
        "_has_warned",
        "_on_progress",
        "_payload",
        "cancelled",
        "lease_lost",
        "lease_safe_until",
        "message",
        "on_emit",
        "reported_progress",
    )

    queue = _Field[str]()
    key = _Field[str]()
    group = _Field[str]()
    tenant = _Field[str]()
    id = _Field[str]()
    topic = _Field[str]()
    attempt = _Field[int]()
    last_attempt = _Field[bool]()
    priority = _Field[int]()
    last_error = _Field[str]()
    worker = _Field[str]()
    raw_payload = _Field[bytes]()
    raw_result = _Field[bytes]()
    headers = _Converted[dict[str, str]]()
    result_headers = _Converted[dict[str, str]]()
    state = _Converted[TaskState]()
    dead_reason = _Converted[DeadReason | None]()
    max_attempts = _Converted[int | None]()
    due_time = _Time[datetime]()
    create_time = _Time[datetime]()
    expire_time = _Time[datetime | None]()
    finish_time = _Time[datetime | None]()

    def __init__(
        self,
        message: task_pb2.Task,
        decoder: Decoder = _JSON,
        on_progress: "Callable[[Task[Any]], None] | None" = None,
        on_emit: "Callable[[Task[Any], bytes], None] | None" = None,
    ) -> None:
        self.message = message
        self._decoder = decoder
        self._on_progress = on_progress
        # Takes each item of output, encoded.
        self.on_emit = on_emit or _keep_for_settlement
        self._emitted: list[Emitted] = []
        self._has_warned = False
        # What `report_progress` was last given, encoded.
        self.reported_progress: bytes | None = None
        self._payload: T = _UNDECODED
        self.cancelled = False
        self.lease_lost = False
        self.lease_safe_until = 0.0

    @property
    def payload(self) -> T:
        if self._payload is _UNDECODED:
            self._payload = decode(self.message.payload, "the payload", self._decoder)
        return self._payload

    @property
    def result(self) -> Any:
        return decode(self.message.result, "the result")

    @property
    def raw_progress(self) -> bytes:
        return self.message.progress if self.reported_progress is None else self.reported_progress

    @property
    def progress(self) -> Any:
        """While it is leased: what this attempt last reported, or None."""
        return decode(self.raw_progress, "the progress")

    def report_progress(self, value: object) -> None:
        """Show any JSON up to 4 KiB as this task's `progress`. It returns at once.

        A worker sends the latest value within a second. For a pulled task, `Client.extend` does.
        Any other value is dropped with a warning, since a report must not fail the work.
        """
        if not self.message.lease_token:
            raise FailedPrecondition("only a task that was delivered can report progress")
        try:
            self.reported_progress = _encoded_progress(value)
        except InvalidArgument as error:
            if not self._has_warned:
                self._has_warned = True
                _log.warning(
                    "a report of task %r in %s is dropped: %s", self.key, self.queue, error
                )
            return
        if self._on_progress:
            self._on_progress(self)

    def emit(self, value: object) -> None:
        """Add any JSON up to 1 MiB to this task's output, which `Client.stream_output` follows.

        It waits only while the worker has 64 MiB that it could not store yet. Every item is stored
        before the task is settled. For a pulled task, `Client.extend` and `settle` send them.
        Raises FailedPrecondition once the run's output would pass 16 MiB.
        """
        data = encode_item(value)
        try:
            self.on_emit(self, data)
        except FailedPrecondition:
            self.emitted.has_raised = True
            raise

    @property
    def has_emitted(self) -> bool:
        return bool(self._emitted)

    @property
    def emitted(self) -> Emitted:
        """For the rest of the SDK. It is made on first use, since most tasks need none."""
        if not self._emitted:
            # Of two threads that race here, both get the first one's.
            self._emitted.append(Emitted())
        return self._emitted[0]

    @property
    def history(self) -> list[Attempt]:
        """The run's first failed attempt and its last ten. A delivery does not carry them."""
        attempts: list[Attempt] = read(self.message, "history", Attempt)
        return attempts

    @property
    def signal(self) -> Signal | None:
        """What ended its latest `Park`."""
        message = self.message
        return to_record(Signal, message.signal) if message.HasField("signal") else None

    @property
    def parent(self) -> Parent | None:
        """For a step of a workflow."""
        parent: Parent | None = read(self.message, "parent", Parent)
        return parent

    @property
    def flow(self) -> FlowStatus | None:
        """For a workflow that has steps or signals."""
        status: FlowStatus | None = read(self.message, "flow", FlowStatus)
        return status

    @property
    def chain(self) -> ChainContext:
        """For a step of a chain. For any other task its id is empty."""
        chain = self.message.chain
        # A map has no order, and a step that was stored in format 1 has no `steps`.
        names = chain.steps or sorted(chain.results)
        results = Results({name: chain.results[name] for name in names if name in chain.results})
        return ChainContext(chain.id, chain.resource, chain.step, results)

    def __repr__(self) -> str:
        group = f", group={self.group!r}" if self.group else ""
        return (
            f"Task({self.queue!r}, key={self.key!r}{group}, {self.state}, attempt {self.attempt})"
        )


def _keep_for_settlement(task: Task[Any], data: bytes) -> None:
    if not task.message.lease_token:
        raise FailedPrecondition("only a task that was delivered can emit output")
    task.emitted.add(data)


def _encoded_progress(value: object) -> bytes:
    data = encode(value, "the progress")
    if len(data) > _MAX_PROGRESS_BYTES:
        raise InvalidArgument(
            f"the progress is {len(data)} bytes, over the limit of {_MAX_PROGRESS_BYTES}"
        )
    return data
