"""Explanations in the SDK and on the command line, and within a token's rights."""

import asyncio
import shlex
from datetime import UTC, datetime, timedelta

import pytest

import shardq
from tests.cli.test_manual import run_examples
from tests.router.access.conftest import ours, secured, theirs
from tests.router.console.scenes import failed_chain, spawn, task_step
from tests.scenarios.waiting.scene import HOUR, Scene, explain, explained_as, reasons
from tests.sdk.conftest import cli, client
from tests.support.paths import ROOT

__all__ = ["cli", "client", "ours", "secured", "theirs"]


def test_the_manuals_example(cluster):
    run_examples(ROOT / "docs" / "repair.md", cluster.target)


def test_both_clients_explain(cluster, client, queue):
    client.enqueue(queue, key="front", group="g")
    client.enqueue(queue, key="k", group="g")
    cluster.api.settle(cluster.api.pull_one(queue), "fail", error="busy", retry_delay=HOUR)
    found = client.explain(queue, "k", group="g")
    own, front = found.causes
    assert (found.reason, own.key, front.key, front.reason) == ("group", "k", "front", "backoff")
    assert timedelta(minutes=59) < front.end_time - datetime.now(UTC) <= HOUR
    assert str(found) == f"{own.message} {front.message}" and "(busy)" in front.message
    assert [each.reason for each in client.explain_queue(queue)] == ["group"]
    with pytest.raises(shardq.NotFound):
        client.explain(queue, "k")

    async def ask():
        async with shardq.AsyncClient(cluster.target) as other:
            return await other.explain(queue, "k", group="g")

    assert asyncio.run(ask()).causes[1].end_time == front.end_time


@pytest.mark.parametrize("reason", ["backoff", "queue_paused", "tenant_paused", "max_leased"])
def test_the_command_that_it_offers_lets_the_task_run(cluster, cli, queue, reason):
    with Scene(cluster, queue, {reason}, of_tenant=True) as scene:
        scene.build()
        assert cli.json("why", queue, "k")["reason"] == reason
        (named, _), (_, command) = cli.table("why", queue, "k")
        assert named == reason
        cli(*["5" if word == "N" else word for word in shlex.split(command)[1:]])
        assert scene.consumer.take(1)[0].key == "k"


def test_the_command_keeps_names_inert_and_hints_at_a_group(cli, api, queue):
    api.configure(queue, paused=True)
    assert "No task" in cli("why", queue).stderr
    api.enqueue(queue, "k\x1b[2J", group="g\x1b[2J")
    api.enqueue(queue, "plain", group="g", delay=HOUR)
    assert "\x1b" not in cli("why", queue).output
    assert [each["reason"] for each in cli.json("why", queue)] == ["queue_paused"]
    assert "with --group g" in cli("why", queue, "plain", status=3).stderr


@pytest.mark.slow
def test_it_stops_at_the_queues_to_which_a_token_has_no_right(secured, ours, theirs):
    root, producer = secured.caller("root"), secured.caller("producer")
    root.enqueue(ours, "order")
    spawn(root, ours, [task_step("1:pay", theirs, group="g")])
    root.configure(theirs, paused=True)
    explained_as(root, ["steps", "queue_paused"], ours, "order")
    hidden = explain(producer, ours, "order")
    assert reasons(hidden) == ["steps", None] and "paused" not in str(hidden)

    failed_chain(root, f"{theirs}.chain", "secret", resource=ours)
    root.enqueue(ours, "parent")
    parent = root.pull_one(ours)
    child = {"resource": ours, "steps": [{"queue": ours}]}
    root.chain("Start", "child", parent_lease_token=parent.lease_token, **child)
    root.settle(parent, "park")
    assert "secret" in explained_as(root, ["steps", "group", "finished"], ours, "parent").message
    hidden = explain(producer, ours, "parent")
    assert reasons(hidden) == ["steps", "group", None] and "secret" not in str(hidden)
