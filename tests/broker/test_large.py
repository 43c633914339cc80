"""Commands that write or read a large task get their turns one at a time."""

import asyncio
from itertools import count

import pytest

from shardq_broker.core.parcels import LARGE_PARCELS_PRIORITY
from shardq_broker.features.forwarding.job import Forwarder
from shardq_broker.loop import large
from shardq_broker.loop.large import LargeCommands
from tests.broker import requests
from tests.broker.harness import delivered
from tests.broker.jobs import Alone
from tests.broker.requests import new_task
from tests.support.stubs import seconds

LARGE = bytes(5 << 20)


class Paced:
    """As a term does it, but the test takes the turns."""

    def __init__(self, shard):
        self._shard, self._inbox, self._ids = shard, [], count(10_000)
        self.commands = LargeCommands(self._inbox.append)
        self.replies = {}

    def send(self, *asked):
        async def submit():
            for request in asked:
                request.id = next(self._ids)
                self.commands.submit(self._shard.command_for(request), request, self._shard.caller)

        self._shard.run(submit())

    def turn(self):
        """Waits for a command. Returns the ids of the requests that have been answered."""

        async def take_turn():
            async with asyncio.timeout(30):
                while not self._inbox:
                    await asyncio.sleep(0.001)
            commands, self._inbox[:] = self._inbox[:], []
            await self._shard.leader.take_turn(commands)

        self._shard.run(take_turn())
        return self.answered()

    def answered(self):
        replies = []
        while self._shard.caller.sendable.is_set():
            replies += self._shard.next_frame().replies
        self.replies |= {reply.id: reply for reply in replies}
        return {reply.id for reply in replies}


@pytest.fixture
def paced(shard, monkeypatch):
    monkeypatch.setattr(large, "_TAKE_SECONDS", 600)
    return Paced(shard)


def test_a_small_write_passes_all_but_the_first_large_one(paced):
    writes = [requests.enqueue(new_task(key, payload=LARGE)) for key in "abc"]
    paced.send(*writes, small := requests.enqueue(new_task("small")))
    turns = [paced.turn() for _ in writes]
    assert turns == [{writes[0].id, small.id}, {writes[1].id}, {writes[2].id}]


@pytest.mark.parametrize("tenant", ["", "acme"])
def test_large_reads_wait_their_turns_and_small_ones_do_not(shard, paced, tenant):
    shard.fill(2, payload=LARGE, tenant=tenant)
    shard.enqueue(queue="other")
    shard.want(), shard.want("other")
    first, second, get = requests.take(5), requests.take(5), requests.get("k1")
    small = requests.take(queue="other"), requests.get(queue="other")
    paced.send(first, second, get, *small)
    assert paced.turn() == {each.id for each in small}
    assert [paced.turn() for _ in range(3)] == [{get.id}, {first.id}, {second.id}]
    keys = [[task.key for task in delivered(paced.replies[it.id])] for it in (first, second)]
    assert keys == [["k0"], ["k1"]] and len(paced.replies[get.id].task.payload) == len(LARGE)


def test_a_take_is_answered_empty_before_its_router_would_give_up(shard, paced, monkeypatch):
    monkeypatch.setattr(large, "_TAKE_SECONDS", 0)
    shard.enqueue(payload=LARGE)
    shard.want()
    paced.send(requests.enqueue(new_task("busy", payload=LARGE)), take := requests.take())
    paced.turn()
    shard.run(asyncio.sleep(0.001))
    paced.answered()
    assert not paced.replies[take.id].grant.tokens and shard.state() == "PENDING"


def test_what_has_not_begun_is_dropped_for_a_caller_that_left_and_at_the_terms_end(shard, paced):
    begun, left, late = (requests.enqueue(new_task(key, payload=LARGE)) for key in "abc")
    paced.send(begun, left, late)
    paced.commands.abandon(shard.caller, [begun.id, left.id])
    assert paced.answered() == {left.id}
    paced.commands.close()
    paced.turn()
    assert [paced.replies[it.id].again for it in (begun, left, late)] == [False, True, True]
    assert shard.stored() == 1


def test_a_sweep_deletes_only_so_many_bytes_in_a_turn(shard, monkeypatch):
    monkeypatch.setattr("shardq_broker.tasks.retention.commands.DELETED_BYTES", 10_000)
    for key in shard.fill(6, payload=bytes(5000)):
        shard.cancel(key)
    shard.now += 7200 * 1_000_000
    stored = []
    for _ in range(3):
        shard.turn()
        stored.append(shard.stored())
    assert stored == [4, 2, 0]


@pytest.mark.parametrize(("retention", "copies"), [(3600, 1), (0, 3)])
def test_a_large_result_is_copied_for_one_waiter_if_the_others_can_read_it(
    shard, retention, copies
):
    shard.configure(retention=seconds(retention))
    task = shard.start()
    waits = [shard.wait() for _ in range(3)]
    shard.settle(task, result=LARGE)
    answers = sorted((len(wait().task.result), wait().in_doubt) for wait in waits)
    assert answers == [(0, True)] * (3 - copies) + [(len(LARGE), False)] * copies


def test_a_small_follow_up_does_not_wait_for_a_large_one(shard):
    shard.memory.unverified_from = 0
    for name, payload in [("large", LARGE), ("small", b"")]:
        follow_up = {"queue": name, "key": "k", "payload": payload}
        shard.settle(shard.start(name), follow_ups=[follow_up])
    peers = Alone(shard)
    peers.run_once(Forwarder(shard.leader, peers))
    assert (shard.stored("large"), shard.stored("small")) == (0, 1)
    peers.run_once(Forwarder(shard.leader, peers, LARGE_PARCELS_PRIORITY))
    assert shard.stored("large") == 1
