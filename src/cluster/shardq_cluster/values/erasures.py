"""Which changes to a queue's settings erase stored tasks sooner, and how to say so."""

from datetime import timedelta

from shardq.protocol.durations import exact_span
from shardq.protocol.settings import ERASING, OFF_AT_ZERO
from shardq.v1.admin_service_pb2 import Erasure, Queue
from shardq_cluster.format.times import micros
from shardq_cluster.values.queue_settings import with_defaults
from shardq_cluster.values.words import counted

_VICTIMS = {"retention": "done or cancelled task", "dead_retention": "dead task"}


def shortened(before: Queue, after: Queue) -> dict[str, int]:
    """The new length of each setting that then erases sooner."""
    old, new = _lengths(before), _lengths(after)
    return {name: length for name, length in new.items() if name not in old or length < old[name]}


def _lengths(chosen: Queue) -> dict[str, int]:
    """Of the settings that are on."""
    fields = with_defaults(chosen).ListFields()
    lengths = {field.name: micros(value) for field, value in fields if field.name in ERASING}
    return {name: length for name, length in lengths.items() if length or name not in OFF_AT_ZERO}


def summary_of(erasure: Erasure, queue: str, length: int) -> str:
    span = exact_span(timedelta(microseconds=length))
    tasks = counted(erasure.tasks, _VICTIMS.get(erasure.setting, "task"))
    if erasure.setting not in _VICTIMS:
        effect = f"deletes {queue} with its {tasks} once it has had no consumer for that long"
    elif erasure.at_once >= erasure.tasks:
        effect = f"erases {tasks} of {queue} at once"
    elif erasure.at_once:
        effect = f"erases {tasks} of {queue} within that time, {erasure.at_once:,} of them at once"
    else:
        effect = f"erases {tasks} of {queue} within that time"
    sentence = f"Setting the {erasure.setting.replace('_', ' ')} to {span} {effect}."
    if missing := ", ".join(erasure.unreachable_shards):
        sentence += f" There may be more where no count could be made: on shard {missing}."
    return sentence
