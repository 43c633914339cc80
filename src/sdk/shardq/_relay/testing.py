"""How the test kit stands in for a relay."""

import inspect
import json
from typing import Any

from shardq._client.caller import Caller
from shardq._client.outbox import drivers, schema
from shardq._client.outbox.connections import driver_for
from shardq._relay.database import dsn_of, is_database
from shardq._relay.rows import Row
from shardq._relay.sending import Fate, send
from shardq._relay.statements import TAKE_NEXT
from shardq._relay.storage import Storage
from shardq._relay.store import connect_to
from shardq._transport.runtimes import finish


def forward(connection: Any, caller: Caller) -> Any:
    """Sends, in order, the calls that it can see. For an async connection, await the result."""
    if is_database(connection):
        with connect_to(dsn_of(connection)) as own:
            return forward(own, caller)
    driver = driver_for(connection, awaited=None)
    if driver.blocks and driver.awaits:
        # Django's calls may be in any of its databases.
        return forward_all(caller)
    work = _forward_through(driver, caller)
    return finish(work) if driver.blocks else work


async def _forward_through(driver: drivers.Driver, caller: Caller) -> None:
    """A transaction that this begins is committed, or the calls would be sent again."""
    commit, last_id = driver.pending_commit(), 0
    while True:
        with schema.explaining_its_absence():
            asked = TAKE_NEXT, str(last_id)
            taken = driver.ask(*asked) if driver.blocks else await driver.ask_async(*asked)
        if taken is None:
            break
        fields = json.loads(taken)
        fields[5] = bytes.fromhex(fields[5])
        _send(row := Row(*fields), caller)
        last_id = row.id
    if commit and inspect.isawaitable(committed := commit()):
        await committed


def forward_all(caller: Caller) -> None:
    """Django's calls. A test's transaction never commits, so those not rolled back are sent."""
    for alias, last_id in list((drivers.written_in_test or {}).items()):
        from django.db import connections

        from shardq._client.outbox.django.nesting import CommitHook
        from shardq._relay.django import store_for

        for _savepoints, hook, _robust in connections[alias].run_on_commit:
            if isinstance(hook, CommitHook):
                hook.pending.write()
        _forward(store_for(connections[alias]), caller, last_id)


def _forward(store: Storage, caller: Caller, after: int) -> None:
    while rows := store.read_new(after=after):
        for row in rows:
            try:
                _send(row, caller)
            finally:
                store.delete_new(row)


def _send(row: Row, caller: Caller) -> None:
    answer = finish(send(caller, [row]))[row]
    if answer.fate not in (Fate.FORWARDED, Fate.DROPPED):
        raise AssertionError(
            f"the {row.action} of {row.key!r} in {row.queue} failed: {answer.message}"
        )
