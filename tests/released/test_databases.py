"""What each released format stored opens whole, and its work carries on."""

import gzip
import json
import secrets

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from shardq.v1.task_pb2 import Task
from shardq_broker.store.schema import MIGRATIONS
from tests.released.record import CLUSTER_NAME, DATABASES, ENV, PARTS
from tests.support.postgres import query
from tests.support.stubs import seconds

FORMATS = sorted(int(path.stem.removeprefix("format-")) for path in DATABASES.glob("*.json"))


def within(recorded, present):
    """`present`, without the fields that later versions have added."""
    if isinstance(recorded, dict):
        return {name: within(value, present.get(name)) for name, value in recorded.items()}
    if isinstance(recorded, list):
        return [within(*pair) for pair in zip(recorded, present, strict=True)]
    return present


def under_present_defaults(facts):
    """Up to format 2 this setting's default was shown as false, and no recorded queue chose it."""
    if facts.get("holdGroupOnDead") is False:
        return facts | {"holdGroupOnDead": None}
    return facts


def read_recording(number):
    text = (DATABASES / f"format-{number}.json").read_bytes()
    return json.loads(text, object_hook=under_present_defaults if number <= 2 else None)


def test_every_format_is_recorded_and_the_last_has_every_part():
    """The newest format may still be in the making."""
    assert list(range(1, len(FORMATS) + 1)) == FORMATS
    assert len(MIGRATIONS) - len(FORMATS) in (0, 1)
    assert {part.NAME for part in PARTS} <= read_recording(FORMATS[-1]).keys()


@pytest.mark.parametrize("number", FORMATS)
def test_a_released_database_opens_whole(postgres, make_cluster, number):
    recorded = read_recording(number)
    database = f"released_{secrets.token_hex(4)}"
    query(postgres, f"CREATE DATABASE {database}")
    dsn = make_conninfo(postgres.dsn, dbname=database)
    with psycopg.connect(dsn) as connection:
        connection.execute(gzip.decompress((DATABASES / f"format-{number}.sql.gz").read_bytes()))
    cluster = make_cluster(start=False, dsn=dsn, env=ENV)
    cluster.name = CLUSTER_NAME
    cluster.write_config()
    api = cluster.start().api

    # These leases ended long ago, and have only the grace that follows an outage.
    for token in [
        token for name in recorded if name.endswith("tokens") for token in recorded[name]
    ]:
        assert api.settle(Task(lease_token=token), "extend", lease=seconds(3600)) == "APPLIED"
    parts = [part for part in PARTS if part.NAME in recorded]
    for part in parts:
        assert within(recorded[part.NAME], part.shown(api)) == recorded[part.NAME]
    for part in parts:
        part.carry_on(cluster, recorded)
