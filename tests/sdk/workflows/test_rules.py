"""Mistakes, changed code, limits and revival."""

import asyncio
import time
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime

import pytest

import shardq
from tests.support.waiting import eventually


async def branch(flow):
    await flow.sleep(1)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda flow: asyncio.sleep(1), "not a step, in test_"),
        (lambda flow: asyncio.gather(flow.sleep(1), branch(flow)), "not a step"),
        (lambda flow: asyncio.wait_for(flow.signal("go"), 5), "not a step"),
        (lambda flow: flow.all(branch(flow)), "not a coroutine"),
        (lambda flow: flow.all([flow.sleep(1)]), "spread a list"),
        (lambda flow: flow.any(), "would wait for ever"),
        (lambda flow: flow.run(print), "a step is a @worker.task"),
        (lambda flow: flow.map("q", {"a", "b"}), "sort it"),
        (lambda flow: flow.map("q", [*range(300), object()]), "cannot be encoded"),
        (lambda flow: flow.run("q", "x" * 2**24), "over the limit of 16777216"),
        (lambda flow: flow.once(lambda: 1 / 0), "ZeroDivisionError"),
        (lambda flow: flow.once(lambda: (1, 2)), "return annotation"),
        (lambda flow: flow.once(lambda: branch(flow)), "must not use the flow"),
        (lambda flow: flow.sleep(datetime.now(UTC).replace(tzinfo=None)), "no time zone"),
    ],
)
def test_a_mistake_fails_the_attempt_uncaught_and_starts_nothing(run, mistake, message):
    async def function(flow):
        try:
            await mistake(flow)
        except Exception:
            await flow.run(run.steps, "compensation")

    run.deploy(function)
    task = run.wake()
    assert (task.state, run.record()) == ("pending", [])
    assert message in task.last_error


def test_changed_code_names_the_step_and_the_old_code_carries_on(run):
    async def old(flow):
        return [await flow.run(run.steps), await flow.map(run.steps, [1])]

    async def inserted(flow):
        await flow.sleep(1)

    async def shorter(flow):
        return await flow.run(run.steps)

    async def wider(flow):
        return [await flow.run(run.steps), await flow.map(run.steps, [1, 2])]

    run.deploy(old)
    for position in ("1", "2.0"):
        run.wake()
        run.end(position, position.encode())
    for changed, step in [(inserted, "'1:"), (shorter, "'2.0:"), (wider, "'2.0:")]:
        run.deploy(changed)
        assert f"step {step}{run.steps}" in run.wake().last_error
    run.deploy(old)
    assert (run.wake().result, len(run.record())) == ([1, [2.0]], 2)


def test_a_revival_runs_the_failed_refund_again_but_not_what_it_made_up_for(run):
    async def function(flow):
        await flow.run(run.steps, "charge")
        try:
            await flow.run(run.steps, "book")
        except shardq.StepFailed as failure:
            await flow.map(run.steps, ["refund", "apologise"])
            return failure.step.error

    run.deploy(function)
    for endings in ({"1": False}, {"2": True}, {"3.0": True, "3.1": False}):
        run.wake()
        for position, fail in endings.items():
            run.end(position, fail=fail)
    dead = run.wake()
    assert dead.state == "dead" and f"'3.0:{run.steps}[2]' is dead: broken" in dead.last_error
    run.client.reschedule(run.queue, "run")
    run.wake()
    assert [step.payload for step in run.open_steps().values()] == [b'"refund"']
    run.end("3.0")
    assert run.wake().result == "broken"


def test_a_signal_that_comes_after_its_time_out_is_kept_for_the_next_wait(run):
    async def function(flow):
        try:
            return await flow.signal("go", timeout=0)
        except TimeoutError:
            return ["late", await flow.signal("go", timeout=60)]

    run.deploy(function)
    run.wake()
    eventually(lambda: run.get().state == "pending")
    run.signal("go", 7)
    assert run.wake().result == ["late", 7]


@dataclass
class Draw:
    number: float


def test_once_gives_the_same_value_and_type_on_every_replay(run):
    passes = []

    def draw() -> Draw:
        return Draw(time.time())

    async def function(flow):
        sources = time.time, uuid.uuid4, lambda: datetime.now(UTC), draw, lambda: b"\xff"
        passes.append([await flow.once(each) for each in sources])
        await flow.signal("go")

    run.deploy(function)
    run.wake()
    run.signal("go")
    run.deploy(function)
    assert run.wake().state == "done"
    assert passes[0] == passes[1]
    assert list(map(type, passes[1])) == [float, uuid.UUID, datetime, Draw, bytes]


def test_a_step_that_is_not_awaited_still_starts(run):
    async def function(flow):
        flow.run(run.steps)

    run.deploy(function)
    assert (run.wake().state, len(run.open_steps())) == ("done", 1)


@pytest.mark.parametrize(
    ("queue_name", "count", "message"),
    [("q", 100_001, "over the limit of 100,000"), ("no spaces", 300, "were refused")],
)
def test_a_map_that_cannot_start_kills_the_workflow_and_starts_nothing(
    run, queue_name, count, message
):
    async def function(flow):
        await flow.map(queue_name, range(count))

    run.deploy(function)
    task = run.wake()
    assert (task.state, run.record()) == ("dead", [])
    assert message in task.last_error


def test_an_operator_sees_what_it_waits_for_and_why_a_step_failed(run, cli):
    async def function(flow):
        await flow.all(flow.run(run.steps), flow.signal("approval"))

    run.deploy(function)
    run.wake()
    name, waits = (run.queue, "run"), f"1:{run.steps} and signal 'approval'"
    for command in (["steps", *name], ["get", *name], ["tasks", run.queue]):
        assert waits in cli(*command).stdout
    assert "with a --name" in cli("signal", *name).stderr
    cli("signal", *name, "--name", "approval")
    run.end(1, fail=True)
    run.wake()
    [failed] = cli.json("steps", *name, "--state", "dead")
    assert "broken" in cli("steps", *name, "--step", failed["name"]).stdout
    assert "Did you mean 'approval'" in cli("steps", *name, "--step", "aproval", status=3).output


def test_chains_are_erased_by_tenant(client, queue, cli):
    for id, tenant in [("ended", queue), ("running", queue), ("other", f"{queue}!")]:
        client.start_chain([shardq.Step(queue)], id=f"{queue}-{id}", tenant=tenant)
    client.abort_chain(f"{queue}-ended")
    cli("chain", "delete", status=2)
    cli("chain", "delete", "--id-prefix", "", status=2)
    delete = "chain", "delete", "--tenant", queue
    assert cli.json(*delete, "--dry-run") == {"matched": 2, "deleted": 0, "kept": 1}
    assert "This erases 1 chain," in cli.declined(*delete)
    assert cli.json(*delete, status=1) == {"matched": 2, "deleted": 1, "kept": 1}
    assert cli.json(*delete, "--abort") == {"matched": 1, "deleted": 1, "kept": 0}
    assert [chain.id for chain in client.list_chains(id_prefix=queue)] == [f"{queue}-other"]
