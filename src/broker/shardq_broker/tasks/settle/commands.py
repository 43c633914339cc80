"""Settle, the lapsing of leases, and the routers' calls on open leases."""

from collections.abc import Sequence
from itertools import repeat

from shardq.limits import DISCONNECT_LEASE_SECONDS
from shardq.v1.task_pb2 import SETTLE_OUTCOME_APPLIED, Complete, Settlement
from shardq_broker.core.leases import Lease
from shardq_broker.core.rows import blaming
from shardq_broker.core.shard import GRACE
from shardq_broker.tasks.settle.bulk import complete_all
from shardq_broker.tasks.settle.rules import lapse, settle
from shardq_broker.turn.turn import LinkCall, Turn
from shardq_cluster.format.identity import NONCE_BYTES
from shardq_cluster.format.times import SECOND
from shardq_cluster.link.outcomes import AGAIN, ENDED, OPEN
from shardq_cluster.v1.link_pb2 import Reply

_LAPSES_AT_ONCE = 2000
# Bounds a turn of follow-ups: the inbox counts settlements, but not the parcels that they make.
_MOST_CHANGES = 16_000


_BARE_COMPLETE = Settlement(complete=Complete())


async def settle_batch(turn: Turn, call: LinkCall) -> Reply:
    shard, settlements = turn.shard, call.request.settle.settlements
    if shard.now < shard.settings_unverified_until and any(map(_may_kill, settlements)):
        # What a death sets off depends on settings, which may have changed during an outage.
        return Reply(again=True)
    return Reply(outcomes=await _settle_all(turn, call.subjects, settlements))


def _may_kill(settlement: Settlement) -> bool:
    """A task that is handed back dies if it has expired."""
    return settlement.WhichOneof("action") in ("fail", "release")


async def _settle_all(turn: Turn, tokens: list[bytes], settlements: Sequence[Settlement]) -> bytes:
    """Without settlements, each token gets a `complete` that carries nothing."""
    shard = turn.shard
    turn.must_commit = True
    if not settlements and complete_all(shard, tokens):
        return bytes([SETTLE_OUTCOME_APPLIED]) * len(tokens)
    leases, served = shard.leases.by_identity, shard.slots.served
    identities = [token[:-NONCE_BYTES] for token in tokens]
    await turn.load([identity for identity in identities if identity not in leases])
    rows = [leases[identity].row if identity in leases else None for identity in identities]
    ready = await turn.load_bodies(rows)
    settled = [(row, each) for row, each in zip(rows[:ready], settlements, strict=False) if row]
    for feature in turn.features:
        await feature.load_settled(turn, settled)
    outcomes = [
        settle(shard, token, settlement)
        if served[token[0] << 8 | token[1]]
        and len(shard.work.stored) + shard.work.bundled < _MOST_CHANGES
        else AGAIN
        for token, settlement in zip(
            tokens[:ready], settlements or repeat(_BARE_COMPLETE), strict=False
        )
    ]
    return bytes(outcomes).ljust(len(tokens), bytes([AGAIN]))


async def watch(turn: Turn, call: LinkCall) -> Reply:
    outcomes, leases = _open_leases(turn, call.subjects)
    for lease in leases:
        lease.ended_tokens = call.caller.ended_tokens
    return Reply(outcomes=outcomes)


async def cut(turn: Turn, call: LinkCall) -> Reply:
    outcomes, leases = _open_leases(turn, call.subjects)
    end = turn.shard.now + DISCONNECT_LEASE_SECONDS * SECOND
    for lease in leases:
        if lease.expires_at > end:
            turn.shard.renew_lease(lease, end)
    return Reply(outcomes=outcomes)


def _open_leases(turn: Turn, tokens: Sequence[bytes]) -> tuple[bytes, list[Lease]]:
    turn.must_commit = True
    outcomes, leases = bytearray(), []
    for token in tokens:
        lease = turn.shard.leases.by_identity.get(token[:-NONCE_BYTES])
        if not turn.shard.slots.serves(token):
            outcomes.append(AGAIN)
        elif lease and lease.token == token:
            outcomes.append(OPEN)
            leases.append(lease)
        else:
            outcomes.append(ENDED)
    return bytes(outcomes), leases


async def lapse_leases(turn: Turn) -> None:
    shard = turn.shard
    leases = shard.leases.expired(shard.now, _LAPSES_AT_ONCE)
    for lease in leases[: await turn.load_bodies([lease.row for lease in leases])]:
        if shard.slots.serves(lease.token):
            with blaming(lease.row):
                lapse(shard, lease)
        else:
            shard.renew_lease(lease, shard.now + GRACE)
