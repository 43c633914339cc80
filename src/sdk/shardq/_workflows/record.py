"""A worker's copy of a workflow's record, and keeping it up to date."""

from collections import OrderedDict, defaultdict
from typing import Any, TypeAlias

from shardq._client import AsyncClient
from shardq._codec import Decoder, decode
from shardq._outcomes import Fail
from shardq._workflows.views import STEP_NAME, WorkflowError
from shardq.v1 import task_pb2 as api
from shardq.v1.task_service_pb2 import ListStepsRequest

MAX_RECORD_BYTES = 256 << 20
_CACHE_BYTES = 64 << 20
# About what Python's objects take, beside the results.
_ENTRY_BYTES = 350
_RECORD_BYTES = 1500
_IMMUTABLE = frozenset({type(None), bool, int, float, str, bytes})
_FAILED = (api.TASK_STATE_DEAD, api.TASK_STATE_CANCELLED)


class Entry:
    __slots__ = (
        "decoder",
        "event",
        "failure",
        "fingerprint",
        "is_open",
        "name",
        "result",
        "value",
        "what",
    )

    def __init__(self, step: api.FlowStep, what: str) -> None:
        self.name, self.what, self.event, self.result = step.name, what, step.event, step.result
        self.fingerprint = step.fingerprint
        self.is_open = step.state == api.TASK_STATE_PENDING
        self.failure: api.FlowStep | None = None
        if step.state in _FAILED or (step.kind == api.FLOW_STEP_KIND_SIGNAL and step.error):
            # A copy, which does not keep its whole page in memory.
            self.failure = api.FlowStep.FromString(step.SerializeToString())
        # A decoded result is kept only if no replay can change it for the next.
        self.decoder: Decoder | None = None
        self.value: Any = None

    def decoded(self, decoder: Decoder) -> Any:
        if decoder is self.decoder:
            return self.value
        value = decode(self.result, f"the result of {self.name!r}", decoder)
        if type(value) in _IMMUTABLE:
            self.decoder, self.value = decoder, value
        return value


class Record:
    """Every change up to `revision`, and none after it."""

    def __init__(self) -> None:
        # By position. Any one member stands for a map.
        self.steps: dict[int, Entry] = {}
        self.members: defaultdict[int, dict[int, Entry]] = defaultdict(dict)
        self.signals: defaultdict[str, list[Entry]] = defaultdict(list)
        self.last_position = self.revision = self.events = self.count = self.open = 0
        self.size = _RECORD_BYTES

    async def catch_up(self, task: api.Task, client: AsyncClient) -> bool:
        """False if this copy proves not to be of the task's record, as after a restore."""
        flow = task.flow
        if self.revision > flow.revision:
            return False
        if self.revision >= flow.recent_after:
            for step in flow.recent:
                self._put(step)
        else:
            flow = await self._read(task, client)
        self.revision, self.events = flow.revision, flow.events
        return (flow.id, self.count, self.open) == (task.flow.id, flow.steps, flow.open)

    async def _read(self, task: api.Task, client: AsyncClient) -> api.Flow:
        request = ListStepsRequest(
            queue=task.queue,
            key=task.key,
            group=task.group,
            after_revision=self.revision,
            include_results=True,
        )
        async for page in client._pages(request):
            for step in page.steps:
                self._put(step)
        flow: api.Flow = page.flow
        return flow

    def _put(self, step: api.FlowStep) -> None:
        if step.revision <= self.revision:
            return
        self.revision, earlier = step.revision, None
        if step.kind == api.FLOW_STEP_KIND_SIGNAL:
            entry = Entry(step, "")
            self.signals[step.name].append(entry)
        elif parts := STEP_NAME.fullmatch(step.name):
            position, entry = int(parts[1]), Entry(step, parts[3])
            if parts[2]:
                members, index = self.members[position], int(parts[2])
                earlier, members[index] = members.get(index), entry
            else:
                earlier = self.steps.get(position)
            self.steps[position] = entry
            self.last_position = max(self.last_position, position)
        else:
            raise WorkflowError(f"step {step.name!r} of the record was not started by a Flow")
        self.count += not earlier
        self.open += entry.is_open - bool(earlier and earlier.is_open)
        self.size += len(entry.result) + len(step.error) + (0 if earlier else _ENTRY_BYTES)
        if self.size > MAX_RECORD_BYTES:
            raise Fail(
                f"the workflow's record is over the limit of {MAX_RECORD_BYTES >> 20} MiB; "
                "let its steps store large results elsewhere and return references"
            )


_Key: TypeAlias = tuple[str, str, int]


def _key_of(task: api.Task) -> _Key:
    return task.flow.id, task.key, task.create_time.nanos


class Records:
    """The records of the workflows that waited most recently, so that a wake reads what is new."""

    def __init__(self) -> None:
        self._kept: OrderedDict[_Key, Record] = OrderedDict()
        self._size = 0

    async def take(self, task: api.Task, client: AsyncClient) -> Record:
        """It leaves the cache, so that two deliveries never share one."""
        if kept := self._kept.pop(_key_of(task), None):
            self._size -= kept.size
            if await kept.catch_up(task, client):
                return kept
        record = Record()
        if not await record.catch_up(task, client):
            raise WorkflowError("the workflow's record was replaced while it was being read")
        return record

    def keep(self, task: api.Task, record: Record) -> None:
        key = _key_of(task)
        if not record.count or record.size > _CACHE_BYTES or key in self._kept:
            return
        self._kept[key] = record
        self._size += record.size
        while self._size > _CACHE_BYTES:
            self._size -= self._kept.popitem(last=False)[1].size
