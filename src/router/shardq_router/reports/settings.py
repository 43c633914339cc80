"""The settings that were chosen, and what a change to them would erase."""

from shardq.v1 import admin_service_pb2 as api
from shardq_cluster.format.records import settings_name
from shardq_cluster.link.shard_client import ShardClient
from shardq_cluster.v1.link_pb2 import ReadSettings, Request, SettingsList
from shardq_cluster.v1.records_pb2 import QueueSettings
from shardq_cluster.values.erasures import shortened, summary_of
from shardq_cluster.values.time_fields import mend_durations
from shardq_router.reports.paging import (
    ask_for_counts,
    ask_some,
    first_page,
    page_size,
    read_page_token,
)


async def count_erasures(
    shards: ShardClient, before: QueueSettings, after: QueueSettings
) -> list[api.Erasure]:
    if not (lengths := shortened(before.queue, after.queue)):
        return []
    asked = Request(count_erasures=SettingsList(settings=[before, after]))
    replies, missing = await ask_for_counts(shards, asked)
    erasures = []
    for setting, length in lengths.items():
        parts = [part for reply in replies for part in reply.erasures if part.setting == setting]
        erasure = api.Erasure(
            setting=setting,
            tasks=sum(part.tasks for part in parts),
            at_once=sum(part.at_once for part in parts),
            unreachable_shards=missing,
        )
        if erasure.tasks or missing:
            erasure.summary = summary_of(erasure, after.queue.name, length)
            erasures.append(erasure)
    return erasures


async def list_settings(
    shards: ShardClient, request: api.ListSettingsRequest
) -> api.ListSettingsResponse:
    size = page_size(request.page_size)
    after = read_page_token(request.page_token).decode(errors="replace")
    found: list[tuple[bytes, api.ChosenSettings]] = []
    while True:
        replies, missing = await ask_some(shards, Request(read_settings=ReadSettings(after=after)))
        if not (copies := [reply.settings for reply in replies if reply.settings]):
            break
        # Each shard has answered for all names up to its last.
        after = min(settings_name(each[-1]) for each in copies)
        by_version = sorted((it for each in copies for it in each), key=lambda it: it.version)
        latest = {settings_name(settings): settings for settings in by_version}
        found += [
            (name.encode(), _shown(settings))
            for name, settings in sorted(latest.items())
            if name <= after and _has_choices(settings)
        ]
        if len(found) > size:
            break
    fitting, token = first_page(found, b"", size)
    return api.ListSettingsResponse(
        settings=fitting, next_page_token=token, unreachable_shards=missing
    )


def _has_choices(settings: QueueSettings) -> bool:
    return len(settings.queue.ListFields()) > 1 or bool(settings.tenant_limits.ListFields())


def _shown(settings: QueueSettings) -> api.ChosenSettings:
    overrides = settings.tenant_limits if settings.tenant else None
    shown = api.ChosenSettings(queue=settings.queue, tenant=settings.tenant, overrides=overrides)
    return mend_durations(shown)
