"""`shardq worker` keeps working whatever its handlers do to its processes."""

import os
import signal
import subprocess
import sys
from collections import Counter

import pytest

import shardq
from shardq import NewTask
from tests.sdk.conftest import APPS
from tests.sdk.worker.test_process_executor import is_gone
from tests.support.waiting import eventually


@pytest.fixture
def unruly(spawn, cluster, queue):
    def unruly(*arguments, **variables):
        return spawn("unruly", "--target", cluster.target, *arguments, QUEUE=queue, **variables)

    return unruly


def printed(worker):
    return "\n".join(worker.output())


def test_a_copy_is_replaced_however_it_ends_unless_the_program_stopped_it(unruly, client, queue):
    worker = unruly("--max-tasks", 1000, "--queues", queue)
    first = client.call(queue)
    os.kill(first, signal.SIGTERM)
    eventually(lambda: is_gone(first))
    second = client.call(queue)
    client.enqueue(queue, "exit", max_attempts=1)
    eventually(lambda: is_gone(second))
    client.enqueue(f"{queue}.timed", key="not ours")
    assert client.call(queue, "stop") not in (first, second)
    assert worker.wait() == 0
    assert "ended with 0; replacing" in printed(worker)
    assert "ended with 2; replacing" in printed(worker)
    assert "worker.stop(), and is not replaced" in printed(worker)
    assert client.get(f"{queue}.timed", "not ours").state == "pending"


def test_a_process_is_replaced_at_its_limits_and_no_task_pays_for_it(unruly, client, queue):
    client.enqueue_many(NewTask(queue, key=str(n)) for n in range(7))
    worker = unruly("--max-tasks", 5, "--max-memory", "200M")
    tasks = [client.wait(queue, str(n), timeout=60) for n in range(7)]
    assert sorted(Counter(task.result for task in tasks).values()) == [2, 5]
    assert {task.attempt for task in tasks} == {1}
    assert client.call(queue, "grow") != client.call(queue)
    in_a_child = f"{queue}.untimed-child"
    assert client.call(in_a_child, "grow") != client.call(in_a_child)
    assert "has begun 5 tasks" in printed(worker) and "MiB; it finishes" in printed(worker)


@pytest.mark.slow
def test_a_frozen_process_is_replaced_and_does_not_hold_up_a_stop(unruly, client, queue):
    worker = unruly("--max-tasks", 1000)
    frozen = client.call(queue)
    client.enqueue(f"{queue}.timed", "freeze", max_attempts=1)
    eventually(lambda: f"Process {frozen} is frozen in act" in printed(worker))
    assert client.call(queue) != frozen
    client.enqueue(f"{queue}.timed", "freeze", max_attempts=1)
    eventually(lambda: printed(worker).count("freezing") == 2)
    worker.process.terminate()
    assert worker.process.wait(30) == 1


@pytest.mark.slow
def test_a_long_lease_covers_a_call_that_holds_the_gil_and_so_answers_no_pings(
    unruly, client, queue
):
    unruly("--queues", f"{queue}.long")
    client.enqueue(f"{queue}.long", "hold the GIL", key="k", max_attempts=1)
    assert client.wait(f"{queue}.long", "k", timeout=90).state == "done"


@pytest.mark.slow
def test_without_a_supervisor_a_frozen_process_exits_and_shows_where(unruly, client, queue):
    worker = unruly()
    client.enqueue(f"{queue}.timed", "freeze", max_attempts=1)
    assert worker.process.wait(60) == 1
    assert "in act" in printed(worker)


def test_a_busy_fork_can_be_terminated_and_children_end_with_a_killed_worker(unruly, client, queue):
    worker = unruly()
    for each in (queue, f"{queue}.child"):
        assert client.call(each, "terminate a busy child") == -signal.SIGTERM
    child = client.call(f"{queue}.child")
    client.enqueue(f"{queue}.child", "freeze")
    eventually(lambda: "freezing" in printed(worker))
    worker.process.kill()
    eventually(lambda: is_gone(child))


@pytest.mark.parametrize(
    "setup", ["dictConfig", "own logger", "root handler in a hook", "basicConfig in a hook"]
)
def test_each_line_is_logged_once(unruly, client, queue, setup):
    worker = unruly(LOGGING=setup)
    with pytest.raises(shardq.TaskFailed):
        client.call(queue, "log")
    eventually(lambda: any("failed on attempt" in line for line in worker.output()))
    lines = [x for x in worker.output() if "from the shop" in x or "failed on attempt" in x]
    assert len(lines) == 2 and "from the shop" in lines[0] and "failed on attempt" in lines[1]
    assert lines[1].startswith("APP ") == ("basicConfig" in setup)


def test_reload_follows_the_source_through_a_syntax_error(spawn, cluster, client, queue, tmp_path):
    (tmp_path / "app.py").write_text(
        "import shardq, version\n"
        "worker = shardq.Worker()\n"
        f"worker.handler({queue!r})(lambda task: version.NUMBER)\n"
    )
    version = tmp_path / "version.py"
    version.write_text("NUMBER = 1")
    worker = spawn("app", "--reload", "--target", cluster.target, folder=tmp_path)
    assert client.call(queue) == 1
    version.write_text("NUMBER = (")
    eventually(lambda: "waiting for the source to change" in printed(worker))
    version.write_text("NUMBER = 2")
    assert client.call(queue) == 2
    worker.process.terminate()
    assert worker.wait() == 0


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--queues", "mial"], "no handler for 'mial'; its queues are "),
        (["--max-memory", "500"], "such as 500M"),
    ],
)
def test_wrong_flags_are_named(unruly, arguments, complaint):
    worker = unruly(*arguments)
    assert worker.wait() == 2 and complaint in printed(worker)


def test_the_client_packages_command_needs_no_server_and_no_telemetry(cluster, client, queue):
    program = (
        "import sys\n"
        "sys.modules.update(dict.fromkeys(['shardq_cli', 'shardq_cluster', 'opentelemetry']))\n"
        "from shardq._cli import main\n"
        "main()"
    )
    command = [sys.executable, "-c", program, "--target", cluster.target, "worker", "unruly"]
    options = {"cwd": APPS, "env": {**os.environ, "QUEUE": queue}, "timeout": 60, "text": True}
    client.enqueue(queue, "stop")
    subprocess.run(command, check=True, **options)
    refused = subprocess.run([*command, "--metrics", "127.0.0.1:0"], capture_output=True, **options)
    assert refused.returncode == 2 and "Install opentelemetry-sdk" in refused.stderr


@pytest.mark.parametrize("flags", [[], ["--max-tasks", 100]])
def test_every_executor_works_and_stops_under_gevent(unruly, client, queue, flags):
    worker = unruly(*flags, GEVENT="1")
    pids = [client.call(queue + kind) for kind in ("", ".async", ".child")]
    assert pids[0] == pids[1] != pids[2]
    with pytest.raises(shardq.TaskFailed, match="exited with 2"):
        client.call(f"{queue}.child", "exit")
    assert client.call(f"{queue}.child") != pids[2]
    worker.process.terminate()
    assert worker.process.wait(30) == 0
    assert "Warning" not in printed(worker) and "KeyError" not in printed(worker)
