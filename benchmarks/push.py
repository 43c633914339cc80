"""Requests a second from one `shardq push` to a trivial server: `python -m benchmarks.push`."""

import asyncio
import os
import secrets
import time
from base64 import b64encode
from contextlib import ExitStack
from statistics import median

import aiohttp

import shardq
from benchmarks.stage import Stage, cpu_seconds, free_port
from shardq_cli.local.child import Child
from tests.support.cluster import shardq as shardq_command
from tests.support.waiting import eventually

SERVER = """
require("node:http").createServer((request, response) => {
  request.resume().on("end", () => response.end("{}"));
}).listen(process.argv[1], "127.0.0.1", () => console.log("listening"));
"""
PAYLOAD = b'{"text": "%s"}' % (b"x" * 88)
CONCURRENCY = 64


def pushed(client, pusher, tasks):
    """Requests a second, and the pusher's CPU seconds for each."""

    def stats():
        return client.get_queue("push").stats

    client.update_queue("push", paused=True)
    client.enqueue_many([shardq.NewTask("push", PAYLOAD) for _ in range(tasks)])
    eventually(lambda: stats().consumers and stats().due == tasks)
    cpu, began = cpu_seconds(pusher.process.pid), time.monotonic()
    client.update_queue("push", paused=False)
    eventually(lambda: (now := stats()).due + now.leased == 0)
    seconds = time.monotonic() - began
    assert not [line for line in pusher.output() if "failed" in line], pusher.output()
    return tasks / seconds, (cpu_seconds(pusher.process.pid) - cpu) / tasks


async def without_shardq(url, requests):
    async with aiohttp.ClientSession() as session:

        async def post_some():
            for _ in range(requests // CONCURRENCY):
                async with session.post(url, data=PAYLOAD) as response:
                    await response.read()

        began = time.monotonic()
        await asyncio.gather(*(post_some() for _ in range(CONCURRENCY)))
        return requests / (time.monotonic() - began)


def push(stage, tasks=4800, runs=3):
    """A backlog is drained with the default options and with signatures, until every task is
    settled. A bare aiohttp loop against the same server shows what the machine allows."""
    port = free_port()
    url = f"http://127.0.0.1:{port}/"
    env = {**os.environ, "SHARDQ_PUSH_SECRET": b64encode(secrets.token_bytes(32)).decode()}
    with stage.cluster(shards=1) as cluster, ExitStack() as stack:
        client = stack.enter_context(shardq.Client(cluster.target))
        server = Child(["node", "-e", SERVER, str(port)], stage.folder / "server.log")
        stack.callback(server.stop)
        eventually(server.output)
        command = shardq_command("push", "push", url, "--target", cluster.target)
        pusher = Child(command, stage.folder / "pusher.log", env=env)
        stack.callback(pusher.stop)
        rates = []
        for _ in range(runs):
            rate, cpu = pushed(client, pusher, tasks)
            bare = asyncio.run(without_shardq(url, tasks))
            rates.append(rate)
            print(
                f"requests a second: {rate:.0f}, with {cpu * 1e6:.0f} µs of the pusher's CPU each; "
                f"without shardq {bare:.0f}; ratio {rate / bare:.2f}"
            )
    print(f"{median(rates):.0f} requests a second (the median of {runs} runs)")


if __name__ == "__main__":
    with Stage() as stage:
        push(stage)
