"""The commands in docs/operations.md and docs/disasters.md, as they stand there."""

import os
import re
import shlex
import subprocess

from shardq_cli.local.binaries import find_postgres
from tests.support.cluster import Node, free_address, run_shardq
from tests.support.paths import ROOT
from tests.support.postgres import query
from tests.support.stubs import seconds

PAGE = "".join((ROOT / "docs" / page).read_text() for page in ("operations.md", "disasters.md"))


def example(start):
    [line] = re.findall(rf"^ *({re.escape(start)}.*)$", PAGE, re.MULTILINE)
    return line


def test_growing_then_backing_up_and_restoring(make_cluster, postgres, tmp_path):
    cluster = make_cluster(shards=1)
    api = cluster.api
    api.fill("kept", 50)
    held = api.pull_exactly("kept", 10, lease=seconds(600))

    address = free_address()
    [entry] = re.findall(r"```toml\n(.*?)```", PAGE, re.DOTALL)
    cluster.extra = entry.replace("127.0.0.1:7484", address)
    cluster.set_weights(a=20)
    arguments = shlex.split(example("shardq broker").replace("cluster.toml", str(cluster.config)))
    added = Node(arguments[1:], address, tmp_path / "c.log", {"SHARD_C_DSN": postgres.dsn})
    cluster.brokers["c"] = added.start()
    environment = {**os.environ, "SHARDQ_TARGET": cluster.target}
    waited = run_shardq(*example("shardq cluster --wait").split()[1:], env=environment)
    assert "is balanced" in waited.stdout and api.shard("c").slots, waited.stderr

    query(postgres, f"CREATE DATABASE {cluster.name}")
    restored = f"{postgres.dsn} dbname={cluster.name}"
    path = f"{find_postgres(None)}:{os.environ['PATH']}"
    environment = {"PATH": path, "DSN": postgres.dsn, "NEW_DSN": restored}
    for command in example("pg_dump").replace("prod", cluster.name), example("pg_restore"):
        subprocess.run(command, shell=True, check=True, cwd=tmp_path, env=environment)
    api.fill("kept", 5, prefix="after the backup")
    for broker in cluster.brokers.values():
        broker.kill()
    cluster.shards["a"]["postgres"] = added.env["SHARD_C_DSN"] = restored
    cluster.write_config()
    for broker in cluster.brokers.values():
        broker.start()
    cluster.wait_until_ready()
    api.complete_all(held)
    api.complete_all(api.pull_exactly("kept", 40))
    assert (api.stats("kept").pending, api.stats("kept").done) == (0, 50)
