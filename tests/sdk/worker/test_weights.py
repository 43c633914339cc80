"""A handler's room is bounded in bytes too."""

import threading
from types import SimpleNamespace

import pytest

import shardq
from shardq._worker import slots as slots_module
from shardq._worker.job import Job
from shardq._worker.slots import HandlerSlots
from shardq.v1 import task_pb2


@pytest.fixture
def sent():
    """Each settlement's callback and arguments."""
    return []


@pytest.fixture
def slots(sent, monkeypatch):
    monkeypatch.setattr(slots_module, "WAITING_BYTES", 3000)
    monkeypatch.setattr(slots_module, "_MOST_UNREPORTED_BYTES", 3000)
    worker = shardq.Worker(shardq.Client())
    worker.handler("q", concurrency=2, prefetch=100)(lambda task: None)
    puller = SimpleNamespace(changed=threading.Condition(), ask=lambda: None)
    settler = SimpleNamespace(add=lambda *arguments: sent.append(arguments))
    failures = SimpleNamespace(note=lambda *_: None)
    return HandlerSlots(worker.registry.handlers[0], puller, settler, failures, lambda _: True)


def hold(slots, size):
    job = Job([shardq.Task(task_pb2.Task(payload=bytes(size)))], 0, False)
    slots.hold([job])
    return job


def answer(sent, *, answered):
    on_settled, job, settlements = sent[-1]
    on_settled([(job, settlements)], answered)


def test_prefetching_stops_at_so_many_bytes_but_free_places_are_filled(slots, sent):
    job = hold(slots, 3000)
    assert slots.room() == 1
    hold(slots, 1000)
    assert slots.room() == 0
    slots.release([job])
    answer(sent, answered=True)
    assert slots.room() == 101


def test_nothing_is_taken_while_too_many_bytes_wait_to_be_settled(slots, sent):
    slots.release([hold(slots, 3000)])
    for _ in range(2):
        answer(sent, answered=False)
        assert slots.room() == 0
    answer(sent, answered=True)
    assert slots.room() == 102
