"""`shardq worker`, in processes that are signalled and killed."""

import os
import signal
import urllib.request
from datetime import UTC, datetime, timedelta

import pytest

from shardq import NewTask
from tests.support.cluster import free_address
from tests.support.waiting import eventually


@pytest.fixture
def jobs(spawn, cluster, queue, tmp_path):
    def jobs(*arguments, **more):
        variables = {**more, "QUEUE": queue, "FOLDER": str(tmp_path)}
        return spawn("jobs:worker", "--target", cluster.target, *arguments, **variables)

    return jobs


def notes(folder, kind):
    """The process behind each file of this kind."""
    return [int(path.name.rpartition("-")[2]) for path in folder.glob(f"{kind}-*")]


def test_sigterm_finishes_running_tasks_and_hands_back_the_rest_at_once(
    jobs, client, queue, tmp_path
):
    queues = {f"{queue}.held": 2, f"{queue}.blocked": 1}
    client.enqueue_many(NewTask(each) for each in list(queues) * 5)
    worker = jobs()
    eventually(lambda: len(notes(tmp_path, "began")) == 3)
    eventually(lambda: all(client.get_queue(each).stats.leased == 5 for each in queues))

    worker.process.terminate()
    eventually(lambda: all(client.get_queue(q).stats.leased == n for q, n in queues.items()))
    (tmp_path / "go").touch()
    assert worker.wait() == 0
    for each, ran in queues.items():
        ends = sorted((task.state, task.attempt) for task in client.list_tasks(each))
        assert ends == [("done", 1)] * ran + [("pending", 0)] * (5 - ran)
    assert notes(tmp_path, "stopped") == [worker.process.pid]


def test_a_second_signal_hands_back_running_tasks(jobs, client, queue, tmp_path):
    key = client.enqueue(f"{queue}.held").key
    worker = jobs()
    eventually(lambda: notes(tmp_path, "began"))
    worker.process.send_signal(signal.SIGINT)
    eventually(lambda: "stopping" in "".join(worker.output()))
    worker.process.send_signal(signal.SIGINT)
    assert worker.wait() == 0
    task = client.get(f"{queue}.held", key)
    assert (task.state, task.attempt) == ("pending", 0)


def test_a_killed_workers_tasks_run_elsewhere_in_seconds_despite_a_long_lease(
    jobs, client, api, worker, start, queue, tmp_path
):
    held = f"{queue}.held"
    client.enqueue_many(NewTask(held, key=key) for key in "ab")
    doomed = jobs()
    eventually(lambda: len(notes(tmp_path, "began")) == 2)
    worker.handler(held)(lambda task: task.attempt)
    start(worker)
    doomed.stop(signal.SIGKILL)

    def lease_left():
        return api.get(held, "a").lease_expire_time.ToDatetime(UTC) - datetime.now(UTC)

    eventually(lambda: lease_left() <= timedelta(seconds=5))
    assert [client.wait(held, key, timeout=60).result for key in "ab"] == [2, 2]


@pytest.mark.parametrize("attempts", [3, 2])
@pytest.mark.slow
def test_a_task_that_kills_its_worker_dies_alone(jobs, client, queue, attempts):
    mixed = f"{queue}.mixed"
    client.update_queue(mixed, max_attempts=attempts, min_backoff=0.01, max_backoff=0.01)
    client.enqueue_many(NewTask(mixed, "poison" if n == 50 else n) for n in range(101))
    worker = jobs(ATTEMPTS=str(attempts))

    def all_ended():
        nonlocal worker
        if not worker.running:
            worker = jobs(ATTEMPTS=str(attempts))
        stats = client.get_queue(mixed).stats
        return stats.done + stats.dead == 101

    eventually(all_ended, timeout=100)
    assert [task.payload for task in client.list_tasks(mixed, state="dead")] == ["poison"]


def test_processes_are_replaced_serve_metrics_and_stop_together(jobs, client, queue, tmp_path):
    first, second = free_address(), free_address()
    while int(second[-5:]) != int(first[-5:]) + 1:
        first, second = second, free_address()
    held = f"{queue}.held"
    client.enqueue_many([NewTask(held)] * 10)
    parent = jobs("--processes", 2, "--metrics", first)
    victim, _ = eventually(lambda: len(pids := set(notes(tmp_path, "began"))) == 2 and pids)
    for address in (first, second):
        with urllib.request.urlopen(f"http://{address}/metrics", timeout=30) as page:
            lines = page.read().decode().splitlines()
        [line] = [x for x in lines if x.startswith("shardq_worker_running") and '"held"' in x]
        assert float(line.split()[-1]) >= 1

    os.kill(victim, signal.SIGKILL)
    client.enqueue_many([NewTask(held)] * 5)
    eventually(lambda: len(set(notes(tmp_path, "began"))) == 3)
    (tmp_path / "go").touch()
    parent.process.terminate()
    assert parent.wait() == 0
    assert len(notes(tmp_path, "stopped")) == 2


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["absent:worker", "--processes", 2], "No module 'absent'"),
        (["./jobs.py:app"], "no shardq.Worker called 'app'. Try jobs:worker."),
        (["jobs", "--target", "http://somewhere"], "must be a host and a port"),
    ],
)
def test_mistakes_are_named_without_a_traceback(spawn, arguments, complaint):
    worker = spawn(*arguments, QUEUE="q", FOLDER=".")
    assert worker.wait() == 2
    output = "\n".join(worker.output())
    assert complaint in output and "Traceback" not in output
