"""`python -m tests.released.record NAME` stores a small cluster as this version writes it.

Record one with each new stored format, and never record a released name again.
"""

import gzip
import json
import re
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from shardq_cli.local.postgres import PrivatePostgres
from shardq_cluster.config.switches import TEST_CLOCK_VARIABLE
from tests.released import format_1, format_2
from tests.released.format_3 import answers, outbox, replicas, tasks, unfinished, workflows
from tests.support.cluster import Cluster

DATABASES = Path(__file__).parent / "databases"
CLUSTER_NAME = "released"
ENV = {TEST_CLOCK_VARIABLE: "1"}

# A part has:
#   fill(cluster)             stores things, and may return notes for `carry_on`. A note whose name
#                             ends in "tokens" lists leases that it has left open;
#   shown(api)                what the API says of them, but for what depends on the clock. The
#                             recording has this under the part's NAME;
#   carry_on(cluster, notes)  finishes their work in a later version.
# The first and the last move the clock, which would disturb any part that went before or after.
PARTS = [answers, format_1, format_2, tasks, outbox, replicas, unfinished, workflows]


def _record(name):
    with (
        tempfile.TemporaryDirectory() as folder,
        PrivatePostgres(Path(folder) / "postgres") as postgres,
    ):
        with closing(Cluster(Path(folder), postgres.dsn, env=ENV)) as cluster:
            cluster.name = CLUSTER_NAME
            cluster.write_config()
            cluster.start()
            recorded = {}
            for part in PARTS:
                recorded |= part.fill(cluster) or {}
            recorded |= {part.NAME: part.shown(cluster.api) for part in PARTS}
            recorded |= unfinished.interrupt(cluster)
            assert not cluster.tracebacks()
        dump = ["pg_dump", "--no-owner", "--rows-per-insert=1000", postgres.dsn]
        statements = re.sub(rb"(?m)^(\\|--).*\n", b"", subprocess.check_output(dump))
    with (DATABASES / f"{name}.json").open("x", encoding="utf-8") as file:
        print(json.dumps(recorded, indent=1), file=file)
    (DATABASES / f"{name}.sql.gz").write_bytes(gzip.compress(statements))


if __name__ == "__main__":
    # The errors of tasks are stored, and must not name the files of the machine that records.
    sys.tracebacklimit = 0
    try:
        _record(sys.argv[1])
    finally:
        del sys.tracebacklimit
