"""A real Prometheus scrapes the cluster of compose.yaml."""

import json
import re
import subprocess
from contextlib import closing
from datetime import timedelta

import grpc
import pytest
import yaml

from shardq.v1 import admin_service_pb2 as admin
from shardq.v1 import task_service_pb2 as service
from shardq_cluster.config.exposure import check_link_address
from shardq_cluster.config.watcher import ConfigWatcher
from shardq_router.access.exposure import check_exposure
from tests.scenarios.deploy.programs import DEPLOY, run
from tests.scenarios.deploy.rehearsal import Rehearsal
from tests.scenarios.telemetry.scraping import get
from tests.support.paths import ROOT
from tests.support.stubs import Stubs, fails_with, settlement
from tests.support.waiting import eventually

# The two exceptions are labels.
METRIC = r"\b(?!shardq_(?:outcome|handler)\b)(?:shardq|process)_\w+"


def queries():
    panels = json.loads((DEPLOY / "grafana/shardq.json").read_text())["panels"]
    for panel in panels:
        for target in panel.get("targets", ()):
            everything = re.sub(r"\$(queue|shard)\b", ".*", target["expr"])
            yield everything.replace("$__rate_interval", "1m")


def work(stubs, token):
    options = {"metadata": [("authorization", f"Bearer {token}")], "timeout": 60}
    paused = admin.UpdateQueueRequest(queue={"name": "held", "paused": True})
    stubs.admin.UpdateQueue(paused, **options)
    tasks = [{"queue": "mail", "key": str(number)} for number in range(30)]
    tasks.append({"queue": "receipt"})
    stubs.tasks.Enqueue(service.EnqueueRequest(tasks=tasks), **options)
    pull = service.PullRequest(queues=["mail"], wait=timedelta(seconds=30))
    [pulled] = stubs.tasks.Pull(iter([pull]), **options)
    stubs.tasks.Settle(service.SettleRequest(settlements=map(settlement, pulled.tasks)), **options)
    with pytest.raises(grpc.RpcError):
        stubs.tasks.GetTask(service.GetTaskRequest(queue="mail", key="absent"), **options)
    with fails_with("UNAUTHENTICATED"):
        stubs.enqueue("mail")


# One test, since a second process of the test run would start the whole cluster again.
@pytest.mark.slow
def test_the_cluster_runs_and_has_every_metric_that_is_named(postgres, tmp_path):
    with closing(Rehearsal(tmp_path / "deploy", postgres.dsn)) as rehearsal:
        rehearsal.start()
        check_probes_and_access(rehearsal)
        eventually(lambda: value(rehearsal, "sum(shardq_shard_up)") == 2 * 3, 60)
        with closing(Stubs(rehearsal.addresses["router-2:7470"])) as stubs:
            work(stubs, rehearsal.secrets["SHARDQ_TOKEN"])
        eventually(lambda: value(rehearsal, "sum(up)") == 6)
        # The mail, the receipt and its follow-up.
        eventually(lambda: value(rehearsal, "sum(shardq_tasks_enqueued_total)") == 32)
        eventually(lambda: value(rehearsal, 'sum(shardq_queue_due{queue="mail"})') == 29)
        for query in queries():
            eventually(lambda query=query: rehearsal.query(query), what=query)
        eventually(lambda: check_names(rehearsal))
        assert not rehearsal.query('ALERTS{alertstate="firing"}')


def value(rehearsal, query):
    return sum(float(series["value"][1]) for series in rehearsal.query(query))


def check_probes_and_access(rehearsal):
    for name, settings in rehearsal.model["services"].items():
        if name.startswith(("router", "broker")):
            address = rehearsal.addresses[f"{name}:7471"]
            eventually(lambda address=address: get(address, "/healthz")[0] == 200, 60)
            assert get(address, "/metrics")[0] == get(address, "/metrics", "wrong")[0] == 401
            if name.endswith(("1", "a")):
                status, page = get(address, "/metrics", rehearsal.secrets["SHARDQ_METRICS_TOKEN"])
                assert status == 200
                run("promtool", "check", "metrics", input=page)
                _, *probe = settings["healthcheck"]["test"]
                run("python3", probe[1], probe[2].replace("127.0.0.1:7471", address))


def check_names(rehearsal):
    scraped = {series["metric"]["__name__"] for series in rehearsal.query('{job="shardq"}')}
    # Only a broker in trouble has this one. tests/scenarios/cluster/test_problems.py scrapes it.
    assert "shardq_broker_problem" not in scraped
    scraped.add("shardq_broker_problem")
    # Only a token that expires has this one. tests/router/access/test_expiry.py scrapes it.
    scraped.add("shardq_token_time_left_seconds")
    groups = yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())["groups"]
    rules = [rule["expr"] for group in groups for rule in group["rules"]]
    named = re.findall(METRIC, " ".join([*rules, (DEPLOY / "grafana/shardq.json").read_text()]))
    # A relay runs beside an application. tests/sdk/relay/test_commands.py scrapes these from one.
    of_relays = {f"shardq_outbox_{name}" for name in ("leading", "refused", "oldest_age_seconds")}
    assert set(named) - scraped == of_relays

    manual = (ROOT / "docs/telemetry.md").read_text()
    documented = set(re.findall(r"^\| `(shardq_\w+)`", manual, re.MULTILINE))
    served = {re.sub(r"_(bucket|sum|count)$", "", name) for name in scraped if "shardq_" in name}
    assert documented == served, documented ^ served
    return True


def test_setup_keeps_its_secrets_private_and_never_replaces_them(tmp_path):
    rehearsal = Rehearsal(tmp_path / "deploy", dsn="")
    env = rehearsal.folder / ".env"
    before = env.read_text()
    again = subprocess.run(["sh", rehearsal.folder / "setup.sh"], capture_output=True, text=True)
    assert again.returncode == 1 and "exists" in again.stderr
    assert env.read_text() == before and env.stat().st_mode & 0o077 == 0
    config = (rehearsal.folder / "config/cluster.toml").read_text()
    assert not [secret for secret in rehearsal.secrets.values() if secret in config]


def test_mounted_files_exist_and_ports_stay_on_loopback(tmp_path):
    services = Rehearsal(tmp_path / "deploy", dsn="").model["services"].values()
    binds = [each for one in services for each in one["volumes"] if each["type"] == "bind"]
    assert binds and all((tmp_path / each["source"]).exists() for each in binds)
    assert {port["host_ip"] for one in services for port in one.get("ports", ())} == {"127.0.0.1"}


def test_its_nodes_may_listen_on_the_addresses_of_their_containers(tmp_path, monkeypatch):
    rehearsal = Rehearsal(tmp_path / "deploy", dsn="")
    monkeypatch.setenv("SHARDQ_NODE_SECRET", rehearsal.secrets["SHARDQ_NODE_SECRET"])
    config = ConfigWatcher(rehearsal.folder / "config/cluster.toml")
    assert check_exposure(config, config.current.router.listen, config.current.router.http)
    command = rehearsal.model["services"]["broker-a"]["command"]
    check_link_address(config, command[command.index("--listen") + 1])
