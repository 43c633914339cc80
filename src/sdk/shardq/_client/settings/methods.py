"""The client's methods for a file of settings."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from shardq import errors
from shardq._client.base import Base
from shardq._client.caller import Caller
from shardq._client.faces import operation
from shardq._client.queues import Erasure
from shardq._client.settings.changes import Difference, SettingChange, differences, matches
from shardq._client.settings.reading import SettingsFile, refusal
from shardq._client.settings.subjects import Subject, Values, values_of
from shardq._client.settings.writing import dotted, file_text
from shardq._model.messages import to_record
from shardq.limits import MAX_PAYLOAD_BYTES
from shardq.protocol.reasons import Reason
from shardq.v1 import admin_service_pb2 as api


@dataclass(frozen=True)
class SettingsPlan:
    """What it takes to make the cluster agree with a file."""

    changes: list[SettingChange]
    # The stored tasks that shorter retentions and idle expiries would erase.
    erasures: list[Erasure]
    # Why the token may not make some of the changes. Those were neither checked nor counted.
    denied: list[str]
    differences: list[Difference] = field(repr=False)


class Settings(Base):
    @operation
    async def plan_settings(
        self, file: str | os.PathLike[str] | BinaryIO, *, prune: str | Sequence[str] = ()
    ) -> SettingsPlan:
        """Compare a TOML file with the cluster, and check all of it. This changes nothing.

        With `prune`, patterns such as "mail.*", the plan also resets the matching queues and
        deletes the matching schedules that the file does not list.
        """
        data = Path(file).read_bytes() if isinstance(file, str | os.PathLike) else file.read()
        settings, patterns = SettingsFile(data), [prune] if isinstance(prune, str) else prune
        if settings.problems:
            raise refusal(settings.problems)

        def is_concerned(schedule: str) -> bool:
            return Subject("schedules", schedule) in settings.wanted or matches(schedule, patterns)

        found = differences(settings, await _present(self.caller, is_concerned), patterns)
        plan = SettingsPlan([it for each in found for it in each.changes()], [], [], found)
        max_payloads = {
            each.subject.name: each.after.get("max_payload", MAX_PAYLOAD_BYTES)
            for each in found
            if "max_payload" in each.paths
        }
        problems = []
        for difference in found:
            table = dotted(difference.subject.keys)
            try:
                answer = await self.caller.call(difference.trial(max_payloads))
            except errors.InvalidArgument as error:
                problems.append(f"{table}: {error}")
            except errors.PermissionDenied as error:
                plan.denied.append(f"{table}: {error}")
            else:
                erasures = getattr(answer, "erasures", ())
                plan.erasures.extend(to_record(Erasure, each) for each in erasures)
        if problems:
            raise refusal(problems)
        return plan

    @operation
    async def apply_settings(self, plan: SettingsPlan, *, may_erase: bool = False) -> None:
        """Make the changes of `plan_settings`. A plan that has erasures needs `may_erase`."""
        if plan.denied:
            raise errors.PermissionDenied("\n  ".join(["Nothing was changed.", *plan.denied]))
        if plan.erasures and not may_erase:
            summaries = " ".join(erasure.summary for erasure in plan.erasures)
            refused = errors.FailedPrecondition(f"{summaries} To go ahead, pass may_erase=True.")
            refused.reason = Reason.WOULD_ERASE
            raise refused
        for number, difference in enumerate(plan.differences):
            try:
                await difference.remove(self.caller)
            except errors.Error as error:
                made = f"{number} of {len(plan.differences)} tables were applied before it"
                table = dotted(difference.subject.keys)
                error.args = (f"{table}: {error}. {made}; apply the file again for the rest.",)
                raise

    @operation
    async def export_settings(self) -> str:
        """The settings that someone has chosen, as the text of a file for `plan_settings`."""
        return file_text(await _present(self.caller, lambda _: True))


async def chosen_settings(caller: Caller) -> dict[Subject, Values]:
    """Of queues and tenants. Raises Unavailable if a shard is down, which may have later ones."""
    present: dict[Subject, Values] = {}
    async for page in caller.pages(api.ListSettingsRequest()):
        for each in page.settings:
            values = values_of(each.overrides if each.tenant else each.queue)
            present[Subject("queues", each.queue.name, each.tenant)] = values
    return present


async def _present(caller: Caller, is_concerned: Callable[[str], bool]) -> dict[Subject, Values]:
    present = await chosen_settings(caller)
    async for page in caller.pages(api.ListSchedulesRequest()):
        for name in filter(is_concerned, [schedule.name for schedule in page.schedules]):
            # A listing has no payloads.
            with suppress(errors.NotFound):
                found = await caller.call(api.GetScheduleRequest(name=name))
                present[Subject("schedules", name)] = values_of(found.schedule)
    return present
