"""The handler that turns a task into a request, and the response into its outcome."""

import asyncio
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from aiohttp import ThreadedResolver
from aiohttp.abc import AbstractResolver
from yarl import URL

from shardq._consumer.log import log
from shardq._model.outcomes import Fail, Outcome
from shardq._model.task import Task
from shardq._push.destinations import Destination, Pattern, Refused, allowed_destination
from shardq._push.requests import request_headers
from shardq._push.responses import completion, failure
from shardq._push.sending import Sender
from shardq._push.signing import Signer
from shardq._worker.worker import Worker
from shardq.limits import MAX_PAYLOAD_BYTES

# What receivers answer to a signature that they cannot verify.
_BAD_SIGNATURE = (400, 401, 403)


class Pusher:
    def __init__(
        self,
        to: URL | Sequence[Pattern],
        signer: Signer,
        *,
        concurrency: int,
        timeout: float,
        resolver: AbstractResolver | None = None,
    ) -> None:
        """`to` is the URL of every task, or the patterns that a task's own must match."""
        self._to = to
        self._signer = signer
        self._concurrency = concurrency
        self._timeout = timeout
        self._resolver = resolver
        self._has_explained_keys = False

    def attach(self, worker: Worker, queue: str) -> None:
        worker.handler(queue, concurrency=self._concurrency)(self.push)
        # An endpoint that hangs would otherwise pause the pusher while its task runs alone.
        worker.registry.handlers[-1].isolates_suspects = False
        worker.on_start(self._open)
        worker.on_stop(self._close)

    async def push(self, task: Task[bytes]) -> Outcome:
        message, body = task.message, task.payload
        own = {name.lower(): value for name, value in sorted(message.headers.items())}
        try:
            to = self._destination(own.get("url"))
            headers = request_headers(message, own)
            headers |= self._signer.headers(task.id, message.tenant, body, time.time())
            limit = message.max_payload or MAX_PAYLOAD_BYTES
            response = await self._sender.post(to, headers, body, limit)
        except Refused as refusal:
            return Fail(str(refusal))
        if response.is_success:
            if why := "it is over max_payload" if response.is_too_long else response.problem:
                log.warning(
                    "task %r in %s is done; its result is cut: %s", task.key, task.queue, why
                )
            return completion(response)
        if response.status in _BAD_SIGNATURE and self._signer.uses_key_of(message.tenant):
            self._explain_keys()
        secrets = self._signer.secrets_of(message.tenant)
        if to.url.password:
            secrets.append(to.url.password.encode())
        return failure(response, str(to.url.origin()), secrets, time.time())

    def _explain_keys(self) -> None:
        if not self._has_explained_keys:
            self._has_explained_keys = True
            log.warning(
                "a receiver refused a request that was signed with its tenant's own key; "
                "if your receivers verify with SHARDQ_PUSH_SECRET itself, add --shared-secret"
            )

    def _destination(self, own_url: str | None) -> Destination:
        if isinstance(self._to, URL):
            return Destination(self._to, is_trusted=True)
        return allowed_destination(own_url, self._to)

    async def _open(self) -> None:
        # Look-ups block a thread each. With the default handful, one slow name server would
        # hold up every other host.
        lookups = ThreadPoolExecutor(self._concurrency, "shardq: look-up")
        asyncio.get_running_loop().set_default_executor(lookups)
        self._sender = Sender(self._timeout, self._resolver or ThreadedResolver())

    async def _close(self) -> None:
        await self._sender.close()
