"""`python -m tests.released.record NAME` stores a small cluster as this version writes it.

Record one with each new stored format, and never record an old name again.
"""

import gzip
import json
import re
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from google.protobuf.json_format import MessageToDict

from shardq.v1.task_pb2 import NewTask
from shardq_cli.local.postgres import PrivatePostgres
from tests.released import format_2
from tests.released.format_2 import DECADES
from tests.support.cluster import Cluster
from tests.support.stubs import seconds

DATABASES = Path(__file__).parent / "databases"
CLUSTER_NAME = "released"
QUEUES = ["future", "ready", "leased", "finished", "parked", "grouped", "steps"]


def shown(api):
    """What the API says of everything stored, but for what depends on the clock."""
    tasks = [
        task
        for queue in QUEUES
        for task in api.list_tasks(queue=queue, include_payloads=True)
        if queue != "leased"
    ]
    schedules = api.call("ListSchedules").schedules
    for schedule in schedules:
        schedule.ClearField("next_fire_times")
    messages = {
        "tasks": sorted(tasks, key=lambda task: (task.queue, task.group, task.key)),
        "queues": [api.call("GetQueue", name=queue).queue for queue in QUEUES],
        "schedules": schedules,
        "chains": [api.chain("Get", "order", resource="stock")],
    }
    return {kind: list(map(MessageToDict, some)) for kind, some in messages.items()}


def _fill(api):
    """Returns the tokens of the leases that it leaves open."""
    for queue in QUEUES:
        api.configure(queue, retention=DECADES, dead_retention=DECADES)
    api.configure("ready", max_leased=100, rate_limit=1000, topics=["orders.*"])
    api.fill("future", 6, delay=DECADES, payload=b"\0\xff", headers={"é": "😀"}, priority=3)
    api.enqueue("future", "large", delay=DECADES, payload=bytes(range(256)) * 40, max_attempts=2)
    api.fill("ready", 6, payload=b"now")
    api.publish("orders.paid", NewTask(key="published"))
    for key, action, fields in [
        ("done", "complete", {"result": b"42", "headers": {"a": "b"}}),
        ("dead", "fail", {"error": "refused", "permanent": True}),
        ("retrying", "fail", {"error": "busy", "retry_delay": DECADES}),
    ]:
        api.enqueue("finished", key)
        assert api.settle(api.pull_one("finished"), action, **fields) == "APPLIED"
    api.enqueue("finished", "cancelled")
    api.cancel("finished", "cancelled")
    api.enqueue("parked", "waiting")
    assert api.settle(api.pull_one("parked"), "park", timeout=DECADES) == "APPLIED"
    for key in ("first", "second", "third"):
        api.enqueue("grouped", key, group="account")
    steps = [{"name": name, "queue": "steps"} for name in ("reserve", "charge", "ship")]
    api.chain("Start", "order", resource="stock", steps=steps)
    api.settle(api.pull_one("steps"), result=b"reserved")
    api.call("PutSchedule", schedule={"name": "rare", "every": DECADES, "task": {"queue": "ready"}})
    api.fill("leased", 4)
    api.complete_all([api.pull_one("leased")])
    return [task.lease_token for task in api.pull_exactly("leased", 3, lease=seconds(86_400))]


def _record(name):
    with (
        tempfile.TemporaryDirectory() as folder,
        PrivatePostgres(Path(folder) / "postgres") as postgres,
    ):
        with closing(Cluster(Path(folder), postgres.dsn)) as cluster:
            cluster.name = CLUSTER_NAME
            cluster.write_config()
            format_2.fill(cluster.start())
            recorded = {"tokens": _fill(cluster.api), "shown": shown(cluster.api)}
            recorded["format_2"] = format_2.shown(cluster.api)
        dump = ["pg_dump", "--no-owner", "--rows-per-insert=1000", postgres.dsn]
        statements = re.sub(rb"(?m)^(\\|--).*\n", b"", subprocess.check_output(dump))
    with (DATABASES / f"{name}.json").open("x", encoding="utf-8") as file:
        print(json.dumps(recorded, indent=1), file=file)
    (DATABASES / f"{name}.sql.gz").write_bytes(gzip.compress(statements))


if __name__ == "__main__":
    _record(sys.argv[1])
