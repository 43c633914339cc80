"""A cluster of `shardq serve` in the same database, whose replica has crashed."""

import tomllib
from contextlib import closing

import psycopg

import shardq
from tests.support.cluster import free_address
from tests.support.replicas import Deployment
from tests.support.waiting import eventually

NAME = "format_3.replicas"
SCHEMA = "shardq_served_a"


def _deployment(cluster):
    return closing(Deployment(cluster.folder, cluster.dsn, SHARDQ_CLUSTER="served"))


def _link_secrets(deployment):
    return tomllib.loads(deployment.run("--print-config").stdout)["access"]["node_secrets"]


def fill(cluster):
    with _deployment(cluster) as deployment:
        [replica] = deployment.start()
        with shardq.Client(replica.address) as client:
            client.enqueue("served", "waiting", key="k")
        return {"link_secrets": _link_secrets(deployment)}


def shown(api):
    """It is another cluster than the API's."""
    return {}


def carry_on(cluster, notes):
    with _deployment(cluster) as deployment, psycopg.connect(cluster.dsn, autocommit=True) as db:
        # The recorded port may now be another program's.
        gone = free_address()
        assert db.execute(f"UPDATE {SCHEMA}.nodes SET address = %s", [gone]).rowcount == 1
        replica = deployment.add().start()
        eventually(lambda: f"{gone} does not answer" in replica.output(), 60)
        db.execute(f"UPDATE {SCHEMA}.restored SET confirmed = true")
        with shardq.Client(replica.wait_until_ready().address) as client:
            assert client.get("served", "k").payload == "waiting"
        assert _link_secrets(deployment) == notes["link_secrets"]
        assert not deployment.tracebacks()
