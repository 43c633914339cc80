"""The link's frames and its deadlines, against a plain TCP server."""

import asyncio
from contextlib import asynccontextmanager, closing
from types import SimpleNamespace

import pytest

from shardq_cluster.link import connection
from shardq_cluster.link.frames import dial
from shardq_cluster.v1.link_pb2 import ConnectRequest, Hello, Request
from tests.broker.features.moves.in_process import in_a_loop


@asynccontextmanager
async def listening():
    """Its address, and the streams of each connection."""
    accepted = asyncio.Queue()
    server = await asyncio.start_server(lambda *ends: accepted.put_nowait(ends), "127.0.0.1", 0)
    with closing(server):
        async with asyncio.timeout(30):
            yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}", accepted


def framed(message):
    data = message.SerializeToString()
    return len(data).to_bytes(4) + data


@in_a_loop
async def test_frames_of_any_size_are_read_to_the_end_of_the_link():
    sent = [Hello(cluster_name="n" * size) for size in (0, 1, 9 << 20, 0, 3 << 20, 3 << 20, 5)]
    async with listening() as (address, accepted):
        with closing(await dial(address, None)) as frames:
            _, writer = await accepted.get()
            writer.write(b"".join(map(framed, sent)) + b"\0\0")
            writer.close()
            assert [await frames.read(Hello) for _ in sent] == sent
            with pytest.raises(ConnectionError):
                await frames.read(Hello)


@in_a_loop
async def test_a_write_waits_for_a_slow_reader_until_the_link_ends():
    async with listening() as (address, accepted):
        with closing(await dial(address, None)) as frames:
            reader, writer = await accepted.get()
            writing = asyncio.create_task(frames.write(bytes(32 << 20)))
            await reader.readexactly(1 << 20)
            assert not writing.done()
            writer.transport.abort()
            await writing
            with pytest.raises(ConnectionError):
                await frames.write(b"")


@in_a_loop
async def test_an_unanswered_request_is_in_doubt_after_its_time_and_is_withdrawn(monkeypatch):
    monkeypatch.setattr(connection, "_CHECK_SECONDS", 0.01)
    config = SimpleNamespace(credentials=SimpleNamespace(tls=None, node_secret=""))
    async with listening() as (address, accepted):
        link = connection.Link(address, config, dial, Hello, lambda _: None, lambda *_: None)
        running = asyncio.create_task(link.run())
        reader, writer = await accepted.get()
        hasty, patient = [], []
        link.send(Request(), patient.append, seconds=60)
        number = link.send(Request(), hasty.append, seconds=0.01)
        frame = ConnectRequest()
        while not frame.abandoned:
            size = int.from_bytes(await reader.readexactly(4))
            frame = ConnectRequest.FromString(await reader.readexactly(size))
        assert frame.abandoned == [number]
        assert [reply.in_doubt for reply in hasty] == [True] and not patient
        running.cancel()
        await asyncio.wait([running])
        writer.close()
