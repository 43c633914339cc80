"""Remove the cause that an explanation names, and the task runs or the next cause shows."""

from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

from tests.scenarios.waiting.scene import NAMES, Scene, explain, explained_as, reasons

ORDER = [name for name in NAMES.values() if name not in ("finished", "running")]
LIMITS = {"breaker", "rate_limit", "max_leased"}


def peel(cluster, queue, causes, of_tenant):
    with Scene(cluster, queue, causes, of_tenant) as scene:
        scene.build()
        api, task = scene.api, (queue, "k", scene.group)
        for reason in [name for name in ORDER if name in causes]:
            explanation = explained_as(api, [reason], *task)
            is_tenants = reason == "tenant_paused" or (of_tenant and reason in LIMITS)
            assert explanation.causes[0].of_tenant == is_tenants
            # A pull would itself count as a consumer.
            if reason != "backlog" and "no_consumer" not in causes:
                assert not api.pull(queue), f"it ran in spite of {reason}"
            assert not api.get(queue, "k", group=scene.group).worker
            scene.remove(explanation)
        [delivered] = scene.consumer.take(1)
        assert delivered.key == "k"
        running = explain(api, *task)
        assert (reasons(running), running.causes[0].worker) == (["running"], "w")
        api.settle(delivered)
        assert reasons(explain(api, *task)) == ["finished"]


@pytest.mark.parametrize("reason", ORDER)
def test_each_cause_alone(cluster, queue, reason):
    peel(cluster, queue, {reason}, of_tenant=False)


@pytest.mark.parametrize("reason", sorted(LIMITS))
def test_each_limit_of_a_tenant(cluster, queue, reason):
    peel(cluster, queue, {reason}, of_tenant=True)


def some_causes(random):
    own = random.choice(["signal", "steps", "backoff", "not_due", "not_due", None, None])
    last = random.choice(["no_consumer", "backlog", None])
    shared = ["queue_paused", "tenant_paused", *sorted(LIMITS)]
    # A task that has started is first in its group.
    shared += ["group"] * (own in ("not_due", None))
    return {own, last, *random.sample(shared, random.randint(1, len(shared)))} - {None}


@pytest.mark.slow
def test_causes_in_any_combination(cluster, queue):
    def play(seed):
        random = Random(seed)
        causes, of_tenant = some_causes(random), random.random() < 0.5
        try:
            peel(cluster, f"{queue}.{seed}", causes, of_tenant)
        except Exception as failure:
            failure.add_note(f"seed {seed}: {sorted(causes)}, of_tenant={of_tenant}")
            raise
        return causes

    with ThreadPoolExecutor(8) as pool:
        assert set().union(*pool.map(play, range(24))) == set(ORDER)
