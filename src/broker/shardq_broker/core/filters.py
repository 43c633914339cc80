"""Whether a task matches a filter."""

from shardq.v1.admin_service_pb2 import TaskFilter
from shardq_broker.core.rows import DONE, Row
from shardq_broker.core.shard import Shard
from shardq_broker.core.views import state_of
from shardq_cluster.format.identity import names_of
from shardq_cluster.format.times import micros


def matches(shard: Shard, row: Row, wanted: TaskFilter) -> bool:
    """A filter on headers or errors needs the row's details."""
    _, group, key = names_of(row.identity)
    instant = row.ready_at if row.lane >= DONE else row.due_at
    if (
        (wanted.state and state_of(shard, row) != wanted.state)
        or (wanted.key and key != wanted.key)
        or (wanted.HasField("tenant") and row.tenant != wanted.tenant.encode())
        or not key.startswith(wanted.key_prefix)
        or (wanted.HasField("group") and group != wanted.group)
        or (wanted.HasField("start_time") and instant < micros(wanted.start_time))
        or (wanted.HasField("end_time") and instant >= micros(wanted.end_time))
    ):
        return False
    if not wanted.headers and not wanted.error_text:
        return True
    shown = row.read_details().shown
    has_headers = all(shown.headers.get(name) == value for name, value in wanted.headers.items())
    return has_headers and wanted.error_text in shown.last_error
