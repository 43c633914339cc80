"""Workflows run on while brokers, routers and then workers are replaced, one at a time."""

import json
import signal
import sys

import pytest

import shardq
from shardq.limits import LEVEL
from shardq_cli.local.child import Child
from tests.scenarios.chaos.history import Event, grouped
from tests.scenarios.upgrade import journeys
from tests.scenarios.upgrade.test_rolling import (
    leader_and_standby,
    wait_for_level,
    wait_until_standing_by,
)
from tests.support.release import released_python, upgrade
from tests.support.waiting import eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


class Programs:
    def __init__(self, cluster):
        self._cluster = cluster
        self._file = cluster.folder / "journeys.jsonl"
        self._file.touch()
        self.children = []

    def start(self, role, version):
        cluster = self._cluster
        # -I keeps the working tree out of the release's imports.
        python = [released_python(), "-I"] if version == "released" else [sys.executable]
        command = [*python, journeys.__file__, role, cluster.target, cluster.folder, version]
        self.children.append(Child(command, cluster.folder / f"{role}-{len(self.children)}.log"))
        return self.children[-1]

    def events(self, kind):
        events = [Event(json.loads(line)) for line in self._file.read_text().split("\n")[:-1]]
        return [event for event in events if event.kind == kind]

    def goes_on(self):
        """Wait until a run that has yet to begin has come to its last step."""
        begun = len(self.events("begun"))
        later = {journeys.steps_of(number)[-1] for number in range(begun, begun + 100)}
        eventually(lambda: any(e.name in later for e in self.events("step")), 60, "another run")


@pytest.fixture
def rolling(released):
    return released(shards=2, standbys=1)


@pytest.fixture
def programs(rolling):
    made = Programs(rolling)
    yield made
    for child in made.children:
        child.stop(signal.SIGKILL)


def test_every_run_ends_with_its_result_and_every_step_keeps_its_id(rolling, programs):
    cluster = rolling
    workers = [programs.start("work", "released") for _ in range(2)]
    application = programs.start("begin", "released")
    programs.goes_on()

    for shard in cluster.shards:
        for node in reversed(leader_and_standby(cluster, shard)):
            upgrade(node)
            wait_until_standing_by(node)
            programs.goes_on()
    for router in cluster.routers:
        upgrade(router)
        cluster.wait_until_ready()
        programs.goes_on()
    wait_for_level(cluster, LEVEL)
    assert not cluster.api.cluster().problems
    for worker in workers:
        worker.stop(signal.SIGTERM, patience=30)
        assert worker.process.returncode == 0, worker.output()
        programs.start("work", "current")
        eventually(lambda: any(e.version == "current" for e in programs.events("step")), 60)
        programs.goes_on()
    (cluster.folder / "stop").touch()
    assert application.process.wait(60) == 0, application.output()

    with shardq.Client(cluster.target) as client:
        numbers = [event.number for event in programs.events("begun")]
        for number in numbers[journeys.UNSIGNALLED :: 10]:
            client.signal("journey", str(number), -number, name="go")
        runs = [client.wait("journey", str(number), timeout=60) for number in numbers]
    attempts = grouped(programs.events("step"), "name")
    for number, run in zip(numbers, runs, strict=True):
        names = journeys.steps_of(number)
        ids = [{attempt.id for attempt in attempts[name]} for name in names]
        assert all(len(each) == 1 for each in ids), (names, ids)
        steps = [[name, *each] for name, each in zip(names, ids, strict=True)]
        assert (run.state, run.result) == ("done", [number, *steps, -number]), run.last_error
    assert len({each[0].id for each in attempts.values()}) == len(attempts)
    assert cluster.api.stats("step").done == len(attempts)
    assert {attempt.version for attempt in attempts["0 left"]} == {"released", "current"}
    # A replay that did not fit its record would have been retried, perhaps by the other version.
    assert not [line for it in programs.children for line in it.output() if "Traceback" in line]
