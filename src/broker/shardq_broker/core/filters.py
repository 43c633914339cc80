"""Whether a task matches a filter."""

from shardq.v1.admin_service_pb2 import TaskFilter
from shardq_broker.core.rows import DONE, Row
from shardq_broker.core.shard import Shard
from shardq_broker.core.views import state_of
from shardq_cluster.format.identity import names_of
from shardq_cluster.format.times import micros
from shardq_cluster.values.error_text import ANY, error_kind, main_line


def matches(shard: Shard, row: Row, wanted: TaskFilter) -> bool:
    """A filter on headers, errors or steps needs the row's details."""
    if wanted.HasField("worker"):
        lease = shard.leases.by_identity.get(row.identity)
        if not lease or lease.worker != wanted.worker:
            return False
    return wanted.state in (0, state_of(shard, row)) and matches_but_for_state(row, wanted)


def matches_but_for_state(row: Row, wanted: TaskFilter) -> bool:
    _, group, key = names_of(row.identity)
    instant = row.ready_at if row.lane >= DONE else row.due_at
    if (
        (wanted.key and key != wanted.key)
        or (wanted.HasField("tenant") and row.tenant != wanted.tenant.encode())
        or not key.startswith(wanted.key_prefix)
        or (wanted.HasField("group") and group != wanted.group)
        or (wanted.HasField("start_time") and instant < micros(wanted.start_time))
        or (wanted.HasField("end_time") and instant >= micros(wanted.end_time))
    ):
        return False
    if wanted.HasField("is_step") and wanted.is_step != row.read_details().shown.HasField("parent"):
        return False
    by_line, by_kind = wanted.HasField("error_line"), wanted.HasField("error_kind")
    if not (wanted.headers or wanted.error_text or by_line or by_kind):
        return True
    shown = row.read_details().shown
    return (
        all(shown.headers.get(name) == value for name, value in wanted.headers.items())
        and wanted.error_text in shown.last_error
        and (not by_line or main_line(shown.last_error) == wanted.error_line)
        and (not by_kind or error_kind(shown.last_error) == wanted.error_kind)
    )


def text_in_details(wanted: TaskFilter) -> str:
    """The longest text that the details of every match contain, for Postgres to look for."""
    pieces = wanted.error_text, wanted.error_line, *wanted.error_kind.split(ANY)
    return max(*pieces, *wanted.headers.values(), key=len)


def text_in_identity(wanted: TaskFilter) -> str:
    group = f"\0{wanted.group}" if wanted.HasField("group") else ""
    return f"{group}\0{wanted.key or wanted.key_prefix}"
