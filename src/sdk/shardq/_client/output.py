"""Following a task's output."""

import math
import time
from collections.abc import AsyncGenerator

from shardq._client.base import Base
from shardq._client.faces import iteration
from shardq._model.messages import build
from shardq._model.output import OutputItem
from shardq._model.times import Span, positive_seconds
from shardq.errors import DeadlineExceeded
from shardq.v1.task_service_pb2 import ReadOutputRequest

# Less than proxies let a request be silent.
_POLL_SECONDS = 20
# For the answer to a poll that has waited until the time-out.
_ANSWER_SECONDS = 2


class Output(Base):
    @iteration
    async def stream_output(
        self,
        queue: str,
        key: str,
        *,
        group: str = "",
        after: int = 0,
        follow: bool = True,
        timeout: Span | None = None,
    ) -> AsyncGenerator[OutputItem, None]:
        """Yield what a task's handler emits, until the task is done, dead or cancelled.

        To resume, give the last item's `number` as `after`. Without `follow`, it ends with what is
        stored now. `timeout` bounds the wait for each item; by default it waits for ever.
        """
        usual = math.inf if follow else self.caller.timeout
        patience = usual if timeout is None else positive_seconds(timeout, "timeout")
        request = build(ReadOutputRequest, queue=queue, key=key, group=group, after=after)
        deadline = time.monotonic() + patience
        while (left := deadline - time.monotonic()) > 0:
            if follow:
                request.wait.FromMilliseconds(math.ceil(min(left, _POLL_SECONDS) * 1000))
            page = await self.caller.call(request, left + _ANSWER_SECONDS)
            for item in page.items:
                yield OutputItem(item.number, item.attempt, item.delivery, item.value)
            if page.ended or not (follow or page.next_after < page.last_number):
                return
            request.after, request.output_id = page.next_after, page.output_id
            if page.items:
                deadline = time.monotonic() + patience
        raise DeadlineExceeded(f"task {key!r} in {queue} has emitted nothing for {patience:g} s")
