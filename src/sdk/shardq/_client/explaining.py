"""Asking why tasks are not running."""

from shardq._client.base import Base
from shardq._client.faces import operation
from shardq._model.explanation import Explanation, explanation_from
from shardq._model.messages import build
from shardq.v1.admin_service_pb2 import ExplainQueueRequest
from shardq.v1.task_service_pb2 import ExplainTaskRequest


class Explaining(Base):
    @operation
    async def explain(self, queue: str, key: str, *, group: str = "") -> Explanation:
        """Say why a task is not running, and what would let it. Raises NotFound as `get` does."""
        answer = await self.caller.call(
            build(ExplainTaskRequest, queue=queue, key=key, group=group)
        )
        return explanation_from(answer.explanation, list(answer.unreachable_shards))

    @operation
    async def explain_queue(self, name: str) -> list[Explanation]:
        """Explain the due and the parked tasks that have waited longest: one for each cause."""
        answer = await self.caller.call(build(ExplainQueueRequest, name=name))
        missing = list(answer.unreachable_shards)
        return [explanation_from(each, missing) for each in answer.explanations]
