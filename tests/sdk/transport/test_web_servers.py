"""The application of docs/applications.md under web servers, and a worker under gevent."""

import os
import re
import shlex
import signal
import socket
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from shardq_cli.local.child import Child
from tests.sdk.conftest import APPS
from tests.support.cluster import free_address
from tests.support.paths import ROOT
from tests.support.waiting import eventually

PAGE = (ROOT / "docs/applications.md").read_text("utf-8")
[APPLICATION] = re.findall(r"```python\n(# web\.py\n.*?)```", PAGE, re.DOTALL)
COMMANDS = [
    *(
        f"gunicorn web:app -b 127.0.0.1:8000 -w 2{kind}{preload}"
        for kind in ("", " --threads 8", " -k gevent")
        for preload in ("", " --preload")
    ),
    *(
        f"uwsgi -w web:app --http-socket 127.0.0.1:8000 --master -p 2{kind}"
        for kind in ("", " --threads 8", " --lazy-apps")
    ),
]
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
# Whatever a server has of its own to say, it has none of these.
TROUBLE = re.compile(r"Traceback|Exception|shardq|grpc|Segmentation|SIGSEGV|SIGABRT")


@pytest.fixture
def serve(cluster, queue, tmp_path):
    children = []

    def serve(command):
        # A call at import, so that a server which preloads forks with an open connection.
        source = APPLICATION + 'client.enqueue("mail.started")\n'
        source = source.replace('"mail', f'"{queue}.mail').replace('"quote"', f'"{queue}.quote"')
        (tmp_path / "web.py").write_text(source)
        address = free_address()
        program, *arguments = shlex.split(command.replace("127.0.0.1:8000", address))
        env = {**os.environ, "SHARDQ_TARGET": cluster.target, "HOME": str(tmp_path)}
        command = [Path(sys.executable).with_name(program), *arguments]
        children.append(Child(command, tmp_path / "server.log", cwd=tmp_path, env=env))
        eventually(lambda: _accepts(address), 60)

        def post(path):
            with DIRECT.open(f"http://{address}{path}", b"", timeout=60) as response:
                return response.read().decode()

        return post

    yield serve
    for child in children:
        child.stop(signal.SIGINT)
        own_words = child.log.read_text().replace(sys.prefix, "").replace(str(ROOT), "")
        assert not TROUBLE.search(own_words), own_words


def _accepts(address):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(address.rpartition(":")[2]))) == 0


@pytest.mark.slow
@pytest.mark.parametrize("command", COMMANDS)
def test_requests_enqueue_while_others_wait_for_results(serve, client, queue, command):
    post = serve(command)
    # More than there are processes, unless each serves one request at a time.
    waiting = 3 if re.search("threads|gevent", command) else 1
    with ThreadPoolExecutor(8) as threads:
        quotes = [threads.submit(post, f"/quotes/{n}") for n in range(waiting)]
        tasks, pulls = [], client.pull(f"{queue}.quote", wait=30)
        while len(tasks) < waiting:
            tasks += next(pulls)
        assert set(threads.map(post, [f"/orders/{n}" for n in range(40)])) == {"created"}
        client.settle({task: f"price of {task.payload}" for task in tasks})
        assert [each.result() for each in quotes] == [f"price of {n}" for n in range(waiting)]
    assert client.get_queue(f"{queue}.mail").stats.pending == 40


@pytest.mark.parametrize(
    "arguments", [["green.py"], ["-m", "gevent.monkey", "--module", "shardq_cli", "worker"]]
)
def test_a_worker_under_gevent_runs_tasks_and_stops(cluster, client, queue, tmp_path, arguments):
    arguments = [*arguments, "green:worker"]
    env = {**os.environ, "SHARDQ_TARGET": cluster.target, "QUEUE": queue}
    worker = Child([sys.executable, *arguments], tmp_path / "worker.log", cwd=APPS, env=env)
    try:
        keys = [client.enqueue(queue).key for _ in range(4)]
        assert [client.wait(queue, key, timeout=60).result for key in keys] == ["leased"] * 4
    finally:
        worker.stop(signal.SIGTERM, patience=30)
    assert worker.process.returncode == 0 and "Traceback" not in worker.log.read_text()
