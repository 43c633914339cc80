"""The programs in examples/python, run as their docstrings say."""

import os
import subprocess
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from runpy import run_path

import pytest

from shardq_cli.local.postgres import PrivatePostgres
from tests.sdk.conftest import EXAMPLES
from tests.support.cluster import Cluster, free_address
from tests.support.postgres import kill
from tests.support.waiting import eventually

OUTPUTS = {
    "deadline": "Escalating: Checkout is down\n",
    "mailing": "Scheduled 1000 mails\nA second try added 0\nSent 1000 mails\n",
    "debounce": "Indexing handbook at revision 20\n",
    "poller": "The export was ready at look 4\n",
    "order": "Order 81 was shipped from shelf 4 by bicycle, approved by ops\n"
    "Refunded 1200 cents for order 82\nOrder 82 was refunded\n",
    "thumbnails": "album.zip has 500 thumbnails, from 1.small.jpg to 500.small.jpg\n",
}
LEASE_SECONDS = 3


def output_of(example, target):
    command = [sys.executable, f"{example}.py"]
    environment = {**os.environ, "SHARDQ_TARGET": target}
    return subprocess.check_output(command, cwd=EXAMPLES, env=environment, text=True, timeout=100)


def test_the_short_examples_print_what_they_promise(cluster):
    with ThreadPoolExecutor() as threads:
        outputs = threads.map(output_of, OUTPUTS, [cluster.target] * len(OUTPUTS))
    assert dict(zip(OUTPUTS, outputs, strict=True)) == OUTPUTS


@pytest.fixture
def doomed(tmp_path_factory):
    """A cluster with a Postgres of its own."""
    port = int(free_address().rpartition(":")[2])
    with PrivatePostgres(tmp_path_factory.mktemp("postgres"), port) as postgres:
        cluster = Cluster(tmp_path_factory.mktemp("cluster"), postgres.dsn)
        try:
            yield cluster.start(), postgres
            assert not cluster.tracebacks()
        finally:
            cluster.close()


@pytest.mark.timeout(400)
@pytest.mark.slow
def test_200_orders_finish_in_order_through_an_outage_of_everything(doomed, spawn, monkeypatch):
    cluster, postgres = doomed
    monkeypatch.setenv("SHARDQ_TARGET", cluster.target)
    example = run_path(str(EXAMPLES / "provisioning.py"))
    orders = {f"order-{n}": f"server-{n % 100}" for n in range(200)}
    with example["client"] as client:
        for order, server in orders.items():
            steps = [step.name for step in example["order_server"](order, server).steps]
        for queue in steps:
            client.update_queue(queue, lease=LEASE_SECONDS)
        # They append to one file, which so has every step in the order in which it began.
        for service in ("billing", "network", "compute"):
            log = spawn(f"provisioning:{service}", folder=EXAMPLES, log="services").log

        def begun():
            lines = log.read_text().splitlines()
            return [line.split()[1::2] for line in lines if line.startswith("step ")]

        eventually(lambda: len(begun()) > 1400, timeout=150)
        kill(postgres)
        for node in cluster.nodes:
            node.kill()
        back_at = time.monotonic() + LEASE_SECONDS + 0.5
        eventually(lambda: time.monotonic() > back_at)
        assert len({order for step, order, _ in begun() if step == steps[-1]}) < 200
        postgres.start()
        for node in cluster.nodes:
            node.start()
        for order, server in orders.items():
            chain = client.wait_chain(order, resource=server, timeout=150)
            assert chain.results["billing.receipt"] == f"{server}.example.com is up for 1200 cents"
        history = begun()

    by_server = defaultdict(list)
    for step, order, server in history:
        by_server[server].append((order, step))
    assert len({child for child, _ in by_server.pop("-")}) == 200
    assert len(steps) == 10 and len(by_server) == 100
    for server, seen in by_server.items():
        expected = [(order, step) for order in orders if orders[order] == server for step in steps]
        assert [each for each, _ in groupby(seen)] == expected
    assert output_of("provisioning", cluster.target) == "web-1.example.com is up for 1200 cents\n"
