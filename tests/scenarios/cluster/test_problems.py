"""Whatever stops or slows a shard is named for as long as it lasts."""

from contextlib import closing, contextmanager, suppress

import grpc
import pytest

from shardq.v1.task_service_pb2 import EnqueueRequest
from tests.scenarios.cluster.reloading import reloaded_with, replica_down
from tests.scenarios.cluster.shards import held_up
from tests.scenarios.telemetry.scraping import Page, get, give_http
from tests.support.cluster import Cluster, run_shardq
from tests.support.postgres import query
from tests.support.stubs import fails_with
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def _plain(reloadable, tmp_path_factory):
    query(reloadable, "CREATE ROLE plain LOGIN PASSWORD 'first'")
    query(reloadable, "GRANT CREATE ON DATABASE postgres TO plain")
    dsn = f"{reloadable.dsn} user=plain password=first"
    with closing(Cluster(tmp_path_factory.mktemp("cluster"), dsn, shards=1)) as cluster:
        give_http(cluster.brokers["a"])
        yield cluster.start()
        assert not cluster.tracebacks()


@pytest.fixture
def plain(_plain):
    """One shard, whose role is no superuser. Its problems must end by themselves."""
    yield _plain
    eventually(lambda: not _plain.api.cluster().problems)
    assert Page(_plain.brokers["a"])("shardq_broker_problem") is None


def is_named(cluster, kind, words):
    eventually(lambda: words in str(cluster.api.cluster().problems), what=words)
    assert Page(cluster.brokers["a"])("shardq_broker_problem", kind=kind) == 1


def term_of(cluster, postgres):
    return query(postgres, f"SELECT term FROM shardq_{cluster.name}_a.shard")


def pull_error(api, queue):
    try:
        assert not api.pull(queue)
    except grpc.RpcError as error:
        return error.details()


def listed(api, queue):
    with suppress(grpc.RpcError):
        return api.list_tasks(queue=queue)


@contextmanager
def disk_full(cluster, postgres):
    """As on a real one, updates in place still succeed, and so a term can begin."""
    schema = f"shardq_{cluster.name}_a"
    query(
        postgres,
        f"""CREATE FUNCTION {schema}.refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            RAISE disk_full USING MESSAGE = 'could not extend file: No space left on device';
        END $$;
        CREATE TRIGGER refuse BEFORE INSERT ON {schema}.journal
            EXECUTE FUNCTION {schema}.refuse()""",
    )
    try:
        yield
    finally:
        query(postgres, f"DROP FUNCTION {schema}.refuse CASCADE")


@pytest.mark.slow
def test_a_full_disk_is_an_error_with_its_cause_and_passes_by_itself(plain, reloadable, queue):
    api, term = plain.api, term_of(plain, reloadable)
    api.fill(queue, 5)
    with disk_full(plain, reloadable):
        is_named(plain, "storage", "No space left on device")
        with fails_with("UNAVAILABLE", "shard a", "disk is full"):
            api.pull(queue)
        with fails_with("UNAVAILABLE", "shard a", "disk is full"):
            api.enqueue(queue, "refused")
        assert term_of(plain, reloadable) == term
        assert get(plain.brokers["a"].http, "/healthz")[0] == 503
    plain.wait_until_ready()
    api.complete_all(api.pull_exactly(queue, 5))
    assert query(reloadable, f"SELECT FROM shardq_{plain.name}_a.tasks WHERE queue = ''") == []


def test_a_pull_says_that_the_disk_is_full(plain, reloadable, queue):
    plain.api.enqueue(queue, "k")
    with disk_full(plain, reloadable):
        assert "disk is full" in eventually(lambda: pull_error(plain.api, queue))
    plain.wait_until_ready()
    assert plain.api.pull_one(queue).key == "k"


@pytest.mark.slow
def test_a_commit_that_waits_for_a_replica_is_named(plain, reloadable):
    with replica_down(reloadable):
        is_named(plain, "stall", "synchronous replica")
        shown = run_shardq("cluster", "--target", plain.target)
        assert shown.returncode == 1 and "is balanced" not in shown.stdout


@pytest.mark.slow
def test_a_lock_on_the_tasks_is_named(plain, queue):
    with held_up(plain, "a") as until_it_tries:
        call = plain.api.tasks.Enqueue.future(EnqueueRequest(tasks=[{"queue": queue}]))
        until_it_tries()
        call.cancel()
        is_named(plain, "stall", "waits for a lock")


@pytest.mark.slow
@pytest.mark.parametrize(("setting", "kind"), [("fsync", "fsync"), ("autovacuum", "vacuum")])
def test_a_reload_that_turns_off_what_we_need_is_named(plain, reloadable, setting, kind):
    with reloaded_with(reloadable, setting, "off"):
        is_named(plain, kind, setting[1:])


@pytest.mark.slow
def test_fsync_may_be_off_where_the_storage_is_neons(plain, make_cluster, reloadable):
    on_neon = f"{reloadable.dsn} options=-cneon.timeline_id={'ab' * 16}"
    with reloaded_with(reloadable, "fsync", "off"):
        assert make_cluster(shards=1, dsn=on_neon).api.cluster().problems == []
        plain.brokers["a"].restart()
        is_named(plain, "fsync", "fsync off")
    plain.brokers["a"].restart()
    plain.wait_until_ready()


@pytest.mark.slow
def test_a_changed_password_is_named_until_the_file_has_it(plain, reloadable, queue):
    api, term = plain.api, term_of(plain, reloadable)
    api.enqueue(queue, "k")
    assert len(api.list_tasks(queue=queue)) == 1
    query(reloadable, "ALTER ROLE plain PASSWORD 'second'")
    query(
        reloadable,
        """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
        WHERE usename = 'plain' AND pid NOT IN (SELECT pid FROM pg_locks)""",
    )
    is_named(plain, "connection", "password authentication failed")
    with fails_with("UNAVAILABLE"):
        api.list_tasks(queue=queue)
    plain.dsn = plain.shards["a"]["postgres"] = plain.dsn.replace("=first", "=second")
    plain.write_config()
    eventually(lambda: not api.cluster().problems)
    eventually(lambda: listed(api, queue), 15)
    assert term_of(plain, reloadable) == term


@pytest.mark.slow
def test_terms_that_keep_ending_and_a_postgres_that_stays_down_are_named(
    make_cluster, own_postgres, queue
):
    own_postgres.start()
    cluster = make_cluster(shards=1, dsn=own_postgres.dsn)
    for ended in range(5):
        eventually(lambda ended=ended: cluster.brokers["a"].output().count("Serving") > ended)
        query(
            own_postgres,
            "SELECT pg_terminate_backend(pid) FROM pg_locks WHERE locktype = 'advisory'",
        )
    eventually(lambda: "terms keep ending" in str(cluster.api.cluster().problems))
    own_postgres.stop()
    assert "cannot use its Postgres" in eventually(lambda: pull_error(cluster.api, queue))
