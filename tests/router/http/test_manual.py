"""Real workers and curl."""

import os
import re
import signal
import subprocess
import sys

import pytest

from shardq_cli.local.child import Child
from tests.router.http.client import finish
from tests.router.http.examples import blocks
from tests.support.stubs import seconds

DYING_WORKER = """
import os, signal, sys, shardq
worker = shardq.Worker()
worker.handler(sys.argv[1])(lambda task: os.kill(os.getpid(), signal.SIGKILL))
worker.run()
"""


@pytest.fixture
def start_worker(cluster, tmp_path):
    workers = []

    def start(code, *arguments):
        env = {**os.environ, "SHARDQ_TARGET": cluster.target}
        command = [sys.executable, "-c", code, *arguments]
        workers.append(Child(command, tmp_path / "worker.log", env=env))

    yield start
    for worker in workers:
        worker.stop(signal.SIGKILL)


def test_the_manuals_commands_print_what_it_shows(cluster, start_worker):
    start_worker(*blocks("http.md", "python"))
    session = "".join(blocks("http.md", "console")).replace("\\\n", "")
    steps = re.findall(r"^\$ (.*)\n(.*)", session, re.M)
    assert len(steps) == session.count("curl")
    for command, shown in steps:
        ours = command.replace("http://127.0.0.1:7471", cluster.http)
        env = {**os.environ, "no_proxy": "*"}
        assert subprocess.check_output(ours, shell=True, text=True, env=env).strip() == shown


def test_a_worker_killed_mid_request_is_502(http, api, queue, start_worker):
    api.configure(queue, lease=seconds(1))
    waiting = http.start("POST", f"/v1/queues/{queue}/call?timeout=1m")
    start_worker(DYING_WORKER, queue)
    assert finish(waiting).refused(502, "attempt 1 failed: its worker stopped answering")
