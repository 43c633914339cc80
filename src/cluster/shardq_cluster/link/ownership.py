"""Comparing what a shard says it owns with what the cluster has recorded."""

from collections.abc import Sequence

from shardq_cluster.v1.link_pb2 import Status


def missing_slots(owners: Sequence[str], status: Status) -> list[int]:
    """Slots that were given to this shard and that it does not own. Either their giver has yet to
    hand them over, or the shard runs on another database or an old backup."""
    shard = status.shard
    return [
        number
        for number, (owner, own_view) in enumerate(zip(owners, status.owners, strict=True))
        if owner == shard != own_view
    ]
