"""An operator's slips are refused or plainly reported, and cost no task."""

import asyncio
import secrets

import pytest

from shardq_broker.process.bootstrap import found_cluster
from shardq_broker.store import schema
from shardq_cluster.config.file import load_config
from shardq_cluster.errors import Refused
from tests.broker.features.moves import journey
from tests.support.cluster import Cluster
from tests.support.postgres import query
from tests.support.waiting import eventually

TASKS = 100


@pytest.fixture(scope="module")
def running(postgres, tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"), postgres.dsn)
    try:
        cluster.start().api.fill("future", TASKS, delay=journey.YEAR)
        yield cluster
        assert not cluster.tracebacks()
    finally:
        cluster.close()


@pytest.fixture
def mended(running):
    """Puts the file right after the test, and checks that nothing was harmed."""
    shards = {name: dict(shard) for name, shard in running.shards.items()}
    owners = journey.placement(running)
    yield running
    running.shards = shards
    running.write_config()
    for name in shards:
        running.brokers[name].start()
    running.wait_until_ready()
    eventually(lambda: not running.api.cluster().problems)
    assert running.api.stats("future").pending == TASKS
    assert journey.placement(running) == owners


@pytest.fixture
def other_database(postgres):
    name = f"d{secrets.token_hex(5)}"
    query(postgres, f"CREATE DATABASE {name}")
    return f"{postgres.dsn} dbname={name}"


def reported(cluster, words):
    def is_reported():
        report = cluster.api.cluster()
        assert any(words in problem for problem in report.problems), report
        return report

    return eventually(is_reported)


def init(cluster):
    return asyncio.run(found_cluster(load_config(cluster.config)))


def test_a_shard_removed_too_early_keeps_its_slots_and_is_reported(mended):
    del mended.shards["b"]
    mended.write_config()
    report = reported(mended, "is not in the file. Put it back with weight = 0")
    assert not report.balanced and not any(shard.removable for shard in report.shards)
    assert mended.api.stats("future").pending == TASKS

    mended.brokers["b"].kill()
    reported(mended, "Shard b is not serving")
    assert mended.api.stats("future").unreachable_shards == ["b"]


def test_all_weights_zero_leaves_the_last_good_file_in_force(mended):
    mended.set_weights(a=0, b=0)
    assert reported(mended, "every weight is 0").balanced
    eventually(lambda: "every weight is 0" in mended.brokers["a"].output())


def test_a_broker_refuses_an_empty_database_for_a_shard_with_slots(mended, other_database):
    broker = mended.brokers["b"]
    broker.kill()
    mended.shards["b"]["postgres"] = other_database
    mended.write_config()
    assert "The database of shard b is empty" in init(mended)[-1]
    broker.start()
    eventually(lambda: not broker.running)
    assert "Point its postgres setting at the database with its tasks" in broker.output()


def test_another_clusters_database_is_kept_out(mended, other_database, make_cluster):
    namesake = make_cluster(start=False, dsn=other_database)
    namesake.name = mended.name
    namesake.write_config()
    init(namesake)
    mended.brokers["b"].kill()
    mended.shards["b"]["postgres"] = other_database
    mended.write_config()
    with pytest.raises(Refused, match="founded as different clusters"):
        init(mended)
    mended.brokers["b"].start()
    assert not reported(mended, "another cluster").balanced
    mended.brokers["b"].kill()


@pytest.mark.parametrize(
    ("phase", "words"),
    [
        ("settled", "owns 3 slots that its database lacks"),
        ("arriving", "cannot serve 3 slots until shard gone has handed them over"),
    ],
)
def test_slots_that_their_owner_has_not_taken_over_are_reported(mended, phase, words):
    slots = tuple(slot for slot, (owner, _) in journey.placement(mended).items() if owner == "b")

    def record(values):
        mended.brokers["b"].kill()
        update = f"UPDATE slots SET (owner, epoch, phase) = {values} WHERE number IN {slots[:3]}"
        journey.stored(mended, "b", update)
        mended.brokers["b"].start()

    record(("gone", 0, phase))
    assert not reported(mended, words).balanced
    record(("b", 1, "settled"))


def test_no_slot_moves_between_brokers_whose_files_differ(mended):
    own_file = mended.folder / "own.toml"
    newcomer = mended.add_shard("c")
    mended.set_weights(c=0)
    own_file.write_text(mended.config.read_text().replace("weight = 0", "weight = 1"))
    newcomer.command[newcomer.command.index(str(mended.config))] = str(own_file)
    newcomer.start()
    reported(mended, "The brokers' files differ")
    shard = mended.api.shard("c")
    assert shard.slots == 0 and not shard.removable
    newcomer.kill()


def test_two_shards_cannot_share_a_schema(make_cluster):
    first, second = (make_cluster(start=False, shards=0) for _ in range(2))
    # Both names come out as the same schema's.
    second.name = f"{first.name}_a"
    first.add_shard("a_b")
    second.add_shard("b")
    init(first)
    with pytest.raises(Refused, match=f"belongs to shard a_b of cluster {first.name}"):
        init(second)


@pytest.mark.parametrize(("step", "calls"), [("create", 1), ("activate", 0), ("activate", 1)])
def test_an_interrupted_init_is_finished_by_the_next(make_cluster, monkeypatch, step, calls):
    cluster, real, made = make_cluster(start=False, shards=3), getattr(schema, step), []

    async def interrupted(*arguments):
        if len(made) == calls:
            raise InterruptedError
        made.append(step)
        return await real(*arguments)

    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(schema, step, interrupted)
        init(cluster)
    # The plan that was stored first counts, whatever the weights have become.
    cluster.set_weights(a=5)
    init(cluster)
    assert {owner for owner, _ in journey.placement(cluster).values()} == set("abc")
    asked = "SELECT cluster_id, active FROM shard"
    [(_, active)] = {journey.stored(cluster, name, asked)[0] for name in "abc"}
    assert active


def test_simultaneous_inits_found_one_cluster(make_cluster):
    cluster = make_cluster(start=False, shards=3)

    async def race():
        await asyncio.gather(*[found_cluster(load_config(cluster.config)) for _ in range(4)])

    asyncio.run(race())
    journey.placement(cluster)
    asked = "SELECT cluster_id FROM shard WHERE active"
    assert len({journey.stored(cluster, name, asked)[0] for name in "abc"}) == 1
