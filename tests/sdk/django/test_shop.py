"""The example shop and `manage.py shardq_worker`, as real processes."""

import json
import re
import signal

import django
import pytest

import shardq
from tests.scenarios.telemetry.scraping import get
from tests.support.cluster import free_address
from tests.support.paths import ROOT
from tests.support.waiting import eventually

CASES = {"DJANGO_SETTINGS_MODULE": "cases.settings"}
PAGE = ROOT / "docs/django.md"

BUY = """
import os, signal
from django.db import connection
from django.test import Client

def commit_and_die(commit=connection.commit):
    commit()
    os.kill(os.getpid(), signal.SIGKILL)

browser = Client(SERVER_NAME="localhost")
assert browser.post("/buy/11", {"email": "bo@example.com"}).status_code == 409
connection.commit = commit_and_die
browser.post("/buy/2", {"email": "ada@example.com"})
"""


@pytest.fixture
def own_cluster(make_cluster):
    """The project's queues have fixed names."""
    return make_cluster(shards=1)


@pytest.mark.parametrize("on_postgres", [True, False], ids=["postgres", "sqlite"])
@pytest.mark.slow
def test_a_kill_after_the_commit_loses_no_task_and_a_rollback_leaves_none(
    make_project, own_cluster, on_postgres
):
    shop = make_project(own_cluster.target, on_postgres=on_postgres)
    shop.manage("migrate")
    shop.shell(BUY, status=-signal.SIGKILL)
    with shardq.Client(own_cluster.target) as client:
        [(order,)] = shop.query("SELECT id FROM shop_order")
        assert list(client.list_tasks()) == []
        worker = shop.start_worker()
        receipts = eventually(lambda: shop.query("SELECT order_id, text FROM shop_receipt"), 90)
        assert receipts == [(order, "2 for ada@example.com")]
        outbox = "shardq.outbox" if on_postgres else "shardq_outbox"
        eventually(lambda: not shop.query(f"SELECT id FROM {outbox}"))
        tasks = {task.queue: task.payload for task in client.list_tasks()}
        assert len(list(client.list_tasks())) == 2
        assert tasks["default"]["args"] == [order] and tasks["orders.expire"] == {"order_id": order}
    worker.stop(signal.SIGTERM, patience=60)
    assert worker.process.returncode == 0, worker.output()


@pytest.mark.slow
@pytest.mark.timeout(300)
@pytest.mark.parametrize("on_postgres", [True, False], ids=["postgres", "sqlite"])
def test_the_backend_and_the_kit_beside_pytest_django(make_project, on_postgres):
    shop = make_project(free_address(), on_postgres=on_postgres)
    for block in re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL):
        name = re.match(r"# (\S+\.py)\n", block)[1]
        if name == "settings.py":
            with (shop.folder / "cases/settings.py").open("a") as settings:
                settings.write(f"\n_kept = INSTALLED_APPS, TASKS\n{block}")
                settings.write("INSTALLED_APPS, TASKS = _kept\n")
        else:
            block = (
                block.replace("django.tasks", "django_tasks") if django.VERSION < (6,) else block
            )
            (shop.folder / name.replace("shop/tasks", "shop/page")).write_text(
                block.replace("shop.tasks", "shop.page").replace("orders.expire", "page.expire")
            )
    files = ["test_shop.py", "test_orders.py", "backend_cases.py"]
    printed = shop.run(
        "-m", "pytest", "-q", "--tb=short", "--basetemp=tmp", *files, **CASES, LEDGER="1"
    )
    assert "23 passed" in printed
    assert "No changes" in shop.manage("makemigrations", "--check", "--dry-run")


@pytest.mark.slow
@pytest.mark.timeout(300)
@pytest.mark.parametrize("vendor", ["postgres", "sqlite", "mysql"])
def test_transactions_and_relays_in_several_databases(make_project, cluster, vendor, request):
    variables = {**CASES, "LEDGER": "1", "CLOSED_ADDRESS": free_address()}
    if vendor == "mysql":
        variables["MYSQL_PORT"] = request.getfixturevalue("mysql_port")
    shop = make_project(cluster.target, on_postgres=vendor == "postgres")
    printed = shop.run("-m", "pytest", "-q", "--tb=short", "database_cases.py", **variables)
    assert ("8 passed, 1 skipped" if vendor == "sqlite" else "9 passed") in printed


