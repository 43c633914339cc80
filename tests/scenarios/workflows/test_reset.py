"""A reset forgets a step and all later ones, so that the run goes on from there."""

import pytest

import shardq
from tests.scenarios.workflows.shop import PATIENCE


def reset(shop, position, key="run", **options):
    """Returns the names of the entries that it forgets."""
    [name] = [step.name for step in shop.steps(key) if step.name.startswith(f"{position}:")]
    return [step.name for step in shop.client.reset(shop.queue, key, to_step=name, **options)]


@pytest.fixture
def order(shop):
    async def order(flow):
        await shop.run(flow, shop.charge, 81)
        await shop.run(flow, shop.ship, 81)
        await shop.run(flow, shop.held, 81)

    return order


def test_a_run_that_no_code_matches_points_to_reset_which_frees_it(shop):
    def version(prices):
        async def order(flow):
            try:
                await flow.run(shop.charge, 81)
                return await flow.run(shop.ship, prices["parcel"])
            finally:
                await flow.run(shop.invoice, "unlock")

        return order

    shop.retry_at_once(max_attempts=1)
    shop.deploy(version({}))
    shop.begin()
    assert "KeyError" in shop.ended().last_error
    shop.deploy(version({"parcel": 5}))
    shop.revive()
    error = shop.ended().last_error
    assert "reset" in error and f"2:{shop.invoice.queue}" in error

    assert reset(shop, 2) == [f"2:{shop.invoice.queue}"]
    assert shop.result() == 5
    assert (shop.done("charge"), shop.done("invoice")) == ([81], ["unlock", "unlock"])


def test_a_dry_run_lists_what_may_run_again_and_changes_nothing(shop, order):
    shop.deploy(order)
    shop.begin()
    shop.parked("held")
    record = shop.steps()
    assert reset(shop, 2, dry_run=True) == [f"2:{shop.ship.queue}", f"3:{shop.held}"]
    assert (shop.steps(), shop.get().state) == (record, "parked")


def test_later_steps_run_again_under_new_ids_and_open_ones_are_cancelled(
    shop, api, order, every_kind_of_step
):
    # One worker throughout, which has the record from before the reset in its memory.
    shop.deploy(order)
    shop.begin()
    [forgotten] = shop.until_stored(1, shop.held)
    reset(shop, 2)
    assert shop.until_done("ship", 2) == [81, 81]
    shop.parked("held")
    shop.until_stored(1, shop.held, state="pending")
    fresh = api.pull_one(shop.held)
    api.settle(fresh)
    shop.result()
    assert fresh.id != forgotten.id
    assert (len(shop.ids("ship")), shop.done("charge")) == (2, [81])
    assert [step.state for step in shop.steps()] == ["done"] * 3


def test_what_a_forgotten_step_returns_late_does_not_answer_its_successor(
    shop, api, with_and_without_keys
):
    async def order(flow):
        return await shop.run(flow, shop.held)

    shop.deploy(order)
    shop.begin()
    running = api.pull_one(shop.held)
    reset(shop, 1)
    shop.step(1, "pending")
    api.settle(running, result=b'"stale"')
    [fresh] = api.pull(shop.held, wait=PATIENCE)
    api.settle(fresh, result=b'"fresh"')
    assert shop.result() == "fresh"


def test_only_the_signals_taken_since_are_given_back(shop):
    async def old(flow):
        await flow.run(shop.charge, await flow.signal("note"))
        await flow.run(shop.ship, "wrong")
        await flow.run(shop.invoice, await flow.signal("note"))
        await flow.signal("never")

    async def new(flow):
        await flow.run(shop.charge, await flow.signal("note"))
        return [await flow.signal("note"), await flow.signal("note")]

    shop.begin()
    for note in "abc":
        shop.signal("note", note)
    shop.deploy(old)
    shop.parked("never")
    shop.stop()
    reset(shop, 2)
    shop.deploy(new)
    assert (shop.result(), shop.done("charge")) == (["b", "c"], ["a"])


def test_values_and_time_outs_after_the_point_are_decided_afresh(shop):
    values = iter(range(10))

    async def order(flow):
        kept = await flow.once(lambda: next(values))
        await flow.run(shop.charge)
        fresh = await flow.once(lambda: next(values))
        try:
            return [kept, fresh, await flow.signal("approval", timeout=0.01)]
        except TimeoutError:
            await flow.signal("never")

    shop.deploy(order)
    shop.begin()
    shop.parked("never")
    shop.signal("approval", "late")
    reset(shop, 3)
    assert shop.result() == [0, 2, "late"]


@pytest.mark.parametrize("state", ["done", "cancelled"])
def test_a_run_that_has_ended_can_be_reset(shop, api, order, state):
    shop.deploy(order)
    shop.begin()
    shop.parked("held")
    if state == "done":
        api.settle(api.pull_one(shop.held))
    else:
        shop.cancel()
    shop.step(3, state)
    assert shop.ended().state == state
    reset(shop, 3)
    api.settle(api.pull_one(shop.held))
    shop.result()
    assert (shop.done("charge"), shop.done("ship")) == ([81], [81])


def test_a_failure_that_was_acted_on_before_the_point_stays_a_failure(shop):
    async def order(flow):
        try:
            await flow.run(shop.ship, 81)
        except shardq.StepFailed:
            await flow.run(shop.refund, 81)
        await flow.run(shop.invoice, 81)

    shop.broken.add("ship")
    shop.deploy(order)
    shop.begin()
    shop.result()
    shop.broken.clear()
    reset(shop, 3)
    shop.result()
    assert [shop.done(task) for task in ("ship", "refund", "invoice")] == [[], [81], [81, 81]]


def test_a_step_that_the_record_lacks_is_refused(shop, order):
    shop.deploy(order)
    shop.begin()
    shop.parked("held")
    record = shop.steps()
    with pytest.raises((shardq.NotFound, shardq.InvalidArgument), match="2:typo"):
        shop.client.reset(shop.queue, "run", to_step="2:typo")
    assert shop.steps() == record


def test_the_command_lists_the_steps_in_a_dry_run_and_then_resets(shop, cli, order):
    shop.deploy(order)
    shop.begin()
    shop.parked("held")
    record = shop.steps()
    command = "workflow", "reset", shop.queue, "run", "--to", record[1].name

    listed = cli(*command, "--dry-run").stdout
    assert [step.name in listed for step in record] == [False, True, True]
    assert "would forget 2 steps" in cli.declined(*command)
    assert shop.steps() == record

    cli(*command)
    assert (shop.until_done("ship", 2), shop.done("charge")) == ([81, 81], [81])
