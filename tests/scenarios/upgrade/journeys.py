"""Workflows written against the release, and run by the interpreter of either version.

Arguments: `work` or `begin`, the routers, a folder, and a name for its version. It appends what it
does to `journeys.jsonl` in that folder. `begin` goes on until the folder has a file `stop`.
"""

import json
import sys
import time
from itertools import count
from pathlib import Path

import shardq

# Of each ten runs, one has a step that only an upgraded worker ends, and one gets no signal.
HELD, UNSIGNALLED = 0, 5


def steps_of(number):
    names = "first", "left", "right", "link 0", "link 1", "last"
    return [f"{number} {name}" for name in names]


class Journeys:
    def __init__(self, target, folder, version):
        self.client = shardq.Client(target, timeout=60)
        self.worker = worker = shardq.Worker(self.client)
        self.version, self._stop = version, folder / "stop"
        self._events = (folder / "journeys.jsonl").open("ab", buffering=0)
        worker.handler("step", concurrency=4)(self.step)
        worker.handler("chained", concurrency=4)(self.chained)
        self.leg = worker.workflow("leg")(self.run_leg)
        self.journey = worker.workflow("journey")(self.run_journey)

    def note(self, kind, **facts):
        line = json.dumps({"kind": kind, "version": self.version, **facts})
        self._events.write(line.encode() + b"\n")

    def step(self, task):
        self.note("step", name=task.payload, id=task.id)
        number, name = task.payload.split(" ", 1)
        if name == "left" and int(number) % 10 == HELD and self.version == "released":
            return shardq.Retry("not before the upgrade", delay=1)
        if name == "right" and task.attempt == 1:
            return shardq.Retry("bad luck", delay=0.1)
        return [task.payload, task.id]

    def chained(self, task):
        steps = [shardq.Step("step", name, name=name[-1]) for name in task.payload]
        return [step.result for step in self.client.run_child_chain(task, steps).steps]

    async def run_leg(self, flow: shardq.Flow, name: str) -> list:
        """Its step may be on another shard."""
        await flow.sleep(0.2)
        return await flow.run("step", name, key=name, max_attempts=0)

    async def run_journey(self, flow: shardq.Flow, number: int) -> list:
        first, left, right, *links, last = steps_of(number)
        results = [await flow.once(lambda: number), await flow.run("step", first)]
        results += await flow.map(self.leg, [left, right])
        results += await flow.run("chained", links)
        signalled = await flow.signal("go", timeout=3600)
        return [*results, await flow.run("step", last), signalled]

    def signal(self, number):
        """The release sends a signal only once, and leaves it to the caller to repeat it."""
        for _ in range(100):
            try:
                return self.client.signal("journey", str(number), -number, name="go")
            except shardq.FailedPrecondition:
                return None  # The try that went unanswered was applied, and the run is done.
            except shardq.Unavailable:
                time.sleep(0.1)
        raise TimeoutError(f"no answer to the signal for {number}")

    def begin(self):
        for number in count():
            self.journey.options(key=str(number)).enqueue(number)
            self.note("begun", number=number)
            time.sleep(0.25)
            if number % 10 != UNSIGNALLED:
                self.signal(number)
            if self._stop.exists():
                return

    def work(self):
        self.worker.run()


if __name__ == "__main__":
    role, target, folder, version = sys.argv[1:]
    getattr(Journeys(target, Path(folder), version), role)()
