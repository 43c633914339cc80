"""How many tasks a handler asks for, and when, while quick ones come in bursts."""

import threading
from types import SimpleNamespace

import pytest

import shardq
from shardq._worker import pacing
from shardq._worker.job import Job
from shardq._worker.slots import HandlerSlots
from shardq.v1.task_pb2 import Task


class Rig:
    """A handler with 16 places, whose cluster is the test."""

    def __init__(self, **options):
        worker = shardq.Worker()
        worker.handler("q", concurrency=16, **options)(lambda task: None)
        self.asked, self.unsettled = 0, []
        puller = SimpleNamespace(changed=threading.Condition(), ask=self.ask)
        settler = SimpleNamespace(add=lambda *entry: self.unsettled.append(entry))
        handler, failures = worker.registry.handlers[0], SimpleNamespace(note=print)
        self.slots = HandlerSlots(handler, puller, settler, failures, lambda _: True)
        self.ask()

    def ask(self):
        self.asked = self.asked or max(self.slots.room(), 0)

    def deliver(self, count, **fields):
        assert count <= self.asked
        now = pacing.time.monotonic()
        jobs = [Job([shardq.Task(Task(**fields))], now, False) for _ in range(count)]
        self.slots.hold(jobs)
        self.slots.make_ready(jobs)
        self.asked = 0
        self.ask()

    def run(self):
        while job := self.slots.begin_next():
            self.slots.end(job, [None])

    def settle(self, count):
        entries, self.unsettled = self.unsettled[:count], self.unsettled[count:]
        entries[0][0]([entry[1:] for entry in entries], True)


@pytest.fixture(autouse=True)
def everything_is_quick(monkeypatch):
    monkeypatch.setattr(pacing, "_QUICK_SECONDS", 3600)


def test_a_few_places_are_asked_for_together_with_those_that_are_about_to_come_free():
    rig = Rig()
    rig.deliver(10)
    rig.run()
    assert rig.asked == 0
    rig.settle(10)
    assert rig.asked == 16


def test_most_of_the_places_are_asked_for_at_once():
    rig = Rig()
    rig.deliver(7)
    assert rig.asked == 9


def test_free_places_do_not_wait_for_calls_that_go_on():
    rig = Rig()
    rig.deliver(10)
    assert len(list(iter(rig.slots.begin_next, None))) == 10
    assert rig.asked == 6


def test_free_places_do_not_wait_for_a_settlement_that_hangs(monkeypatch):
    monkeypatch.setattr(pacing, "_QUICK_SECONDS", 0)
    rig = Rig()
    rig.deliver(10)
    rig.run()
    assert rig.asked == 6


def test_behind_a_backlog_it_is_at_most_one_burst_ahead_of_its_settlements():
    rig = Rig()
    rig.deliver(16)
    last, *others = iter(rig.slots.begin_next, None)
    for job in others:
        rig.slots.end(job, [None])
    assert rig.asked == 0
    rig.slots.end(last, [None])
    assert rig.asked == 16
    rig.deliver(16)
    rig.run()
    assert rig.asked == 0
    rig.settle(16)
    assert rig.asked == 16


def test_with_tenants_a_place_is_free_only_once_its_lease_has_ended():
    rig = Rig()
    rig.deliver(16, tenant="acme")
    rig.run()
    assert rig.asked == 0
    rig.settle(16)
    assert rig.asked == 16
