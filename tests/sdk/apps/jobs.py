"""The worker that the tests of `shardq worker` run. Each call notes its process in a file."""

import asyncio
import os
import signal
import time
from pathlib import Path

import shardq

QUEUE = os.environ["QUEUE"]
FOLDER = Path(os.environ["FOLDER"])

worker = shardq.Worker()


def hold(task):
    (FOLDER / f"began-{task.key}-{os.getpid()}").touch()
    deadline = time.monotonic() + 100
    while not (FOLDER / "go").exists() and time.monotonic() < deadline:
        time.sleep(0.01)


@worker.handler(f"{QUEUE}.held", concurrency=2, prefetch=3, lease=3600)
def held(task):
    hold(task)


@worker.handler(f"{QUEUE}.blocked", concurrency=5, lease=3600)
async def blocks_the_loop(task):
    hold(task)


@worker.handler(f"{QUEUE}.mixed", concurrency=101, lease=2)
async def mixed(task):
    if task.payload == "poison":
        os.kill(os.getpid(), signal.SIGKILL)
    await asyncio.sleep(0 if task.attempt >= int(os.environ.get("ATTEMPTS", 3)) else 1)


@worker.on_stop
def say_goodbye():
    (FOLDER / f"stopped-{os.getpid()}").touch()
