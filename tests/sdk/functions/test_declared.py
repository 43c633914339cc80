"""Tasks whose worker is elsewhere, and the schemas that such workers read."""

import asyncio
import json
import sys
from dataclasses import dataclass
from datetime import date

import jsonschema_rs
import pytest
from click.testing import CliRunner

import shardq
from shardq._cli import main as client_command
from shardq_cli.main import main as full_command


@dataclass
class Invoice:
    number: int
    due: date


@dataclass
class Rendered:
    pages: int


INVOICE = Invoice(3, date(2026, 5, 1))
MODULE = """
from dataclasses import dataclass
from typing import Annotated

import shardq

print("starting up")
worker = shardq.Worker()


@dataclass
class Line:
    cents: int


@worker.task
def bill(db: Annotated[str, shardq.Depends(str)], lines: list[Line], pdf: bytes = b"") -> Line: ...


@worker.workflow
async def order(flow, *numbers: int, **notes: str) -> int | shardq.Retry: ...


@worker.handler("index", "reindex", batch_size=5)
def index(tasks: list[shardq.Task[Line]]): ...


scan = worker.client.declare("scan", bytes, returns=list[Line])
"""


def test_the_argument_is_the_payload_and_the_result_is_typed(cluster, client, worker, start, queue):
    render = client.declare(queue, Invoice, returns=Rendered, priority=4)
    worker.handler(queue)(lambda task: {"pages": task.payload["number"]})

    @worker.workflow(f"{queue}.flow")
    async def post(flow) -> int:
        rest = await flow.map(render, [INVOICE, INVOICE])
        return (await flow.run(render, INVOICE)).pages + sum(each.pages for each in rest)

    async def from_asyncio():
        async with shardq.AsyncClient(cluster.target) as awaited:
            handle = await awaited.declare(queue, Invoice, returns=Rendered).enqueue_async(INVOICE)
            return await handle.result_async(60)

    start(worker)
    handle = render.options(key="k").enqueue(INVOICE)
    assert handle.result(60) == asyncio.run(from_asyncio()) == Rendered(3)
    assert (handle.get().payload, handle.get().priority) == ({"number": 3, "due": "2026-05-01"}, 4)
    assert post.enqueue().result(60) == 9


def test_payloads_are_held_to_their_type():
    client = shardq.Client()
    assert client.declare("q", bytes).new_task(b"\xff").message.payload == b"\xff"
    assert client.declare("q").new_task().message.payload == b"null"
    for arguments in [(), ({"number": "x"},), (INVOICE, INVOICE)]:
        with pytest.raises(shardq.InvalidArgument, match=r"^render: "):
            client.declare("render", Invoice).new_task(*arguments)
    with pytest.raises(shardq.InvalidArgument, match="no option 'concurrency'"):
        client.declare("render", Invoice, concurrency=3)


@pytest.fixture
def module(tmp_path, monkeypatch, queue):
    (tmp_path / f"{queue}.py").write_text(MODULE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    return queue


@pytest.mark.parametrize("command", [client_command, full_command])
def test_the_schemas_accept_what_is_sent_and_nothing_else(module, command):
    schemas = json.loads(CliRunner().invoke(command, ["schema", module]).stdout)
    assert list(schemas) == ["bill", "index", "order", "reindex", "scan"]
    app = sys.modules[module]
    sent = json.loads(app.bill.new_task([app.Line(5)], b"\xff").message.payload)
    for queue, part, good, bad in [
        ("bill", "payload", sent, {"lines": [{"cents": "five"}]}),
        ("bill", "payload", {"lines": []}, {"lines": [], "db": "x"}),
        ("bill", "payload", {"lines": [], "pdf": "text"}, {}),
        ("bill", "result", {"cents": 1}, 1),
        ("order", "payload", {"numbers": [1], "by": "ops"}, {"by": 1}),
        ("order", "result", 1, "one"),
        ("reindex", "payload", {"cents": 1}, [{"cents": 1}]),
        ("scan", "result", [{"cents": 1}], [1]),
    ]:
        validator = jsonschema_rs.validator_for(schemas[queue][part])
        assert validator.is_valid(good) and not validator.is_valid(bad), (queue, part)
    assert schemas["scan"]["payload"]["contentMediaType"] == "application/octet-stream"


def test_a_name_picks_one_member_and_a_wrong_one_is_an_error(module):
    def schema(name):
        return CliRunner().invoke(client_command, ["schema", f"{module}:{name}"])

    assert list(json.loads(schema("scan").stdout)) == ["scan"]
    assert schema("Line").exit_code == 2 and "declares no task" in schema("Line").stderr
