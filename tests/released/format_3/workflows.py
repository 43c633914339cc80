"""Runs in flight, dead, cancelled and reset, which a later worker finishes."""

from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, PlainSerializer

import shardq
from shardq.v1.task_service_pb2 import ListStepsRequest
from tests.released.common import DECADES, as_json, tasks_in
from tests.support.waiting import eventually
from tests.support.workers import running

NAME = "format_3.workflows"
PARENTS = ["trip", "leg", "saga", "errand", "account", "provision"]
# No worker serves "outside", so its tasks wait for the test.
QUEUES = [*PARENTS, "book", "outside"]
NEW_YEAR = datetime(2030, 1, 1, tzinfo=UTC)


def _seal(code):
    return f"sealed {code[::-1]}"


def _unseal(text):
    return text.removeprefix("sealed ")[::-1] if text.startswith("sealed ") else text


class Ticket(BaseModel):
    seat: int
    # A step's digest leaves this out.
    code: Annotated[str, PlainSerializer(_seal), BeforeValidator(_unseal)]


@contextmanager
def _working(client, *, patched=True):
    """The code of workflows whose records are stored, so it may not change either."""
    worker = shardq.Worker(client)

    @worker.task("book")
    def book(ticket: Ticket) -> int:
        if not ticket.seat:
            raise shardq.Fail("sold out")
        return ticket.seat

    @worker.workflow("leg")
    async def leg(flow: shardq.Flow, seat: int) -> int:
        booked = await flow.run(book, Ticket(seat=seat, code="secret"))
        await flow.sleep(DECADES)
        return booked

    @worker.workflow("trip")
    async def trip(flow: shardq.Flow) -> list:
        began, date = await flow.now(), await flow.once(lambda: NEW_YEAR)
        insured = patched and flow.patched("insurance")
        if insured:
            await flow.run(book, Ticket(seat=9, code="insurance"))
        shardq.current_task().emit("planned")
        seat = await flow.signal("seat", data_type=int, timeout=DECADES)
        seats = await flow.map(leg, [seat, seat + 1])
        last = await flow.signal("note")
        return [insured, seats, last, date == NEW_YEAR, await flow.now() - began >= DECADES]

    @worker.workflow("saga")
    async def saga(flow: shardq.Flow) -> str:
        try:
            await flow.run(book, Ticket(seat=0, code=""))
        except shardq.StepFailed as failure:
            return f"{failure.step.state}: {await flow.run('outside', 'refund')}"
        return "booked"

    @worker.workflow("errand")
    async def errand(flow: shardq.Flow, name: str) -> str:
        return await flow.run("outside", name, key=name, group=name)

    @worker.workflow("account")
    async def account(flow: shardq.Flow, deposits: list[int]):
        deposits = [*deposits, await flow.signal("deposit")]
        await flow.signal(f"audit {len(deposits)}")
        return deposits if len(deposits) == 2 else shardq.RunAgain(payload={"deposits": deposits})

    @worker.handler("provision")
    def provision(task):
        chain = client.run_child_chain(task, [shardq.Step("outside", "rack")], resource="rack")
        return chain.steps[-1].result

    with running(worker):
        yield


def _wait_until_parked(client, queue, key, steps):
    def is_parked():
        task = client.get(queue, key)
        return task.state == "parked" and len(list(client.list_steps(queue, key))) == steps

    eventually(is_parked, what=f"{queue} {key} to wait")


def _outside(api):
    """The tasks that wait there, by payload."""
    waiting = api.list_tasks(queue="outside", state="TASK_STATE_PENDING", include_payloads=True)
    return {task.payload.decode().strip('"'): task for task in waiting}


def fill(cluster):
    api = cluster.api
    for queue in QUEUES:
        api.configure(queue, retention=2 * DECADES)
    with shardq.Client(cluster.target) as client:
        with _working(client, patched=False):
            client.enqueue("trip", {}, key="unpatched")
            _wait_until_parked(client, "trip", "unpatched", 3)
        with _working(client):
            client.enqueue("errand", {"name": "dead"}, key="dead")
            api.settle(api.pull_one("outside"), "fail", error="down", permanent=True, uncaught=True)
            assert client.wait("errand", "dead", timeout=30).state == "dead"
            ids = {"dead": api.get("outside", "dead", group="dead").id}

            for name in ("cancelled", "reset"):
                client.enqueue("errand", {"name": name}, key=name)
                ids[name] = eventually(lambda name=name: _outside(api).get(name)).id
            client.cancel("errand", "cancelled")
            [step] = client.list_steps("errand", "reset")
            client.reset("errand", "reset", to_step=step.name)
            eventually(lambda: (it := _outside(api).get("reset")) and it.id != ids["reset"])

            client.enqueue("saga", {}, key="saga")
            client.enqueue("provision", key="server")
            client.enqueue("trip", {}, key="patched", tenant="acme")
            for key in ("unpatched", "patched"):
                for name, data in [("seat", "by the window"), ("note", "early"), ("seat", 4)]:
                    client.signal("trip", key, data, name=name)
            client.enqueue("account", {"deposits": []}, key="ada")
            for name, data in [("deposit", 1), ("deposit", 2), ("audit 1", None)]:
                client.signal("account", "ada", data, name=name)

            def is_at_rest():
                assert _outside(api).keys() == {"reset", "refund", "rack"}
                assert client.get("account", "ada").payload == {"deposits": [1]}
                assert api.stats("leg").parked == 4 and api.stats("book").done == 5
                stats = [api.stats(queue) for queue in (*PARENTS, "book")]
                return not any(each.pending or each.leased for each in stats)

            eventually(is_at_rest)
        eventually(is_at_rest)
    return {"step_ids": ids | {name: task.id for name, task in _outside(api).items()}}


def shown(api):
    runs = [ListStepsRequest(queue=it.queue, key=it.key) for it in tasks_in(api, PARENTS)]
    return as_json(
        tasks=tasks_in(api, QUEUES),
        steps=[step for run in runs for step in api.tasks.ListSteps(run).steps],
    )


def carry_on(cluster, notes):
    api = cluster.api
    with shardq.Client(cluster.target) as client, _working(client):

        def result_of(queue, key):
            task = client.wait(queue, key, timeout=30)
            assert task.state == "done", task
            return task.result

        for name in ("dead", "cancelled"):
            client.reschedule("errand", name)
        steps = api.pull_exactly("outside", 5)
        assert {task.payload.decode().strip('"'): task.id for task in steps} == notes["step_ids"]
        for task in steps:
            api.settle(task, result=task.payload)
        for name in ("dead", "cancelled", "reset"):
            assert result_of("errand", name) == name
        assert result_of("saga", "saga") == "dead: refund"
        assert result_of("provision", "server") == "rack"
        client.signal("account", "ada", name="audit 2")
        assert result_of("account", "ada") == [1, 2]

        assert api.stats("leg").parked == 4
        api.call("AdvanceClock", duration=DECADES)
        for key in ("patched", "unpatched"):
            assert result_of("trip", key) == [key == "patched", [4, 5], "early", True, True]
            assert [item.value for item in client.stream_output("trip", key)] == ["planned"]
            seats = [step for step in client.list_steps("trip", key) if step.name == "seat"]
            assert [step.state for step in seats] == ["dead", "done"]
    # No step has run again.
    assert (api.stats("book").done, api.stats("book").dead) == (5, 1)
