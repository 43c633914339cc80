"""A reference to one task of a function, with its result typed."""

import math
import time
from collections.abc import AsyncIterator, Iterator
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Generic, TypeVar

from shardq._client.caller import Caller
from shardq._client.functions.signature import Signature
from shardq._client.outbox.within import Written
from shardq._client.producing import TaskFailed
from shardq._codec import decode
from shardq._model.output import OutputItem
from shardq._model.task import Task
from shardq._model.times import Span, positive_seconds, to_cluster_time
from shardq._transport.runtimes import finish
from shardq.errors import DeadlineExceeded, FailedPrecondition, NotFound
from shardq.limits import REMEMBERED_SECONDS
from shardq.protocol.reasons import Reason
from shardq.v1.task_service_pb2 import AwaitRequest, GetTaskRequest

if TYPE_CHECKING:
    from shardq._client.clients import AsyncClient, Client

R = TypeVar("R", covariant=True)

_RELAY_POLL_SECONDS = 0.05


class TaskHandle(Generic[R]):
    """Names a task by its queue, key and group. Each method has an `_async` twin.

    `outcome` says what the enqueue did, as `Enqueued.outcome` does. It is None for a handle that
    was made from a key, or in a transaction.
    """

    def __init__(
        self,
        client: "Client",
        signature: Signature,
        queue: str,
        key: str,
        group: str,
        outcome: str | None = None,
    ) -> None:
        self._client = client
        self._signature = signature
        self.queue = queue
        self.key = key
        self.group = group
        self.outcome = outcome

    def result(self, timeout: Span | None = None) -> R:
        """Wait for what the function returns. Raises TaskFailed or DeadlineExceeded."""
        ended = self._client.wait(self.queue, self.key, group=self.group, timeout=timeout)
        return self._result_of(ended)

    def stream(self, *, after: int = 0, timeout: Span | None = None) -> Iterator[OutputItem]:
        """Yield what the function emits until the task ends, as `Client.stream_output` does."""
        finish(self._await_arrival(self._client.caller, timeout))
        yield from self._client.stream_output(
            self.queue, self.key, group=self.group, after=after, timeout=timeout
        )

    def get(self) -> Task:
        """The task as it stands now."""
        return self._ready().get(self.queue, self.key, group=self.group)

    def cancel(self) -> Task:
        """If the task comes back "done", this was too late."""
        return self._ready().cancel(self.queue, self.key, group=self.group)

    def reschedule(self, *, delay: Span | None = None, due_time: datetime | None = None) -> Task:
        """Move a pending task either way (default: to now), or revive a dead or cancelled one."""
        return self._ready().reschedule(
            self.queue, self.key, group=self.group, delay=delay, due_time=due_time
        )

    def signal(self, data: object = None, *, name: str = "", error: str = "") -> Task:
        """As `Client.signal`: with a `name` for a workflow, and without for a parked task."""
        return self._ready().signal(
            self.queue, self.key, data, group=self.group, name=name, error=error
        )

    async def result_async(self, timeout: Span | None = None) -> R:
        client = self._client.async_twin()
        ended = await client.wait(self.queue, self.key, group=self.group, timeout=timeout)
        return self._result_of(ended)

    async def stream_async(
        self, *, after: int = 0, timeout: Span | None = None
    ) -> AsyncIterator[OutputItem]:
        client = self._client.async_twin()
        await self._await_arrival(client.caller, timeout)
        async for item in client.stream_output(
            self.queue, self.key, group=self.group, after=after, timeout=timeout
        ):
            yield item

    async def get_async(self) -> Task:
        client = await self._ready_async()
        return await client.get(self.queue, self.key, group=self.group)

    async def cancel_async(self) -> Task:
        client = await self._ready_async()
        return await client.cancel(self.queue, self.key, group=self.group)

    async def reschedule_async(
        self, *, delay: Span | None = None, due_time: datetime | None = None
    ) -> Task:
        client = await self._ready_async()
        return await client.reschedule(
            self.queue, self.key, group=self.group, delay=delay, due_time=due_time
        )

    async def signal_async(self, data: object = None, *, name: str = "", error: str = "") -> Task:
        client = await self._ready_async()
        return await client.signal(
            self.queue, self.key, data, group=self.group, name=name, error=error
        )

    def _ready(self) -> "Client":
        return self._client

    async def _ready_async(self) -> "AsyncClient":
        return self._client.async_twin()

    async def _await_arrival(self, caller: Caller, timeout: Span | None) -> None:
        """Only a task from the outbox may be on its way."""

    def _result_of(self, ended: Task) -> R:
        if ended.state != "done":
            raise TaskFailed(ended)
        result: R = decode(ended.raw_result, "the result", self._signature.result_decoder)
        return result

    def __repr__(self) -> str:
        group = f", group={self.group!r}" if self.group else ""
        return f"TaskHandle({self.queue!r}, key={self.key!r}{group})"


