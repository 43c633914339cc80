"""A change that is sent twice, or late, applies at most once."""

import pytest

import shardq
from tests.cli.conftest import Cli
from tests.router.console.scenes import failed_chain, kill
from tests.support.stubs import fails_with, seconds


@pytest.fixture
def client(cluster):
    with shardq.Client(cluster.target) as made:
        yield made


def test_a_task_that_has_died_again_is_not_revived_again(api, client, queue):
    kill(api, queue, 1, "no")
    seen = client.get(queue, "k0")
    client.reschedule(queue, "k0", expect=seen)
    api.settle(api.pull_one(queue), "fail", permanent=True)
    for change in client.reschedule, client.cancel:
        with pytest.raises(shardq.FailedPrecondition, match="a new run"):
            change(queue, "k0", expect=seen)
    assert api.stats(queue).dead == 1


def test_a_backoff_or_a_move_is_not_undone(api, client, queue):
    api.enqueue(queue, "k", delay=seconds(3600))
    seen = client.get(queue, "k")
    client.reschedule(queue, "k", expect=seen)
    with pytest.raises(shardq.FailedPrecondition, match="another due time"):
        client.reschedule(queue, "k", expect=seen)
    api.settle(api.pull_one(queue), "fail", retry_delay=seconds(3600))
    with pytest.raises(shardq.FailedPrecondition, match="attempt 1"):
        client.reschedule(queue, "k", expect=seen)


def test_a_signal_is_received_once(api, client, queue):
    api.enqueue(queue, "k")
    api.settle(api.pull_one(queue), "park")
    for name in "approval", "":
        seen = client.get(queue, "k")
        client.signal(queue, "k", name=name, expect=seen)
        with pytest.raises(shardq.FailedPrecondition, match="has changed"):
            client.signal(queue, "k", name=name, expect=seen)
    assert len(client.list_steps(queue, "k")) == 1


def test_the_command_line_cancels_only_what_has_not_started(cluster, api, queue):
    cli = Cli(cluster.target)
    api.enqueue(queue, "k")
    api.pull_one(queue)
    assert "leased now" in cli("cancel", queue, "k", "--if-state", "pending", status=1).output
    cli("cancel", queue, "k", "--if-state", "leased", "--if-attempt", 1)
    with fails_with("INVALID_ARGUMENT", "expect.state"):
        api.cancel(queue, "k", expect={"state": 99})


def test_a_chain_is_retried_and_aborted_only_as_it_was_seen(api, client, queue):
    failed_chain(api, queue, queue)
    failed = client.get_chain(queue)
    running = client.retry_chain(queue, expect=failed)
    with pytest.raises(shardq.FailedPrecondition, match="has changed"):
        client.abort_chain(queue, expect=failed)
    api.settle(api.pull_one(queue))
    aborted = client.abort_chain(queue, expect=running)
    assert client.abort_chain(queue, expect=running).state == "aborted"
    with pytest.raises(shardq.FailedPrecondition, match="has changed"):
        client.retry_chain(queue, expect=failed)
    assert client.retry_chain(queue, expect=aborted).state == "running"


def test_the_command_line_previews_a_retry_and_does_only_that(cluster, api, queue):
    cli = Cli(cluster.target)
    failed_chain(api, queue, queue)
    failed = api.chain("Get", queue).revision
    aborted = cli.json("chain", "abort", queue, "--if-revision", failed)["revision"]
    retry = ("chain", "retry", queue, "--from-step", "reserve", "--only-step")
    assert cli(*retry, "--dry-run").stdout == (
        "Would run reserve, boot, bill. The abort would be undone. "
        f"To do only that, add --if-revision {aborted}.\n"
    )
    assert "has changed" in cli(*retry, "--if-revision", failed, status=1).stderr
    assert not api.pull(queue)
    cli(*retry, "--if-revision", aborted)
    assert api.pull_one(queue).chain.step == "reserve"


def test_the_command_line_confirms_a_count_once(cluster, api, queue):
    cli = Cli(cluster.target)
    kill(api, queue, 3, "no")
    count = cli.json("bulk", "retry", queue, "--dry-run")
    first = cli.json("operation", "confirm", count["id"])
    api.settle(api.pull_one(queue), "fail", error="no", permanent=True)
    assert cli.json("operation", "confirm", count["id"]) == first
    assert (first["changed"], api.stats(queue).dead) == (3, 1)


def test_a_confirmation_runs_once_and_stops_where_its_count_did(api, client, queue):
    api.enqueue(queue, "dies later")
    late = api.pull_one(queue, lease=seconds(3600))
    kill(api, queue, 3, "no")
    count = client.wait_operation(client.retry_tasks(queue, dry_run=True).id)
    api.settle(late, "fail", error="no", permanent=True)
    kill(api, queue, 2, "no", "new")

    started = client.confirm_operation(count.id)
    assert client.confirm_operation(count.id, rate=5).id == started.id
    assert client.wait_operation(started.id).changed == count.matched == 3
    assert api.stats(queue).dead == 3
    with pytest.raises(shardq.FailedPrecondition, match="only a dry run"):
        client.confirm_operation(started.id)
