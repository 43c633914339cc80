"""The client's side of HTTP/2 (RFC 9113), as far as gRPC uses it. Bytes in, bytes out, no I/O.

The `h2` package would do this too, but it takes about a third more CPU for each call.
"""

import math
import struct
import time
from collections.abc import Sequence

import hpack

from shardq._transport.calls import OK, Call, Code, Status, status_in
from shardq._transport.headers import encode_headers, timeout_header
from shardq.limits import MAX_RESPONSE_BYTES
from shardq.protocol.grpc_calls import MESSAGE_PREFIX, REUSE_HEADER

_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
# The length and the type in one word, then the flags and the stream.
_FRAME = struct.Struct(">IBI")
_SETTING = struct.Struct(">HI")
_WORD = struct.Struct(">I")
_LOW_31_BITS = 2**31 - 1

_DATA, _HEADERS, _RST_STREAM, _SETTINGS = 0, 1, 3, 4
_PING, _GOAWAY, _WINDOW_UPDATE, _CONTINUATION = 6, 7, 8, 9
_END_STREAM, _ACK, _END_HEADERS, _PADDED, _PRIORITY = 0x1, 0x1, 0x4, 0x8, 0x20
_HEADER_TABLE_SIZE, _ENABLE_PUSH, _MAX_CONCURRENT_STREAMS = 1, 2, 3
_INITIAL_WINDOW_SIZE, _MAX_FRAME_SIZE = 4, 5
_REFUSED_STREAM, _CANCEL = 7, 8

_DEFAULT_WINDOW = 65_535
_DEFAULT_FRAME_BYTES = 16_384
_LARGEST_FRAME_BYTES = 1 << 20
_LARGEST_HEADER_BYTES = 1 << 16
# This bounds the responses that wait unread in one call.
_STREAM_WINDOW = 2 * MAX_RESPONSE_BYTES
_CONNECTION_WINDOW = 1 << 30
# A header block's way to say that it will use no table, whatever size the server allows.
_NO_TABLE = b"\x20"
_MOST_IDLE_STREAMS = 4
_STREAM_ENDED = Status(Code.UNAVAILABLE, "the stream ended before this call", refused=True)


class ProtocolError(Exception):
    pass


