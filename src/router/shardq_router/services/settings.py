"""AdminService's calls on queues' settings."""

from copy import deepcopy

from shardq.protocol.reasons import Reason
from shardq.v1 import admin_service_pb2 as api
from shardq_cluster.errors import InvalidField, Unreachable, WrongState
from shardq_cluster.format.records import home_of
from shardq_cluster.link.shard_client import ShardClient
from shardq_cluster.v1.link_pb2 import Request, SettingsList
from shardq_cluster.v1.records_pb2 import QueueSettings
from shardq_cluster.values.queue_settings import with_defaults
from shardq_router.reports.settings import count_erasures, list_settings
from shardq_router.requests import validate


class SettingsCalls:
    _shards: ShardClient

    async def UpdateQueue(self, request: api.UpdateQueueRequest) -> api.UpdateQueueResponse:
        validate.check_queue(request.queue.name, "queue.name")
        validate.check_size(request.ByteSize(), "the request")
        if request.max_erased < 0:
            raise InvalidField("max_erased", f"is {request.max_erased}; must be 0 or more")
        erasures = []
        if request.dry_run or request.HasField("max_erased"):
            trial = deepcopy(request)
            trial.dry_run = True
            settings, before = await self._update_at_home(trial)
            erasures = await count_erasures(self._shards, before, settings)
        if request.HasField("max_erased"):
            _refuse_beyond(request.max_erased, erasures)
        if not request.dry_run:
            [settings] = await self._update_at_home(request)
            await self._shards.ask_all(Request(install_settings=SettingsList(settings=[settings])))
        return api.UpdateQueueResponse(queue=with_defaults(settings.queue), erasures=erasures)

    async def ListSettings(self, request: api.ListSettingsRequest) -> api.ListSettingsResponse:
        return await list_settings(self._shards, request)

    async def _update_at_home(self, request: api.UpdateQueueRequest) -> list[QueueSettings]:
        change = Request(subjects=[home_of(request.queue.name)], update_queue=request)
        return list((await self._shards.call(change, repeatable=True)).settings)


def _refuse_beyond(most: int, erasures: list[api.Erasure]) -> None:
    summaries = " ".join(erasure.summary for erasure in erasures)
    if any(erasure.tasks > most for erasure in erasures):
        problem = f"{summaries} Nothing was changed, since max_erased is {most}."
        raise WrongState(problem, Reason.WOULD_ERASE)
    if any(erasure.unreachable_shards for erasure in erasures):
        raise Unreachable(f"{summaries} Nothing was changed.")
