"""AdminService's calls on bulk operations."""

import asyncio
import re
import secrets
from contextlib import suppress
from hashlib import sha256

from google.protobuf.empty_pb2 import Empty

from shardq.v1 import admin_service_pb2 as api
from shardq.v1 import task_pb2 as tasks
from shardq_cluster.errors import Invalid, InvalidField, NotFound, Unreachable, WrongState, quoted
from shardq_cluster.format.records import (
    OPERATION_ID_LENGTH,
    OPERATIONS,
    deletion_of,
    home_of,
    operation_identity,
)
from shardq_cluster.link.shard_client import PATIENCE_SECONDS, ShardClient
from shardq_cluster.v1.link_pb2 import ListRecords, Request, SettingsList
from shardq_cluster.v1.records_pb2 import OperationRecord, QueueSettings
from shardq_router.reports.paging import list_records
from shardq_router.reports.queues import read_queue
from shardq_router.reports.tasks import check_filter
from shardq_router.requests import validate

BulkRequest = api.RetryTasksRequest | api.CancelTasksRequest | api.DeleteTasksRequest


class OperationCalls:
    _shards: ShardClient

    async def RetryTasks(self, request: api.RetryTasksRequest) -> api.RetryTasksResponse:
        operation = _described(request, api.OPERATION_KIND_RETRY)
        # Running done tasks again must be asked for by name.
        operation.filter.state = operation.filter.state or tasks.TASK_STATE_DEAD
        if operation.filter.state in (tasks.TASK_STATE_LEASED, tasks.TASK_STATE_PARKED):
            raise InvalidField("filter.state", "must be dead, done, cancelled or pending")
        return api.RetryTasksResponse(operation=await self._start(operation))

    async def CancelTasks(self, request: api.CancelTasksRequest) -> api.CancelTasksResponse:
        operation = _described(request, api.OPERATION_KIND_CANCEL)
        return api.CancelTasksResponse(operation=await self._start(operation))

    async def DeleteTasks(self, request: api.DeleteTasksRequest) -> api.DeleteTasksResponse:
        operation = _described(request, api.OPERATION_KIND_DELETE)
        return api.DeleteTasksResponse(operation=await self._start(operation))

    async def DeleteQueue(self, request: api.DeleteQueueRequest) -> api.DeleteQueueResponse:
        name = request.name
        validate.check_queue(name, "name")
        deletion = deletion_of(name, validate.request_id_of(request))
        try:
            # Once the first call's deletion is over, the name may be another queue's.
            operation = await self._call(Request(subjects=_subjects(deletion.id), get=Empty()))
        except NotFound:
            await read_queue(self._shards, name)
            operation = await self._start(deletion)
        with suppress(TimeoutError, Unreachable):
            async with asyncio.timeout(PATIENCE_SECONDS):
                ended = await self._call(Request(subjects=_subjects(operation.id), wait=Empty()))
                home = Request(subjects=[home_of(name)], get=Empty())
                record = (await self._shards.call(home, repeatable=True)).task.payload
                await self._spread(QueueSettings.FromString(record))
                operation = ended
        return api.DeleteQueueResponse(operation=operation)

    async def GetOperation(self, request: api.GetOperationRequest) -> api.GetOperationResponse:
        operation = await self._call(Request(subjects=_subjects(request.id), get=Empty()))
        return api.GetOperationResponse(operation=operation)

    async def StopOperation(self, request: api.StopOperationRequest) -> api.StopOperationResponse:
        asked = Request(subjects=_subjects(request.id), stop_operation=Empty())
        operation = await self._call(asked)
        if not operation.HasField("finish_time"):
            # Its last batch has yet to be counted.
            with suppress(TimeoutError, Unreachable):
                async with asyncio.timeout(PATIENCE_SECONDS):
                    operation = await self._call(Request(subjects=asked.subjects, wait=Empty()))
        return api.StopOperationResponse(operation=operation)

    async def ConfirmOperation(
        self, request: api.ConfirmOperationRequest
    ) -> api.ConfirmOperationResponse:
        _check_rate(request.rate)
        count = await self._call(Request(subjects=_subjects(request.id), get=Empty()))
        if not count.dry_run:
            raise WrongState("only a dry run can be confirmed")
        if count.state == api.OPERATION_STATE_STOPPED:
            # It may have been confirmed before it was stopped, and then this is a repeat.
            with suppress(NotFound):
                asked = Request(subjects=_subjects(count.confirmation_id), get=Empty())
                return api.ConfirmOperationResponse(operation=await self._call(asked))
            raise WrongState("the count was stopped before its end; count again")
        operation = api.Operation(
            id=count.confirmation_id,
            kind=count.kind,
            filter=count.filter,
            rate=request.rate,
            count_time=count.create_time,
            counted=count.matched if count.state == api.OPERATION_STATE_DONE else 0,
        )
        return api.ConfirmOperationResponse(operation=await self._start(operation))

    async def ListOperations(
        self, request: api.ListOperationsRequest
    ) -> api.ListOperationsResponse:
        asked = ListRecords(queue=OPERATIONS)
        found, token, missing = await list_records(self._shards, asked, request, _show)
        return api.ListOperationsResponse(
            operations=found, next_page_token=token, unreachable_shards=missing
        )

    async def _start(self, operation: api.Operation) -> api.Operation:
        return await self._call(
            Request(subjects=_subjects(operation.id), start_operation=operation)
        )

    async def _call(self, request: Request) -> api.Operation:
        reply = await self._shards.call(request, repeatable=True)
        for settings in reply.settings:
            await self._spread(settings)
        return _show(reply.record or reply.task.payload)

    async def _spread(self, settings: QueueSettings) -> None:
        await self._shards.ask_all(Request(install_settings=SettingsList(settings=[settings])))


def _described(request: BulkRequest, kind: api.OperationKind.ValueType) -> api.Operation:
    check_filter(request.filter)
    if not request.filter.ListFields() and not request.all and not request.dry_run:
        raise Invalid("the filter is empty; to act on every task of every queue, set all")
    _check_rate(request.rate)
    operation = api.Operation(
        kind=kind, filter=request.filter, dry_run=request.dry_run, rate=request.rate
    )
    # The same request_id with another filter is another operation, and reveals nothing of this.
    repeatable = request.request_id.encode() or secrets.token_bytes()
    operation.id = _id_from(operation.SerializeToString(deterministic=True) + repeatable)
    return operation


def _check_rate(rate: float) -> None:
    if not (rate == 0 or 0.001 <= rate <= 1e9):
        raise InvalidField("rate", f"is {rate}; must be 0 (no limit), or 0.001 or more")


def _id_from(seed: bytes) -> str:
    return sha256(seed).hexdigest()[:OPERATION_ID_LENGTH]


def _subjects(operation_id: str) -> list[bytes]:
    if not re.fullmatch(rf"[0-9a-f]{{{OPERATION_ID_LENGTH}}}", operation_id):
        raise NotFound(f"there is no operation {quoted(operation_id)}")
    return [operation_identity(operation_id)]


def _show(data: bytes) -> api.Operation:
    operation = OperationRecord.FromString(data).operation
    if operation.dry_run:
        operation.confirmation_id = _id_from(f"confirmation of {operation.id}".encode())
    return operation
