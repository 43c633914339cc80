"""A notice is stored in the dead task's own slot, so the two commit, move and are restored
together, and no other shard need be up."""

import json

from shardq.v1.task_pb2 import DeadReason, NewTask
from shardq_broker.core.parcels import send
from shardq_broker.core.reach import origin_of
from shardq_broker.core.rows import Row
from shardq_broker.core.runs import new_run, shown_id
from shardq_broker.core.shard import Shard
from shardq_cluster.format.identity import identity_for, key_in_slot, slot_of
from shardq_cluster.v1.records_pb2 import Parcel
from shardq_cluster.values.words import short_names


def give_notice(shard: Shard, dead: Row) -> bool:
    """Returns whether it has made one. No quota refuses it, since nobody could try again."""
    if not (target := shard.queues[dead.queue].policy.on_dead):
        return False
    # A damaged row dies too, and nothing in it may fail the turn that sets it aside.
    _, group, key = dead.identity[2:].decode(errors="replace").split("\0", 2)
    if key.startswith(_key_prefix(dead.queue)):
        return False
    tenant = dead.tenant.decode(errors="replace")
    facts = {
        "queue": dead.queue,
        "key": key,
        "group": group,
        "tenant": tenant,
        "id": shown_id(dead),
        "reason": short_names(DeadReason.DESCRIPTOR)[dead.dead_reason()],
        "error": dead.read_details().shown.last_error,
    }
    prefix = f"{_key_prefix(target)}{shard.new_id(dead.identity)}-"
    notice = NewTask(
        queue=target,
        # With a new id in it, no stored task has this key, so none need be read.
        key=key_in_slot(prefix, slot_of(dead.identity)),
        tenant=tenant,
        payload=json.dumps(facts, ensure_ascii=False).encode(),
    )
    _store(shard, dead, notice)
    return True


def _key_prefix(queue: str) -> str:
    """A notice is known by its key, which outlasts damage to the rest of its row. A task that its
    handler enqueues elsewhere under the same key is no notice."""
    return f"notice@{queue}@"


def _store(shard: Shard, dead: Row, notice: NewTask) -> None:
    # An erasure that reaches the dead task reaches its notice too.
    origin_at = origin_of(dead)
    if shard.queue(notice.queue).settings.deleting:
        # The deletion would take it. A parcel waits until that is over.
        send(shard, dead.identity, None, Parcel(tasks=[notice], origin_at=origin_at))
        return
    row = new_run(shard, identity_for(notice), notice, shard.now)
    details = row.read_details()
    details.origin_at = origin_at
    row.write_details(details)
    shard.transition(None, row)
