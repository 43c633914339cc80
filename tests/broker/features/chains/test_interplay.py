"""Random turns of everything that can touch a chain, its steps and its resource."""

from collections import Counter
from random import Random

import pytest

from shardq.v1 import chain_service_pb2 as api
from shardq_broker.core.rows import ID_BYTES
from shardq_cluster.format.identity import identity_of
from shardq_cluster.format.records import chain_identity
from shardq_cluster.v1.link_pb2 import Request
from tests.broker import requests
from tests.support.stubs import seconds, settlement

CHAINS = [("r", "a"), ("r", "b"), ("r", "c"), ("", "d")]


def on_chain(name, **operation):
    return Request(subjects=[chain_identity(*name)], **operation)


def chain_request(random, body):
    resource, chain_id = name = random.choice(CHAINS)
    steps = [{"name": step, "queue": "q", "payload": body} for step in "xy"]
    notify = {"queue": "parents", "key": "p"}
    start = {"id": chain_id, "resource": resource, "steps": steps, "notify": notify}
    retry = {"from_step": random.choice(["", "x", "y"]), "only_step": random.random() < 0.5}
    choices = [{"start_chain": start}, {"abort_chain": {}}, {"wait": {}}, {"retry_chain": retry}]
    return on_chain(name, **random.choices(choices, [2, 1, 1, 3])[0])


def step_request(random, body, task):
    names = {"key": task.key, "group": task.group}
    subject = identity_of("q", task.group, task.key) + int(task.id).to_bytes(ID_BYTES)
    kind = random.choice(["RETRY", "CANCEL", "DELETE"])
    settlements = [
        *[settlement(task, result=body)] * 4,
        settlement(task, "fail", error=body.decode(), permanent=random.random() < 0.5),
        settlement(task, "park", timeout=seconds(5)),
        settlement(task, "reschedule"),
    ]
    mode = random.choice(["ENSURE", "COALESCE", "REPLACE"])
    return random.choice(
        [
            *map(requests.settle, settlements),
            requests.cancel(**names),
            requests.reschedule(**names),
            requests.signal(data=body, **names),
            requests.enqueue(requests.new_task(mode=mode, payload=body, **names)),
            Request(subjects=[subject], apply={"kind": f"OPERATION_KIND_{kind}"}),
        ]
    )


def checked_chains(shard):
    replies = shard.turn(*[on_chain(name, get_chain={}) for name in CHAINS])
    chains = [api.Chain.FromString(reply.record) for reply in replies if reply.record]
    states = Counter(chain.state for chain in chains if chain.resource)
    assert states[api.CHAIN_STATE_RUNNING] + states[api.CHAIN_STATE_FAILED] <= 1
    return chains


@pytest.mark.parametrize("seed", range(2))
def test_no_chain_is_left_hanging_or_shares_its_resource(shard, seed):
    random, taken = Random(seed), []
    if seed % 2:
        shard.configure(retention=seconds(0), dead_retention=seconds(0))
    for _ in range(60):
        # Large bodies leave memory between turns.
        body = b"x" * random.choice([1, 3000])
        shard.turn(
            *[
                step_request(random, body, random.choice(taken[-3:]))
                if taken and random.random() < 0.6
                else chain_request(random, body)
                for _ in range(random.randint(1, 5))
            ]
        )
        checked_chains(shard)
        if random.random() < 0.1:
            shard.restart()
        shard.advance(random.choice([0, 0, 1, 40]))
        taken += shard.take()
    for _ in range(30):
        chains = checked_chains(shard)
        unended = [
            c for c in chains if c.state not in (api.CHAIN_STATE_DONE, api.CHAIN_STATE_ABORTED)
        ]
        if not unended:
            return
        for chain in unended:
            if chain.state == api.CHAIN_STATE_FAILED:
                shard.ask(on_chain((chain.resource, chain.id), retry_chain={}))
        shard.advance(100)
        for task in shard.take():
            shard.settle(task)
    raise AssertionError(f"chains never end: {unended}")
