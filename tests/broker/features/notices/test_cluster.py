"""Notices beside workflows, chains, erasures and the SDK, over several shards."""

import json

import shardq
from tests.support.stubs import fails_with, settlement


def told(api, queue, count):
    notices = [json.loads(task.payload) for task in api.pull_exactly(f"{queue}.alerts", count)]
    assert not api.pull(f"{queue}.alerts")
    return notices


def watch(api, *queues):
    for name in queues:
        api.configure(name, on_dead=f"{queues[0]}.alerts")


def fail(api, queue):
    api.settle(task := api.pull_one(queue), "fail", permanent=True)
    return task


def test_deaths_on_every_shard_make_one_each_and_again_after_a_redrive(api, queue):
    watch(api, queue)
    keys = api.fill(queue, 30)
    for _ in range(2):
        taken = api.pull_exactly(queue, 30)
        api.settle_all([settlement(task, "fail", permanent=True) for task in taken])
        assert sorted(each["key"] for each in told(api, queue, 30)) == sorted(keys)
        api.operate("RetryTasks", filter={"queue": queue})


def test_a_workflow_and_its_step_make_one_each(api, queue):
    watch(api, queue, steps := f"{queue}.steps")
    api.enqueue(queue, "order")
    api.settle(
        api.pull_one(queue), "spawn", steps=[{"name": "s", "task": {"queue": steps}}], wait={}
    )
    died = [fail(api, steps), fail(api, queue)]
    assert {each["id"] for each in told(api, queue, 2)} == {task.id for task in died}


def test_a_chains_step_makes_one_for_each_death_under_its_one_id(api, queue):
    watch(api, queue)
    api.chain("Start", queue, steps=[{"name": "s", "queue": queue}])
    step = fail(api, queue)
    api.chain("Retry", queue)
    fail(api, queue)
    assert [each["id"] for each in told(api, queue, 2)] == [step.id, step.id]


def test_erasing_a_tenant_takes_the_notices_of_deaths_since_the_count(api, queue):
    watch(api, queue)
    api.enqueue(queue, "k", tenant=queue)
    count = api.operate("DeleteTasks", filter={"tenant": queue}, dry_run=True)
    fail(api, queue)
    assert api.stats(f"{queue}.alerts").pending == 1
    api.operate("ConfirmOperation", id=count.id)
    assert api.list_tasks(tenant=queue) == []


def test_a_task_function_takes_a_notice(cluster, api, queue):
    with shardq.Client(cluster.target) as client:
        worker, seen = shardq.Worker(client), []

        @worker.task(f"{queue}.alerts")
        def alert(key: str, reason: str, **others: str) -> None:
            seen.append((key, reason))
            worker.stop()

        assert client.update_queue(queue, on_dead=alert.queue).on_dead == alert.queue
        client.enqueue(queue, key="k")
        fail(api, queue)
        worker.run()
        assert seen == [("k", "permanent_failure")]
        assert client.update_queue(queue, on_dead=None).on_dead is None


def test_the_target_must_be_a_queues_name(api, queue):
    for name in ("@outbox", "off"):
        with fails_with("INVALID_ARGUMENT", "on_dead"):
            api.configure(queue, on_dead=name)
