"""Values that databases and workers hold on to. A change here strands their tasks."""

from dataclasses import make_dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from hashlib import sha256
from uuid import UUID

import pytest
from pydantic import create_model

import shardq
from shardq._relay.rows import Row, item_of
from shardq._workflows.fingerprint import fingerprint
from shardq.v1.task_pb2 import Task
from shardq_broker.core.storage import Storage
from shardq_cluster.config.placement import wanted_owners
from shardq_cluster.format import history
from shardq_cluster.format.identity import identity_of, slot_for
from shardq_cluster.format.records import logout_identity


# CRC-32's published check value for "123456789" is 0xCBF43926.
@pytest.mark.parametrize(
    ("name", "slot"), [("123456789", 0x926), ("order-81", 0x868), ("é😀", 0xA06)]
)
def test_the_slot_hash(name, slot):
    assert slot_for(name) == slot


def test_an_identity_takes_its_slot_from_the_group_or_else_the_key():
    assert identity_of("mail", "", "123456789") == b"\x09\x26mail\0\0" + b"123456789"
    assert identity_of("post", "123456789", "k") == b"\x09\x26post\0" + b"123456789\0k"


def test_a_token_is_the_identity_and_eight_random_bytes_in_hex(api, queue):
    api.enqueue(queue, "123456789")
    token = api.pull_one(queue).lease_token
    assert token[:-16] == f"0926{queue.encode().hex()}0000313233343536373839"
    assert api.settle(Task(lease_token=token[:-16] + "00" * 8)) == "STALE"
    assert api.settle(Task(lease_token=token)) == "APPLIED"


def test_the_placement_of_slots():
    """Nodes that disagreed on it would move slots back and forth during an upgrade."""
    owners = wanted_owners({"a": 1, "b": 1, "c": 2})
    assert sha256("".join(owners).encode()).hexdigest()[:16] == "babb2758922c2f66"


def test_the_fingerprint_of_a_steps_arguments():
    task = shardq.Worker().task("q")(lambda first, *more, **named: None)
    plain = [None, True, -1, 2.0, 0.1, "é😀", b"\xff", {"b": (1,), 2: {3, "a"}}]
    times = [datetime(2030, 1, 2, tzinfo=UTC), date(2030, 1, 2), timedelta(days=1, seconds=2)]
    others = {
        "model": create_model("Model", a=(int, 0), b=(int, 0))(a=0),
        "record": make_dataclass("Record", ["a", ("b", int, 0)])(1),
        "id": UUID(int=1),
        "sum": Decimal("1.50"),
    }
    keyed = task.options(key="k", group="g", tenant="t")
    assert fingerprint(keyed, plain, times, **others).hex() == "6a781e08a3f18a78"


def test_the_request_id_of_a_call_in_an_outbox():
    """A relay may repeat what one of the release before has sent."""
    row = Row(255, "enqueue", "q", "k", "", b"", "{}", 4096, None, None)
    assert item_of(row).request_id == "ff@1000"


def test_the_id_of_a_database():
    """With another, a database would pass for a restored copy of itself."""
    assert Storage("shop", 16384, system=7, timeline=2).id == 0xF8777A84504A0002


# These last about a day, so no recording can show them.
def test_a_minute_of_a_queues_history():
    without_surge = bytes.fromhex("0a0c010102030405060708090a0b")
    assert history.minutes_of(without_surge)[1] == [*range(1, 12), 0]
    assert history.minutes_of(without_surge + bytes.fromhex("1202010c"))[1] == [*range(1, 13)]


def test_the_record_of_a_logout():
    assert logout_identity(0x926, "session") == b"\x09\x26@logout\0\0session"