class OutboxHandle(TaskHandle[R]):
    """Of a task that was enqueued in a transaction, and exists only once it has been relayed.

    Until then it is not found, even if an earlier task has its key.
    """

    def __init__(self, client: "Client", signature: Signature, written: Written) -> None:
        super().__init__(client, signature, written.queue, written.key, written.group)
        # Empty once the call is known to have arrived.
        self._awaited_id = written.request_id
        self._tenant = written.tenant
        self._write_time = _cluster_time()

    def result(self, timeout: Span | None = None) -> R:
        return self._result_of(finish(self._wait(self._client.caller, timeout)))

    async def result_async(self, timeout: Span | None = None) -> R:
        return self._result_of(await self._wait(self._client.async_twin().caller, timeout))

    def _ready(self) -> "Client":
        finish(self._require_arrival(self._client.caller, self._client.caller.timeout))
        return self._client

    async def _ready_async(self) -> "AsyncClient":
        client = self._client.async_twin()
        await self._require_arrival(client.caller, client.caller.timeout)
        return client

    async def _require_arrival(self, caller: Caller, seconds: float) -> None:
        names = {"queue": self.queue, "key": self.key, "group": self.group}
        if self._tenant:
            found = (await caller.call(GetTaskRequest(**names), seconds)).task
            if found.tenant not in ("", self._tenant):
                raise self._key_is_taken()
        if not self._awaited_id:
            return
        try:
            await caller.call(GetTaskRequest(**names, after_request_id=self._awaited_id), seconds)
        except NotFound:
            if _cluster_time() - self._write_time < timedelta(seconds=REMEMBERED_SECONDS):
                raise
            # The cluster may have forgotten the id by now, so the task's own times must tell.
            ended = Task((await caller.call(GetTaskRequest(**names), seconds)).task).finish_time
            if ended and ended < self._write_time:
                raise
        self._awaited_id = ""

    def _key_is_taken(self) -> FailedPrecondition:
        """Only the relay hears that the cluster refuses the call."""
        error = FailedPrecondition(
            f"another tenant's task in {self.queue} has the key {self.key!r}; "
            "put the tenant into the key"
        )
        error.reason = Reason.KEY_OF_OTHER_TENANT
        return error

    async def _await_arrival(self, caller: Caller, timeout: Span | None) -> None:
        await self._wait(caller, timeout, GetTaskRequest)

    async def _wait(
        self,
        caller: Caller,
        timeout: Span | None,
        kind: type[AwaitRequest | GetTaskRequest] = AwaitRequest,
    ) -> Task:
        """After a rollback the task never comes, so without a `timeout` the client's applies."""
        seconds = math.inf if timeout is None else positive_seconds(timeout, "timeout")
        patience = caller.timeout if timeout is None else seconds
        request = kind(queue=self.queue, key=self.key, group=self.group)
        began = time.monotonic()
        while (waited := time.monotonic() - began) < patience:
            try:
                await self._require_arrival(caller, seconds - waited)
                return Task((await caller.call(request, seconds - waited)).task)
            except NotFound:
                await caller.runtime.sleep(_RELAY_POLL_SECONDS)
            except DeadlineExceeded as error:
                # The time may have run out before the router could say that there is no such task.
                raise DeadlineExceeded(
                    f"task {self.key!r} in {self.queue} has not finished within {patience:g} s; "
                    "has its transaction committed, and do a relay and a worker run?"
                ) from error
        raise DeadlineExceeded(
            f"task {self.key!r} in {self.queue} has not come from the outbox within "
            f"{patience:g} s; has its transaction committed, and does a relay run? "
            "`shardq outbox status` shows whether the call is held or refused"
        )


def _cluster_time() -> datetime:
    return to_cluster_time(datetime.now(UTC), "now")
