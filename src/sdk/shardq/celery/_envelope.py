"""A kombu message as a task: a line of JSON with its headers and properties, and then its body."""

import json as plain_json
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from typing import Any

from kombu.compression import decompress
from kombu.serialization import loads
from kombu.utils import json

import shardq
from shardq.limits import LARGEST_PAYLOAD_BYTES, MAX_PRIORITY

_FRESH = b'{"redelivered": false'
_REDELIVERED = b'{"redelivered": true'
_TRIES = "shardq_tries"
# The zone in which any time of day comes first.
_EARLIEST_ZONE = timezone(timedelta(hours=14))


@dataclass
class Envelope:
    body: bytes
    content_type: str | None
    content_encoding: str | None
    headers: dict[str, Any]
    properties: dict[str, Any]
    exchange: str = ""
    routing_key: str = ""
    # The same for every try at sending one message, and different for any other.
    send_id: str = ""
    redelivered: bool = False
    # By queue, the key under which an earlier try may have stored it.
    first_keys: dict[str, str] = field(default_factory=dict)

    def address(self, exchange: str, routing_key: str) -> None:
        self.exchange, self.routing_key = exchange, routing_key
        # kombu passes the same properties to each of its tries.
        fresh = os.urandom(8).hex(), self.first_keys
        self.send_id, self.first_keys = self.properties.setdefault(_TRIES, fresh)

    def encode(self, limit: int = LARGEST_PAYLOAD_BYTES) -> bytes:
        """Within the `limit`, the cluster checks it against its queue's max_payload."""
        properties = {name: it for name, it in self.properties.items() if name != _TRIES}
        head = {
            "redelivered": self.redelivered,
            "send_id": self.send_id,
            "exchange": self.exchange,
            "routing_key": self.routing_key,
            "content_type": self.content_type,
            "content_encoding": self.content_encoding,
            "headers": self.headers,
            "properties": properties,
        }
        try:
            line: str = json.dumps(head)
        except TypeError:
            # Any unknown option of a send becomes a property, and RabbitMQ ignores those.
            head["properties"] = {name: it for name, it in properties.items() if _is_json(it)}
            line = json.dumps(head)
        if len(payload := line.encode() + b"\n" + self.body) > limit:
            refusal = shardq.InvalidArgument(
                f"the message is {len(payload)} bytes, over the limit of {limit}, the most that "
                "its queue's max_payload can be; pass a reference to the data, or set "
                "task_compression"
            )
            refusal.reason = shardq.Reason.PAYLOAD_TOO_LARGE
            raise refusal
        return payload

    def read_body(self, accept: Iterable[str | None]) -> Any:
        compression = self.headers.get("compression")
        body = decompress(self.body, compression) if compression else self.body
        return loads(body, self.content_type, self.content_encoding, accept=accept)

    def own_body(self) -> Any:
        """Only for a message that this process made, since it trusts any serializer."""
        return self.read_body([self.content_type])

    @staticmethod
    def decode(payload: bytes) -> "Envelope":
        """Raises ValueError for anything that `encode` did not make."""
        line, _, body = payload.partition(b"\n")
        try:
            # kombu's own decoder, which restores dates and bytes, is several times slower.
            head = json.loads(line) if b'"__type__"' in line else plain_json.loads(line.decode())
            envelope = Envelope(body, **head)
        except Exception as error:
            raise ValueError(f"the payload is not a Celery message: {error}") from None
        if not (isinstance(envelope.headers, dict) and isinstance(envelope.properties, dict)):
            raise ValueError("the payload is not a Celery message: it has no headers")
        return envelope

    @property
    def task_id(self) -> str:
        """Empty unless it is a task. Celery's protocol 1 has the id only among the properties."""
        return str(self.headers.get("id") or self.properties.get("correlation_id") or "")

    @property
    def priority(self) -> int:
        return min(max(int(self.properties.get("priority") or 0), 0), MAX_PRIORITY)

    @property
    def due_time(self) -> datetime | None:
        """Never later than Celery wants it: the worker waits for whatever is left of an ETA."""
        if (eta := _time_in(self.headers.get("eta"))) is None:
            return None
        return min(eta, _time_in(self.headers.get("expires")) or eta)


def marked_redelivered(payload: bytes) -> bytes:
    if payload.startswith(_FRESH):
        return _REDELIVERED + payload.removeprefix(_FRESH)
    return payload


def _is_json(value: object) -> bool:
    try:
        json.dumps(value)
    except TypeError:
        return False
    return True


def _time_in(header: object) -> datetime | None:
    with suppress(TypeError, ValueError):
        time = header if isinstance(header, datetime) else datetime.fromisoformat(header)  # type: ignore[arg-type]
        return time if time.tzinfo else time.replace(tzinfo=_EARLIEST_ZONE)
    return None
