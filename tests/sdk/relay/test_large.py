"""Payloads over the default limit, and the outbox's version that allows them."""

import pytest

import shardq
from shardq._client.outbox import schema
from tests.sdk.relay.conftest import drained, keys_in

LARGE = bytes(range(256)) * 20_000


def test_a_relay_serves_the_first_version_and_its_upgrade_keeps_the_calls(
    client, connection, store, start_relay, queue
):
    connection.execute("DROP SCHEMA shardq CASCADE")
    connection.execute(schema.script(1))
    client.update_queue(queue, max_payload=len(LARGE))
    calls = client.within(connection)
    with pytest.raises(shardq.InvalidArgument, match="1048576"):
        calls.enqueue(queue, LARGE)
    calls.enqueue(queue, key="forwarded before")
    relay = start_relay(client)
    drained(store)
    relay.close()
    calls.enqueue(queue, key="written before")
    connection.execute(schema.script())
    calls.enqueue(queue, LARGE, key="large")
    start_relay(client)
    drained(store)
    assert keys_in(client, queue) == {"forwarded before", "written before", "large"}
    assert (client.get(queue, "large").raw_payload == LARGE) is True


def test_one_over_its_queues_limit_is_kept_until_that_is_raised(
    cli, dsn, client, connection, store, start_relay, queue
):
    calls = client.within(connection)
    calls.enqueue(queue, LARGE, key="large")
    calls.enqueue(queue, key="small")
    start_relay(client)
    drained(store)
    [(reason,)] = connection.execute("SELECT reason FROM shardq.outbox_refused")
    assert "max_payload" in reason and keys_in(client, queue) == {"small"}
    client.update_queue(queue, max_payload=len(LARGE))
    cli("outbox", "retry", "--all", "--postgres", dsn)
    drained(store)
    assert keys_in(client, queue) == {"small", "large"}
