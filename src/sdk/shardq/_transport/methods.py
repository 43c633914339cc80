"""Which RPC a request belongs to, whether it may be sent twice, and what its status means."""

from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass

from shardq import errors
from shardq._transport.calls import Code, Status
from shardq.limits import OLDEST_LEVEL
from shardq.protocol.levels import level_of, path_at, plain_path
from shardq.protocol.reasons import Reason

_KEY = attrgetter("key")
_ERRORS: dict[Code, type[errors.Error]] = {
    Code.INVALID_ARGUMENT: errors.InvalidArgument,
    Code.NOT_FOUND: errors.NotFound,
    Code.FAILED_PRECONDITION: errors.FailedPrecondition,
    Code.RESOURCE_EXHAUSTED: errors.ResourceExhausted,
    Code.UNAUTHENTICATED: errors.Unauthenticated,
    Code.PERMISSION_DENIED: errors.PermissionDenied,
    Code.UNAVAILABLE: errors.Unavailable,
    # What a router that is shutting down does to the calls it could not finish.
    Code.CANCELLED: errors.Unavailable,
    Code.DEADLINE_EXCEEDED: errors.DeadlineExceeded,
}


@dataclass(frozen=True, eq=False)
class Method:
    name: str
    path: str
    response_type: type[Message]
    level: int = OLDEST_LEVEL
    headers: tuple[tuple[str, str], ...] = ()

    def parse(self, response: bytes) -> Any:
        try:
            return self.response_type.FromString(response)
        except DecodeError as error:
            raise errors.Error(f"the response to {self.name} is malformed: {error}") from None


_methods: dict[tuple[type[Message], int], Method] = {}


def method_of(request: Message) -> Method:
    """Above the oldest level the path names the level, so that an older router refuses it."""
    kind = type(request), level_of(request)
    if kind not in _methods:
        _methods[kind] = _find_method(request.DESCRIPTOR, kind[1])
    return _methods[kind]


def _find_method(request: Any, level: int) -> Method:
    for service in request.file.services_by_name.values():
        for method in service.methods:
            if method.input_type is request and method.client_streaming == method.server_streaming:
                path = path_at(level, method) if level > OLDEST_LEVEL else plain_path(method)
                response_type = GetMessageClass(method.output_type)
                return Method(method.name, path, response_type, level)
    raise errors.InvalidArgument(f"{request.name} is not the request of an RPC with one response")


def is_repeatable(method: Method, request: Any) -> bool:
    """Whether a second copy changes nothing more."""
    match method.name:
        case "Enqueue" | "Publish":
            return all(map(_KEY, request.tasks))
        case "Call":
            return bool(request.task.key)
        case "StartChain":
            return bool(request.id)
        case "EditTasks":
            edits = (getattr(each, each.WhichOneof("edit") or "cancel") for each in request.edits)
            return all(edit.request_id for edit in edits)
    return bool(getattr(request, "request_id", method.name != "AdvanceClock"))


def too_old(method: Method, address: str) -> errors.Error:
    error = errors.FailedPrecondition(
        f"this {method.name} needs level {method.level} of the API, and the router at {address} "
        "is older; upgrade it. Nothing was changed."
    )
    error.reason = Reason.UPGRADE_NEEDED
    return error


def renumber(error: errors.Error, index: int | None) -> None:
    """Gives the task at fault its place in what the caller sent. None: it was sent alone."""
    error.index = index
    if error.problem:
        error.args = (error.problem if index is None else f"tasks[{index}]: {error.problem}",)


def error_from(status: Status, address: str) -> errors.Error:
    code, details = status.code, status.details
    kind = _ERRORS.get(code)
    if kind is None:
        error = errors.Error(f"{address} answered {code.name}: {details}")
    elif kind in (errors.Unavailable, errors.DeadlineExceeded):
        error = kind(f"{address}: {details}")
    else:
        error = kind(details)
    if cause := status.cause:
        error.reason, error.index, error.problem = cause.reason, cause.index, cause.problem
    return error
