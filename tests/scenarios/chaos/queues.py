"""The queues that the guarantees tell apart. A feature names any others in its own file."""

from tests.scenarios.chaos.history import SECOND

PLAIN = "plain"
MOVED = "rescheduled"
FUTURE = "future"
GROUPED = "grouped"
ENSURED, COALESCED, REPLACED = REPEATED = "ensured", "coalesced", "replaced"
BULK = "bulk"
# For probes alone. Each has a single worker, so no other can hide that one has stalled.
ONLY_FOR = {"pull": "pulled", "subscribe": "pushed", "typescript": "typescript"}

# How many tasks a worker has room for.
WINDOW = 50
LEASE = 3 * SECOND
YEAR = 365 * 86_400 * SECOND
