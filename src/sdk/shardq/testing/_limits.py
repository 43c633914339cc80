"""Limits pace deliveries in real time, so under them a run would miss tasks that are due."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from shardq._client.caller import Caller
from shardq._client.settings.changes import Difference
from shardq._client.settings.methods import chosen_settings

_LIMITS = {"rate_limit", "max_leased", "breaker"}


@asynccontextmanager
async def limits_lifted(caller: Caller) -> AsyncIterator[None]:
    lifts = []
    for subject, values in (await chosen_settings(caller)).items():
        rest = {path: it for path, it in values.items() if _LIMITS.isdisjoint(path.split("."))}
        if rest != values:
            lifts.append(Difference(subject, values, rest))
    try:
        for lift in lifts:
            await lift.remove(caller)
        yield
    finally:
        for lift in lifts:
            await Difference(lift.subject, lift.after, lift.before).remove(caller)
