"""The page of examples/fastapi_shop, under uvicorn."""

import os
import signal
import sys

import pytest
from playwright.sync_api import expect
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import URL

from shardq.protocol.addresses import split_address
from shardq_cli.local.child import Child
from tests.scenarios.browser.controls import button
from tests.support.cluster import free_address, run_shardq
from tests.support.paths import ROOT
from tests.support.postgres import query
from tests.support.waiting import eventually

SHOP = ROOT / "examples/fastapi_shop"
# Its model breaks off in the first attempt, once the test lets it.
HESITANT = """
import asyncio, os
import shardq
from shop.answers import Model
from shop.main import app

reply = Model.reply

async def hesitant(model, question):
    if shardq.current_task().attempt == 1:
        yield "Well, "
        while not os.path.exists("go on"):
            await asyncio.sleep(0.02)
        raise ConnectionError
    async for text in reply(model, question):
        yield text

Model.reply = hesitant
"""


@pytest.fixture
def site(make_cluster, postgres, queue, tmp_path):
    query(postgres, f"CREATE DATABASE {queue}")
    place = conninfo_to_dict(postgres.dsn, dbname=queue)
    user, name = place.pop("user"), place.pop("dbname")
    database = URL.create("postgresql+asyncpg", user, database=name, query=place)
    env = os.environ | {"SHARDQ_TARGET": make_cluster(shards=1).target, "PYTHONPATH": str(SHOP)}
    env["SHOP_DATABASE"] = str(database)
    assert run_shardq("apply", SHOP / "shardq.toml", env=env).returncode == 0
    (tmp_path / "hesitant.py").write_text(HESITANT)
    host, port = split_address(free_address())
    command = [sys.executable, "-m", "uvicorn", "hesitant:app", f"--host={host}", f"--port={port}"]
    server = Child(command, tmp_path / "uvicorn.log", cwd=tmp_path, env=env)
    try:
        eventually(lambda: "Uvicorn running" in "".join(server.output()), 60)
        yield f"http://{host}:{port}"
    finally:
        server.stop(signal.SIGTERM)
    assert "Application shutdown complete" in "".join(server.output())


def test_an_answer_shows_as_it_is_written_and_starts_over_in_a_retry(site, open_page, tmp_path):
    page = open_page(site)
    answer, status = page.locator("#answer"), page.get_by_role("status")
    page.goto("/")
    page.get_by_label("Question").fill("<b>Where?</b>")
    button(page, "Ask").click()
    expect(answer).to_have_text("Well,")
    page.reload()
    expect(answer).to_have_text("Well,")
    expect(status).to_have_text("Answering…")

    (tmp_path / "go on").touch()
    expect(status).to_have_text("Done.")
    expect(answer).to_have_text("You asked: <b>Where?</b> We ship everywhere but to Antarctica.")
