import json
import os
import signal
import subprocess

import pytest

import shardq
from shardq_cli.local.child import Child
from tests.sdk.conftest import gate, start  # noqa: F401
from tests.support.typescript import built_package

_PRELUDE = """
import { setTimeout as sleep } from "node:timers/promises";
import { bytes, Client, newTask, task, Worker } from "shardq";
const queue = process.env.QUEUE, client = new Client();
const say = (value) => console.log(JSON.stringify(value));
const range = (length) => [...Array(length).keys()];
"""


class Node:
    """Runs short programs, which begin with `_PRELUDE`."""

    def __init__(self, target, queue, logs):
        self._variables = {"PATH": os.environ["PATH"], "SHARDQ_TARGET": target, "QUEUE": queue}
        self._logs = logs
        self.children = []

    def _options(self, variables):
        return {"cwd": built_package(), "env": self._variables | variables}

    def run(self, program, **variables):
        """What it says. It must end by itself, with its client still open."""
        command = ["node", "--input-type=module", "-e", _PRELUDE + program]
        ran = subprocess.run(
            command, capture_output=True, text=True, timeout=100, **self._options(variables)
        )
        assert ran.returncode == 0, ran.stderr
        return [json.loads(line) for line in ran.stdout.splitlines()]

    def start(self, program, **variables):
        command = ["node", "--input-type=module", "-e", _PRELUDE + program]
        log = self._logs / f"node-{len(self.children)}.log"
        self.children.append(Child(command, log, **self._options(variables)))
        return self.children[-1]


@pytest.fixture
def node(cluster, queue, tmp_path):
    made = Node(cluster.target, queue, tmp_path)
    yield made
    for child in made.children:
        child.stop(signal.SIGKILL)
        print(*child.output(), sep="\n")


@pytest.fixture
def client(cluster):
    with shardq.Client(cluster.target) as made:
        yield made
