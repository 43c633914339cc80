"""kombu's names as the names of shardq's queues and topics."""

import re
from hashlib import sha256

from shardq.limits import MAX_QUEUE_NAME_LENGTH

_ILLEGAL = re.compile(r"[^A-Za-z0-9_.:-]")
_WILDCARD = re.compile(r"\.?[*#]")


class Names:
    def __init__(self, namespace: str) -> None:
        """The namespace is the path of the broker's URL, which keeps applications apart."""
        self._prefix = f"{namespace}." if namespace else ""

    def queue(self, name: str) -> str:
        """The same name if shardq allows it. Otherwise a similar one, which a hash keeps apart."""
        whole = self._prefix + name
        if len(whole) <= MAX_QUEUE_NAME_LENGTH and not _ILLEGAL.search(whole):
            return whole
        digest = sha256(whole.encode()).hexdigest()[:12]
        return f"{_legal(whole)[: MAX_QUEUE_NAME_LENGTH - len(digest) - 1]}-{digest}"

    def own(self, name: str) -> str:
        """For what the transport needs besides the application's queues."""
        return self.queue(f"celery.{name}")

    def topic(self, exchange: str, routing_key: str) -> str:
        """Different routes may share a topic, so a listener checks each message's own route."""
        return _legal(f"{self._prefix}celery.{exchange}:{routing_key}")[: MAX_QUEUE_NAME_LENGTH - 1]

    def pattern(self, exchange: str, kind: str, binding_key: str) -> str:
        """Matches at least the topics of the messages that the binding does."""
        if kind == "direct":
            return self.topic(exchange, binding_key)
        start = _WILDCARD.split(binding_key)[0] if kind == "topic" else ""
        return self.topic(exchange, start) + "*"


def _legal(name: str) -> str:
    return _ILLEGAL.sub("_", name)
