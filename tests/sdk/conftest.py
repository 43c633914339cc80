import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import shardq
from shardq._worker.slots import HandlerSlots
from shardq_cli.local.child import Child
from tests.cli.conftest import Cli
from tests.support.cluster import shardq as shardq_command
from tests.support.paths import ROOT

APPS = Path(__file__).parent / "apps"
EXAMPLES = ROOT / "examples" / "python"


@pytest.fixture
def client(cluster):
    with shardq.Client(cluster.target) as made:
        yield made


@pytest.fixture
def cli(cluster):
    return Cli(cluster.target)


@pytest.fixture
def worker(client):
    return shardq.Worker(client)


@pytest.fixture
def gate():
    """An event for handlers to wait on. `start` opens it before it stops its workers."""
    return threading.Event()


@pytest.fixture
def time_out_after(monkeypatch):
    """Lets only one call time out, and not before `has_begun()`: a busy machine may begin late."""
    fail_overdue, has_failed = HandlerSlots.fail_overdue, False

    def hold(has_begun):
        def held(slots):
            nonlocal has_failed
            if has_failed or not has_begun():
                return False
            has_failed = fail_overdue(slots)
            return has_failed

        monkeypatch.setattr(HandlerSlots, "fail_overdue", held)

    return hold


@pytest.fixture
def start(client, gate):
    """Runs a worker on a thread until the test ends. Returns the future of its `run`."""
    runs = []
    with ThreadPoolExecutor(4) as threads:

        def start(worker):
            runs.append((worker, threads.submit(worker.run)))
            return runs[-1][1]

        yield start
        gate.set()
        for worker, _ in runs:
            worker.stop()
    for _, run in runs:
        run.result()


@pytest.fixture
def spawn(tmp_path):
    """Runs `shardq worker` in `folder`, with more variables in its environment."""
    children = []

    def spawn(*arguments, folder=APPS, log=None, **variables):
        log = tmp_path / f"{log or len(children)}.log"
        command = shardq_command("worker", *arguments)
        children.append(Child(command, log, cwd=folder, env={**os.environ, **variables}))
        return children[-1]

    yield spawn
    for child in children:
        child.stop(signal.SIGKILL)
