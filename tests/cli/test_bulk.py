from datetime import timedelta

from tests.support.stubs import settlement


def kill_all(api, queue, count, error):
    api.fill(queue, count, prefix=error)
    delivered = api.pull_exactly(queue, count)
    api.settle_all([settlement(task, "fail", error=error, permanent=True) for task in delivered])


def test_dead_tasks_are_counted_by_error_then_redriven(cli, api, queue):
    kill_all(api, queue, 3, "timeout")
    kill_all(api, queue, 1, "declined")
    assert [row[:2] for row in cli.table("errors", queue)[1:]] == [
        ["3", "timeout"],
        ["1", "declined"],
    ]
    retry = ("bulk", "retry", queue, "--error", "timeout")
    assert cli(*retry, "--dry-run").stdout.startswith("3 tasks matched.")
    assert api.stats(queue).dead == 4
    assert cli(*retry, "--yes").stdout == "3 tasks matched, 3 retried.\n"
    assert (api.stats(queue).dead, api.stats(queue).pending) == (1, 3)


def test_a_key_is_erased_across_queues(cli, api, queue):
    for name in (queue, queue + "2"):
        api.enqueue(name, f"{queue}-1")
    api.enqueue(queue, f"{queue}-10")
    assert cli.json("bulk", "delete", "--key", f"{queue}-1", "--yes")["changed"] == 2
    assert [task.key for task in api.list_tasks(queue=queue)] == [f"{queue}-10"]


def test_all_stands_in_for_a_filter(cli, api, queue):
    api.enqueue(queue, "k")
    counted = cli.json("bulk", "delete", "--all", "--dry-run")
    assert counted["matched"] >= 1 and counted["changed"] == 0


def test_a_slow_operation_is_listed_and_stopped(cli, api, queue):
    api.fill(queue, 500, delay=timedelta(days=1))
    id = cli("bulk", "cancel", queue, "--rate", "1", "--no-wait", "--yes").stdout.strip()
    assert [id, "cancel", "running"] in [row[:3] for row in cli.table("operations")]
    assert ["rate", "1"] in cli.table("operation", "show", id)
    assert "is stopped" in cli("operation", "stop", id).stdout
    assert "was stopped" in cli("operation", "await", id, status=1).stderr
    assert api.stats(queue).pending > 0


def test_deleting_a_queue_with_work_needs_a_yes(cli, api, queue):
    api.fill(queue, 2)
    assert "2 unfinished tasks" in cli("queue", "delete", queue, status=2).stderr
    assert api.stats(queue).pending == 2
    assert cli("queue", "delete", queue, "--yes").stdout == f"Deleted {queue} and 2 tasks.\n"
    cli("queue", "show", queue, status=3)
