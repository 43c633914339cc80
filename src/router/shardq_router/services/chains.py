"""shardq.v1.ChainService."""

from typing import Any, Protocol

from google.protobuf.empty_pb2 import Empty

from shardq import limits
from shardq.v1 import chain_service_pb2 as api
from shardq.v1.task_pb2 import TASK_STATE_DONE, TASK_STATE_PENDING, FlowStep
from shardq_cluster.errors import Invalid, InvalidField, NotFound, quoted
from shardq_cluster.format.identity import NONCE_BYTES, names_of
from shardq_cluster.format.records import CHAINS, chain_identity
from shardq_cluster.link.max_payloads import MaxPayloads
from shardq_cluster.link.revival import call_through_parents
from shardq_cluster.link.shard_client import ShardClient
from shardq_cluster.v1.link_pb2 import ListRecords, Request
from shardq_cluster.values.time_fields import mend_durations
from shardq_router.reports.paging import list_records
from shardq_router.requests import validate
from shardq_router.requests.batches import new_key
from shardq_router.requests.settle import read_token

_STEP_NAME_BYTES = 128


class NamesChain(Protocol):
    id: str
    resource: str


class ChainService:
    descriptor = api.DESCRIPTOR.services_by_name["ChainService"]

    def __init__(self, shards: ShardClient) -> None:
        self._shards = shards

    async def StartChain(self, request: api.StartChainRequest) -> api.StartChainResponse:
        chain = _described(request, self._shards.topology.max_payloads)
        if request.parent_lease_token:
            return api.StartChainResponse(chain=await self._start_child(request, chain))
        # Its id makes a repeat harmless, but for the signal that an ended chain sends again.
        request_id = validate.request_id_of(request) if chain.HasField("notify") else ""
        started = await self._call(chain, False, start_chain=chain, request_id=request_id)
        return api.StartChainResponse(chain=started)

    async def GetChain(self, request: api.GetChainRequest) -> api.GetChainResponse:
        return api.GetChainResponse(chain=await self._call(request, True, get_chain=Empty()))

    async def AwaitChain(self, request: api.AwaitChainRequest) -> api.AwaitChainResponse:
        asked = Request(subjects=[_identity(request)], wait=Empty())
        reply = await self._shards.call(asked, repeatable=True, seconds=None)
        return api.AwaitChainResponse(chain=_show(reply.task.payload))

    async def AbortChain(self, request: api.AbortChainRequest) -> api.AbortChainResponse:
        expected = request.expect_revision if request.HasField("expect_revision") else None
        chain = await self._call(
            request,
            True,
            abort_chain=Empty(),
            expect_revision=expected,
            request_id=validate.request_id_of(request),
        )
        return api.AbortChainResponse(chain=chain)

    async def RetryChain(self, request: api.RetryChainRequest) -> api.RetryChainResponse:
        validate.check_key(request.from_step, "from_step", _STEP_NAME_BYTES)
        asked = Request(
            subjects=[_identity(request)],
            retry_chain=request,
            request_id=validate.request_id_of(request),
        )
        reply = await call_through_parents(self._shards, asked)
        return api.RetryChainResponse(chain=_show(reply.record))

    async def DeleteChain(self, request: api.DeleteChainRequest) -> api.DeleteChainResponse:
        chain = await self._call(
            request, False, delete_chain=Empty(), request_id=validate.request_id_of(request)
        )
        return api.DeleteChainResponse(chain=chain)

    async def ListChains(self, request: api.ListChainsRequest) -> api.ListChainsResponse:
        validate.check_enum(request.filter.state, "filter.state", api.ChainState)
        validate.check_key(request.filter.resource, "filter.resource")
        validate.check_key(request.filter.id_prefix, "filter.id_prefix")
        validate.check_key(request.filter.id, "filter.id")
        asked = ListRecords(queue=CHAINS, chains=request.filter)
        found, token, missing = await list_records(self._shards, asked, request, _show)
        return api.ListChainsResponse(
            chains=found, next_page_token=token, unreachable_shards=missing
        )

    async def _start_child(self, request: api.StartChainRequest, chain: api.Chain) -> api.Chain:
        """Whether the chain has ended goes by its parent's record, which also wakes the parent."""
        if request.notify.ListFields() or not request.id:
            raise Invalid("a child chain needs an id, and notifies nobody but its parent")
        validate.check_key(chain.id, "id")
        validate.check_key(chain.resource, "resource")
        asked = Request(subjects=[read_token(request.parent_lease_token)], start_child_chain=chain)
        reply = await self._shards.call(asked, repeatable=True)
        entry = FlowStep.FromString(reply.record)
        is_open = entry.state == TASK_STATE_PENDING
        chain.state = api.CHAIN_STATE_WAITING if is_open else api.CHAIN_STATE_FAILED
        chain.error = entry.error
        queue, group, key = names_of(asked.subjects[0][:-NONCE_BYTES])
        chain.notify.CopyFrom(api.TaskRef(queue=queue, group=group, key=key))
        chain.create_time.CopyFrom(entry.create_time)
        if reply.count:
            return chain
        try:
            found = await self._call(chain, True, get_chain=Empty())
        except NotFound:
            if entry.state == TASK_STATE_DONE:
                raise
            return chain
        if found.tenant and chain.tenant and found.tenant != chain.tenant:
            return chain
        if is_open and found.state not in (api.CHAIN_STATE_WAITING, api.CHAIN_STATE_RUNNING):
            found.state, found.error = api.CHAIN_STATE_RUNNING, ""
        return found

    async def _call(self, named: NamesChain, repeatable: bool, **operation: Any) -> api.Chain:
        request = Request(subjects=[_identity(named)], **operation)
        return _show((await self._shards.call(request, repeatable=repeatable)).record)


