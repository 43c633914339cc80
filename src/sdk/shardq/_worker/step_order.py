"""The order of a chain's steps. A delivery has their results in a map, which has no order."""

from shardq import errors
from shardq._client import Client
from shardq._task import StepOrder
from shardq._worker.log import log
from shardq.v1.chain_service_pb2 import GetChainRequest
from shardq.v1.task_pb2 import ChainContext

_LOOKUP_SECONDS = 5


def step_order_from(client: Client) -> StepOrder:
    """Reads the chain, and only when a handler iterates over the results."""

    def step_names(chain: ChainContext) -> list[str]:
        request = GetChainRequest(id=chain.id, resource=chain.resource)
        try:
            return [step.name for step in client.rpc(request, timeout=_LOOKUP_SECONDS).chain.steps]
        except (errors.PermissionDenied, errors.NotFound) as error:
            log.warning("the results of chain %r are in the order of names: %s", chain.id, error)
            return []

    return step_names
