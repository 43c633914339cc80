"""Exchanges and bindings. shardq has neither, so the sender routes.

A message for ordinary queues is enqueued in each. One for *listeners*, the private queues of
processes that the sender cannot know, is published to a topic.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from celery import current_app

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


@dataclass(frozen=True)
class Binding:
    exchange: str
    kind: str
    key: str

    def matches(self, exchange: str, routing_key: str) -> bool:
        if exchange != self.exchange:
            return False
        if self.kind == "topic":
            return _words_match(self.key.split("."), routing_key.split("."))
        return self.kind == "fanout" or routing_key == self.key


def _words_match(pattern: Sequence[str], words: Sequence[str]) -> bool:
    """AMQP's rule: `*` is one word, and `#` is any number of them."""
    reached = {0}
    for part in pattern:
        if part == "#":
            reached = set(range(min(reached), len(words) + 1))
        else:
            reached = {at + 1 for at in reached if at < len(words) and part in ("*", words[at])}
        if not reached:
            return False
    return len(words) in reached


def is_reply_queue(name: str) -> bool:
    """The rpc:// backend's, and those that the broker is asked to name."""
    return bool(_UUID.fullmatch(name))


def is_control(exchange: str) -> bool:
    return exchange.endswith(".pidbox")


def is_control_reply(exchange: str) -> bool:
    return exchange.startswith("reply.") and is_control(exchange)


def is_events(exchange: str) -> bool:
    return exchange == "celeryev" or exchange == current_app.conf.event_exchange


def is_listener(binding: Binding, *, exclusive: bool, auto_delete: bool) -> bool:
    """Workers may share any other queue, so it must not give each a copy of its messages."""
    if is_control(binding.exchange) or is_events(binding.exchange):
        return True
    return (binding.kind == "fanout" and auto_delete) or (binding.kind == "topic" and exclusive)


def configured_bindings() -> Iterator[tuple[Any, Binding]]:
    """The application's `task_queues`. Celery declares only the one that it names in a message."""
    for queue in list(current_app.amqp.queues.values()):
        for each in [queue, *queue.bindings]:
            if each.exchange and each.exchange.name:
                yield queue, Binding(each.exchange.name, each.exchange.type, each.routing_key)
