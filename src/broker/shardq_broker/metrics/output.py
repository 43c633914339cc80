"""What is recorded of tasks' output, once for each request."""

from collections.abc import Sequence

from shardq_cluster.link.outcomes import OUTPUT_FULL
from shardq_cluster.telemetry.instruments import ENABLED, Counter

ITEMS = Counter("shardq.output.items", "{item}", "Items of output stored.")
BYTES = Counter("shardq.output.size", "By", "Bytes of output stored.")
FULL = Counter("shardq.output.full", "{append}", "Appends refused for a run's limit of output.")
COUNTERS = ITEMS, BYTES, FULL


def record_appends(stored: Sequence[bytes], outcomes: bytearray) -> None:
    if ENABLED:
        ITEMS.add(len(stored))
        BYTES.add(sum(map(len, stored)))
        FULL.add(outcomes.count(OUTPUT_FULL))
