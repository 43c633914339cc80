"""Appending to output, reading it, and hastening its erasure."""

from shardq.v1 import task_pb2 as api
from shardq_broker.core.records import content_of, reschedule_record
from shardq_broker.core.rows import CANCELLING, DONE, HAS_SUCCESSOR, NEVER, Row
from shardq_broker.core.views import state_of
from shardq_broker.features.output import names
from shardq_broker.features.output.appending import append
from shardq_broker.features.output.hooks import end_runs
from shardq_broker.features.output.lifetime import AT_ONCE, note_reader, open_output
from shardq_broker.features.output.loads import load_tails
from shardq_broker.features.output.pages import items_in, page_of
from shardq_broker.features.output.tails import Tail, Tails
from shardq_broker.metrics.output import record_appends
from shardq_broker.store.output import chunks_between, last_between, remains_to_purge
from shardq_broker.turn.turn import LinkCall, Turn
from shardq_cluster.errors import NotFound, quoted
from shardq_cluster.format.identity import NONCE_BYTES, names_of
from shardq_cluster.link.outcomes import AGAIN
from shardq_cluster.v1.link_pb2 import ReadOutput, Reply
from shardq_cluster.v1.records_pb2 import OutputRemains

_PAGE_CHUNKS = 500
_PAGE_BYTES = 192 << 10
_PURGED_AT_ONCE = 500


async def append_all(turn: Turn, call: LinkCall) -> Reply:
    shard, leases = turn.shard, turn.shard.leases.by_identity
    turn.must_commit = True
    tasks = [token[:-NONCE_BYTES] for token in call.subjects]
    await load_tails(turn, [task for task in tasks if task in leases])
    outcomes, stored = bytearray(), []
    for token, task, asked in zip(
        call.subjects, tasks, call.request.append_output.appends, strict=True
    ):
        lease = leases.get(task)
        if not shard.slots.serves(token):
            outcomes.append(AGAIN)
        elif not lease or lease.token != token:
            outcomes.append(api.SETTLE_OUTCOME_STALE)
        elif lease.row.flags & CANCELLING:
            outcomes.append(api.SETTLE_OUTCOME_CANCELLED)
        else:
            outcome, values = append(shard, lease, asked, turn.watchers.news)
            outcomes.append(outcome)
            stored += values
    record_appends(stored, outcomes)
    return Reply(outcomes=bytes(outcomes))


async def read(turn: Turn, call: LinkCall) -> Reply | None:
    """Answers None when the reply comes later, through the watchers."""
    shard, task, asked = turn.shard, call.subjects[0], call.request.read_output
    if not shard.slots.serves(task):
        return Reply(again=True)
    await end_runs(turn)
    row, tail = await _load_output(turn, task, asked)
    if asked.output_id and not (row and tail and tail.head.id == asked.output_id):
        return await _read_remains(turn, task, asked.output_id, asked.after)
    if not row and asked.after:
        if task in shard.work.stored:
            return Reply(again=True)
        # A browser that reconnects has only a number, so it gets the key's last output.
        ids = names.remains_identity(task, 0), names.remains_identity(task, NEVER)
        if found := (await last_between(turn.connection, [ids]))[0]:
            return await _read_remains(turn, task, names.number_in(found.identity), asked.after)
    if not row:
        queue, group, key = names_of(task)
        within = f" of group {quoted(group)}" if group else ""
        raise NotFound(f"queue {queue} has no task {quoted(key)}{within}")
    state = state_of(shard, row)
    is_over = row.lane >= DONE or row.flags & (CANCELLING | HAS_SUCCESSOR) == CANCELLING
    if not tail:
        if is_over or not asked.follows:
            return page_of(0, b"", asked.after, 0, state, is_over=is_over)
        tail = open_output(shard, row, followed=True)
    elif asked.follows:
        note_reader(shard, task, tail)
    head, last = tail.head, tail.mark.last
    after = asked.after if asked.after or asked.output_id else head.run_after
    if items := tail.recent_items(after):
        reached = last
    else:
        items, reached = await _stored_items(turn, task, head.id, after, last)
    readers = names.readers_of(task)
    # News of this turn is for the readers that were waiting before it.
    if items or is_over or reached < last or not asked.waits or readers in turn.watchers.news:
        return page_of(head.id, items, reached, last, state, is_over=is_over)
    turn.watchers.wait((call.caller, call.request.id), readers, is_call=False)
    return None


async def _load_output(
    turn: Turn, task: bytes, asked: ReadOutput
) -> tuple[Row | None, Tail | None]:
    """Following a task that runs takes no read. It takes no commit either, since a broker that has
    been deposed can answer only with items that are stored."""
    shard, tails = turn.shard, turn.shard.states.of(Tails)
    lease, tail = shard.leases.by_identity.get(task), tails.get(task)
    if lease and tail and tail.head.followed and asked.waits:
        return lease.row, tail
    await turn.load([task, names.head_identity(task)])
    await load_tails(turn, [task])
    # To a reader that has begun, a task is there until the sweep has left its remains.
    has_begun = asked.output_id or asked.after
    return shard.work.rows[task] if has_begun else shard.retained(task), tails.get(task)


async def _read_remains(turn: Turn, task: bytes, output_id: int, after: int) -> Reply:
    await turn.load([identity := names.remains_identity(task, output_id)])
    row = turn.shard.work.rows[identity]
    remains = content_of(row, OutputRemains)
    if not row or row.ready_at <= turn.shard.now:
        raise NotFound("the task was deleted, or is no longer retained")
    items, reached = await _stored_items(turn, task, output_id, after, remains.last)
    return page_of(output_id, items, reached, remains.last, remains.state, is_over=True)


async def _stored_items(
    turn: Turn, task: bytes, output_id: int, after: int, last: int
) -> tuple[bytes, int]:
    """A page, and the number reached. It stops short of the chunks of this turn."""
    if after >= last:
        return b"", after
    start, end = (names.chunk_identity(task, output_id, number) for number in (after, last))
    if chunks := await chunks_between(turn.connection, start, end, _PAGE_CHUNKS, _PAGE_BYTES):
        return items_in(chunks, after)
    # Unless they are this turn's, they were an earlier run's and have been erased.
    return b"", after if end in turn.shard.work.stored else last


async def purge(turn: Turn, call: LinkCall) -> Reply:
    """Answers with a `count` of 0 once nothing is left that an erasure must wait for."""
    shard, asked = turn.shard, call.request.purge_output
    marks = [
        OutputRemains(queue=asked.queue).SerializeToString(),
        OutputRemains(tenant=asked.tenant.encode()).SerializeToString(),
    ]
    found = await remains_to_purge(
        turn.connection, shard.slots.owned, AT_ONCE, asked.until, marks, _PURGED_AT_ONCE
    )
    for row in filter(None, map(shard.adopt, found)):
        is_free = shard.slots.serves(row.identity) and row.identity not in shard.leases.by_identity
        if is_free and row.ready_at > AT_ONCE:
            reschedule_record(shard, row, AT_ONCE)
    return Reply(count=len(found))
