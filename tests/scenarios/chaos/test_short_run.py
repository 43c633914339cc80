from random import Random

import pytest

from tests.scenarios.chaos import plan, verdict
from tests.scenarios.chaos.faults import FAULTS
from tests.scenarios.chaos.history import SECOND, History, now
from tests.scenarios.chaos.run import run
from tests.support.waiting import eventually

SEED = 88
SHORT = [
    ["reshard", "kill broker", "stall link to router"],
    ["fail over Postgres", "freeze worker", "cut link to broker"],
    ["freeze broker", "kill router", "stall link to Postgres"],
    ["crash Postgres", "kill worker", "stall link to broker"],
]


def each_while_tasks_flow(rounds, folder):
    """A slow machine may still be recovering from one round when the next is due."""

    def wait_for_completions(since):
        eventually(lambda: History.read(folder).count_completions(since) >= 20, 60, "traffic")

    yield rounds[0]
    for together in rounds[1:]:
        wait_for_completions(now())
        yield together


@pytest.mark.timeout(900)
@pytest.mark.postgres
@pytest.mark.slow
def test_a_short_run_breaks_no_guarantee(tmp_path):
    kinds = [name for together in SHORT for name in together]
    rounds = each_while_tasks_flow(SHORT, tmp_path / "history")
    # Other tests compete for the processors, and can hold a broker up for seconds.
    folder = run(tmp_path, rounds, kinds, SEED, future_tasks=2000, longest_wait=10 * SECOND)
    history = History.read(folder)
    assert verdict.violations(history) == {}
    assert verdict.counts(history)["repeats that were answered and judged"]


def test_a_long_plan_has_every_fault_and_restores_only_after_the_upgrade():
    rounds = list(plan.limited(plan.rounds(Random(SEED), list(FAULTS)), 1000, 60))
    names = [name for together in rounds for name in together]
    assert set(names) == set(FAULTS) and len(names) >= 1000
    assert rounds.count(plan.CALM) >= 15
    last_upgrade = len(names) - names[::-1].index("upgrade broker")
    assert "restore shard" not in names[:last_upgrade]
