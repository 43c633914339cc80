"""Reads requests. Protobuf refuses a whole message over one string that is not UTF-8, which
would let one bad error text fail a batch of settlements."""

import gc
from functools import cache
from typing import TypeVar

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.descriptor import Descriptor, FileDescriptor
from google.protobuf.message import DecodeError, Message

from shardq._messages import is_repeated
from shardq_cluster.errors import Invalid

M = TypeVar("M", bound=Message)

# Mending these would name another task, so they become something that validation refuses.
_NAMES = {"queue", "queues", "key", "group", "id", "resource", "name", "topic", "tenant"}

_twins = descriptor_pool.DescriptorPool()

_COLLECT_AFTER_BYTES = 32 << 20
_uncollected = 0


def _count_garbage(size: int) -> None:
    """A failed call leaves its request in a cycle, by way of the traceback. The collector counts
    objects, not bytes, so by itself it would let gigabytes of those pile up."""
    global _uncollected
    _uncollected += size
    if _uncollected > _COLLECT_AFTER_BYTES:
        _uncollected = 0
        gc.collect()


def decode(kind: type[M], data: bytes) -> M:
    """Without unknown fields, which no limit counts, and which could nest too deep for a link."""
    _count_garbage(len(data))
    request = _parse(kind, data)
    conditions = getattr(request, "filter", None)
    size = conditions and conditions.ByteSize()
    request.DiscardUnknownFields()
    if conditions and conditions.ByteSize() != size:
        # Ignoring a newer client's condition would select more than it meant.
        raise Invalid("the filter has a field that this version of shardq does not know")
    return request


def _parse(kind: type[M], data: bytes) -> M:
    try:
        return kind.FromString(data)
    except DecodeError:
        pass
    try:
        _add_twin(kind.DESCRIPTOR.file)
        twin = _twins.FindMessageTypeByName(kind.DESCRIPTOR.full_name)
        loose = message_factory.GetMessageClass(twin).FromString(data)
        _repair(loose, kind.DESCRIPTOR)  # type: ignore[arg-type]
        return kind.FromString(loose.SerializeToString())
    except DecodeError:
        raise Invalid(f"the request is not a valid {kind.DESCRIPTOR.name}") from None


@cache
def _add_twin(file: FileDescriptor) -> None:
    """The same messages, with bytes in place of strings and lists in place of maps."""
    for dependency in file.dependencies:
        _add_twin(dependency)
    twin = descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb)
    messages = list(twin.message_type)
    for message in messages:
        messages += message.nested_type
        message.options.ClearField("map_entry")
        for field in message.field:
            if field.type == field.TYPE_STRING:
                field.type = field.TYPE_BYTES
    _twins.Add(twin)


def _repair(loose: Message, real: Descriptor) -> None:
    for twin_field, value in loose.ListFields():
        field = real.fields_by_number[twin_field.number]
        if field.message_type:
            for item in value if is_repeated(field) else [value]:
                _repair(item, field.message_type)
        elif field.type == field.TYPE_STRING:
            is_name = field.name in _NAMES and not real.GetOptions().map_entry
            if is_repeated(field):
                value[:] = [_repaired(item, is_name) for item in value]
            else:
                setattr(loose, field.name, _repaired(value, is_name))


def _repaired(data: bytes, is_name: bool) -> bytes:
    text = data.decode(errors="replace").encode()
    return b"\0" if is_name and text != data else text
