"""What the command line shows of workers and their tasks."""

import pytest

import shardq
from tests.cli.conftest import Cli


@pytest.fixture
def cli(cluster):
    return Cli(cluster.target)


def test_a_task_that_is_named_without_its_group_can_be_found(cli, client, queue):
    client.enqueue(queue, key="k", group="account 7")
    [task] = next(client.pull(queue))
    client.settle({task: shardq.Fail("declined")})
    assert cli.table("errors", queue)[1] == ["1", "declined", f"{queue} k", "account 7"]
    for command in ("get", "await", "reschedule", "cancel", "signal"):
        assert "exists with --group 'account 7'" in cli(command, queue, "k", status=3).stderr
    assert "exists" not in cli("get", queue, "other", status=3).stderr
