"""Errors that end a process or a call with a message for people."""

from grpc import StatusCode

from shardq.protocol.reasons import Reason
from shardq_cluster.v1.link_pb2 import Reply

_CODES = {code.value[0]: code for code in StatusCode}


class Refused(Exception):
    """A process cannot start or go on as configured. The message says what to change."""


class ApiError(Exception):
    """Ends a call with this status."""

    # The request's field that is at fault, if one is.
    field = ""
    # The position of the batch's item that is at fault, if one is.
    index: int | None = None
    # The message without its prefix, if `Invalid.within` has added one.
    problem = ""

    def __init__(self, code: StatusCode, message: str, reason: str | None = None) -> None:
        """Without a reason, the code must be one whose name is a `Reason`."""
        super().__init__(message)
        self.code = code
        self.reason = Reason(code.name) if reason is None else reason

    def as_reply(self) -> Reply:
        return Reply(
            error_code=self.code.value[0],
            error=str(self),
            error_reason=self.reason,
            error_field=self.field,
        )

    @staticmethod
    def from_reply(reply: Reply) -> "ApiError":
        """An older broker sends no reason, and none is guessed."""
        code, reason = _CODES[reply.error_code], reply.error_reason
        is_missing = code == StatusCode.NOT_FOUND
        error = NotFound(reply.error) if is_missing else ApiError(code, reply.error, reason)
        error.reason, error.field = reason, reply.error_field
        return error


class Invalid(ApiError):
    def __init__(self, message: str, field: str = "", reason: str | None = None) -> None:
        super().__init__(StatusCode.INVALID_ARGUMENT, message, reason)
        self.field = field

    def within(self, part: str, index: int | None = None) -> "Invalid":
        """The same mistake, as one in that part of a request, or in an item of that list."""
        place = part if index is None else f"{part}[{index}]"
        outer = Invalid(f"{place}: {self}", self.field, self.reason)
        outer.index, outer.problem = index, str(self)
        return outer


class InvalidField(Invalid):
    def __init__(self, field: str, complaint: str) -> None:
        super().__init__(f"{field} {complaint}", field)


class NotFound(ApiError):
    def __init__(self, message: str) -> None:
        super().__init__(StatusCode.NOT_FOUND, message)


class WrongState(ApiError):
    def __init__(self, message: str, reason: Reason = Reason.WRONG_STATE) -> None:
        super().__init__(StatusCode.FAILED_PRECONDITION, message, reason)


class Unreachable(ApiError):
    """A shard gave no answer. If the request was sent, it may have been applied."""

    def __init__(self, message: str) -> None:
        super().__init__(StatusCode.UNAVAILABLE, message)


def quoted(text: str, length: int = 60) -> str:
    """Users' text for a message: short, and with control characters spelled out."""
    return repr(text[:length]) + ("..." if len(text) > length else "")
