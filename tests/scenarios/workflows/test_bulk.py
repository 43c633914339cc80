"""Cancelling or erasing a set of tasks stops its workflows before their steps."""

import pytest

import shardq


@pytest.fixture
def failures():
    """The orders whose function has seen a step fail."""
    return []


@pytest.fixture
def order(shop, failures):
    async def order(flow, number: int):
        try:
            await shop.run(flow, shop.held, number)
        except shardq.StepFailed:
            failures.append(number)
            await flow.run(shop.refund, number)

    return order


def begin_waiting(shop, count):
    shop.begin_orders(count)
    shop.until_stored(count, shop.held, timeout=100)


def assert_all_stopped(shop, action, failures):
    """An operation that is done has left nothing for later."""
    states = {task.state for task in shop.stored()}
    shop.stop()
    assert len(failures) == 0
    assert states <= ({"cancelled"} if action == "cancel" else set())


@pytest.mark.parametrize("action", ["cancel", "delete"])
def test_stopping_a_tenant_sets_off_no_refund(
    shop, cli, order, failures, action, every_kind_of_step
):
    shop.deploy(order)
    begin_waiting(shop, 60)
    # At this rate it takes several batches, as a large tenant does at any rate.
    cli("bulk", action, "--tenant", shop.tenant, "--rate", 400, "--yes")
    assert_all_stopped(shop, action, failures)


@pytest.mark.slow
@pytest.mark.timeout(300)
@pytest.mark.parametrize("action", ["cancel", "delete"])
def test_stopping_a_large_tenant_sets_off_no_refund(
    shop, order, failures, action, with_and_without_keys
):
    shop.deploy(order)
    begin_waiting(shop, 2000)
    shop.finish(getattr(shop.client, f"{action}_tasks")(tenant=shop.tenant), timeout=100)
    assert_all_stopped(shop, action, failures)


@pytest.mark.parametrize("action", ["cancel", "delete"])
def test_stopping_a_tenant_wakes_no_workflow_at_any_depth(shop, order, failures, action):
    async def basket(flow, number: int):
        try:
            await flow.run(shop.queue_of(order), {"number": number}, key=f"child-{number}")
        except shardq.StepFailed:
            failures.append(number)

    shop.has_keys = True
    shop.deploy(basket, order)
    begin_waiting(shop, 20)
    shop.finish(getattr(shop.client, f"{action}_tasks")(tenant=shop.tenant, rate=200))
    assert_all_stopped(shop, action, failures)


def test_erasing_a_tenant_takes_the_steps_that_start_meanwhile(
    shop, failures, with_and_without_keys
):
    async def busy(flow, number: int):
        for count in range(1000):
            try:
                await shop.run(flow, shop.charge, f"{number}-{count}")
            except shardq.StepFailed:
                failures.append(number)

    shop.deploy(busy)
    shop.begin_orders(10)
    shop.until_done("charge", 20)
    shop.finish(shop.client.delete_tasks(tenant=shop.tenant))
    assert_all_stopped(shop, "delete", failures)


@pytest.mark.parametrize("action", ["cancel", "delete"])
def test_a_workflow_outside_the_filter_sees_its_step_fail(shop, order, action):
    shop.has_keys = True
    shop.deploy(order)
    begin_waiting(shop, 5)
    assert shop.finish(getattr(shop.client, f"{action}_tasks")(shop.held)).changed == 5
    assert sorted(shop.until_done("refund", 5)) == list(range(5))


@pytest.mark.slow
def test_a_cancelled_tenant_can_be_revived_whole(shop, api, order, failures, with_and_without_keys):
    shop.deploy(order)
    begin_waiting(shop, 20)
    ids = {step.id for step in shop.stored(shop.held)}
    shop.finish(shop.client.cancel_tasks(tenant=shop.tenant, rate=200))
    shop.finish(shop.client.retry_tasks(tenant=shop.tenant, state="cancelled"))
    again = api.pull_exactly(shop.held, 20)
    api.complete_all(again)
    shop.until_stored(20, shop.queue, state="done")
    assert (failures, {step.id for step in again}) == ([], ids)
    assert len(shop.stored(shop.held)) == 20
