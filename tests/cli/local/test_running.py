import os
import pwd
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from shardq_cli.local.postgres import PrivatePostgres
from tests.cli.local.launch import SHARDQ, Dev, check_quickstart, living_processes
from tests.support.cluster import free_address
from tests.support.waiting import eventually

pytestmark = pytest.mark.postgres


def tasks_by_shard(dev):
    eventually(lambda: dev.api.cluster().balanced, 60)
    return {shard.name: shard.tasks for shard in dev.api.cluster().shards}


def test_the_quickstart_runs_and_ctrl_c_stops_everything(tmp_path):
    folder = tmp_path / "my project's földer"
    folder.mkdir(mode=0o700)
    elsewhere = {**os.environ, "PGOPTIONS": "-c no_such_setting=1"}
    with Dev("--json", cwd=folder, env=elsewhere) as dev:
        dev.ready()
        assert dev.where.keys() == {"target", "http", "config"}
        assert Path(dev.where["config"]).parent == folder / ".shardq"
        assert [shard.serving for shard in dev.api.cluster().shards] == [True, True]
        commands = dev.descendants().values()
        assert sum("shardq_cli broker" in command for command in commands) == 2
        assert sum("shardq_cli router" in command for command in commands) == 1
        check_quickstart(sys.executable, dev.where["target"])

        with Dev(cwd=folder) as second:
            status, errors = second.wait()
        assert status == 1 and "Another `shardq dev` is using" in errors

        assert dev.end() == (0, "")
    assert "database system is shut down" in (folder / ".shardq/postgres/postgres.log").read_text()
    assert folder.stat().st_mode & 0o777 == 0o700


@pytest.mark.slow
def test_tasks_outlive_sigkill_and_changes_in_the_number_of_shards(tmp_path):
    with Dev("--json", "--shards=1", cwd=tmp_path) as dev:
        keys = dev.ready().api.fill("kept", 50)
        assert dev.end(signal.SIGKILL) == (-signal.SIGKILL, "")
    with Dev("--json", "--shards=2", cwd=tmp_path) as dev:
        counts = tasks_by_shard(dev.ready())
        assert counts["a"] + counts["b"] == 50 and counts["a"] and counts["b"]
        assert dev.end(signal.SIGTERM) == (0, "")
    with Dev("--json", "--shards=1", cwd=tmp_path) as dev:
        dev.ready()
        eventually(lambda: dev.api.shard("b").removable, 60)
        assert tasks_by_shard(dev) == {"a": 50, "b": 0}
        assert sorted(task.key for task in dev.api.pull_exactly("kept", 50)) == sorted(keys)


@pytest.mark.slow
def test_with_your_own_postgres_its_password_stays_secret_and_a_dead_broker_is_named(tmp_path):
    port = int(free_address().split(":")[1])
    with (
        PrivatePostgres(tmp_path / "server", port) as server,
        Dev("--json", "--shards=1", "--postgres", server.dsn, cwd=tmp_path) as dev,
    ):
        dev.ready().api.enqueue("q")
        started = dev.descendants()
        assert not (tmp_path / ".shardq/postgres").exists()
        written = [path.read_text() for path in (tmp_path / ".shardq").rglob("*.*")]
        assert not [text for text in [*written, *started.values()] if server.password in text]

        with Dev("--data=other", "--postgres", server.dsn, cwd=tmp_path) as second:
            status, errors = second.wait()
        assert status == 1 and "Another `shardq dev` is using this database" in errors

        [broker] = [pid for pid, command in started.items() if "shardq_cli broker" in command]
        os.kill(broker, signal.SIGKILL)
        status, errors = dev.wait()
        assert status == 1 and "broker a has ended by signal 9" in errors
        assert not started.keys() & living_processes().keys()


@pytest.mark.slow
def test_ctrl_c_during_the_first_start_leaves_a_folder_that_works(tmp_path):
    with Dev("--shards=1", cwd=tmp_path) as dev:
        eventually((tmp_path / ".shardq/postgres/postgres.log").exists)
        assert dev.end() == (0, "")
    with Dev("--shards=1", cwd=tmp_path) as dev:
        lines = iter(dev.process.stdout.readline, "")
        assert "ready" in next(lines)
        assert "Try, in another terminal:\n" in lines
        pasted = ""
        while "shardq tasks" not in pasted:
            pasted += next(lines)
        assert "\nhello " in subprocess.check_output(["sh", "-ec", pasted], text=True, timeout=60)


@pytest.mark.skipif(os.geteuid() != 0, reason="the other tests already run as a normal user")
def test_a_normal_user_can_run_it():
    user = pwd.getpwnam("nobody")
    # Its one privilege is to read this Python, which may be in root's home.
    become = ["setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups"]
    become += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        os.chown(home, user.pw_uid, user.pw_gid)
        environment = {**os.environ, "HOME": home}
        with Dev(
            "--json", "--shards=1", program=[*become, *SHARDQ], cwd=home, env=environment
        ) as dev:
            dev.ready().api.enqueue("q", "k")
            assert dev.api.pull_one("q").key == "k"
            assert dev.end() == (0, "")
        assert {path.stat().st_uid for path in Path(home).rglob("*")} == {user.pw_uid}
