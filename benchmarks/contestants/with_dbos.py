"""DBOS: queued workflows, steps in the worker's process, and polling at 50 ms."""

import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from dbos import DBOS, DBOSClient

URL = os.environ["BENCH_TARGET"]
POLL_SECONDS = 0.05


@DBOS.step()
def step(number):
    return number + 1


@DBOS.workflow(name="three")
def three(number):
    return step(step(step(number)))


@DBOS.workflow(name="child")
def child(number):
    return number + 1


@DBOS.workflow(name="fan")
def fan(count):
    queue = DBOS.retrieve_queue("bench")
    handles = [queue.enqueue(child, number) for number in range(count)]
    return sum(handle.get_result(polling_interval_sec=POLL_SECONDS) for handle in handles)


def work():
    DBOS(config={"name": "bench", "system_database_url": URL, "log_level": "ERROR"})
    DBOS.launch()
    DBOS.register_queue("bench", polling_interval_sec=POLL_SECONDS)
    print("ready", flush=True)
    threading.Event().wait()


def start(client, name, argument):
    return client.enqueue({"queue_name": "bench", "workflow_name": name}, argument)


def three_steps(count, threads):
    client = DBOSClient(system_database_url=URL)
    began = time.monotonic()
    with ThreadPoolExecutor(threads) as pool:
        handles = list(pool.map(lambda number: start(client, "three", number), range(count)))
    while client.list_workflows(status=["ENQUEUED", "PENDING"], limit=1):
        time.sleep(POLL_SECONDS)
    seconds = time.monotonic() - began
    assert not client.list_workflows(status="ERROR") and handles[-1].get_result() == count + 2
    print("seconds", seconds, flush=True)


def fan_out(count):
    client = DBOSClient(system_database_url=URL)
    began = time.monotonic()
    total = start(client, "fan", count).get_result(polling_interval_sec=POLL_SECONDS)
    assert total == count * (count + 1) // 2
    print("seconds", time.monotonic() - began, flush=True)


if __name__ == "__main__":
    commands = {each.__name__: each for each in (work, three_steps, fan_out)}
    commands[sys.argv[1]](*map(int, sys.argv[2:]))
