"""Proxies that cut or swallow traffic, and a connection pooler."""

import os
import shutil
import socket
import time
from contextlib import closing, suppress

import psycopg
import pytest

from shardq.protocol.addresses import split_address
from shardq_cli.local.child import Child
from tests.support.cluster import free_address, run_shardq
from tests.support.proxy import Proxy
from tests.support.stubs import Stubs, seconds
from tests.support.waiting import eventually

PGBOUNCER = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


@pytest.mark.parametrize("fault", ["cut", pytest.param("stall", marks=pytest.mark.slow)])
def test_a_router_notices_a_lost_subscriber_and_frees_its_task(cluster, queue, fault):
    api, terms = cluster.api, {"lease": seconds(3600), "release_on_disconnect": True}
    api.enqueue(queue, "k")
    with (
        Proxy(cluster.routers[0].address) as proxy,
        closing(Stubs(proxy.address)) as remote,
        remote.subscribe(queue, **terms) as subscription,
    ):
        subscription.take(1)
        getattr(proxy, fault)()
        eventually(lambda: api.get(queue, "k").lease_expire_time.seconds < time.time() + 5, 60)
        proxy.heal()
        eventually(lambda: subscription.error is not None)


def test_delivery_resumes_after_the_link_to_a_broker_is_cut_or_silent(make_cluster, queue):
    cluster = make_cluster(start=False, shards=1)
    with Proxy(cluster.brokers["a"].address) as proxy:
        cluster.shards["a"]["nodes"] = [proxy.address]
        cluster.write_config()
        api = cluster.start().api
        api.fill(queue, 3)
        with api.subscribe(queue, lease=seconds(3600)) as subscription:
            [task] = subscription.take(1)
            for fault in (proxy.cut, proxy.stall):
                fault()
                eventually(lambda: not api.shard("a").serving)
                proxy.heal()
                cluster.wait_until_ready()
                assert (subscription.received.empty(), api.settle(task)) == (True, "APPLIED")
                [task] = subscription.take(1)


def accepts(address):
    with suppress(OSError), socket.create_connection(address):
        return True


@pytest.fixture
def pooled_dsn(own_postgres, tmp_path, request):
    mode = getattr(request, "param", "transaction")
    if not PGBOUNCER:
        pytest.skip("pgbouncer is not installed")
    host, port = address = split_address(free_address())
    settings = tmp_path / "pgbouncer.ini"
    settings.write_text(
        f"[databases]\npostgres = {own_postgres.dsn}\n"
        f"[pgbouncer]\nlisten_addr = {host}\nlisten_port = {port}\nunix_socket_dir =\n"
        f"auth_type = any\npool_mode = {mode}\n" + ("" if os.getuid() else "user = nobody\n")
    )
    pooler = Child([PGBOUNCER, settings], tmp_path / "pgbouncer.log")
    try:
        eventually(lambda: accepts(address))
        yield f"host={host} port={port} user=postgres dbname=postgres"
    finally:
        pooler.stop()


def test_a_transaction_pooler_is_refused_with_the_reason(make_cluster, pooled_dsn):
    with psycopg.connect(pooled_dsn) as connection:
        assert connection.execute("SELECT 1").fetchall() == [(1,)]
    cluster = make_cluster(start=False, shards=1, dsn=pooled_dsn)
    for command in (["init"], ["broker", "--shard", "a"]):
        refused = run_shardq(*command, "--config", cluster.config)
        assert (refused.returncode, "pooler" in refused.stderr) == (1, True), refused.stderr
        assert "Traceback" not in refused.stderr


@pytest.mark.parametrize(
    ("pooled_dsn", "status"), [("session", 0), ("transaction", 1)], indirect=["pooled_dsn"]
)
def test_a_proxy_that_only_changes_the_process_id_can_be_allowed(make_cluster, pooled_dsn, status):
    cluster = make_cluster(start=False, shards=1, dsn=pooled_dsn)
    cluster.shards["a"]["allow_proxy"] = True
    cluster.write_config()
    ran = run_shardq("init", "--config", cluster.config)
    assert (ran.returncode, "pooler" in ran.stderr) == (status, bool(status)), ran.stderr


@pytest.mark.parametrize("nonsense", [b"GET / HTTP/1.1\r\n\r\n", b"\0\0\0\2\xff\xff"])
def test_a_broker_hangs_up_on_what_is_not_a_link_and_serves_on(cluster, queue, nonsense):
    with socket.create_connection(split_address(cluster.brokers["a"].address), 10) as stray:
        stray.sendall(nonsense)
        with suppress(ConnectionResetError):
            assert stray.recv(1) == b""
    assert len(cluster.api.pull_exactly(queue, len(cluster.api.fill(queue, 30)))) == 30
