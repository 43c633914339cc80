"""The command that `shardq why` offers can be pasted into a shell, whatever the task's names."""

import subprocess

import pytest

from tests.scenarios.waiting.scene import HOUR
from tests.sdk.conftest import cli

__all__ = ["cli"]


@pytest.mark.parametrize("name", ["--delay=9d", "it's $(date)", "a\tb\nc\x1b[2J'\\\u202eé"])
def test_it_names_that_very_task(cli, api, queue, name):
    api.enqueue(queue, name, group=name, delay=HOUR)
    line = cli("why", "--group", name, "--", queue, name).stdout.splitlines()[-1]
    script = f"shardq() {{ printf '%s\\0' \"$@\"; }}; {line.removeprefix('try')}"
    words = subprocess.check_output(["bash", "-c", script]).decode().split("\0")[:-1]
    cli(*words)
    assert api.pull_one(queue).key == name
