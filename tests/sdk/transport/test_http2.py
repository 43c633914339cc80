"""Our HTTP/2 against the `h2` package as the server, which refuses whatever breaks the RFC."""

import random

import pytest
from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.settings import SettingCodes

from shardq._transport.calls import CANCELLED, Call, Code
from shardq._transport.http2 import Http2, ProtocolError
from shardq.limits import LARGEST_RESPONSE_BYTES, MAX_RESPONSE_BYTES
from shardq.protocol.grpc_calls import MESSAGE_PREFIX

BEGIN = [(":status", "200"), ("content-type", "application/grpc")]


def framed(message):
    return MESSAGE_PREFIX.pack(0, len(message)) + message


class Pair:
    def __init__(self, seed=0, token="t"):
        self.random = random.Random(seed)
        self.client = Http2("http", "router:7470", [("authorization", token)])
        self.server = H2Connection(H2Configuration(client_side=False, header_encoding="ascii"))
        self.server.initiate_connection()
        self.headers, self.bodies, self.ended, self.reset = {}, {}, set(), set()
        self.exchange()

    def exchange(self):
        """Until both are silent. What the server sends arrives in random pieces."""
        while True:
            sent = bytes(self.client.output)
            self.client.output.clear()
            for event in self.server.receive_data(sent):
                self._note(event)
            answer = self.server.data_to_send()
            if not sent and not answer:
                return
            cuts = sorted(self.random.choices(range(len(answer) + 1), k=5))
            for start, end in zip([0, *cuts], [*cuts, len(answer)], strict=True):
                self.client.receive(answer[start:end])

    def _note(self, event):
        match event:
            case events.RequestReceived():
                self.headers[event.stream_id] = dict(event.headers)
                self.bodies[event.stream_id] = b""
            case events.DataReceived():
                self.bodies[event.stream_id] += event.data
                self.server.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
            case events.StreamEnded():
                self.ended.add(event.stream_id)
            case events.StreamReset():
                self.reset.add(event.stream_id)

    def start(self, request=b"", **options):
        call = Call("/s/M", request, **options)
        self.client.start(call)
        self.exchange()
        return call

    def respond(self, call, message):
        data = framed(message)
        while data:
            size, padding = self.random.randint(1, 16_000), self.random.choice([None, 0, 200])
            self.server.send_data(call.stream_id, data[:size], pad_length=padding)
            data = data[size:]
        self.exchange()

    def end(self, call, headers):
        self.server.send_headers(call.stream_id, headers, end_stream=True)
        self.exchange()


@pytest.mark.parametrize("seed", range(30))
def test_calls_arrive_whole_whatever_the_windows_frames_and_tables(seed):
    rng = random.Random(seed)
    token = "t" * rng.choice([1, 126, 127, 128, 255, 20_000])
    pair = Pair(seed, token)
    for _ in range(3):
        settings = {
            SettingCodes.INITIAL_WINDOW_SIZE: rng.choice([1000, 65_535, 1 << 20]),
            SettingCodes.HEADER_TABLE_SIZE: rng.choice([0, 100, 4096]),
        }
        pair.server.update_settings(settings)
        pair.exchange()
        requests = [rng.randbytes(rng.choice([0, 1, 16_379, 70_000])) for _ in range(6)]
        calls = {Call("/s/M", request): request for request in requests}
        for call in calls:
            pair.client.start(call)
        pair.exchange()
        for call, request in rng.sample(list(calls.items()), len(calls)):
            assert pair.bodies[call.stream_id] == framed(request) and call.stream_id in pair.ended
            assert pair.headers[call.stream_id]["authorization"] == token
            pair.server.send_headers(call.stream_id, BEGIN)
            pair.respond(call, request[::-1])
            code, details = rng.choice([0, 0, 5, 14]), rng.choice(["a", "b", "long" * 300])
            pair.end(call, [("grpc-status", str(code)), ("grpc-message", details)])
            assert (list(call.responses), call.status[:2]) == ([request[::-1]], (code, details))


def test_a_stream_is_sent_no_more_than_its_reader_takes():
    pair, message = Pair(), bytes(1 << 20)
    stream = pair.start(None)
    pair.server.send_headers(stream.stream_id, BEGIN)
    while pair.server.local_flow_control_window(stream.stream_id) > 1.1 * len(message):
        pair.respond(stream, message)
        assert len(stream.responses) <= 8
    for _ in range(20):
        while stream.responses:
            assert pair.client.take_response(stream) == message
        pair.exchange()
        pair.respond(stream, message)


