"""A worker's tasks, the tasks without a tenant, and steps apart from the rest."""

from tests.router.console.scenes import spawn, task_step
from tests.sdk.conftest import cli, client
from tests.support.stubs import seconds

__all__ = ["cli", "client"]


def test_a_filter_finds_one_workers_tasks_in_every_queue(api, cli, client, queue):
    for name in queue, f"{queue}.2":
        api.fill(name, 9)
        held = api.pull_exactly(name, 3, worker=queue, lease=seconds(600))
        api.pull_one(name, lease=seconds(600))
    api.settle(held[0], "extend", progress=b"0.62")
    assert len(api.list_tasks(page_size=2, worker=queue)) == 6
    assert len(api.list_tasks(queue=queue, worker="")) == 1
    assert "0.62" in cli("tasks", "--worker", queue).stdout
    cancelling = client.cancel_tasks(queue, worker=queue)
    assert client.wait_operation(cancelling.id).changed == 3
    assert {task.state for task in client.list_tasks(queue, worker=queue)} == {"cancelled"}


def test_tasks_without_a_tenant_are_counted_in_every_state(api, cli, client, queue):
    api.enqueue(queue, "of acme", tenant="acme")
    api.settle(api.pull_one(queue), "fail", permanent=True)
    assert [each.name for each in client.list_tenants(queue, include_without_tenant=True)] == [
        "acme"
    ]
    api.fill(queue, 3)
    parked, dead, _ = api.pull_exactly(queue, 3, lease=seconds(600))
    api.settle(parked, "park")
    api.settle(dead, "fail", permanent=True)
    api.fill(queue, 4, "waits", group="g")
    api.enqueue(queue, "behind", group="g", tenant="acme")
    api.enqueue(queue, "later", delay=seconds(600))
    them, acme = client.list_tenants(queue, include_without_tenant=True)
    assert (them.pending, them.due, them.leased, them.parked, them.dead) == (5, 4, 1, 1, 1)
    assert (them.name, acme.pending, acme.dead) == ("", 1, 1)
    assert [row[0] for row in cli.table("tenants", queue)[1:]] == ["(none)", "acme"]
    assert [each["name"] for each in cli.json("tenants", queue)] == ["acme"]


def test_a_summary_folds_steps_into_their_workflow_and_a_filter_agrees(api, cli, client, queue):
    api.enqueue(queue, "order")
    spawn(api, queue, [task_step(name, queue, key=name) for name in ("mail", "charge")])
    steps = sorted(api.pull_exactly(queue, 2), key=lambda step: step.key, reverse=True)
    for step in steps:
        api.settle(step, "fail", error="down", permanent=True)
    api.settle(api.pull_one(queue), "fail", error="down", permanent=True)
    summary = api.call("SummarizeErrors", filter={"queue": queue}, fold_steps=True)
    [group] = summary.groups
    assert (group.count, group.workflows, summary.folded_steps) == (1, 1, 2)
    assert group.example.key == "order" and group.example_step.parent.key == "order"
    assert [task["key"] for task in cli.json("tasks", queue, "--no-steps")] == ["order"]
    assert len(cli.json("tasks", queue, "--steps")) == 2
    count = client.retry_tasks(queue, is_step=False, dry_run=True)
    assert client.wait_operation(count.id).matched == 1
