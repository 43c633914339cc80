"""Forks from a parent whose threads are in calls. Prints how the children ended."""

import asyncio
import os
import signal
import sys
import threading
import warnings
from collections import Counter

import shardq

queue, forks = sys.argv[1], int(sys.argv[2])
client, async_client = shardq.Client(), shardq.AsyncClient()
over = threading.Event()
# Python's own notice about a program that forks while it has threads.
warnings.filterwarnings("ignore", ".*use of fork")


def keep_enqueueing():
    while not over.is_set():
        client.enqueue(f"{queue}.busy", b"x" * 1000)


def keep_connecting():
    while not over.is_set():
        with shardq.Client() as another:
            another.get(f"{queue}.busy", "awaited")


async def keep_reading():
    while not over.is_set():
        await async_client.get(f"{queue}.busy", "awaited")


def child(number):
    signal.alarm(60)
    if number % 4:
        client.enqueue(queue, key=str(number))
    else:
        asyncio.run(async_client.enqueue(queue, key=str(number)))
    os._exit(0)


client.enqueue(f"{queue}.busy", key="awaited")
loads = [
    keep_enqueueing,
    keep_enqueueing,
    keep_connecting,
    lambda: asyncio.run(keep_reading()),
    lambda: client.wait(f"{queue}.busy", "awaited"),
]
threads = [threading.Thread(target=load, daemon=True) for load in loads]
for thread in threads:
    thread.start()
endings = Counter()
for first in range(0, forks, 4):
    children = [os.fork() or child(number) for number in range(first, first + 4)]
    endings.update(os.waitpid(each, 0)[1] for each in children)
assert all(thread.is_alive() for thread in threads)
over.set()
client.cancel(f"{queue}.busy", "awaited")
for thread in threads:
    thread.join()
print(dict(endings))
