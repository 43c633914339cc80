"""The servers that a measurement runs on. All are private, on loopback, and stop with it."""

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path

from shardq_cli.local.postgres import PrivatePostgres
from tests.support.cluster import Cluster, free_address
from tests.support.postgres import query
from tests.support.rabbitmq import rabbitmq_server

ROOT = Path(__file__).resolve().parent.parent
PEERS = ROOT / ".venv-peers"

# Sized for a small server. fsync and synchronous_commit stay on.
POSTGRES_SETTINGS = {"shared_buffers": "2GB", "max_wal_size": "8GB"}


def free_port():
    return int(free_address().split(":")[1])


class Stage(ExitStack):
    def __init__(self):
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="shardq-bench-")))
        server = PrivatePostgres(self.folder / "postgres", free_port(), POSTGRES_SETTINGS)
        self.postgres = self.enter_context(server)

    @contextmanager
    def database(self):
        """A URL. Dropping the database afterwards keeps its vacuuming out of the next run."""
        name, postgres = f"run_{secrets.token_hex(4)}", self.postgres
        query(postgres, f"CREATE DATABASE {name}")
        query(postgres, "CHECKPOINT")
        try:
            yield f"postgresql://postgres:{postgres.password}@127.0.0.1:{postgres.port}/{name}"
        finally:
            query(postgres, f"DROP DATABASE {name} WITH (FORCE)")

    @contextmanager
    def cluster(self, **options):
        with self.database() as url, self.cluster_on(url, **options) as cluster:
            yield cluster

    @contextmanager
    def cluster_on(self, url, **options):
        cluster = Cluster(Path(tempfile.mkdtemp(dir=self.folder)), url, **options)
        try:
            yield cluster.start()
            assert not cluster.tracebacks(), cluster.tracebacks()
        finally:
            cluster.close()

    @cached_property
    def peers_python(self):
        python, uv = PEERS / "bin/python", [sys.executable, "-m", "uv", "--quiet"]
        if not python.exists():
            subprocess.run([*uv, "venv", "--python", sys.executable, PEERS], check=True)
        packages = ["pgqueuer[asyncpg]==1.6.*", "celery==5.7.*", "uvloop"]
        subprocess.run([*uv, "pip", "install", "--python", python, *packages], check=True)
        return python

    @cached_property
    def node(self):
        assert self.peers_python
        if not (PEERS / "node_modules/graphile-worker").exists():
            install = ["npm", "install", "--silent", "--prefix", PEERS, "graphile-worker@0.17"]
            subprocess.run(install, check=True)
        return shutil.which("node")

    @contextmanager
    def rabbitmq(self):
        """Its URL and its process."""
        with rabbitmq_server(Path(tempfile.mkdtemp(dir=self.folder))) as server:
            yield server


def cpu_seconds(pid):
    """Of a process and all its descendants, living or ended. Linux only."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        threads = Path(f"/proc/{pid}/task").iterdir()
        children = [child for each in threads for child in (each / "children").read_text().split()]
    except OSError:
        return 0
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK") + sum(map(cpu_seconds, children))
