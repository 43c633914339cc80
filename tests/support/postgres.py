"""Postgres faults: a crash, and a failover to a synchronous replica."""

import os
import shutil
import signal
import subprocess
from contextlib import suppress

import psycopg

from shardq_cli.local.binaries import find_postgres
from shardq_cli.local.postgres import PrivatePostgres
from tests.support.cluster import free_address
from tests.support.waiting import eventually

_REPLICATION = {
    "wal_keep_size": "256MB",
    "wal_retrieve_retry_interval": "100ms",
    # Shows the whole of a broker's write in pg_stat_activity.
    "track_activity_query_size": "8192",
}


def kill(postgres):
    """SIGKILL every process of the server, so that none writes anything more."""
    # Frozen, the postmaster can neither start another child nor reap one whose pid we hold.
    os.kill(postgres.pid, signal.SIGSTOP)
    listing = subprocess.run(["pgrep", "-P", str(postgres.pid)], capture_output=True, text=True)
    for pid in [*map(int, listing.stdout.split()), postgres.pid]:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    postgres.stop()


def crash(postgres):
    """Kill the server and start it again. Returns when it has recovered, at the same DSN."""
    kill(postgres)
    postgres.start()


def query(postgres, statement):
    """The rows of one statement, on a connection of its own."""
    with psycopg.connect(postgres.socket_dsn, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else []


def reconfigure(postgres, setting, value):
    query(postgres, f"ALTER SYSTEM SET {setting} = '{value}'")
    query(postgres, "SELECT pg_reload_conf()")


def run_client(program, *arguments):
    """Run one of Postgres's own programs, such as pg_dump."""
    done = subprocess.run([find_postgres() / program, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def _set_synchronous_standbys(postgres, names):
    reconfigure(postgres, "synchronous_standby_names", names)


class Replica(PrivatePostgres):
    """A hot standby that streams from `primary`."""

    def __init__(self, data_dir, primary, port):
        super().__init__(data_dir, port, _REPLICATION)
        self.password = primary.password
        del self.settings["synchronous_commit"]
        self._source = primary.socket_dsn

    def _fill(self, folder):
        arguments = ["--dbname", self._source, "--write-recovery-conf", "--checkpoint=fast"]
        return self._spawn("pg_basebackup", folder, *arguments)


class ReplicatedPostgres:
    """A primary whose every commit waits for its replica. Use it in a `with` block."""

    def __init__(self, folder):
        ports = [int(free_address().split(":")[1]) for _ in range(2)]
        self.primary = PrivatePostgres(folder / "primary", ports[0], _REPLICATION)
        self.replica = Replica(folder / "replica", self.primary, ports[1])

    @property
    def dsn(self):
        """Both servers, the replica first: a client must ask for the one that can write."""
        return (
            f"host=127.0.0.1,127.0.0.1 port={self.replica.port},{self.primary.port} "
            f"user=postgres password={self.primary.password} dbname=postgres"
        )

    def start(self):
        # It is on by default. On the command line, it could not be changed by a reload.
        del self.primary.settings["synchronous_commit"]
        self.primary.start()
        self._attach_replica()

    def promote(self):
        """Make the replica writable, with no replica of its own. The primary is left as it is."""
        _set_synchronous_standbys(self.replica, "")

        def is_promoted():
            # Replaying the last of the WAL may cancel the statement that waits for the promotion.
            with suppress(psycopg.OperationalError):
                # Its snapshot holds up that replay too, so it waits only briefly.
                promote = "pg_promote(wait_seconds => 2)"
                statement = f"SELECT CASE WHEN pg_is_in_recovery() THEN {promote} ELSE true END"
                return query(self.replica, statement) == [(True,)]

        eventually(is_promoted, 60)

    def fail_over(self):
        kill(self.primary)
        self.promote()

    def replace_replica(self):
        """After a failover: the old primary's place goes to a fresh replica of the new one."""
        old, self.primary = self.primary, self.replica
        old.stop()
        shutil.rmtree(old.pgdata)
        self.replica = Replica(old.data_dir, self.primary, old.port)
        self._attach_replica()

    def _attach_replica(self):
        self.replica.start()
        _set_synchronous_standbys(self.primary, "*")
        synchronous = "SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'"
        eventually(lambda: query(self.primary, synchronous), 60)
        # This commit waits for the replica, which then has all the earlier ones too.
        query(self.primary, "CREATE TABLE attached (); DROP TABLE attached")

    def stop(self):
        self.primary.stop()
        self.replica.stop()

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
