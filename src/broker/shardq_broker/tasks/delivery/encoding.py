"""Deliveries in protobuf's encoding, joined from bytes: a message for each costs twice as much."""

from binascii import hexlify
from collections.abc import Mapping
from operator import attrgetter

from shardq.limits import MAX_PAYLOAD_BYTES
from shardq.v1 import task_pb2 as api
from shardq.v1.task_service_pb2 import SubscribeResponse
from shardq_broker.core.leases import Lease
from shardq_broker.core.policy import Policy
from shardq_broker.core.rows import QUEUE_ATTEMPTS
from shardq_broker.core.views import DUE_TIME, shared_fields
from shardq_cluster.format.wire import Heads, time_field

_TASK = Heads(SubscribeResponse.TASKS_FIELD_NUMBER)
_KEY = Heads(api.Task.KEY_FIELD_NUMBER)
_GROUP = Heads(api.Task.GROUP_FIELD_NUMBER)
_PAYLOAD = Heads(api.Task.PAYLOAD_FIELD_NUMBER)
_TENANT = Heads(api.Task.TENANT_FIELD_NUMBER)
_ID = Heads(api.Task.ID_FIELD_NUMBER)
_TOKEN = Heads(api.Task.LEASE_TOKEN_FIELD_NUMBER)
_LEASE_START_TIME = Heads(api.Task.LEASE_START_TIME_FIELD_NUMBER)
_LAST_ATTEMPT = api.Task(last_attempt=True).SerializeToString()
# A breaker's probe costs no attempt. Of two values for a field, the later one holds.
_NOT_LAST_ATTEMPT = _LAST_ATTEMPT[:-1] + b"\0"
_SHARED = attrgetter("created_at", "expire_at", "priority", "attempts", "max_attempts", "flags")


def serialize_deliveries(
    leases: list[Lease], weights: Mapping[bytes, float], policy: Policy
) -> bytes:
    """A SubscribeResponse. The leases are of one grant, and `weights` are by tenant."""
    tasks: list[bytes] = []
    names_at = len(leases[0].row.queue) + 3
    # Tasks that were enqueued together agree on these, though tenants' turns may part them.
    shared_by_key: dict[tuple[int, ...], bytes] = {}
    due_times: dict[int, bytes] = {}
    tenants = {b"": b""}
    of_grant = time_field(_LEASE_START_TIME, leases[0].started_at)
    if policy.max_payload != MAX_PAYLOAD_BYTES:
        of_grant += api.Task(max_payload=policy.max_payload).SerializeToString()
    details, shown = None, b""
    rows = [lease.row for lease in leases]
    for lease, row, shared_key in zip(leases, rows, map(_SHARED, rows), strict=True):
        if (shared := shared_by_key.get(shared_key)) is None:
            shared = shared_fields(row, api.TASK_STATE_LEASED, lease.expires_at) + of_grant
            allowed = (
                policy.max_attempts if row.max_attempts == QUEUE_ATTEMPTS else row.max_attempts
            )
            if 0 < allowed <= row.attempts + 1:
                shared += _LAST_ATTEMPT
            shared_by_key[shared_key] = shared
        if lease.probe:
            shared += _NOT_LAST_ATTEMPT
        if (due := due_times.get(row.due_at)) is None:
            due = due_times[row.due_at] = time_field(DUE_TIME, row.due_at)
        if row.details != details:
            details = row.details
            shown = row.read_details().shown.SerializeToString() if details else b""
        if (tenant := tenants.get(row.tenant)) is None:
            tenant = tenants[row.tenant] = _tenant_fields(row.tenant, weights.get(row.tenant))
        group, _, key = row.identity[names_at:].partition(b"\0")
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
                tenant,
                due,
                shared,
                shown,
            )
        )
        tasks += _TASK[len(task)], task
    return b"".join(tasks)


def _tenant_fields(tenant: bytes, weight: float | None) -> bytes:
    fields = _TENANT[len(tenant)] + tenant
    return fields + api.Task(tenant_weight=weight).SerializeToString() if weight else fields
