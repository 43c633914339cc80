"""shardq.v1.TaskService. Messages that are returned as bytes are already serialized."""

from google.protobuf.empty_pb2 import Empty

from shardq.limits import MAX_STEP_NAME_BYTES
from shardq.v1 import task_service_pb2 as api
from shardq_cluster.errors import InvalidField
from shardq_cluster.link.shard_client import ShardClient
from shardq_cluster.v1.link_pb2 import Request
from shardq_router.dispatch.call import call, wait
from shardq_router.dispatch.dispatcher import Dispatcher
from shardq_router.dispatch.pull import PullCall
from shardq_router.dispatch.subscribe import Subscription
from shardq_router.intake.load import Load
from shardq_router.intake.stream import CallStream
from shardq_router.reports.paging import page_size, page_token, read_page_token
from shardq_router.reports.waiting.inquiry import explain_task
from shardq_router.requests import validate
from shardq_router.requests.batches import batch_of
from shardq_router.requests.edits import change, checked, edit_tasks, request_on
from shardq_router.requests.enqueue import EnqueuePipeline, enqueue
from shardq_router.requests.output import append_output, read_output
from shardq_router.requests.publish import publish


class TaskService:
    descriptor = api.DESCRIPTOR.services_by_name["TaskService"]

    def __init__(self, shards: ShardClient, dispatcher: Dispatcher, load: Load) -> None:
        self._shards = shards
        self._dispatcher = dispatcher
        self._load = load

    async def Enqueue(self, request: api.EnqueueRequest) -> bytes:
        batch = batch_of(request, self._shards.topology.max_payloads)
        if len(batch.tasks) == 1:
            self._dispatcher.expect(batch.identities[0], batch.tasks[0])
        return await enqueue(self._shards, batch)

    async def EnqueueStream(self, stream: CallStream[api.EnqueueStreamRequest]) -> None:
        await EnqueuePipeline(self._shards, self._load).serve(stream)

    async def Publish(self, request: api.PublishRequest) -> api.PublishResponse:
        return await publish(self._shards, request)

    async def Pull(self, stream: CallStream[api.PullRequest]) -> None:
        await PullCall(self._dispatcher, self._load).serve(stream)

    async def Subscribe(self, request: api.SubscribeRequest, stream: CallStream[None]) -> None:
        await Subscription(self._dispatcher, request).serve(stream)

    async def Settle(self, request: api.SettleRequest) -> bytes:
        return await self._dispatcher.settle(request)

    async def GetTask(self, request: api.GetTaskRequest) -> api.GetTaskResponse:
        asked = Request(subjects=[validate.check_ref(request)], get=Empty())
        validate.check_key(request.after_request_id, "after_request_id")
        asked.request_id = request.after_request_id
        return api.GetTaskResponse(task=(await self._shards.call(asked, repeatable=True)).task)

    async def ExplainTask(self, request: api.ExplainTaskRequest) -> api.ExplainTaskResponse:
        return await explain_task(self._shards, validate.check_ref(request))

    async def Reschedule(self, request: api.RescheduleRequest) -> api.RescheduleResponse:
        return api.RescheduleResponse(task=await change(self._shards, checked(request)))

    async def Cancel(self, request: api.CancelRequest) -> api.CancelResponse:
        return api.CancelResponse(task=await change(self._shards, checked(request)))

    async def Await(self, request: api.AwaitRequest) -> api.AwaitResponse:
        return api.AwaitResponse(task=await wait(self._shards, validate.check_ref(request)))

    async def Call(self, request: api.CallRequest) -> api.CallResponse:
        return api.CallResponse(task=await call(self._shards, self._dispatcher, request.task))

    async def Signal(self, request: api.SignalRequest) -> api.SignalResponse:
        return api.SignalResponse(task=await change(self._shards, checked(request)))

    async def EditTasks(self, request: api.EditTasksRequest) -> api.EditTasksResponse:
        return await edit_tasks(self._shards, request.edits)

    async def ListSteps(self, request: api.ListStepsRequest) -> api.ListStepsResponse:
        reached = int.from_bytes(read_page_token(request.page_token)[:7])
        request.after_revision = max(request.after_revision, reached)
        request.page_size = page_size(request.page_size)
        asked = Request(subjects=[validate.check_ref(request)], list_steps=request)
        reply = await self._shards.call(asked, repeatable=True)
        page = api.ListStepsResponse.FromString(reply.record)
        if page.steps and (last := page.steps[-1].revision) < page.flow.revision:
            page.next_page_token = page_token(last.to_bytes(7))
        return page

    async def ResetWorkflow(self, request: api.ResetWorkflowRequest) -> api.ResetWorkflowResponse:
        validate.check_key(request.to_step, "to_step", MAX_STEP_NAME_BYTES)
        if not request.to_step:
            raise InvalidField("to_step", "is required")
        asked = request_on(request, reset_flow=request.to_step)
        return api.ResetWorkflowResponse(task=await change(self._shards, asked))

    async def AppendOutput(self, request: api.AppendOutputRequest) -> bytes:
        return await append_output(self._shards, request)

    async def ReadOutput(self, request: api.ReadOutputRequest) -> api.ReadOutputResponse:
        return await read_output(self._shards, request)
