"""The shard's time, when one of its witnesses is wrong."""

import pytest

from shardq_broker.core.clock import Clock
from shardq_cluster.format.times import SECOND
from tests.broker.harness import START

HOUR = 3600 * SECOND


class Machine:
    def __init__(self, wall_error=0, postgres_error=0, last_recorded=0, peers=()):
        self.seconds, self.wall_error, self.postgres_error = 0, wall_error, postgres_error
        self.clock = Clock(
            lambda: self.true_time + self.wall_error,
            lambda: self.seconds,
            lambda: [self.true_time + error for error in peers],
        )
        self.clock.start(self.true_time + postgres_error, last_recorded)

    @property
    def true_time(self):
        return START + int(self.seconds * SECOND)

    def run(self, seconds):
        """Returns the steps that the shard's time took."""
        steps = []
        for _ in range(2 * seconds):
            self.seconds += 0.5
            steps.append(self.clock.check(self.true_time + self.postgres_error, self.seconds))
        return list(filter(None, steps))


@pytest.mark.parametrize("error", [HOUR, -HOUR, 5 * SECOND, -5 * SECOND])
@pytest.mark.parametrize("whose", ["wall_error", "postgres_error"])
def test_one_wrong_clock_is_reported_and_not_followed(whose, error):
    machine = Machine()
    setattr(machine, whose, error)
    assert machine.run(600) == []
    assert machine.clock.now() == machine.true_time
    assert f"{abs(error) // SECOND} s" in machine.clock.problem
    setattr(machine, whose, 0)
    assert (machine.run(1), machine.clock.problem) == ([], "")


@pytest.mark.parametrize("step", [HOUR, -HOUR])
def test_a_step_of_both_clocks_is_followed_only_if_it_lasts(step):
    machine = Machine()
    machine.wall_error = machine.postgres_error = step
    assert machine.run(3) == [] and "jumped" in machine.clock.problem
    machine.wall_error = machine.postgres_error = 0
    assert machine.run(30) == []
    machine.wall_error = machine.postgres_error = step
    assert machine.run(30) == [step]
    assert (machine.clock.now(), machine.clock.problem) == (machine.true_time + step, "")


@pytest.mark.parametrize("error", [HOUR, -HOUR])
@pytest.mark.parametrize("whose", ["wall_error", "postgres_error"])
def test_a_term_starts_by_the_clock_that_fits_the_journal(whose, error):
    assert Machine(**{whose: error}, last_recorded=START - SECOND).clock.now() == START


@pytest.mark.parametrize("error", [HOUR, -HOUR // 4, 5 * SECOND, -5 * SECOND])
@pytest.mark.parametrize("whose", ["wall_error", "postgres_error"])
def test_a_clock_that_goes_wrong_in_a_long_outage_is_not_followed(whose, error):
    machine = Machine()
    machine.seconds += 1800
    setattr(machine, whose, error)
    machine.clock.start(machine.true_time + machine.postgres_error, last_recorded=START)
    assert machine.clock.now() == machine.clock.confirmed_time() == machine.true_time


@pytest.mark.parametrize("error", [HOUR, -HOUR, 5 * SECOND, -5 * SECOND])
@pytest.mark.parametrize("whose", ["wall_error", "postgres_error"])
def test_a_new_broker_believes_the_clock_that_most_peers_bear_out(whose, error):
    machine = Machine(**{whose: error}, peers=[-SECOND // 2, error, 0])
    assert machine.clock.now() == START


@pytest.mark.parametrize("peers", [[], [0]])
def test_a_standbys_count_that_has_drifted_ahead_is_not_kept(peers):
    machine = Machine(peers=peers)
    # Both of the machine's clocks gain alike, so neither shows a jump.
    machine.clock.monotonic = lambda: machine.seconds + machine.wall_error / SECOND
    for _ in range(100):
        machine.seconds += 1000
        machine.wall_error += SECOND // 10
        machine.clock.confirm(machine.true_time)
    assert not machine.clock.confirmed_time()
    machine.clock.start(machine.true_time, last_recorded=machine.true_time - 3 * SECOND)
    assert machine.clock.now() == machine.true_time


def test_a_standby_stays_sure_of_the_time_while_the_clocks_agree():
    machine = Machine()
    machine.seconds += 2 * 3600
    machine.clock.confirm(machine.true_time)
    machine.wall_error = -5 * SECOND
    machine.clock.start(machine.true_time, last_recorded=START)
    assert machine.clock.now() == machine.true_time


@pytest.mark.parametrize("peers", [[0], [-HOUR]])
def test_a_count_stands_against_a_postgres_that_no_peer_bears_out(peers):
    machine = Machine(peers=peers)
    machine.clock.start(START - 5 * SECOND, last_recorded=0)
    assert machine.clock.now() == START


def test_a_new_broker_without_peers_takes_the_earlier_clock_and_vouches_for_none():
    machine = Machine(wall_error=-HOUR)
    assert (machine.clock.now(), machine.clock.confirmed_time()) == (START - HOUR, 0)
    machine.wall_error = 0
    assert machine.run(30) == [HOUR]
    assert machine.clock.confirmed_time() == machine.true_time


def test_the_journal_refutes_the_count_of_a_machine_that_was_suspended():
    machine = Machine()
    machine.clock.start(START + HOUR, last_recorded=START + HOUR - SECOND)
    assert machine.clock.now() == START + HOUR


def test_a_small_correction_never_turns_time_back():
    machine = Machine()
    before = machine.clock.now()
    machine.wall_error = -SECOND // 5
    assert machine.clock.now() == before


@pytest.mark.parametrize(
    ("wall", "postgres", "is_due"),
    [(0, 0, False), (HOUR, 0, True), (0, HOUR, True), (HOUR, HOUR, True)],
)
def test_a_writes_time_spares_the_check_only_if_all_is_well(wall, postgres, is_due):
    machine = Machine()
    machine.seconds, machine.wall_error = 1, wall
    machine.clock.note(machine.true_time + postgres)
    assert machine.clock.is_check_due() == is_due
