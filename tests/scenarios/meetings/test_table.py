import pytest

from shardq_cluster.config.switches import TEST_CLOCK_VARIABLE
from tests.scenarios.meetings.actions import ACTIONS, MOVES, cells_of
from tests.scenarios.meetings.kinds import KINDS
from tests.scenarios.meetings.play import Player
from tests.scenarios.meetings.table import read_table

# Their bytes take too long for the quick suite.
LARGE = [name for name, kind in KINDS.items() if kind.is_large]
ORDINARY = [name for name in KINDS if name not in LARGE]
ALONE = [[name] for name, action in ACTIONS.items() if action.alone]
TOGETHER = [name for name, action in ACTIONS.items() if not action.alone and name not in MOVES]


def check(make_cluster, batches, kinds):
    table, outcomes = read_table(), {}
    with Player(make_cluster(env={TEST_CLOCK_VARIABLE: "1"})) as player:
        for actions in batches:
            outcomes |= player.play(actions, kinds)
    wrong = [
        f"{action}; {kind}\n  expected {table.get((action, kind))}\n  got      {outcome}"
        for (action, kind), outcome in outcomes.items()
        if outcome != table.get((action, kind))
    ]
    if wrong:
        pytest.fail("\n".join([f"{len(wrong)} cells differ from table.md:", *wrong]), pytrace=False)


def test_the_table_has_a_cell_for_every_kind_and_action():
    assert set(read_table()) == set(cells_of(ACTIONS))


@pytest.mark.timeout(400)
def test_every_action_does_to_every_kind_what_the_table_says(make_cluster):
    check(make_cluster, [*ALONE, TOGETHER], ORDINARY)


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_it_does_the_same_to_a_large_task(make_cluster):
    check(make_cluster, [*ALONE, TOGETHER], LARGE)


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_every_kind_goes_on_after_its_slot_has_moved(make_cluster):
    check(make_cluster, [MOVES], KINDS)
