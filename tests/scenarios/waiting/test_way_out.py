"""The command that `shardq why` offers can be pasted into a shell, whatever the task's names."""

import subprocess

import pytest

from shardq_cluster.format.identity import key_in_slot
from tests.cli.conftest import Cli
from tests.scenarios.waiting.scene import HOUR
from tests.sdk.conftest import cli
from tests.support.waiting import eventually

__all__ = ["cli"]


@pytest.mark.parametrize("name", ["--delay=9d", "it's $(date)", "a\tb\nc\x1b[2J'\\\u202eé"])
def test_it_names_that_very_task(cli, api, queue, name):
    api.enqueue(queue, name, group=name, delay=HOUR)
    line = cli("why", "--group", name, "--", queue, name).stdout.splitlines()[-1]
    script = f"shardq() {{ printf '%s\\0' \"$@\"; }}; {line.removeprefix('try')}"
    words = subprocess.check_output(["bash", "-c", script]).decode().split("\0")[:-1]
    cli(*words)
    assert api.pull_one(queue).key == name


@pytest.mark.slow
def test_a_queue_is_to_be_resumed_only_if_it_is_paused(make_cluster):
    cluster = make_cluster(shards=2)
    api, cli = cluster.api, Cli(cluster.target)
    api.enqueue_all([{"queue": "probe", "key": key_in_slot("k", slot)} for slot in range(40)])
    # While one shard is down, a deletion on the other cannot end.
    cluster.brokers["b"].kill()
    eventually(lambda: not api.shard("b").serving)
    name = api.list_tasks(queue="probe")[0].key
    api.enqueue(name, name)
    api.configure(name, paused=True)
    assert f"shardq queue resume {name}" in cli("why", name, name, status=4).stdout
    api.call("DeleteQueue", name=name)
    printed = cli("why", name, name, status=4).stdout
    assert "is being deleted" in printed and "resume" not in printed