def _show(data: bytes) -> api.Chain:
    return mend_durations(api.Chain.FromString(data))


def _identity(named: NamesChain) -> bytes:
    if not named.id:
        raise InvalidField("id", "is required")
    validate.check_key(named.id, "id")
    validate.check_key(named.resource, "resource")
    return chain_identity(named.resource, named.id)


def _described(request: api.StartChainRequest, max_payloads: MaxPayloads) -> api.Chain:
    validate.check_count(len(request.steps), "the number of steps", 1, limits.MAX_CHAIN_STEPS)
    validate.check_headers(request.headers)
    validate.check_tenant(request.tenant)
    chain = api.Chain(
        tenant=request.tenant,
        id=request.id or new_key(validate.request_id_of(request)),
        resource=request.resource,
        headers=request.headers,
    )
    if request.notify.ListFields():
        try:
            validate.check_ref(request.notify)
        except Invalid as invalid:
            raise invalid.within("notify") from None
        ref = request.notify
        chain.notify.CopyFrom(api.TaskRef(queue=ref.queue, key=ref.key, group=ref.group))
    for index, step in enumerate(request.steps):
        step.name = step.name or str(index + 1)
        try:
            _check_step(step, chain)
            max_payloads.check(len(step.payload), step.queue)
        except Invalid as invalid:
            raise invalid.within("steps", index) from None
        chain.steps.add(**{field.name: value for field, value in step.ListFields()})
    size = sum(len(step.payload) for step in chain.steps)
    validate.check_size(size, "the sum of the steps' payloads", limits.MAX_CHAIN_BYTES)
    return chain


def _check_step(step: api.NewStep, chain: api.Chain) -> None:
    validate.check_key(step.name, "name", _STEP_NAME_BYTES)
    if any(step.name == earlier.name for earlier in chain.steps):
        raise Invalid(f"the name {quoted(step.name)} is used twice; each must be unique")
    validate.check_queue(step.queue)
    validate.check_delay(step.delay, "delay")
    if step.max_attempts < 0:
        raise InvalidField("max_attempts", f"is {step.max_attempts}; must be 0 (for ever) or more")
