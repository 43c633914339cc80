"""The protocol of a move, with a crash of either side at each of its steps."""

from collections import Counter
from functools import cache
from itertools import count, islice, product

import pytest

from shardq.v1.task_pb2 import SETTLE_OUTCOME_APPLIED, NewTask, Settlement
from shardq_broker.core.slots import Phase
from shardq_broker.store import schema
from shardq_cluster.config.placement import wanted_owners
from shardq_cluster.format.identity import identity_of, slot_for, slot_of
from shardq_cluster.v1.link_pb2 import Request, Take, Want
from tests.broker.features.moves.in_process import World, in_a_loop

# Gives b few enough slots for one attempt.
GROWN = {"a": 1, "b": 0.01}
STEPS = ["freeze", "begin", "rows", "give", "own", "let go", "clear"]
MOMENTS = list(product(STEPS, ["before commit", "after commit"]))


@cache
def keys_for(shard):
    keys = (f"k{number}" for number in count())
    return list(islice((key for key in keys if wanted_owners(GROWN)[slot_for(key)] == shard), 12))


async def enqueue(broker, new_tasks):
    subjects = [identity_of(task.queue, task.group, task.key) for task in new_tasks]
    await broker.ask(Request(subjects=subjects, enqueue={"tasks": new_tasks}))


async def settle(broker, token, **action):
    request = Request(subjects=[token], settle={"settlements": [Settlement(**action)]})
    return (await broker.ask(request)).outcomes[0]


async def fill(world):
    """Tasks in every state, in slots that move and slots that stay. Returns the open leases."""
    source = world.brokers["a"]
    keys = keys_for("a") + keys_for("b")
    await enqueue(source, [NewTask(queue="later", key=key, delay={"seconds": 999}) for key in keys])
    await enqueue(source, [NewTask(queue="now", key=key, payload=key.encode()) for key in keys])
    await source.ask(Request(want=Want(add=["now"])))
    take = Take(queue="now", rank=9, count=100, max_bytes=1 << 20)
    tokens = list((await source.ask(Request(take=take))).grant.tokens)
    assert len(tokens) == len(keys)
    for token in tokens[0::4]:
        await settle(source, token, complete={"result": b"result"})
    for token in tokens[1::4]:
        await settle(source, token, fail={"permanent": True})
    for token in tokens[2::4]:
        await settle(source, token, park={})
    return tokens[3::4]


async def rows_of(world, name):
    return await world.query(name, "SELECT identity, queue, lane, tasks::text FROM tasks")


async def check_at_rest(world, rows, tokens):
    """Each row is unchanged and where it belongs, counts are exact, and leases still work."""
    await world.come_to_rest()
    owners = wanted_owners(world.weights)
    for name in world.databases:
        # A restart shows what was committed, and not just what is in memory.
        await world.restart(name)
        shard = world.brokers[name].leader.shard
        own = sorted(row for row in rows if owners[slot_of(row[0])] == name)
        assert sorted(await rows_of(world, name)) == own
        counted = {
            (queue.name, lane): number
            for queue in shard.queues.values()
            for lane, number in queue.counts.items()
            if number
        }
        assert counted == Counter((queue, lane) for _, queue, lane, _ in own)
        assert list(shard.slots.served) == [owner == name for owner in owners]
        leased = {lease.token for lease in shard.leases.by_identity.values()}
        assert leased == {token for token in tokens if owners[slot_of(token)] == name}
    for token in tokens:
        owner = world.brokers[owners[slot_of(token)]]
        assert await settle(owner, token, complete={}) == SETTLE_OUTCOME_APPLIED


async def move_until(world, moment, victim):
    def crash():
        if len(world.moments) == MOMENTS.index(moment) + 1:
            world.brokers[victim].crash()

    world.weights, world.on_moment = GROWN, crash
    await world.run_mover("a")
    assert victim not in world.leaders


@in_a_loop
async def test_a_move_takes_these_steps(postgres):
    async with World(postgres.dsn, "ab") as world:
        tokens, rows = await fill(world), await rows_of(world, "a")
        world.weights = GROWN
        await world.run_mover("a")
        assert world.moments == [when for _, when in MOMENTS]
        steps = [request.move.WhichOneof("step") for _, request in world.sent]
        assert steps == ["begin", "rows", "own"]
        await check_at_rest(world, rows, tokens)


@pytest.mark.parametrize("victim", ["a", "b"], ids=["source", "target"])
@pytest.mark.parametrize("moment", MOMENTS, ids=" ".join)
@in_a_loop
async def test_a_crash_loses_and_doubles_nothing(postgres, moment, victim):
    async with World(postgres.dsn, "ab") as world:
        tokens, rows = await fill(world), await rows_of(world, "a")
        await move_until(world, moment, victim)
        await world.restart(victim)
        await check_at_rest(world, rows, tokens)


