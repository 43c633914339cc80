import json

import pytest


@pytest.fixture
def chain(cli, queue):
    """The arguments that name a started chain of two steps."""
    steps = [{"name": "charge", "queue": queue, "payload": [1]}, {"name": "boot", "queue": queue}]
    lines = "\n".join(map(json.dumps, steps))
    cli("chain", "start", "-", "--id", "order", "--resource", queue, input=lines)
    return "order", "--resource", queue


def test_a_failed_chain_is_inspected_and_retried(cli, api, queue, chain):
    api.settle(api.pull_one(queue), result=b'"paid"')
    api.settle(api.pull_one(queue), "fail", error="no capacity", permanent=True)

    *_, first, second = cli.table("chain", "await", *chain, status=1)
    assert first[:3] == ["charge", queue, "done"] and '"paid"' in first
    assert second[:3] == ["boot", queue, "dead"] and "no capacity" in second
    _, row = cli.table("chains", "--state", "failed", "--resource", queue)
    assert row[:5] == ["order", queue, "failed", "1/2", "boot"]
    assert cli.json("chain", "show", *chain, "--step", "charge")["payload"] == [1]
    assert "'charge'?" in cli("chain", "show", *chain, "--step", "charg", status=1).stderr

    cli("chain", "retry", *chain)
    task = api.pull_one(queue)
    assert cli.json("get", queue, task.key, "--group", task.group)["chain"]["step"] == "boot"
    api.settle(task)
    assert cli.json("chain", "await", *chain)["state"] == "done"
    assert "too late" in cli("chain", "abort", *chain, status=1).stderr

    rerun = "chain", "retry", *chain, "--from-step", "charge"
    assert "reruns 2 done steps: charge, boot" in cli.declined(*rerun)
    cli(*rerun, "--only-step")
    api.settle(api.pull_one(queue), result=b"2")
    assert cli.json("chain", "await", *chain)["steps"][0]["result"] == 2


def test_a_running_chain_is_aborted(cli, api, queue, chain):
    cli("chain", "await", *chain, "--timeout", "0.1s", status=5)
    assert cli("chain", "abort", *chain).stdout == "Chain order is aborted.\n"
    assert api.pull(queue) == []


def test_a_bad_step_is_named_and_nothing_is_sent(offline):
    lines = '{"queue": "a"}\n{"queue": "b", "key": "k"}\n'
    refused = offline("chain", "start", "-", input=lines, status=1)
    assert "line 2: unknown field 'key'" in refused.stderr
