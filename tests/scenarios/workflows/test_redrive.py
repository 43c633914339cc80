"""After an outage an operator redrives what died. Each order is charged once, under one id."""

import pytest

from tests.router.console.scenes import spawn, task_step

ORDERS = 20


@pytest.fixture
def outage(shop):
    """Makes orders that have died with their charges, ends the outage, and returns their keys."""

    async def order(flow, number: int):
        await shop.run(flow, shop.charge, number)
        await shop.run(flow, shop.ship, number)

    def outage(count=ORDERS):
        shop.broken.add("charge")
        shop.deploy(order)
        keys = shop.begin_orders(count)
        shop.until_stored(count, shop.queue, state="dead")
        shop.broken.clear()
        return keys

    return outage


def assert_each_charged_once(shop, count=ORDERS):
    shop.until_stored(count, shop.queue, state="done")
    shop.until_stored(0, state="pending")
    shop.stop()
    assert sorted(shop.done("charge")) == sorted(shop.done("ship")) == list(range(count))
    assert len(shop.ids("charge")) == count
    assert shop.stored(state="dead") == []


def test_redriving_all_that_is_dead_charges_each_order_once(shop, outage, every_kind_of_step):
    outage()
    shop.finish(shop.client.retry_tasks(tenant=shop.tenant))
    assert_each_charged_once(shop)


def test_redriving_only_the_steps_revives_their_workflows(shop, outage, cli, with_and_without_keys):
    outage()
    assert cli.json("bulk", "retry", shop.charge.queue, "--yes")["changed"] == ORDERS
    assert_each_charged_once(shop)


def test_redriving_only_the_workflows_leaves_no_step_to_redrive(shop, outage, cli):
    outage()
    cli("bulk", "retry", shop.queue, "--yes")
    shop.until_stored(ORDERS, shop.queue, state="done")
    assert cli.json("bulk", "retry", shop.charge.queue)["matched"] == 0
    assert_each_charged_once(shop)


def test_replaying_done_tasks_leaves_out_steps(shop, outage):
    [key] = outage(1)
    shop.revive(key)
    shop.result(key)
    replay = shop.finish(shop.client.retry_tasks(shop.charge.queue, state="done"))
    assert replay.changed == 0
    assert_each_charged_once(shop, 1)


@pytest.mark.parametrize("key", ["", "keyed"])
@pytest.mark.parametrize("revived", ["workflow", "step"])
def test_a_workflow_on_bare_stubs_gets_the_same_task_back(api, queue, key, revived):
    steps = [task_step("charge", f"{queue}.charge", key=key)]
    api.enqueue(queue, "run")
    spawn(api, queue, steps)
    first = api.pull_one(f"{queue}.charge")
    api.settle(first, "fail", error="down", permanent=True)
    api.settle(api.pull_one(queue), "fail", error="its step failed", permanent=True)

    api.reschedule(*((queue, "run") if revived == "workflow" else (first.queue, first.key)))
    woken = api.pull_one(queue)
    assert api.settle(woken, "spawn", steps=steps, wait={}) == "APPLIED"
    second = api.pull_one(first.queue)
    assert (second.key, second.id) == (first.key, first.id)
    api.settle(second, result=b"paid")
    assert [step.result for step in api.pull_one(queue).flow.recent] == [b"paid"]
    assert len(api.list_tasks(queue=first.queue)) == 1
