"""Where the broker's own records live. These names are part of the stored format."""

import secrets
from hashlib import sha256

from shardq.v1.admin_service_pb2 import OPERATION_KIND_DELETE_QUEUE, Operation, TaskFilter
from shardq_cluster.format.identity import (
    INTERNAL,
    SLOT_COUNT,
    identity_in,
    identity_of,
    names_of,
    slot_for,
)
from shardq_cluster.v1.records_pb2 import QueueSettings

OPERATION_ID_LENGTH = 20

SETTINGS = INTERNAL + "queue"
LEDGERS = INTERNAL + "ledger"
# Not the outbox of an application, despite the stored name.
PARCELS = INTERNAL + "outbox"
RECEIPTS = INTERNAL + "receipt"
SCHEDULES = INTERNAL + "schedule"
OPERATIONS = INTERNAL + "operation"
CHAINS = INTERNAL + "chain"
FLOW_STEPS = INTERNAL + "step"
CLEANUPS = INTERNAL + "cleanup"
ORPHANS = INTERNAL + "orphan"
LOGOUTS = INTERNAL + "logout"
ANSWERS = INTERNAL + "answer"
OUTPUTS = INTERNAL + "output"
OUTPUT_CHUNKS = INTERNAL + "chunk"
OUTPUT_REMAINS = INTERNAL + "remains"
# An ordinary queue. Records that the broker cannot handle become dead tasks in it.
DAMAGED = "shardq.damaged"


def home_of(queue: str) -> bytes:
    """The record that holds a queue's settings. Its slot's owner is the queue's home."""
    return identity_of(SETTINGS, "", queue)


def ledger_of(queue: str) -> bytes:
    return identity_of(LEDGERS, "", queue)


def schedule_identity(name: str) -> bytes:
    return identity_of(SCHEDULES, "", name)


def chain_identity(resource: str, chain_id: str) -> bytes:
    """The resource is the record's group, which makes chains take turns with it."""
    return identity_of(CHAINS, resource, chain_id)


def operation_identity(operation_id: str) -> bytes:
    """An id is hexadecimal and begins with its slot, so an operation can sit at a queue's home."""
    return identity_in(int(operation_id[:3], 16) % SLOT_COUNT, OPERATIONS, "", operation_id)


def logout_identity(slot: int, session_id: str) -> bytes:
    return identity_in(slot, LOGOUTS, "", session_id)


def tenant_ledger_of(queue: str, tenant: bytes) -> bytes:
    """No queue's name has a slash. Tenants' ledgers are spread over all the shards."""
    return identity_of(LEDGERS, "", f"{queue}/{tenant.decode()}")


def subject_of_ledger(identity: bytes) -> tuple[str, bytes]:
    """The queue and the tenant, which is empty for a queue's own ledger."""
    queue, _, tenant = names_of(identity)[2].partition("/")
    return queue, tenant.encode()


def settings_name(settings: QueueSettings) -> str:
    """Their name in the table of queues. A queue's settings sort just before its tenants'."""
    return f"{settings.queue.name} {settings.tenant.encode().hex()}".rstrip()


def deletion_of(queue: str, request_id: str = "") -> Operation:
    """An operation at the queue's home. A repeat of the request gets the same id."""
    digest = sha256(f"{queue} {request_id or secrets.token_hex()}".encode()).hexdigest()
    return Operation(
        id=f"{slot_for(queue):03x}{digest}"[:OPERATION_ID_LENGTH],
        kind=OPERATION_KIND_DELETE_QUEUE,
        filter=TaskFilter(queue=queue),
    )
