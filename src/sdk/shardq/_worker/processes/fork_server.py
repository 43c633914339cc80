"""A process that forks a worker's children, kills them on request and reports how they ended.

A fork copies locks that other threads hold, so a running worker must not fork. The server is
forked before the worker has threads. Its children so start in milliseconds, with every handler
already imported.

Each child has two sockets to the worker. It talks on its channel. On its control socket the server
writes its exit code. It takes a byte as the order to interrupt the child, and the end of input as
the order to kill it.
"""

import os
import select
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, NoReturn

from shardq._worker.processes.channel import ChildChannel
from shardq._worker.processes.inherited import cut_inherited_connections
from shardq._worker.signals import handling_stop_signals

INTERRUPT_SIGNAL = signal.SIGUSR2

_POLL_MILLISECONDS = 50


class Child:
    """The worker's end of a child."""

    def __init__(self, channel: socket.socket, control: socket.socket) -> None:
        self.channel = ChildChannel(channel)
        self._control = control

    def kill(self) -> None:
        """With the processes that it started. Any thread may call this, at any time."""
        with suppress(OSError):
            self._control.shutdown(socket.SHUT_WR)

    def interrupt(self, seconds: float) -> None:
        """Its call is cancelled, and has this long to clean up before the kill."""
        with suppress(OSError):
            self._control.sendall(b"!")
        timer = threading.Timer(seconds, self.kill)
        timer.daemon = True
        timer.start()

    def wait(self, seconds: float | None = None) -> int | None:
        """The exit code, negative for a signal. None if it is unknown or does not come in time."""
        self._control.settimeout(seconds)
        try:
            return int(self._control.recv(16))
        except (OSError, ValueError):
            return None

    def has_ended(self) -> bool:
        return bool(_readable([self._control], 0))

    def close(self) -> None:
        self.kill()
        self.channel.close()
        self._control.close()


class ForkServer:
    def __init__(self, child_main: Callable[[ChildChannel], None]) -> None:
        self._requests, theirs = socket.socketpair()
        self._lock = threading.Lock()
        worker_pid = os.getpid()
        with theirs:
            self._pid = _fork(lambda: self._serve(theirs, worker_pid, child_main))

    def _serve(
        self, requests: socket.socket, worker_pid: int, child_main: Callable[[ChildChannel], None]
    ) -> None:
        self._requests.close()
        os.setsid()
        # The inherited one would wake the worker's event loop.
        signal.set_wakeup_fd(-1)
        cut_inherited_connections()
        _ForkLoop(requests, child_main).run(worker_pid)

    def start_child(self) -> Child:
        """Raises OSError if the server has gone."""
        channel, their_channel = socket.socketpair()
        control, their_control = socket.socketpair()
        child = Child(channel, control)
        with their_channel, their_control, self._lock:
            try:
                theirs = [their_channel.fileno(), their_control.fileno()]
                socket.send_fds(self._requests, [b"+"], theirs)
            except OSError:
                child.close()
                raise
        return child

    def is_alive(self) -> bool:
        return not _readable([self._requests], 0)

    def close(self) -> None:
        """Kills the children that are left."""
        with suppress(OSError):
            self._requests.shutdown(socket.SHUT_RDWR)
        self._requests.close()
        with suppress(ChildProcessError):
            os.waitpid(self._pid, 0)


class _Sockets(NamedTuple):
    channel: socket.socket
    control: socket.socket


class _ForkLoop:
    def __init__(self, requests: socket.socket, child_main: Callable[[ChildChannel], None]) -> None:
        self._requests = requests
        self._child_main = child_main
        self._children: dict[int, _Sockets] = {}

    def run(self, worker_pid: int) -> None:
        try:
            while os.getppid() == worker_pid:
                controls = [sockets.control for sockets in self._children.values()]
                readable = _readable([self._requests, *controls], _POLL_MILLISECONDS)
                for pid, sockets in list(self._children.items()):
                    if sockets.control.fileno() in readable:
                        _obey(sockets.control, pid)
                    self._reap(pid)
                if self._requests.fileno() in readable and not self._start_child():
                    return
        finally:
            for pid in self._children:
                _kill(pid)
            for pid in self._children:
                os.waitpid(pid, 0)

    def _start_child(self) -> bool:
        """False when the worker has closed the server."""
        message, descriptors, _, _ = socket.recv_fds(self._requests, 1, 2)
        if not message:
            return False
        sockets = _Sockets(*(socket.socket(fileno=each) for each in descriptors))
        pid = _fork(lambda: self._become_child(sockets))
        # Both sides set the group, so that it exists whichever runs first.
        with suppress(OSError):
            os.setpgid(pid, pid)
        self._children[pid] = sockets
        return True

    def _become_child(self, own: _Sockets) -> None:
        os.setpgid(0, 0)
        others = [each for sockets in self._children.values() for each in sockets]
        for each in (self._requests, own.control, *others):
            each.close()
        own.channel.set_inheritable(False)
        self._child_main(ChildChannel(own.channel))

    def _reap(self, pid: int) -> None:
        ended, status = os.waitpid(pid, os.WNOHANG)
        if not ended:
            return
        _kill(pid)
        channel, control = self._children.pop(pid)
        with channel, control, suppress(OSError):
            control.sendall(b"%d" % os.waitstatus_to_exitcode(status))
            # A process that the child forked may still hold the channel open.
            channel.shutdown(socket.SHUT_RDWR)


def _readable(sockets: list[socket.socket], milliseconds: int) -> set[int]:
    poller = select.poll()
    for each in sockets:
        poller.register(each, select.POLLIN)
    return {descriptor for descriptor, _ in poller.poll(milliseconds)}


def _obey(control: socket.socket, pid: int) -> None:
    with suppress(OSError):
        if control.recv(1):
            os.kill(pid, INTERRUPT_SIGNAL)
            return
    _kill(pid)


def _kill(group: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)


def _fork(main: Callable[[], None]) -> int:
    flush_output()
    return os.fork() or _run_and_exit(main)


def _run_and_exit(main: Callable[[], None]) -> NoReturn:
    status = 1
    try:
        # A service manager signals every process. The worker decides when these ones end.
        with handling_stop_signals(lambda *_: None):
            main()
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        flush_output()
        os._exit(status)


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, OSError, ValueError):
            stream.flush()
