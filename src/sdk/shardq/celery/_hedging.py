"""Calls that any shard can serve. A router waits for a shard that is down, and we need not."""

from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from queue import Empty, Queue
from typing import TypeVar

import shardq
from shardq.celery._background import start_thread

OUT_OF_REACH = (shardq.Unavailable, shardq.DeadlineExceeded)
# With one of two shards down, all of them go to that one once in 4,096 times.
_MOST_TRIES = 12

T = TypeVar("T")


def hedged(attempt: Callable[[], T], pause: float) -> T:
    """The first answer. After each `pause` without one, another try starts beside the others.

    Each try must choose a new key or name, and so perhaps another shard. Several may take effect.
    """
    answers: Queue[T | Exception] = Queue()

    def run() -> None:
        try:
            answers.put(attempt())
        except Exception as error:
            answers.put(error)

    started = failed = 0
    while True:
        if started < _MOST_TRIES:
            started += 1
            try:
                start_thread("try a shard", partial(copy_context().run, run))
            except RuntimeError:
                # Python is exiting, and starts no more threads.
                run()
        with suppress(Empty):
            answer = answers.get(timeout=pause if started < _MOST_TRIES else None)
            if not isinstance(answer, Exception):
                return answer
            failed += 1
            if failed == _MOST_TRIES or not isinstance(answer, OUT_OF_REACH):
                raise answer
