"""Carries bulk operations forward, a small batch at a time."""

import asyncio
import time
from functools import partial

from shardq.v1 import admin_service_pb2 as api
from shardq_broker.core.reach import Standing
from shardq_broker.core.records import content_of, end_record_lease, reschedule_record
from shardq_broker.features.erasures import job as erasure
from shardq_broker.features.operations import rules
from shardq_broker.features.settings.commands import publish_settings, settings_at_home
from shardq_broker.tasks.records.job import RecordConsumer
from shardq_broker.turn.leader import Leader
from shardq_broker.turn.turn import Turn
from shardq_cluster.errors import Unreachable
from shardq_cluster.format.records import OPERATIONS, home_of
from shardq_cluster.format.times import SECOND
from shardq_cluster.link.outcomes import APPLIED, NOT_YET, UNREACHABLE
from shardq_cluster.link.pages import ask_every_shard, in_order, read_every_slot
from shardq_cluster.link.revival import ask_parents
from shardq_cluster.link.shard_client import ShardClient
from shardq_cluster.v1.link_pb2 import Reply, Request, SettingsList
from shardq_cluster.v1.records_pb2 import OperationRecord, Order, QueueSettings

_REST_FOR_WORK = 2
_RETRY_SECONDS = 0.25
_MOST_LOOKS, _LOOK_SECONDS = 100, 0.03


