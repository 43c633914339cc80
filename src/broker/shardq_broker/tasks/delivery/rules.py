"""Picking the tasks for a take, and leasing them."""

from bisect import bisect_right
from itertools import accumulate

from shardq.limits import MAX_PAYLOAD_BYTES, MAX_RESPONSE_BYTES
from shardq_broker.core.hints import room_in
from shardq_broker.core.large_reads import LargeReads
from shardq_broker.core.leases import Lease
from shardq_broker.core.queues import QueueState
from shardq_broker.core.rows import DEMOTED, ID_BITS, DamagedRow, Row
from shardq_broker.core.shard import Shard
from shardq_broker.core.shares.picker import Picker
from shardq_broker.core.windows import Window
from shardq_cluster.format.identity import NONCE_BYTES
from shardq_cluster.v1.link_pb2 import Take
from shardq_cluster.v1.records_pb2 import BREAKER_PHASE_PROBING

_FRAMING_BYTES = 8 << 10


def ranks_of(take: Take) -> range:
    return range(DEMOTED if take.rank >= DEMOTED else 0, take.rank + 1)


def sources_for(shard: Shard, queue: QueueState, take: Take) -> list[tuple[Window, int]]:
    sources = [source for source in queue.sources(shard.now) if source[0] in ranks_of(take)]
    sources.sort(key=lambda source: (source[0], source[1].first()))
    return [(window, until) for _, window, until in sources]


def pick(shard: Shard, queue: QueueState, take: Take) -> list[Row]:
    """Take rows out of the windows. They must be leased in this turn."""
    wanted = min(take.count, room_in(shard, queue)[0])
    max_bytes, now = take.max_bytes, shard.now
    picked: list[Row] = []
    shard.work.hints_dirty.add(queue)
    if not wanted:
        return picked
    large = shard.states.of(LargeReads)
    if rotation := queue.shared_rotation(now):
        # Under `max_leased`, a consumer's free places are not there to be shared.
        level = 0 if queue.policy.max_leased else take.level
        picker = Picker(wanted, take, level, queue.limits.pace(), large)
        return rotation.pick(ranks_of(take), picker, take, now)
    for window, until in sources_for(shard, queue, take):
        front = window.rows[: min(window.count_until(until), wanted - len(picked))]
        # An expired row is left to its alarm.
        live = [row for row in front if not 0 < row.expire_at <= now]
        totals = [0, *accumulate(map(Row.delivery_size, live))]
        fitting = max(bisect_right(totals, max_bytes) - 1, 0)
        if live and not (fitting or picked) and take.at_least_one and large.admits(live[0]):
            fitting = 1
        picked += live[:fitting]
        max_bytes -= totals[min(fitting, len(live))]
        passed = window.pop(len(front) if fitting >= len(live) else window.index(live[fitting]))
        if queue.fresh:
            # The lane's other window may hold these rows too.
            for row in passed:
                queue.leave(row, now)
        if window.first() >> ID_BITS <= until:
            # This window still has due rows, which a lower rank must not overtake.
            break
    return picked


def grant(
    shard: Shard, queue: QueueState, rows: list[Row], take: Take, ended_tokens: list[bytes] | None
) -> list[Lease]:
    nonces = shard.random.randbytes(NONCE_BYTES * len(rows))
    now, length, worker = shard.now, take.lease or queue.policy.lease, take.worker
    expires_at = now + length
    probe = queue.limits.breaker == BREAKER_PHASE_PROBING
    queue.limits.note_deliveries(now, len(rows))
    queue.totals.delivered += len(rows)
    tokens = [
        row.identity + nonces[at : at + NONCE_BYTES]
        for at, row in zip(range(0, len(nonces), NONCE_BYTES), rows, strict=True)
    ]
    leases = [
        Lease(row, token, expires_at, length, ended_tokens, probe, now, worker)
        for row, token in zip(rows, tokens, strict=True)
    ]
    if queue.has_tenants and queue.tenants.accounts:
        for lease in leases:
            lease.probe |= queue.tenants.is_probing(lease.row.tenant)
    if leases:
        shard.open_leases(leases)
        if queue.rotation and take.rank >= DEMOTED:
            queue.tenants.note_demoted(rows)
    return leases


def check_deliverable(rows: list[Row]) -> None:
    """In format 1 a chain's step may outgrow a response, which would fail every consumer's call."""
    for row in [row for row in rows if row.size > MAX_RESPONSE_BYTES - _FRAMING_BYTES]:
        if len(row.payload or b"") > MAX_PAYLOAD_BYTES:
            # Its queue has allowed this, and with it large responses.
            continue
        size = len(row.payload or b"") + row.read_details().shown.ByteSize()
        if size > MAX_RESPONSE_BYTES - _FRAMING_BYTES:
            raise DamagedRow(row, ValueError(f"a delivery of {size} bytes is over 4 MiB"))
