"""One gRPC call: its messages in both directions, and the status that ends it."""

import binascii
import math
from collections import deque
from collections.abc import Callable, Mapping
from enum import IntEnum
from typing import NamedTuple
from urllib.parse import unquote

from shardq.limits import LARGEST_RESPONSE_BYTES, MAX_RESPONSE_BYTES
from shardq.protocol.grpc_calls import MESSAGE_PREFIX, REUSE_HEADER
from shardq.protocol.status_details import DETAILS_TRAILER, Cause, read_details


class Code(IntEnum):
    OK = 0
    CANCELLED = 1
    UNKNOWN = 2
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    ALREADY_EXISTS = 6
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    ABORTED = 10
    OUT_OF_RANGE = 11
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    DATA_LOSS = 15
    UNAUTHENTICATED = 16


class Status(NamedTuple):
    code: Code
    details: str = ""
    # No server began the call, so even one that must not be repeated may be sent again.
    refused: bool = False
    offers_reuse: bool = False
    cause: Cause | None = None


OK = Status(Code.OK)
CANCELLED = Status(Code.CANCELLED, "the call was cancelled")
TOO_LATE = Status(Code.DEADLINE_EXCEEDED, "Deadline Exceeded")
TOO_LARGE_FOR_PROXY = Status(Code.INVALID_ARGUMENT, "the answer is HTTP 413")
# Traefik answers so while it starts, and while no container of the service runs.
NO_ROUTE = Status(Code.UNAVAILABLE, "the answer is HTTP 404, so no router is behind this address")

_CODES = {b"%d" % code: code for code in Code}
# A proxy's own answers. Unlike gRPC's table, this takes each of its failures for a passing one:
# Traefik answers 500 when a router dies during a call.
_HTTP_STATUSES = {b"404": NO_ROUTE, b"413": TOO_LARGE_FOR_PROXY}
_HTTP_CODES = {
    b"400": Code.INTERNAL,
    b"401": Code.UNAUTHENTICATED,
    b"403": Code.PERMISSION_DENIED,
    **{b"%d" % http: Code.UNAVAILABLE for http in (408, 429, 499, *range(500, 600))},
}


def status_in(headers: Mapping[bytes, bytes]) -> Status | None:
    """None for the headers that begin a good response."""
    if (code := headers.get(b"grpc-status")) is not None:
        return Status(
            _CODES.get(code, Code.UNKNOWN),
            unquote(headers.get(b"grpc-message", b"")),
            offers_reuse=REUSE_HEADER.encode() in headers,
            cause=_cause_in(headers),
        )
    http = headers.get(b":status", b"200")
    if http == b"200" and headers.get(b"content-type", b"").startswith(b"application/grpc"):
        return None
    details = f"the answer is HTTP {http.decode('ascii', 'replace')} with no gRPC status"
    return _HTTP_STATUSES.get(http) or Status(_HTTP_CODES.get(http, Code.UNKNOWN), details)


def _cause_in(headers: Mapping[bytes, bytes]) -> Cause | None:
    if not (encoded := headers.get(DETAILS_TRAILER.encode())):
        return None
    try:
        # gRPC leaves the padding out.
        return read_details(binascii.a2b_base64(encoded + b"=="))
    except binascii.Error:
        return None


def _nobody_waits() -> None:
    pass


class Call:
    def __init__(self, path: str, request: bytes | None, deadline: float = math.inf) -> None:
        """With a request, that is its only one. Without, it is a stream that stays open."""
        self.path = path
        self.deadline = deadline
        self.headers: tuple[tuple[str, str], ...] = ()
        self.stays_open = request is None
        # It may have the stream of an earlier call, and leave it to a later one.
        self.shares_stream = False
        self.unsent = bytearray()
        self.responses: deque[bytes] = deque()
        self.status: Status | None = None
        # Called when a response or the status has come.
        self.wake: Callable[[], object] = _nobody_waits
        self._partial = bytearray()
        # For HTTP/2: the stream, how much more it may send, and what was read since its last grant.
        self.stream_id = 0
        self.window = 0
        self.consumed = 0
        # What was granted ahead for the next response, because that is larger than a window.
        self.advanced = 0
        if request is not None:
            self.add_request(request)

    @property
    def ends_stream(self) -> bool:
        return not (self.stays_open or self.shares_stream)

    def add_request(self, request: bytes) -> None:
        self.unsent += MESSAGE_PREFIX.pack(0, len(request))
        self.unsent += request

    def add_data(self, data: bytes | bytearray) -> Status | None:
        """Returns a status if the call cannot go on."""
        partial = self._partial
        partial += data
        while len(partial) >= MESSAGE_PREFIX.size:
            compressed, length = MESSAGE_PREFIX.unpack_from(partial)
            if compressed:
                return Status(Code.INTERNAL, "a response is compressed, which we did not ask for")
            if length > LARGEST_RESPONSE_BYTES:
                details = (
                    f"a response is {length} bytes, over the limit of {LARGEST_RESPONSE_BYTES}"
                )
                return Status(Code.RESOURCE_EXHAUSTED, details)
            end = MESSAGE_PREFIX.size + length
            if len(partial) < end:
                break
            self.responses.append(bytes(memoryview(partial)[MESSAGE_PREFIX.size : end]))
            del partial[:end]
            if self.stays_open:
                self.wake()
        return None

    def large_arrival(self) -> int:
        """The length of the next response, if it is still arriving and is a large one. Else 0."""
        if self.responses or len(self._partial) < MESSAGE_PREFIX.size:
            return 0
        length: int = MESSAGE_PREFIX.unpack_from(self._partial)[1]
        return length if length > MAX_RESPONSE_BYTES else 0

    def end(self, status: Status) -> None:
        if self.status is None:
            self.status = status
            self.wake()
