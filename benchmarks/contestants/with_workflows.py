"""Workflows through the SDK. The commands are those of `with_dbos`, and one more."""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import shardq

TARGET = os.environ["BENCH_TARGET"]
worker = shardq.Worker(TARGET)


@worker.task("step", concurrency=256)
async def step(number: int) -> int:
    return number + 1


@worker.task("clock")
async def clock() -> float:
    return time.monotonic()


@worker.workflow("three")
async def three(flow: shardq.Flow, number: int) -> int:
    for _ in range(3):
        number = await flow.run(step, number)
    return number


@worker.workflow("fan")
async def fan(flow: shardq.Flow, count: int) -> int:
    return sum(await flow.map(step, range(count)))


@worker.workflow("sequence")
async def sequence(flow: shardq.Flow, count: int) -> list[float]:
    return [await flow.run(clock) for _ in range(count)]


def work():
    print("ready", flush=True)
    worker.run()


def three_steps(count, threads):
    with shardq.Client(TARGET) as client:
        began = time.monotonic()
        with ThreadPoolExecutor(threads) as pool:
            handles = list(pool.map(three.enqueue, range(count)))
        while (stats := client.get_queue("three").stats).pending + stats.leased + stats.parked:
            time.sleep(0.05)
        seconds = time.monotonic() - began
    assert not stats.dead and handles[-1].result() == count + 2
    print("seconds", seconds, flush=True)


def fan_out(count):
    began = time.monotonic()
    assert fan.enqueue(count).result() == count * (count + 1) // 2
    print("seconds", time.monotonic() - began, flush=True)


def one_by_one(count):
    times = sequence.enqueue(count).result()
    tenth = count // 10
    print("first", times[tenth] - times[0], flush=True)
    print("last", times[-1] - times[-1 - tenth], flush=True)


if __name__ == "__main__":
    commands = {each.__name__: each for each in (work, three_steps, fan_out, one_by_one)}
    commands[sys.argv[1]](*map(int, sys.argv[2:]))
