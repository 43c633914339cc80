"""Deliveries in protobuf's encoding, joined from bytes: a message for each costs twice as much."""

from binascii import hexlify
from itertools import groupby
from operator import attrgetter

from shardq.v1 import task_pb2 as api
from shardq.v1.task_service_pb2 import SubscribeResponse
from shardq_broker.core.leases import Lease
from shardq_broker.core.views import shared_fields


class _Heads(dict[int, bytes]):
    """By length, what precedes a field's bytes in protobuf's encoding."""

    def __init__(self, field: int) -> None:
        self._tag = _varint(field << 3 | 2)

    def __missing__(self, length: int) -> bytes:
        head = self._tag + _varint(length)
        if length < 4096:
            self[length] = head
        return head


def _varint(number: int) -> bytes:
    groups = []
    while number > 127:
        groups.append(number & 127 | 128)
        number >>= 7
    return bytes([*groups, number])


_TASK = _Heads(SubscribeResponse.TASKS_FIELD_NUMBER)
_KEY = _Heads(api.Task.KEY_FIELD_NUMBER)
_GROUP = _Heads(api.Task.GROUP_FIELD_NUMBER)
_PAYLOAD = _Heads(api.Task.PAYLOAD_FIELD_NUMBER)
_TENANT = _Heads(api.Task.TENANT_FIELD_NUMBER)
_ID = _Heads(api.Task.ID_FIELD_NUMBER)
_TOKEN = _Heads(api.Task.LEASE_TOKEN_FIELD_NUMBER)
_SHARED = attrgetter(
    *[
        f"row.{name}"
        for name in [
            "queue",
            "due_at",
            "created_at",
            "expire_at",
            "priority",
            "attempts",
            "max_attempts",
            "flags",
            "details",
        ]
    ]
)


def serialize_deliveries(leases: list[Lease]) -> bytes:
    """A SubscribeResponse. The leases are of one grant."""
    tasks: list[bytes] = []
    for values, same in groupby(leases, _SHARED):
        queue, due_at, created_at, expire_at, priority, attempts, max_attempts, flags, details = (
            values
        )
        run = list(same)
        shared = shared_fields(
            queue,
            api.TASK_STATE_LEASED,
            due_at,
            created_at,
            expire_at,
            leases[0].expires_at,
            priority,
            attempts + 1,
            max_attempts,
            flags,
        )
        if details:
            shared += run[0].row.read_details().shown.SerializeToString()
        for lease in run:
            row = lease.row
            group, _, key = row.identity[len(queue) + 3 :].partition(b"\0")
            payload, number, token = row.payload or b"", b"%d" % row.id, hexlify(lease.token)
            task = b"".join(
                (
                    _KEY[len(key)],
                    key,
                    _GROUP[len(group)] + group if group else b"",
                    _PAYLOAD[len(payload)],
                    payload,
                    _ID[len(number)],
                    number,
                    _TOKEN[len(token)],
                    token,
                    _TENANT[len(row.tenant)] + row.tenant if row.tenant else b"",
                    shared,
                )
            )
            tasks += _TASK[len(task)], task
    return b"".join(tasks)