class Http2:
    def __init__(self, scheme: str, authority: str, metadata: Sequence[tuple[str, str]]) -> None:
        self.output = bytearray(_PREFACE)
        # The server's first frame has come.
        self.greeted = False
        self.going_away = False
        # It went away, and will begin no call but the first.
        self.takes_one_call = False
        self.most_streams = math.inf
        # Frames that wait for the server's first.
        self._held: bytearray | None = None
        self._input = bytearray()
        self._calls: dict[int, Call] = {}
        # Calls whose requests wait for a window, the oldest first.
        self._blocked: dict[int, Call] = {}
        # Calls that have ended and left their streams open.
        self._idle: dict[int, Call] = {}
        self.reuses_streams = False
        self._next_id = 1
        self._window = self._initial_window = _DEFAULT_WINDOW
        self._frame_bytes = _DEFAULT_FRAME_BYTES
        self._received = 0
        self._decoder = hpack.Decoder(_LARGEST_HEADER_BYTES)
        self._decoded: dict[bytes, Status | None] = {}
        self._header_block = bytearray()
        self._headers_end_stream = False
        self._table_update = b""
        self._before_path = encode_headers((":method", "POST"), (":scheme", scheme))
        self._after_path = encode_headers(
            (":authority", authority),
            ("content-type", "application/grpc"),
            ("te", "trailers"),
            ("user-agent", "shardq-python"),
            *metadata,
        )
        settings = {
            _ENABLE_PUSH: 0,
            _INITIAL_WINDOW_SIZE: _STREAM_WINDOW,
            _MAX_FRAME_SIZE: _LARGEST_FRAME_BYTES,
        }
        self._write(_SETTINGS, 0, 0, b"".join(_SETTING.pack(*each) for each in settings.items()))
        self._write(_WINDOW_UPDATE, 0, 0, _WORD.pack(_CONNECTION_WINDOW - _DEFAULT_WINDOW))
        # A server that expects TLS never answers, and so is never sent the token in the clear.
        if metadata and scheme == "http":
            self._held = bytearray()

    def start(self, call: Call) -> None:
        call.shares_stream &= self.reuses_streams
        if not (call.shares_stream and self._reuse_stream(call)):
            self._open_stream(call)
        self.send(call)

    def _reuse_stream(self, call: Call) -> bool:
        for idle in self._idle.values():
            if idle.path == call.path:
                call.stream_id, call.window = idle.stream_id, idle.window
                call.consumed = idle.consumed
                self._calls[call.stream_id] = call
                del self._idle[call.stream_id]
                return True
        return False

    def _open_stream(self, call: Call) -> None:
        if self._idle and len(self._calls) >= self.most_streams:
            self.cancel(next(iter(self._idle.values())), OK)
        call.stream_id, call.window = self._next_id, self._initial_window
        self._next_id += 2
        self._calls[call.stream_id] = call
        block = self._table_update + self._before_path + encode_headers((":path", call.path))
        block += self._after_path
        if call.shares_stream:
            # A time-out would bind the later calls too. We cancel a call that is late.
            block += encode_headers((REUSE_HEADER, "1"))
        else:
            block += timeout_header(call.deadline - time.monotonic())
        if call.headers:
            block += encode_headers(*call.headers)
        self._table_update = b""
        for at in range(0, len(block), self._frame_bytes):
            end = at + self._frame_bytes
            flags = _END_HEADERS if end >= len(block) else 0
            self._write(_CONTINUATION if at else _HEADERS, flags, call.stream_id, block[at:end])

    def send(self, call: Call) -> None:
        """As much of its requests as the windows allow; the rest follows when they grow."""
        if call.stream_id not in self._calls:
            return
        unsent = call.unsent
        while unsent:
            if (size := min(len(unsent), call.window, self._window, self._frame_bytes)) <= 0:
                self._blocked[call.stream_id] = call
                return
            flags = _END_STREAM if size == len(unsent) and call.ends_stream else 0
            self._write(_DATA, flags, call.stream_id, unsent[:size])
            del unsent[:size]
            call.window -= size
            self._window -= size
        self._blocked.pop(call.stream_id, None)

    def end_requests(self, stream: Call) -> None:
        """For a stream whose requests have all been sent."""
        stream.stays_open = False
        if stream.stream_id in self._calls:
            self._write(_DATA, _END_STREAM, stream.stream_id, b"")

    def take_response(self, call: Call) -> bytes:
        response = call.responses.popleft()
        self._grant(call, MESSAGE_PREFIX.size + len(response) - call.advanced)
        call.advanced = 0
        self._grant_ahead(call)
        return response

    def cancel(self, call: Call, status: Status) -> None:
        if call.stream_id in self._calls:
            self._write(_RST_STREAM, 0, call.stream_id, _WORD.pack(_CANCEL))
        self._end(call, status)

    def ping(self) -> None:
        self._write(_PING, 0, 0, bytes(8))

    def receive(self, data: bytes) -> None:
        pending = self._input
        pending += data
        while len(pending) >= _FRAME.size:
            word, flags, stream_id = _FRAME.unpack_from(pending)
            length, kind = word >> 8, word & 0xFF
            if length > _LARGEST_FRAME_BYTES or not (self.greeted or kind == _SETTINGS):
                raise ProtocolError("the answer is not HTTP/2, so this is not a gRPC address")
            end = _FRAME.size + length
            if len(pending) < end:
                return
            payload = pending[_FRAME.size : end]
            del pending[:end]
            try:
                self._on_frame(kind, flags, stream_id & _LOW_31_BITS, payload)
            except (struct.error, IndexError, hpack.HPACKError) as error:
                raise ProtocolError(f"an HTTP/2 frame is malformed: {error}") from None

    def _on_frame(self, kind: int, flags: int, stream_id: int, payload: bytearray) -> None:
        call = self._calls.get(stream_id)
        if kind == _DATA:
            self._on_data(call, flags, payload)
        elif kind == _HEADERS:
            self._header_block = _unpadded(flags, payload)[5 if flags & _PRIORITY else 0 :]
            self._headers_end_stream = bool(flags & _END_STREAM)
            self._on_header_fragment(call, flags)
        elif kind == _CONTINUATION:
            self._header_block += payload
            self._on_header_fragment(call, flags)
        elif kind == _WINDOW_UPDATE:
            self._on_window_update(stream_id, _WORD.unpack(payload)[0] & _LOW_31_BITS)
        elif kind == _PING and not flags & _ACK:
            self._write(_PING, _ACK, 0, payload)
        elif kind == _SETTINGS and not flags & _ACK:
            self._on_settings(payload)
        elif kind == _RST_STREAM and call:
            [error] = _WORD.unpack(payload)
            details = f"the call was reset, with HTTP/2 error {error}"
            self._end(call, Status(Code.UNAVAILABLE, details, refused=error == _REFUSED_STREAM))
        elif kind == _GOAWAY:
            self._on_goaway(_WORD.unpack_from(payload)[0] & _LOW_31_BITS)

    def _on_data(self, call: Call | None, flags: int, payload: bytearray) -> None:
        self._received += len(payload)
        if self._received > _CONNECTION_WINDOW // 2:
            self._write(_WINDOW_UPDATE, 0, 0, _WORD.pack(self._received))
            self._received = 0
        if not call:
            return
        data = payload
        if flags & _PADDED:
            data = _unpadded(flags, payload)
            self._grant(call, len(payload) - len(data))
        if failure := call.add_data(data):
            self.cancel(call, failure)
        elif flags & _END_STREAM:
            self.cancel(call, Status(Code.INTERNAL, "the response ended with no gRPC status"))
        elif call.shares_stream and call.responses:
            self._leave_open(call)
        elif not call.responses:
            self._grant_ahead(call)

    def _leave_open(self, call: Call) -> None:
        if call.status or call.unsent or len(self._idle) == _MOST_IDLE_STREAMS:
            self.cancel(call, OK)
            return
        self._grant(call, MESSAGE_PREFIX.size + len(call.responses[0]))
        self._idle[call.stream_id] = call
        call.end(OK)

    def _on_header_fragment(self, call: Call | None, flags: int) -> None:
        if len(self._header_block) > _LARGEST_HEADER_BYTES:
            raise ProtocolError(f"a response's headers are over {_LARGEST_HEADER_BYTES} bytes")
        if not flags & _END_HEADERS:
            return
        # Also for a call that has gone, since a block may change the decoder's table.
        status = self._decode(bytes(self._header_block))
        if not call:
            return
        if self._headers_end_stream:
            status = status or Status(Code.INTERNAL, "the response ended with no gRPC status")
        if not status:
            return
        if call.shares_stream and status.code == Code.OK:
            # The router has ended the stream between two calls, so this one was not begun.
            status = _STREAM_ENDED
        if self._headers_end_stream and call.ends_stream and not call.unsent:
            self._end(call, status)
        else:
            # One side has not ended the stream, which would go on counting against the limit.
            self.cancel(call, status)

    def _decode(self, block: bytes) -> Status | None:
        if block in self._decoded:
            return self._decoded[block]
        status = status_in(dict(self._decoder.decode(block, raw=True)))
        # A block that only refers to the table means the same until another block changes that.
        if len(self._decoded) < 16 and all(0x80 < byte < 0xFF for byte in block):
            self._decoded[block] = status
        else:
            self._decoded.clear()
        return status

    def _on_window_update(self, stream_id: int, more: int) -> None:
        if not stream_id:
            self._window += more
            if self._blocked:
                self._send_blocked()
        elif call := self._calls.get(stream_id):
            call.window += more
            if call.unsent:
                self.send(call)

    def _on_settings(self, payload: bytearray) -> None:
        for setting, value in _SETTING.iter_unpack(payload):
            if setting == _INITIAL_WINDOW_SIZE:
                for call in self._calls.values():
                    call.window += value - self._initial_window
                self._initial_window = value
            elif setting == _MAX_FRAME_SIZE:
                self._frame_bytes = min(max(value, _DEFAULT_FRAME_BYTES), _LARGEST_FRAME_BYTES)
            elif setting == _MAX_CONCURRENT_STREAMS:
                self.most_streams = value
            elif setting == _HEADER_TABLE_SIZE:
                self._table_update = _NO_TABLE
        if self._held is not None:
            self.output += self._held
        self.greeted, self._held = True, None
        self._write(_SETTINGS, _ACK, 0, b"")
        self._send_blocked()

    def _on_goaway(self, last_begun: int) -> None:
        self.going_away, self.takes_one_call = True, last_begun == 1
        for call in [call for call in self._calls.values() if call.stream_id > last_begun]:
            self._end(call, Status(Code.UNAVAILABLE, "the server is going away", refused=True))

    def _send_blocked(self) -> None:
        for call in list(self._blocked.values()):
            if self._window <= 0:
                return
            self.send(call)

    def _grant(self, call: Call, consumed: int) -> None:
        call.consumed += consumed
        if call.consumed > _STREAM_WINDOW // 4 and call.stream_id in self._calls:
            self._write(_WINDOW_UPDATE, 0, call.stream_id, _WORD.pack(call.consumed))
            call.consumed = 0

    def _grant_ahead(self, call: Call) -> None:
        """A window grows as responses are read, and a large one could never arrive to be read."""
        if not call.advanced and (length := call.large_arrival()):
            call.advanced = length
            self._grant(call, length)

    def _end(self, call: Call, status: Status) -> None:
        self._calls.pop(call.stream_id, None)
        self._blocked.pop(call.stream_id, None)
        self._idle.pop(call.stream_id, None)
        call.end(status)

    def _write(self, kind: int, flags: int, stream_id: int, payload: bytes | bytearray) -> None:
        output = self.output if self._held is None else self._held
        output += _FRAME.pack(len(payload) << 8 | kind, flags, stream_id)
        output += payload


def _unpadded(flags: int, payload: bytearray) -> bytearray:
    return payload[1 : len(payload) - payload[0]] if flags & _PADDED else payload
