"""Where the weights want each slot. Who really owns it is recorded in the shards' databases."""

from collections.abc import Mapping
from functools import lru_cache
from hashlib import sha256

from uhashring import HashRing

from shardq_cluster.format.identity import SLOT_COUNT

_POINTS_FOR_WEIGHT_ONE = 1000


def wanted_owners(weights: Mapping[str, float]) -> tuple[str, ...]:
    return _place(tuple(sorted(weights.items())))


def placement_digest(weights: Mapping[str, float]) -> str:
    """Equal for two files exactly when they want the same placement."""
    placed = sorted((name, float(weight)) for name, weight in weights.items() if weight)
    return sha256(repr(placed).encode()).hexdigest()[:16]


@lru_cache(maxsize=4)
def _place(weights: tuple[tuple[str, float], ...]) -> tuple[str, ...]:
    ring = HashRing(
        {
            name: {"vnodes": max(1, round(weight * _POINTS_FOR_WEIGHT_ONE))}
            for name, weight in weights
            if weight
        }
    )
    return tuple(ring.get_node(str(slot)) for slot in range(SLOT_COUNT))