IN_SEVERAL = """
from django.db import transaction
from cases.tasks import echo

with transaction.atomic("replica"), transaction.atomic(), transaction.atomic("legacy"):
    echo.enqueue(1)
with transaction.atomic("ledger"), transaction.atomic():
    echo.enqueue(2)
"""


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_a_worker_relays_each_outbox_and_passes_over_databases_without_one(
    make_project, own_cluster
):
    shop = make_project(own_cluster.target)
    shop.env |= {**CASES, "REPLICA": "1"}
    shop.manage("migrate")
    # Going back keeps the outbox, and going forward again finds it.
    for target in ("0002", "0001", "0002"):
        shop.manage("migrate", "shardq", target, "--database", "ledger")
    shop.shell(IN_SEVERAL)
    worker = shop.start_worker("--no-reload", "--processes", "2")
    with shardq.Client(own_cluster.target) as client:
        eventually(lambda: len(list(client.list_tasks("default", state="done"))) == 2, 90)
    assert "Forwarded:  1" in shop.manage("shardq_outbox", "status", "--database", "ledger")
    assert "not relayed" not in "".join(worker.output())


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_the_worker_finds_tasks_renews_connections_and_reloads(make_project, own_cluster):
    shop = make_project(own_cluster.target)
    worker = shop.start_worker("--concurrency", "1", **CASES)
    eventually(lambda: "manage.py migrate" in "".join(worker.output()), 90)
    shop.manage("migrate")
    calls = {"default": {"task": "cases.tasks.backend_pid"}, "own": {}, "async": {}, "forked": {}}
    with shardq.Client(own_cluster.target, timeout=90) as client:

        def pids():
            # `call` allows one attempt, so a task that met a dead connection would fail here.
            return {client.call(queue, payload) for queue, payload in calls.items()}

        before = pids()
        assert len(before) == len(calls) and pids() == before
        shop.query(
            "SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity "
            "WHERE datname = current_database() AND pid <> pg_backend_pid()"
        )
        assert not pids() & before
        count = json.dumps({"task": "cases.tasks.count_orders"})
        shop.query(f"SELECT shardq.enqueue('reports', '{count}', 'k')")
        eventually(lambda: [it.state for it in client.list_tasks("reports")] == ["done"])

        source = shop.folder / "cases/tasks.py"
        source.write_text(source.read_text().replace("before the edit", "after"))
        eventually(lambda: client.call("version") == "after", 90)


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_async_tasks_do_not_close_each_others_connection(make_project, own_cluster):
    shop = make_project(own_cluster.target)
    shop.manage("migrate")
    shop.query("INSERT INTO shop_order VALUES (1, '', 1, ''), (2, '', 1, '') RETURNING id")
    shop.start_worker("--no-reload", SHORT_CONNECTIONS="1", **CASES)
    with shardq.Client(own_cluster.target, timeout=90) as client:
        client.enqueue("cursor", {"reads": True}, key="k", max_attempts=1)
        client.call("cursor", {"reads": False})
        client.call("resume")
        assert client.call("cursor", {"reads": True}, key="k") == 2
    # Only with the relay's own options does it notice a database that has gone silent.
    relays = "SELECT FROM pg_stat_activity WHERE application_name = 'shardq outbox' AND datname = "
    eventually(lambda: shop.query(relays + "current_database()"))


@pytest.mark.slow
def test_the_worker_names_a_mistake(make_project):
    shop = make_project(free_address(), on_postgres=False)
    said = shop.manage("shardq_worker", "--no-reload", "--queues", "absent", status=2)
    assert "no handler for 'absent'" in said and "Traceback" not in said
    assert "500M" in shop.manage("shardq_worker", "--max-memory", "lots", status=2)


@pytest.mark.slow
def test_the_worker_says_why_neither_it_nor_its_relay_is_ready(make_project):
    shop, address = make_project(free_address(), on_postgres=False), free_address()
    shop.start_worker("--no-reload", "--metrics", address)
    reasons = "the worker gets no tasks", "the relay cannot use its database"
    eventually(lambda: all(each in get(address, "/healthz")[1] for each in reasons), 60)
    assert [get(address, path)[0] for path in ("/healthz", "/healthz?live", "/")] == [503, 200, 404]