class BulkRunner:
    def __init__(self, leader: Leader, peers: ShardClient) -> None:
        self._leader = leader
        self._peers = peers
        self._records = RecordConsumer(leader, OPERATIONS, OperationRecord, at_once=1)
        # How long the last batch and its rest took, whatever its operation.
        self._cycle_seconds = 0.0

    async def run_once(self) -> float:
        [taken] = await self._records.next_records()
        record = taken.content
        operation, began = record.operation, time.monotonic()
        finished, pause = False, _RETRY_SECONDS
        try:
            stopped = operation.state == api.OPERATION_STATE_STOPPED
            handled = 0 if stopped else await self._do_batch(record)
            if not (stopped or record.after):
                finished = await self._end_pass(record)
        except Unreachable as error:
            operation.waiting_for = str(error)
        else:
            operation.waiting_for = ""
            took = time.monotonic() - began
            self._cycle_seconds = took * (1 + _REST_FOR_WORK)
            paced = operation.rate and not operation.dry_run
            pause = max(took * _REST_FOR_WORK, handled / operation.rate - took if paced else 0)
        save = partial(_save, token=taken.token, record=record, finished=finished, pause=pause)
        if settings := await self._leader.perform(save):
            await self._peers.ask_all(Request(install_settings=SettingsList(settings=[settings])))
        return 0

    async def _do_batch(self, record: OperationRecord) -> int:
        operation, action = record.operation, rules.action_of(record.operation)
        if record.at_chains:
            subjects, reached = await erasure.find_chains(self._peers, action, record.after)
            self._require_all(subjects, await self._apply(record, subjects))
            record.after = reached
            return len(subjects)
        if not record.after:
            rules.begin_pass(record, is_upgraded=self._peers.topology.level >= 3)
        if rules.erases_tenant(operation) and not record.after:
            await self._erase_schedules(record)
        if operation.kind == api.OPERATION_KIND_DELETE_QUEUE and not record.after:
            await self._announce_deletion(operation.filter.queue)
        subjects, standings, reached = await self._find(record)
        outcomes = b"" if operation.dry_run else bytes(await self._apply(record, subjects))
        if UNREACHABLE in outcomes:
            # The rest will be found again.
            rules.count_batch(record, b"", bytes([APPLIED]) * outcomes.count(APPLIED))
            self._require_all(subjects, outcomes)
        rules.count_batch(record, standings, outcomes)
        record.after = reached
        return len(subjects)

    async def _end_pass(self, record: OperationRecord) -> bool:
        """Returns whether the operation is over."""
        operation = record.operation
        if rules.needs_another_pass(record, self._leader.clock.now()):
            return False
        if operation.kind >= api.OPERATION_KIND_DELETE and not operation.dry_run:
            await erasure.purge_output(self._peers, operation.filter, record.pass_began_at)
            await erasure.compact_journals(self._peers)
        if rules.erases_tenant(operation) and (
            newer := await erasure.find_schedules(self._peers, operation.filter.tenant)
        ):
            operation.left["schedule"] = len(newer)
        return True

    async def _erase_schedules(self, record: OperationRecord) -> None:
        """Before each pass. The second begins only once every broker is upgraded."""
        if self._peers.topology.level >= 3:
            subjects = await erasure.find_schedules(self._peers, record.operation.filter.tenant)
            self._require_all(subjects, await self._apply(record, subjects))

    def _require_all(self, subjects: list[bytes], outcomes: bytes | bytearray) -> None:
        if UNREACHABLE in outcomes:
            raise self._peers.unreachable(subjects[outcomes.index(UNREACHABLE)])

    async def _apply(self, record: OperationRecord, subjects: list[bytes]) -> bytearray:
        outcomes = await self._apply_once(record, subjects)
        for _ in range(_MOST_LOOKS):
            # Steps whose ends have yet to reach their workflows.
            if not (late := [at for at, outcome in enumerate(outcomes) if outcome == NOT_YET]):
                break
            await asyncio.sleep(_LOOK_SECONDS)
            again = await self._apply_once(record, [subjects[index] for index in late])
            for index, outcome in zip(late, again, strict=True):
                outcomes[index] = outcome
        return outcomes

    async def _apply_once(self, record: OperationRecord, subjects: list[bytes]) -> bytearray:
        action = rules.action_of(record.operation)
        steps: dict[bytes, Order] = {}

        def note(reply: Reply) -> None:
            steps.update({each.subject: each.order for each in reply.revivals})
            rules.count_stopped(record, reply.page.followed, reply.outcomes)

        outcomes = await self._peers.scatter(
            subjects, lambda _: Request(apply=action), repeatable=True, on_reply=note
        )
        if not steps:
            return outcomes
        if self._peers.topology.level < 3:
            raise Unreachable("reviving steps needs every broker upgraded")
        answers = await ask_parents(self._peers, list(steps.values()), leave_to_parent=True)
        by_subject = dict(zip(steps, answers, strict=True))
        return bytearray(map(by_subject.get, subjects, outcomes))

    async def _find(self, record: OperationRecord) -> tuple[list[bytes], bytes, bytes]:
        """The subjects that it reaches, the standing of all that was found, and the next place."""
        operation = record.operation
        most = rules.batch_size(operation, self._cycle_seconds)
        pages = await read_every_slot(
            self._peers, Request(list_tasks=rules.search_for(record, most))
        )
        for page in pages:
            rules.count_stopped(record, page.followed)
        if rules.waits_for_parcels(record) and any(page.forwarding for page in pages):
            raise Unreachable("follow-ups, or messages to workflows' steps, are still on their way")
        found, reached = in_order(pages, rules.matches_in)
        found = rules.without_uncancellable(found, record)
        if operation.rate and not operation.dry_run:
            found, reached = rules.cut(found, reached, most)
        subjects = [subject for _, (subject, standing) in found if standing == Standing.REACHED]
        return subjects, bytes(standing for _, (_, standing) in found), reached

    async def _announce_deletion(self, name: str) -> None:
        """A shard accepts the queue's tasks until it has the settings that say `deleting`."""
        settings = await self._leader.perform(partial(settings_at_home, home=home_of(name)))
        if settings is None:
            raise Unreachable("slots are moving")
        copies = SettingsList(settings=[settings])
        await ask_every_shard(self._peers, Request(install_settings=copies))


async def _save(
    turn: Turn, token: bytes, record: OperationRecord, finished: bool, pause: float
) -> QueueSettings | None:
    """Returns the settings to spread, if this ends the deletion of a queue."""
    shard, operation = turn.shard, record.operation
    if not (row := end_record_lease(shard, token)):
        return None
    await turn.load_bodies_regardless([row], payloads=True)
    if content_of(row, OperationRecord).operation.state == api.OPERATION_STATE_STOPPED:
        rules.end(shard, row, record, api.OPERATION_STATE_STOPPED)
        return None
    settings, name = None, operation.filter.queue
    if finished and operation.kind == api.OPERATION_KIND_DELETE_QUEUE:
        if before := await settings_at_home(turn, home_of(name)):
            gone = QueueSettings(queue=api.Queue(name=name), deleted=True)
            settings = await publish_settings(turn, home_of(name), gone, before.version)
        finished = settings is not None
    if finished:
        rules.end(shard, row, record, api.OPERATION_STATE_DONE)
    else:
        reschedule_record(shard, row, shard.now + int(pause * SECOND), record)
    return settings
