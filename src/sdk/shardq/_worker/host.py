"""What a running task can ask of the worker."""

from collections.abc import Callable

from shardq import errors
from shardq._client import Client
from shardq._task import Task
from shardq._worker.log import log
from shardq.v1.chain_service_pb2 import GetChainRequest
from shardq.v1.task_pb2 import ChainContext

_LOOKUP_SECONDS = 5


class WorkerHost:
    def __init__(self, client: Client, on_progress: Callable[[Task], None]) -> None:
        self._client = client
        self._on_progress = on_progress

    def on_progress(self, task: Task) -> None:
        self._on_progress(task)

    def step_names(self, chain: ChainContext) -> list[str]:
        """A delivery has the results in a map, which has no order, so this reads the chain."""
        request = GetChainRequest(id=chain.id, resource=chain.resource)
        try:
            found = self._client.rpc(request, timeout=_LOOKUP_SECONDS).chain
        except (errors.PermissionDenied, errors.NotFound) as error:
            log.warning("the results of chain %r are in the order of names: %s", chain.id, error)
            return []
        return [step.name for step in found.steps]
