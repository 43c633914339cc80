"""shardq.v1.AdminService."""

from shardq.v1 import admin_service_pb2 as api
from shardq.v1.task_pb2 import TASK_STATE_DEAD
from shardq_cluster.link.shard_client import ShardClient
from shardq_cluster.v1.link_pb2 import ListTasks
from shardq_router.reports.clock import advance_clock
from shardq_router.reports.cluster import report_cluster
from shardq_router.reports.history import read_history
from shardq_router.reports.paging import page_size, read_page_token
from shardq_router.reports.queues import list_queues, read_queue
from shardq_router.reports.tasks import check_filter, list_tasks, summarize_errors
from shardq_router.reports.waiting.inquiry import explain_queue
from shardq_router.reports.workers import list_workers
from shardq_router.requests import validate
from shardq_router.services.operations import OperationCalls
from shardq_router.services.schedules import ScheduleCalls
from shardq_router.services.settings import SettingsCalls
from shardq_router.services.tenants import TenantCalls


class AdminService(OperationCalls, ScheduleCalls, SettingsCalls, TenantCalls):
    descriptor = api.DESCRIPTOR.services_by_name["AdminService"]

    def __init__(self, shards: ShardClient) -> None:
        self._shards = shards

    async def GetQueue(self, request: api.GetQueueRequest) -> api.GetQueueResponse:
        validate.check_queue(request.name, "name")
        queue, stats = await read_queue(self._shards, request.name)
        return api.GetQueueResponse(queue=queue, stats=stats)

    async def ExplainQueue(self, request: api.ExplainQueueRequest) -> api.ExplainQueueResponse:
        validate.check_queue(request.name, "name")
        return await explain_queue(self._shards, request.name)

    async def ListQueues(self, request: api.ListQueuesRequest) -> api.ListQueuesResponse:
        validate.check_key(request.prefix, "prefix")
        return await list_queues(self._shards, request)

    async def GetQueueHistory(
        self, request: api.GetQueueHistoryRequest
    ) -> api.GetQueueHistoryResponse:
        return await read_history(self._shards, request)

    async def GetCluster(self, request: api.GetClusterRequest) -> api.GetClusterResponse:
        return await report_cluster(self._shards)

    async def ListTasks(self, request: api.ListTasksRequest) -> api.ListTasksResponse:
        check_filter(request.filter)
        asked = ListTasks(
            filter=request.filter,
            after=read_page_token(request.page_token),
            limit=page_size(request.page_size),
            include_payloads=request.include_payloads,
        )
        return await list_tasks(self._shards, asked)

    async def SummarizeErrors(
        self, request: api.SummarizeErrorsRequest
    ) -> api.SummarizeErrorsResponse:
        check_filter(request.filter)
        request.filter.state = request.filter.state or TASK_STATE_DEAD
        return await summarize_errors(self._shards, request)

    async def ListWorkers(self, request: api.ListWorkersRequest) -> api.ListWorkersResponse:
        if request.queue:
            validate.check_queue(request.queue)
        return await list_workers(self._shards, request)

    async def AdvanceClock(self, request: api.AdvanceClockRequest) -> api.AdvanceClockResponse:
        return await advance_clock(self._shards, request)
