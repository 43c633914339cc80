import re
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import shardq
from shardq._client.outbox import schema
from shardq._relay.store import connect_to
from tests.cli.conftest import Cli
from tests.router.access.secured import SecuredCluster
from tests.scenarios.telemetry.scraping import get
from tests.sdk.relay.conftest import drained, keys_in
from tests.support.cluster import free_address
from tests.support.waiting import eventually


@pytest.fixture
def cli(cluster):
    return Cli(cluster.target)


def test_init_is_safe_to_repeat_also_at_once_and_through_a_pooler(cli, pooled, connection, store):
    connection.execute("DROP SCHEMA shardq CASCADE")
    assert "outbox init" in cli("outbox", "status", "--postgres", pooled, status=2).output
    script = cli("outbox", "init", "--sql").stdout

    def run(_):
        with connect_to(pooled) as each:
            each.execute(script)

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(run, range(3)))
    connection.execute("SELECT shardq.enqueue('q')")
    assert "version 2" in cli("outbox", "init", "--postgres", pooled).output
    assert store.counts().backlog == 1


def test_a_relay_refuses_a_newer_schema(cli, dsn, connection, store):
    connection.execute("INSERT INTO shardq.outbox_version VALUES (%s)", [schema.VERSION + 1])
    assert "upgrade shardq" in cli("outbox", "relay", "--postgres", dsn, status=2).output
    with pytest.raises(shardq.FailedPrecondition, match="upgrade shardq"):
        store.take_lease("a relay that was running already", 5)


def test_mistakes_are_named(cli):
    assert "--postgres" in cli("outbox", "init", status=2).output
    said = cli("outbox", "status", "--postgres", "mysql://ada:secret@db", status=2).output
    assert "DSN" in said and "secret" not in said
    cli("outbox", "status", "--postgres", f"postgresql://{free_address()}/app", status=4)
    assert "--all" in cli("outbox", "discard", "--postgres", "dbname=app", status=2).output


def test_status_retry_and_discard(cli, start_relay, client, dsn, connection, store, queue):
    cli.env["SHARDQ_OUTBOX"] = dsn
    for key in ("\x1b[2J", "b"):
        client.within(connection).publish(queue, key=key)
    said = cli("outbox", "status").output
    assert "Backlog:    2, the oldest from" in said and "none; start one" in said
    start_relay(client)
    drained(store)
    said = cli("outbox", "status").output
    assert "no queue has a pattern" in said and "\x1b" not in said
    assert [each["id"] for each in cli.json("outbox", "status")["latest_refused"]] == [2, 1]

    client.update_queue(queue, topics=[queue])
    assert "erases 2 refused calls" in cli.declined("outbox", "discard", "--all")
    assert cli("outbox", "discard", 1).output == "Discarded 1 call.\n"
    cli("outbox", "retry", 1, status=3)
    assert cli("outbox", "retry", "--all").output == "Put back 1 call.\n"
    assert drained(store).refused == 0 and keys_in(client, queue) == {"b"}


@pytest.mark.slow
def test_a_queue_that_the_token_lacks_holds_up_no_other(
    postgres, tmp_path, start_relay, connection, store
):
    with closing(SecuredCluster(tmp_path, postgres.dsn)) as cluster:
        cluster.start()
        certificate, key = cluster.client_identity
        tls = {"tls_ca": cluster.nodes_ca.certificate, "tls_cert": certificate, "tls_key": key}
        for queue in ("ours.a", "theirs.a", "ours.b", "ours.c"):
            connection.execute("SELECT shardq.enqueue(%s)", [queue])
        start_relay(shardq.Client(cluster.target, token=cluster.tokens["producer"], **tls))
        assert drained(store).forwarded == 3
        assert [each["queue"] for each in store.latest_refused()] == ["theirs.a"]


@pytest.mark.slow
def test_a_worker_whose_relay_dies_stops_and_says_so(spawn, cluster, dsn, queue, tmp_path):
    (tmp_path / "app.py").write_text(
        "import shardq\nfrom shardq._relay.relay import Relay\nRelay.run = lambda _: 1 / 0\n"
        f"worker = shardq.Worker()\nworker.handler({queue!r})(lambda task: None)\n"
    )
    worker = spawn("worker", "app", "--outbox", dsn, "--target", cluster.target, cwd=tmp_path)
    eventually(lambda: "The relay has died: ZeroDivisionError" in "".join(worker.output()))


def test_a_worker_relays_and_reports_metrics(
    spawn, cluster, client, dsn, connection, queue, tmp_path
):
    (tmp_path / "app.py").write_text(
        "import shardq\nworker = shardq.Worker()\n"
        f"@worker.task({queue!r}, executor='process')\ndef double(n: int) -> int: return 2 * n\n"
    )
    address = free_address()
    options = ["--outbox", dsn, "--target", cluster.target, "--metrics", address]
    worker = spawn("worker", "app", *options, "--max-tasks", 100, cwd=tmp_path)
    double = shardq.Worker(client).task(queue)(lambda n: None)
    client.within(connection).publish(queue)
    assert double.options(within=connection).enqueue(21).result(timeout=90) == 42

    def has_metrics():
        lines = re.findall("^shardq_outbox.*", get(address, "/metrics")[1], re.MULTILINE)
        values = {line.partition("{")[0].split()[0]: float(line.split()[-1]) for line in lines}
        assert any('"forwarded"' in line and line.endswith(" 1.0") for line in lines), lines
        assert values["shardq_outbox_refused"] == values["shardq_outbox_leading"] == 1
        assert values["shardq_outbox_backlog"] == values["shardq_outbox_oldest_age_seconds"] == 0
        return True

    eventually(has_metrics)
    worker.stop(signal.SIGTERM, patience=60)
    assert worker.process.returncode == 0, worker.output()
    assert connection.execute("SELECT holder FROM shardq.outbox_relay").fetchone() == ("",)
