"""Publishing to whoever listens to a topic: commands, replies, events and results."""

import os
import threading
from collections import defaultdict, deque
from datetime import UTC, datetime, timedelta
from functools import partial

import shardq
from shardq.celery._background import log, start_thread
from shardq.celery._envelope import Envelope
from shardq.celery._hedging import OUT_OF_REACH, hedged
from shardq.celery._shards import Shards
from shardq.limits import MAX_PAYLOAD_BYTES
from shardq.v1.task_pb2 import NewTask
from shardq.v1.task_service_pb2 import PublishRequest

# Celery waits only 1 s for the replies to a command.
_URGENT_PAUSE_SECONDS = 0.1
_PAUSE_SECONDS = 1
_MOST_WAITING_BYTES = 32 << 20
_TRIES_IN_OUTAGE = 3
_BATCH = 500
_BATCH_BYTES = 4 << 20
# So that a listener that has stopped reading does not collect them without end.
_NOTICE_LIFETIME = timedelta(hours=1)


def publish(client: shardq.Client, topic: str, envelope: Envelope, *, urgent: bool) -> list[str]:
    """It goes through any shard that is up. Listeners drop repeats."""
    payload, due_time = envelope.encode(), envelope.due_time
    return hedged(
        lambda: client.publish(topic, payload, allow_unrouted=True, due_time=due_time),
        _URGENT_PAUSE_SECONDS if urgent else _PAUSE_SECONDS,
    )


class NoticeSender:
    """Publishes events or replies in the background, since a worker's event loop sends them.

    They go through any shard that is up. With none they are lost, and that is logged.
    """

    def __init__(self, client: shardq.Client, shards: Shards, what: str, *, urgent: bool) -> None:
        self._client = client
        self._shards = shards
        self._what = what
        self._urgent = urgent
        self._changed = threading.Condition()
        self._waiting: deque[tuple[str, bytes]] = deque()
        self._waiting_bytes = 0
        self._running = False
        self._failing = False

    def send(self, topic: str, envelope: Envelope) -> None:
        try:
            # A listener's queue has the default limit, and one refusal would fail its whole batch.
            payload = envelope.encode(MAX_PAYLOAD_BYTES)
        except shardq.InvalidArgument as error:
            # Celery would keep an event that raised, and try it again for ever.
            log.warning("dropping one of the %s: %s", self._what, error)
            return
        with self._changed:
            if self._waiting_bytes > _MOST_WAITING_BYTES:
                self._note_loss("too many are waiting")
                return
            self._waiting.append((topic, payload))
            self._waiting_bytes += len(payload)
            if not self._running:
                self._running = True
                start_thread(f"send {self._what}", self._send_waiting)

    def flush(self, seconds: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._running, seconds)

    def _send_waiting(self) -> None:
        while batch := self._next_batch():
            for topic, payloads in batch.items():
                self._publish(topic, payloads)

    def _next_batch(self) -> dict[str, list[bytes]]:
        batch, size = defaultdict(list), 0
        with self._changed:
            for _ in range(min(len(self._waiting), _BATCH)):
                topic, payload = self._waiting.popleft()
                batch[topic].append(payload)
                if (size := size + len(payload)) > _BATCH_BYTES:
                    break
            self._waiting_bytes -= size
            if not batch:
                self._running = False
                self._changed.notify_all()
        return batch

    def _publish(self, topic: str, payloads: list[bytes]) -> None:
        try:
            if self._urgent:
                hedged(partial(self._publish_once, topic, payloads), _URGENT_PAUSE_SECONDS)
            else:
                self._publish_around_outage(topic, payloads)
        except shardq.Error as error:
            self._note_loss(error)
        else:
            self._failing = False

    def _publish_around_outage(self, topic: str, payloads: list[bytes]) -> None:
        if not self._shards.may_be_down:
            try:
                self._publish_once(topic, payloads)
                return
            except OUT_OF_REACH:
                self._shards.note_outage()
        # A group keeps the whole batch on one shard.
        for tries_left in reversed(range(_TRIES_IN_OUTAGE)):
            group = self._shards.reachable_key()
            try:
                self._publish_once(topic, payloads, group)
                return
            except OUT_OF_REACH:
                self._shards.note_outage(group)
                if not tries_left:
                    raise

    def _publish_once(self, topic: str, payloads: list[bytes], group: str = "") -> None:
        tasks = [NewTask(key=os.urandom(16).hex(), group=group, payload=it) for it in payloads]
        for task in tasks:
            task.expire_time.FromDatetime(datetime.now(UTC) + _NOTICE_LIFETIME)
        try:
            self._client.rpc(PublishRequest(topic=topic, tasks=tasks, allow_unrouted=True))
        except shardq.InvalidArgument as error:
            if error.reason != shardq.Reason.REQUEST_TOO_LARGE or not (half := len(tasks) // 2):
                raise
            self._publish(topic, payloads[:half])
            self._publish(topic, payloads[half:])

    def _note_loss(self, cause: object) -> None:
        if not self._failing:
            log.warning("%s are being lost: %s", self._what, cause)
        self._failing = True
