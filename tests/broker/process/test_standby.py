from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.broker.process.takeover import serving_again, with_standby
from tests.support.cluster import Cluster
from tests.support.stubs import seconds


@pytest.fixture(scope="module")
def pair(postgres, tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"), postgres.dsn, shards=1, standbys=1)
    try:
        yield cluster.start()
        assert not cluster.tracebacks()
    finally:
        cluster.close()


@pytest.mark.parametrize("ending", ["kill", "stop"])
def test_a_standby_takes_over_with_the_open_leases(pair, queue, ending):
    leader, standby = with_standby(pair, "a")
    api = pair.api
    api.enqueue(queue, "held")
    held = api.pull_one(queue, lease=seconds(600))
    with api.subscribe(f"{queue}.pushed") as subscription:
        getattr(leader, ending)()
        serving_again(api, queue, "after")
        api.enqueue(f"{queue}.pushed", "after")
        assert subscription.take(1)[0].key == "after"
    assert pair.leader("a") is standby
    assert api.settle(held) == "APPLIED"
    leader.start()


def test_a_frozen_broker_is_replaced_and_thaws_into_a_standby(pair, queue):
    frozen, standby = with_standby(pair, "a")
    api = pair.api
    brief = f"{queue}.brief"
    api.enqueue(brief, "held")
    held = api.pull_one(brief, lease=seconds(2))
    frozen.freeze()
    with ThreadPoolExecutor() as pool:
        # This waits in the frozen broker's socket, to be read when it thaws.
        pool.submit(
            api.enqueue, f"{queue}.late", "k", payload=b"old", on_conflict="ON_CONFLICT_REPLACE"
        )
        serving_again(api, queue, "after")
    assert pair.leader("a") is standby
    api.enqueue(f"{queue}.late", "k", payload=b"new", on_conflict="ON_CONFLICT_REPLACE")
    # A very slow takeover outlasts the lease's grace.
    assert api.settle(held) == "APPLIED" or api.settle(api.pull_one(brief)) == "APPLIED"

    # By its own memory the task is unfinished, and its lease has run out.
    frozen.thaw()
    assert with_standby(pair, "a") == (standby, frozen)
    assert not api.pull(brief)
    assert api.get(f"{queue}.late", "k").payload == b"new"

    standby.kill()
    serving_again(api, queue, "back")
    assert pair.leader("a") is frozen
    assert (api.stats(queue).done, api.stats(brief).done) == (2, 1)
    standby.start()