@pytest.mark.parametrize(
    ("headers", "code", "details"),
    [
        ([*BEGIN, ("grpc-status", "5"), ("grpc-message", "no %C3%A9")], Code.NOT_FOUND, "no é"),
        ([*BEGIN, ("grpc-status", "99")], Code.UNKNOWN, ""),
        ([(":status", "502")], Code.UNAVAILABLE, "HTTP 502"),
        ([(":status", "500")], Code.UNAVAILABLE, "HTTP 500"),
        ([(":status", "404")], Code.UNAVAILABLE, "HTTP 404"),
        ([(":status", "413")], Code.INVALID_ARGUMENT, "HTTP 413"),
        ([(":status", "401")], Code.UNAUTHENTICATED, "HTTP 401"),
        ([(":status", "200"), ("content-type", "text/html")], Code.UNKNOWN, "HTTP 200"),
        (BEGIN, Code.INTERNAL, "no gRPC status"),
    ],
)
def test_an_answer_of_headers_alone_gives_the_status(headers, code, details):
    pair = Pair()
    pair.end(call := pair.start(), headers)
    assert call.status.code == code and details in call.status.details


def test_only_calls_that_the_server_never_began_count_as_refused():
    pair = Pair()
    broken, refused, begun, late = (pair.start() for _ in range(4))
    pair.server.reset_stream(broken.stream_id, 2)
    pair.server.reset_stream(refused.stream_id, 7)
    pair.server.close_connection(last_stream_id=begun.stream_id)
    pair.client.receive(pair.server.data_to_send())
    assert [call.status.refused for call in (broken, refused, late)] == [False, True, True]
    assert begun.status is None and pair.client.going_away


def test_responses_larger_than_a_window_arrive_one_at_a_time():
    pair, data = Pair(), framed(bytes(3 * MAX_RESPONSE_BYTES))
    stream, unsent = pair.start(None), bytearray(3 * data)
    pair.server.send_headers(stream.stream_id, BEGIN)
    for _ in range(3):
        while size := min(pair.server.local_flow_control_window(stream.stream_id), len(unsent)):
            size = min(size, pair.server.max_outbound_frame_size)
            pair.server.send_data(stream.stream_id, bytes(unsent[:size]))
            del unsent[:size]
            pair.exchange()
        assert len(stream.responses) == 1
        assert framed(pair.client.take_response(stream)) == data
        pair.exchange()
    assert pair.server.local_flow_control_window(stream.stream_id) <= 2 * MAX_RESPONSE_BYTES


def test_a_response_over_the_limit_is_refused_at_its_first_bytes():
    pair = Pair()
    call = pair.start()
    pair.server.send_headers(call.stream_id, BEGIN)
    pair.server.send_data(call.stream_id, MESSAGE_PREFIX.pack(0, LARGEST_RESPONSE_BYTES + 1))
    pair.exchange()
    assert call.status.code == Code.RESOURCE_EXHAUSTED and pair.reset == {call.stream_id}


def test_the_late_answer_to_a_cancelled_call_still_updates_the_header_table():
    pair, trailers = Pair(), [*BEGIN, ("grpc-status", "9")]
    cancelled, other = pair.start(), pair.start()
    pair.client.cancel(cancelled, CANCELLED)
    pair.end(cancelled, trailers)
    pair.end(other, trailers)
    assert (cancelled.status, other.status.code) == (CANCELLED, Code.FAILED_PRECONDITION)


@pytest.mark.parametrize(
    ("seconds", "header"), [(1.9995, "2000m"), (200_000, "200000S"), (float("inf"), None)]
)
def test_the_deadline_is_sent_rounded_up(monkeypatch, seconds, header):
    monkeypatch.setattr("shardq._transport.http2.time", type("Clock", (), {"monotonic": lambda: 0}))
    pair = Pair()
    assert pair.headers[pair.start(deadline=seconds).stream_id].get("grpc-timeout") == header


def test_malformed_frames_raise_only_protocol_errors():
    rng, refused = random.Random(0), 0
    for _ in range(200):
        pair = Pair()
        pair.start()
        try:
            for _ in range(10):
                payload = rng.randbytes(rng.choice([0, 1, 4, 6, 30]))
                head = [0, 0, len(payload), rng.randrange(11), rng.randrange(64), 0, 0, 0]
                pair.client.receive(bytes([*head, rng.randrange(2)]) + payload)
        except ProtocolError:
            refused += 1
    assert refused > 50


def test_without_tls_the_token_waits_until_the_server_has_answered_without_it_too():
    client = Http2("http", "router:7470", [("authorization", "Bearer hunter2")])
    client.start(Call("/s/M", b"request"))
    assert b"hunter2" not in client.output

    server = H2Connection(H2Configuration(client_side=False, header_encoding="ascii"))
    server.initiate_connection()
    client.receive(server.data_to_send())
    received = server.receive_data(bytes(client.output))
    [request] = [each for each in received if isinstance(each, events.RequestReceived)]
    assert ("authorization", "Bearer hunter2") in request.headers
