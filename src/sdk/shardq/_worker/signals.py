"""Handles SIGTERM and SIGINT in this process, and in none that it forks."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_ours: list[object] = []
_forking = threading.local()


@contextmanager
def handling_stop_signals(handler: Callable[[int, object], None]) -> Iterator[None]:
    """Does nothing off the main thread, where Python allows no handlers."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    numbers = _STOP_SIGNALS if on_main_thread else ()
    _ours.append(handler)
    former = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, each in former.items():
            signal.signal(number, each)
        _ours.remove(handler)


def _block() -> None:
    """Python forgets a signal that reaches a child before its after-fork hooks have run."""
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS) if _ours else None


def _unblock() -> None:
    if (mask := getattr(_forking, "mask", None)) is not None:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _reset_in_child() -> None:
    """A handler written in Python may never run in a busy child, so the default must end it."""
    for number in _STOP_SIGNALS:
        if signal.getsignal(number) in _ours:
            signal.signal(number, signal.SIG_DFL)
    _unblock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_block, after_in_parent=_unblock, after_in_child=_reset_in_child)
