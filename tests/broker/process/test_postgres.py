from concurrent.futures import ThreadPoolExecutor

from tests.broker.process.takeover import serving_again
from tests.support.postgres import ReplicatedPostgres, crash, kill, query
from tests.support.stubs import seconds
from tests.support.waiting import eventually

WAITING_FOR_REPLICA = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
WRITERS = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND granted"


def test_acknowledged_work_survives_a_crash_and_a_promotion(make_cluster, tmp_path, queue):
    with ReplicatedPostgres(tmp_path) as servers:
        cluster = make_cluster(dsn=servers.dsn, shards=1, standbys=1)
        api = cluster.api
        # The DSN names the replica first, and a replica would grant the lock too.
        assert query(servers.replica, WRITERS) == [(0,)]
        api.fill("kept", 200)
        held = api.pull_exactly("kept", 100, lease=seconds(600))

        crash(servers.primary)
        serving_again(api, queue, "after the crash")
        api.complete_all(held[:50])

        # A commit that the replica never gets is visible on the primary once its wait is ended.
        servers.replica.stop()
        with ThreadPoolExecutor() as pool:
            [(writer,)] = eventually(lambda: query(servers.primary, WAITING_FOR_REPLICA))
            unconfirmed = pool.submit(api.enqueue, "doubtful", "k")
            query(servers.primary, f"SELECT pg_terminate_backend({writer})")
            eventually(lambda: set(query(servers.primary, WAITING_FOR_REPLICA)) - {(writer,)})
            # The next leader must confirm a commit of its own before it answers anything.
            eventually(lambda: not api.shard("a").serving)
            kill(servers.primary)
            servers.replica.start()
            servers.promote()
            acknowledged = unconfirmed.exception() is None

        serving_again(api, queue, "after the promotion")
        assert not acknowledged or api.get("doubtful", "k")
        api.complete_all(held[50:])
        stats = api.stats("kept")
        assert (stats.pending, stats.leased, stats.done) == (100, 0, 100)
        assert api.stats(queue).done == 2
        cluster.close()
