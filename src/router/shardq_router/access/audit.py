"""One log line for each admin action: who, what and how it ended. Never a payload or a secret."""

import logging
import math
from collections.abc import Iterator
from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.duration_pb2 import Duration
from google.protobuf.field_mask_pb2 import FieldMask
from google.protobuf.timestamp_pb2 import Timestamp
from grpc import StatusCode

from shardq.protocol.fields import is_repeated
from shardq_cluster.security.principal import Principal, Scope

log = logging.getLogger("shardq_router.audit")

_READS = ("Get", "List", "Summarize", "Explain", "Await")
# Services make these calls all day, so they count only when an operator does.
_EVERYDAY = {"Cancel", "Reschedule", "Signal", "EditTasks", "StartChain"}
# These hold users' data. Bytes are left out whatever their name.
_PRIVATE = {"headers", "error", "error_text", "error_line", "error_kind", "steps"}
_PRIVATE |= {"parent_lease_token"}
_LONGEST_TEXT = 512
_LONGEST_LIST = 100


def is_admin_action(rpc: str, principal: Principal, via: str) -> bool:
    service, _, method = rpc.partition("/")
    if method in _EVERYDAY:
        is_operator = bool(principal.name and principal.scopes[Scope.ADMINISTER].written)
        return is_operator or via == "console"
    if method == "ResetWorkflow":
        return True
    if method == "Enqueue":
        return via == "console"
    return service != "TaskService" and not method.startswith(_READS)


def audit(
    rpc: str, principal: Principal, via: str, request: Any, response: Any, code: StatusCode
) -> None:
    fields = {
        "audit": rpc,
        "token": principal.name,
        "via": via,
        "status": code.name,
        "request": dict(_described(request)),
    }
    if principal.person:
        fields["person"] = principal.person[:_LONGEST_TEXT]
    if operation := getattr(response, "operation", None):
        fields["operation"] = operation.id
    who = principal.name or "anonymous"
    log.info("%s by %s: %s", rpc, who, code.name, extra={"fields": fields})


def _described(message: Any) -> Iterator[tuple[str, object]]:
    for field, value in message.ListFields():
        if field.name in _PRIVATE or field.type == field.TYPE_BYTES:
            yield field.name, "(withheld)"
        elif is_repeated(field):
            yield field.name, [_value(field, item) for item in value[:_LONGEST_LIST]]
        else:
            yield field.name, _value(field, value)


def _value(field: FieldDescriptor, value: Any) -> object:
    """Refused requests are logged too, so a value may be out of any range."""
    if isinstance(value, Duration | Timestamp):
        return value.seconds + value.nanos / 1e9
    if isinstance(value, FieldMask):
        return ",".join(value.paths)[:_LONGEST_TEXT]
    if field.message_type:
        return dict(_described(value))
    if field.enum_type and (known := field.enum_type.values_by_number.get(value)):
        return known.name
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value[:_LONGEST_TEXT] if isinstance(value, str) else value
