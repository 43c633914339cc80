"""The difference between a file and the cluster, and the requests that remove it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from google.protobuf.field_mask_pb2 import FieldMask
from google.protobuf.message import Message

from shardq._client.caller import Caller
from shardq._client.settings.reading import SettingsFile
from shardq._client.settings.subjects import (
    PAUSES,
    Subject,
    Values,
    message_of,
    schedule_of,
    significant,
)
from shardq._client.settings.writing import dotted, value_text
from shardq.errors import InvalidArgument
from shardq.v1 import admin_service_pb2 as api


@dataclass(frozen=True)
class SettingChange:
    # The heading of its table in the file, such as queues."mail.send".
    table: str
    setting: str
    # As the file would have them. None: not set.
    before: str | None
    after: str | None


@dataclass(frozen=True)
class Difference:
    subject: Subject
    before: Values
    after: Values

    @property
    def paths(self) -> list[str]:
        before, after = self.before, self.after
        return [path for path in after | before if before.get(path) != after.get(path)]

    def changes(self) -> Iterator[SettingChange]:
        for path in self.paths:
            before, after = (
                value_text(path, values[path]) if path in values else None
                for values in (self.before, self.after)
            )
            yield SettingChange(dotted(self.subject.keys), path, before, after)

    async def remove(self, caller: Caller) -> None:
        """Give the cluster the values in `after`."""
        for request in self._requests():
            await caller.call(request)

    def _requests(self) -> list[Message]:
        name = self.subject.name
        if self.subject.kind != "schedule":
            return [self._update()]
        if not self.after:
            return [api.DeleteScheduleRequest(name=name)]
        requests: list[Message] = [self._update()] if self.paths != ["paused"] else []
        if "paused" in self.paths:
            pause = (
                api.PauseScheduleRequest if "paused" in self.after else api.ResumeScheduleRequest
            )
            requests.append(pause(name=name))
        return requests

    def trial(self, max_payloads: Mapping[str, int]) -> Message:
        """A request that changes nothing, but is refused if the real one would be.

        `max_payloads` are those that the same file changes, which the cluster does not have yet.
        """
        request = self._update()
        if self.subject.kind == "schedule" and not self.after:
            # It takes the same right to replace a schedule as to delete it.
            stand_in = {"queue": self.before["queue"], "cron": "@daily"}
            request.schedule.CopyFrom(schedule_of(self.subject.name, stand_in))
        elif limit := max_payloads.get(self.after.get("queue", "")):
            if (size := len(request.schedule.task.payload)) > limit:
                raise InvalidArgument(f"payload is {size} bytes, over the max_payload of {limit}")
            request.schedule.task.payload = b""
        request.dry_run = True
        return request  # type: ignore[no-any-return]

    def _update(self) -> Any:
        _, name, tenant = self.subject
        if self.subject.kind == "schedule":
            return api.PutScheduleRequest(schedule=schedule_of(name, self.after))
        # A breaker is replaced whole, since naming one of its options would switch it on.
        paths = {re.sub(r"(?<=breaker)\..*", "", path) for path in self.paths}
        mask = FieldMask(paths=sorted(paths))
        if tenant:
            limits = message_of(api.TenantLimits, self.after)
            return api.UpdateTenantRequest(
                queue=name, tenant=tenant, limits=limits, update_mask=mask
            )
        queue = message_of(api.Queue, self.after)
        queue.name = name
        return api.UpdateQueueRequest(queue=queue, update_mask=mask)


def differences(
    file: SettingsFile, present: Mapping[Subject, Values], prune: Sequence[str]
) -> list[Difference]:
    found = []
    for subject in sorted({*file.wanted, *present}):
        if subject not in file.wanted and not _is_reset(subject, file, present, prune):
            continue
        before, wanted = present.get(subject, {}), file.wanted.get(subject, {})
        pauses = {path: before[path] for path in PAUSES if path in before}
        is_deleted = subject.kind == "schedule" and not wanted
        after = {} if is_deleted else significant(subject.kind, pauses | wanted)
        if after != before:
            found.append(Difference(subject, before, after))
    return found


def _is_reset(
    subject: Subject, file: SettingsFile, present: Mapping[Subject, Values], prune: Sequence[str]
) -> bool:
    """For one that the file does not list."""
    owner = subject._replace(tenant="")
    if owner in file.wanted:
        return subject.name not in file.keeps_other_tenants
    # A temporary queue belongs to a running process, and would stay for ever without its expiry.
    return matches(subject.name, prune) and "idle_expiry" not in present.get(owner, {})


def matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
