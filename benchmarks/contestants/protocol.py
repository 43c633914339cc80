"""What every contestant does, so that all are driven and timed alike.

    setup                  create the contestant's tables
    work                   say "ready", then every 10 ms "handled N"
    observe                say "ready", then "delay NANOSECONDS" for each task
    batches COUNT          say "began TIME"; after a line of input, "ended TIME" once all are done
    serve                  as work, with 16 handlers and otherwise default settings
    requests COUNT         say "ready"; after a line of input, as batches, one traced task a call
    singles COUNT          enqueue one task a call from 64 callers, and say "rate N"
    paced COUNT RATE DELAY enqueue tasks whose payloads begin with their due time; end likewise

The address of the server is in BENCH_TARGET. protocol.mjs does the same in JavaScript.
"""

import asyncio
import os
import sys
import threading
import time

BATCH = 1000
BATCHES_AT_ONCE = 4
CALLERS = 64
HANDLERS = 16
PAYLOAD_BYTES = 256
TARGET = os.environ.get("BENCH_TARGET", "")
QUEUE = os.environ.get("BENCH_QUEUE", "bench")


def say(*words):
    os.write(1, (" ".join(map(str, words)) + "\n").encode())


def random_key():
    return os.urandom(16).hex()


def trace_header():
    return {"traceparent": f"00-{random_key()}-{os.urandom(8).hex()}-01"}


def payload(due=0):
    return b"%020d" % due + os.urandom((PAYLOAD_BYTES - 20) // 2).hex().encode()


class Tally:
    """A worker's handler calls `note` with each payload."""

    def __init__(self, observing):
        self.handled = 0
        self.observing = observing

    def note(self, body):
        self.handled += 1
        if self.observing:
            say("delay", time.time_ns() - int(body[:20]))
        elif self.handled == 1:
            say("first", time.time_ns())

    def ready(self):
        say("ready")
        if not self.observing:
            threading.Thread(target=self._report, daemon=True).start()

    def _report(self):
        reported = 0
        while True:
            time.sleep(0.01)
            if (handled := self.handled) != reported:
                say("handled", reported := handled)


class Contestant:
    async def connect(self): ...

    async def setup(self): ...

    async def enqueue_batches(self, batches): ...

    async def enqueue(self, body, delay): ...

    async def enqueue_traced(self, body):
        """With a connection of its own, as a web server's process has."""

    async def is_empty(self): ...

    def work(self, tally): ...

    def serve(self, tally): ...


async def _batches(contestant, count):
    bodies = [payload() for _ in range(BATCH)]
    say("began", time.time_ns())
    await contestant.enqueue_batches([bodies] * (int(count) // BATCH))
    await _finish(contestant)


async def _requests(contestant, count):
    body = payload()
    say("ready")
    await asyncio.to_thread(sys.stdin.readline)
    say("began", time.time_ns())
    for _ in range(int(count)):
        await contestant.enqueue_traced(body)
    await _finish(contestant)


async def _finish(contestant):
    await asyncio.to_thread(sys.stdin.readline)
    while not await contestant.is_empty():
        await asyncio.sleep(0.005)
    say("ended", time.time_ns())


async def _singles(contestant, count):
    body, each = payload(), int(count) // CALLERS

    async def call(times):
        for _ in range(times):
            await contestant.enqueue(body, 0)

    await asyncio.gather(*[call(2) for _ in range(CALLERS)])
    began = time.perf_counter()
    await asyncio.gather(*[call(each) for _ in range(CALLERS)])
    say("rate", each * CALLERS / (time.perf_counter() - began))


async def _paced(contestant, count, rate, delay):
    began = time.perf_counter()
    for number in range(int(count)):
        await asyncio.sleep(began + number / float(rate) - time.perf_counter())
        await contestant.enqueue(payload(time.time_ns() + int(float(delay) * 1e9)), float(delay))
    await _finish(contestant)


def main(contestant):
    import uvloop

    role, *arguments = sys.argv[1:]
    if role in ("work", "observe", "serve"):
        run = contestant.serve if role == "serve" else contestant.work
        run(Tally(observing=role == "observe"))
        return

    async def produce():
        await contestant.connect()
        if role == "setup":
            await contestant.setup()
        else:
            roles = {
                "batches": _batches,
                "requests": _requests,
                "singles": _singles,
                "paced": _paced,
            }
            await roles[role](contestant, *arguments)

    uvloop.run(produce())
