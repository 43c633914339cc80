"""Starting, watching and repairing chains."""

from collections import Counter
from collections.abc import AsyncGenerator, Iterable, Mapping

from google.protobuf.message import Message

from shardq._client.base import Base
from shardq._client.child_chains import default_id, require_same_payloads
from shardq._client.faces import iteration, operation
from shardq._client.producing import Enqueued
from shardq._model import propagation, tracing
from shardq._model.chain import Chain, ChainFailed, ChainState, Step, TaskRef
from shardq._model.messages import build, to_record
from shardq._model.new_task import new_key
from shardq._model.outcomes import Park
from shardq._model.task import Task
from shardq._model.times import Span
from shardq.errors import InvalidArgument
from shardq.v1 import chain_service_pb2 as api

# A child that someone else started notifies them and not us, so a parent also looks for itself.
_SECONDS_BETWEEN_LOOKS = 30


class Chains(Base):
    @operation
    async def start_chain(
        self,
        steps: Iterable[Step],
        *,
        id: str = "",
        resource: str = "",
        notify: Task | Enqueued | TaskRef | None = None,
        headers: Mapping[str, str] | None = None,
        tenant: str | None = None,
    ) -> Chain:
        """Run steps one after another. A repeated `id` starts nothing and returns that chain.

        Chains on one `resource` run one at a time. `notify` is signalled when the chain ends.
        """
        request = _start_request(steps, id or new_key(), resource, notify, headers, tenant)
        return to_record(Chain, await self._start_chain(request))

    @operation
    async def run_child_chain(
        self, parent: Task, steps: Iterable[Step], *, id: str = "", resource: str = ""
    ) -> Chain:
        """In a handler: start a chain, once, and resume `parent` when it ends.

        While the chain runs this raises Park, so the handler stops here and holds no worker. It
        is then called again from the top, and this returns the chain or raises ChainFailed.
        The default `id` derives from the parent's run, the steps' names, and how many calls with
        those names came before this one. The steps have the parent's tenant. The child is
        cancelled and revived with its parent.
        """
        if resource and resource == parent.chain.resource:
            raise InvalidArgument(
                f"the parent's chain holds the resource {resource!r}, "
                "so a child on it would wait for ever"
            )
        if not parent.message.lease_token:
            raise InvalidArgument("the parent must be the task that the handler was given")
        request = _start_request(steps, id, resource, None, None, parent.tenant)
        request.parent_lease_token = parent.message.lease_token
        if id:
            found = await self._start_chain(request)
        else:
            with default_id(request, parent):
                found = await self._start_chain(request)
            require_same_payloads(request, found)
        chain = to_record(Chain, found)
        if chain.state in ("waiting", "running"):
            is_ours = found.notify == api.TaskRef(
                queue=parent.queue, key=parent.key, group=parent.group
            )
            raise Park(timeout=None if is_ours else _SECONDS_BETWEEN_LOOKS)
        if chain.state != "done":
            raise ChainFailed(chain)
        return chain

    @operation
    async def get_chain(self, id: str, *, resource: str = "") -> Chain:
        """Read a chain, or raise NotFound."""
        return await self._chain(build(api.GetChainRequest, id=id, resource=resource))

    @operation
    async def wait_chain(
        self, id: str, *, resource: str = "", timeout: Span | None = None
    ) -> Chain:
        """Return a chain once it is done, failed or aborted. By default this waits for ever."""
        request = build(api.AwaitChainRequest, id=id, resource=resource)
        return to_record(Chain, (await self.caller.wait(request, timeout)).chain)

    @operation
    async def abort_chain(
        self, id: str, *, resource: str = "", expect: Chain | None = None
    ) -> Chain:
        """Cancel the present step, run no more, and free the resource.

        With `expect`, a chain that has ended or started again since raises FailedPrecondition.
        """
        revision = expect.revision if expect else None
        return await self._chain(
            build(api.AbortChainRequest, id=id, resource=resource, expect_revision=revision)
        )

    @operation
    async def retry_chain(
        self,
        id: str,
        *,
        resource: str = "",
        from_step: str = "",
        only_step: bool = False,
        expect: Chain | None = None,
    ) -> Chain:
        """Run a chain again from a step (default: the one at which it stopped).

        Steps that are not done follow, also after an abort. `expect`: see `abort_chain`.
        """
        return await self._chain(
            build(
                api.RetryChainRequest,
                id=id,
                resource=resource,
                from_step=from_step,
                only_step=only_step,
                expect_revision=expect.revision if expect else None,
            )
        )

    @operation
    async def delete_chain(self, id: str, *, resource: str = "") -> Chain:
        """Erase a chain that has ended, with its steps' tasks. Returns it as it was."""
        return await self._chain(build(api.DeleteChainRequest, id=id, resource=resource))

    @iteration
    async def list_chains(
        self,
        *,
        state: ChainState | None = None,
        resource: str | None = None,
        id_prefix: str = "",
        tenant: str | None = None,
    ) -> AsyncGenerator[Chain, None]:
        """Yield chains, newest first, without payloads and results."""
        wanted = build(
            api.ChainFilter, state=state, resource=resource, id_prefix=id_prefix, tenant=tenant
        )
        async for page in self.caller.pages(api.ListChainsRequest(filter=wanted)):
            for chain in page.chains:
                yield to_record(Chain, chain)

    async def _start_chain(self, request: api.StartChainRequest) -> api.Chain:
        propagation.stamp(self.caller.propagated, (request,))
        with tracing.sending("start_chain", "", (request,)):
            chain: api.Chain = (await self.caller.call(request)).chain
        return chain

    async def _chain(self, request: Message) -> Chain:
        return to_record(Chain, (await self.caller.call(request)).chain)


def _start_request(
    steps: Iterable[Step],
    id: str,
    resource: str,
    notify: Task | Enqueued | TaskRef | None,
    headers: Mapping[str, str] | None,
    tenant: str | None,
) -> api.StartChainRequest:
    request = build(
        api.StartChainRequest,
        id=id,
        resource=resource,
        steps=[step.message for step in steps],
        notify=notify and api.TaskRef(queue=notify.queue, key=notify.key, group=notify.group),
        headers=headers,
        tenant=tenant,
    )
    uses: Counter[str] = Counter()
    for step in request.steps:
        if not step.name:
            uses[step.queue] += 1
            step.name = step.queue if uses[step.queue] == 1 else f"{step.queue}#{uses[step.queue]}"
    return request