@in_a_loop
async def test_the_source_serves_on_while_the_target_is_down(postgres):
    async with World(postgres.dsn, "ab") as world:
        tokens = await fill(world)
        await move_until(world, ("rows", "after commit"), "b")
        # The rows that the target has staged are now out of date.
        for token in tokens:
            assert await settle(world.brokers["a"], token, complete={}) == SETTLE_OUTCOME_APPLIED
        rows = await rows_of(world, "a")
        await world.restart("b")
        await check_at_rest(world, rows, [])


@in_a_loop
async def test_a_target_that_was_given_up_drops_what_it_staged(postgres):
    async with World(postgres.dsn, "ab") as world:
        tokens, rows = await fill(world), await rows_of(world, "a")
        await move_until(world, ("rows", "after commit"), "b")
        world.weights = {"a": 1, "b": 0}
        await world.run_mover("a")
        assert not world.brokers["a"].table.in_phase(Phase.RESUMED)
        await world.restart("b")
        await check_at_rest(world, rows, tokens)


@in_a_loop
async def test_given_slots_are_handed_over_even_if_the_file_has_changed_back(postgres):
    async with World(postgres.dsn, "ab") as world:
        tokens, rows = await fill(world), await rows_of(world, "a")
        await move_until(world, ("give", "after commit"), "a")
        world.weights = {"a": 1, "b": 0}
        await world.restart("a")
        await check_at_rest(world, rows, tokens)


@in_a_loop
async def test_a_source_lets_go_when_its_target_has_since_been_removed(postgres):
    async with World(postgres.dsn, "abc") as world:
        tokens, rows = await fill(world), await rows_of(world, "a")
        await move_until(world, ("own", "after commit"), "a")
        world.weights = {"c": 1, "b": 0}
        while any(world.brokers["b"].table.owned):
            await world.run_mover("b")
        await world.brokers.pop("b").close()
        del world.databases["b"]
        await world.restart("a")
        await world.run_mover("a")
        # The slots went on to c at a later epoch, which proves that b took them over.
        kept = [row for row in rows if wanted_owners(GROWN)[slot_of(row[0])] == "a"]
        found = await rows_of(world, "a") + await rows_of(world, "c")
        assert sorted(found) == sorted(rows) and len(kept) < len(rows)
        assert not world.brokers["a"].table.in_phase(Phase.GIVEN, Phase.CLEARING)
        held = [len(broker.leader.shard.leases.by_identity) for broker in world.brokers.values()]
        assert sum(held) == len(tokens)


@in_a_loop
async def test_late_and_repeated_messages_change_nothing(postgres):
    async with World(postgres.dsn, "ab") as world:
        tokens, rows = await fill(world), await rows_of(world, "a")
        await move_until(world, ("rows", "after commit"), "a")
        await world.restart("a")
        for weights in GROWN, {"a": 1, "b": 0}, GROWN:
            world.weights = weights
            await world.come_to_rest()
            for name, request in [*world.sent, *reversed(world.sent)]:
                await world.brokers[name].ask(request)
        steps = {request.move.WhichOneof("step") for _, request in world.sent}
        assert steps == {"begin", "rows", "own", "discard"}
        await check_at_rest(world, rows, tokens)


@in_a_loop
async def test_a_source_restored_from_before_a_move_gives_the_slots_up(postgres):
    async with World(postgres.dsn, "ab") as world:
        tokens, rows = await fill(world), await rows_of(world, "a")
        tables = ["tasks", "slots", "journal"]
        await world.brokers["a"].verify()
        await world.brokers["a"].close()
        for table in tables:
            await world.query("a", f"CREATE TABLE old_{table} AS TABLE {table}")
        await world.restart("a")
        world.weights = GROWN
        await world.come_to_rest()
        await world.brokers["a"].close()
        for table in tables:
            await world.query("a", f"TRUNCATE {table}")
            await world.query("a", f"INSERT INTO {table} TABLE old_{table}")
        await world.restart("a")
        world.check_one_owner = lambda: None
        await check_at_rest(world, rows, tokens)


@in_a_loop
async def test_large_payloads_move_in_small_batches(postgres):
    async with World(postgres.dsn, "ab") as world:
        payload = bytes(range(256)) * 4096
        large = [NewTask(queue="q", key=key, payload=payload) for key in keys_for("b")]
        await enqueue(world.brokers["a"], large)
        world.weights = GROWN
        await world.run_mover("a")
        assert 0 < (await world.query("b", "SELECT count(*) FROM tasks"))[0][0] <= 8
        await world.come_to_rest()
        assert await world.query("b", "SELECT payload FROM tasks") == [(payload,)] * len(large)


@in_a_loop
async def test_rows_of_another_version_are_refused(postgres):
    async with World(postgres.dsn, "ab") as world:
        await fill(world)
        await move_until(world, ("rows", "before commit"), "a")
        name, request = world.sent[-1]
        request.move.rows.schema_version = len(schema.MIGRATIONS) + 1
        assert "finish the upgrade" in (await world.brokers[name].ask(request)).error
