"""Runs a contestant's producer and workers as processes, and times them."""

import os
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from benchmarks.stage import PEERS, ROOT, cpu_seconds
from tests.support.waiting import eventually

PATIENCE = 900


@dataclass
class Entry:
    """A contestant whose servers are running."""

    command: list
    target: str
    # For the CPU account: process ids by role.
    servers: dict = field(default_factory=dict)
    queue: str = "bench"
    env: dict = field(default_factory=dict)


def python_contestant(module, python=sys.executable):
    return [python, "-m", f"benchmarks.contestants.{module}"]


def shardq_entry(stage, cluster, module="with_stubs", queue="bench"):
    servers = {
        "router": [router.pid for router in cluster.routers],
        "brokers": [broker.pid for broker in cluster.brokers.values()],
        "postgres": [stage.postgres.pid],
    }
    return Entry(python_contestant(module), cluster.routers[0].address, servers, queue)


class Role:
    """One process, and what it has said."""

    def __init__(self, entry, *arguments):
        env = {"BENCH_TARGET": entry.target, "BENCH_QUEUE": entry.queue, "BENCH_PEERS": str(PEERS)}
        self.process = subprocess.Popen(
            [*entry.command, *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=ROOT,
            env={**os.environ, **env, **entry.env, "C_FORCE_ROOT": "1", "PYTHONWARNINGS": "ignore"},
        )
        self.said = {}
        self._listener = threading.Thread(target=self._listen)
        self._listener.start()

    def _listen(self):
        for line in self.process.stdout:
            word, _, value = line.strip().partition(" ")
            self.said.setdefault(word, []).append(value)

    def last(self, word, default=0):
        return float(self.said.get(word, [default])[-1] or 0)

    def wait_for(self, word):
        eventually(lambda: word in self.said or not self._listener.is_alive(), PATIENCE)
        if word not in self.said:
            raise RuntimeError(f"{self.process.args} ended without saying {word}")
        return self.last(word)

    def go_on(self):
        print(file=self.process.stdin, flush=True)

    def finish(self):
        """When a producer saw its last task completed."""
        self.go_on()
        return self.wait_for("ended")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self._listener.join()


@contextmanager
def workers(entry, role="work", count=2):
    with ExitStack() as stack:
        started = [stack.enter_context(Role(entry, role)) for _ in range(count)]
        for worker in started:
            worker.wait_for("ready")
        # Some say "ready" just before they subscribe.
        time.sleep(0.5)
        yield started


def handled(running):
    return sum(worker.last("handled") for worker in running)


def wait_until_handled(running, count):
    deadline = time.monotonic() + PATIENCE
    while handled(running) < count:
        if time.monotonic() > deadline or any(each.process.poll() is not None for each in running):
            raise RuntimeError(f"only {handled(running)} of {count} tasks were handled")
        time.sleep(0.01)


def lifecycle(entry, count):
    """Tasks a second from the first enqueue to the last completion, and CPU µs a task by role."""
    with workers(entry) as running, Role(entry, "batches", count) as producer:
        return _time_to_empty(entry, [producer], running, count)


def as_applications(entry, count, producers=8):
    """As `lifecycle`, for processes that each enqueue one task and wait, and one worker."""
    with workers(entry, "serve", 1) as running, ExitStack() as stack:
        roles = [Role(entry, "requests", count // producers) for _ in range(producers)]
        for producer in list(map(stack.enter_context, roles)):
            producer.wait_for("ready")
        for producer in roles:
            producer.go_on()
        return _time_to_empty(entry, roles, running, count)


def _time_to_empty(entry, producers, running, count):
    began = min(producer.wait_for("began") for producer in producers)
    roles = {
        **entry.servers,
        "producers": [each.process.pid for each in producers],
        "workers": [each.process.pid for each in running],
    }

    def cpu():
        return {role: sum(map(cpu_seconds, pids)) for role, pids in roles.items()}

    before = cpu()
    wait_until_handled(running, count)
    after = cpu()
    seconds = (producers[0].finish() - began) / 1e9
    return count / seconds, {role: (after[role] - before[role]) / count * 1e6 for role in roles}


def singles(entry, count):
    with Role(entry, "singles", count) as producer:
        return producer.wait_for("rate")


def delays(entry, count, rate, delay):
    """Milliseconds from due time to handler, sorted. The first tenth only warms up."""
    with (
        workers(entry, "observe", 1) as [observer],
        Role(entry, "paced", count, rate, delay) as producer,
    ):
        eventually(lambda: len(observer.said.get("delay", ())) >= count, PATIENCE)
        # Killed any sooner, the observer would leave held tasks for the next measure to wait on.
        producer.finish()
    return sorted(int(value) / 1e6 for value in observer.said["delay"][count // 10 :])


def percentile(ordered, share):
    return ordered[min(int(len(ordered) * share), len(ordered) - 1)]
