"""Where the broker's own records live. These names are part of the stored format."""

from shardq_cluster.format.identity import INTERNAL, SLOT_COUNT, identity_in, identity_of

SETTINGS = INTERNAL + "queue"
LEDGERS = INTERNAL + "ledger"
OUTBOX = INTERNAL + "outbox"
RECEIPTS = INTERNAL + "receipt"
SCHEDULES = INTERNAL + "schedule"
OPERATIONS = INTERNAL + "operation"
CHAINS = INTERNAL + "chain"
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
