"""A task as `shardq tasks --json` prints it, read as one to enqueue."""

import base64
import json
from contextlib import suppress
from time import time_ns

from shardq.v1.task_pb2 import NewTask, Task
from shardq_cli.json_text import Member

_SET_BY_THE_CLUSTER = {*Task.DESCRIPTOR.fields_by_name} - {*NewTask.DESCRIPTOR.fields_by_name}
_NULL = Member(None, "null")
# Fields that tie a task to what a copy would not have.
_TIES = {
    "flow": "it is a workflow under way, and a copy would run its steps again",
    "parent": "it is a step of a workflow, which would not hear of a copy",
    "chain": "it is a step of a chain, which would not hear of a copy",
    "signal": "a signal has woken it, and a copy would lack that signal",
}
_FEWEST_MARKS = 10
_MOST_GROUPS = 1_000_000


def is_listed(members: dict[str, Member]) -> bool:
    """A user's own data may well have an id and a state, and a filter may have dropped some."""
    return len(members.keys() & _SET_BY_THE_CLUSTER) >= _FEWEST_MARKS


def to_copy(members: dict[str, Member]) -> dict[str, Member]:
    """The fields to enqueue. Raises ValueError if a copy would not stand for the task."""
    for name, why in _TIES.items():
        if members.get(name, _NULL).value is not None:
            raise ValueError(why)
    if (state := members.get("state")) and state.value != "pending":
        raise ValueError(
            f'its state is {state.source:.20}, and only "pending" is copied; list with --state '
            "pending, or delete the field to run the task anew"
        )
    fields = {
        name: member
        for name, member in members.items()
        if name.removesuffix("_base64") not in _SET_BY_THE_CLUSTER
    }
    shown, exact = fields.get("payload", _NULL), fields.get("payload_base64", _NULL)
    if shown.value is None and exact.value is None:
        raise ValueError("it was listed without its payload; list it with --payloads")
    if shown.value is not None and exact.value is not None:
        # The JSON counts if someone has edited it.
        del fields["payload" if _spells(exact.value, shown.value) else "payload_base64"]
    return fields


def _spells(encoded: str, value: object) -> bool:
    with suppress(ValueError, TypeError):
        stored = json.loads(base64.b64decode(encoded))
        return json.dumps(stored, sort_keys=True) == json.dumps(value, sort_keys=True)
    return False


class GroupTimes:
    """A listing has a group's tasks in their order, and its head may be due later than the rest,
    as when it backs off. Copies go by their due times, so none may be due before the last."""

    def __init__(self) -> None:
        # Only times that have yet to come, in nanoseconds.
        self._latest: dict[tuple[str, str], int] = {}

    def keep_order(self, task: NewTask) -> None:
        if not (task.group and task.HasField("due_time")):
            return
        group = task.queue, task.group
        due = max(task.due_time.ToNanoseconds(), self._latest.get(group, 0))
        task.due_time.FromNanoseconds(due)
        if due > time_ns():
            if group not in self._latest and len(self._latest) >= _MOST_GROUPS:
                raise ValueError(f"over {_MOST_GROUPS:,} groups are due later; copy them in parts")
            self._latest[group] = due
