"""What a file in `features/` gives to the harness, as its `FEATURE`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field


def _nothing(*_):
    return None


@dataclass(frozen=True, kw_only=True)
class Feature:
    # By name, with the settings in which each differs from the usual. Python's workers take all.
    queues: Mapping[str, dict] = field(default_factory=dict)
    # Each is called with a client and a rising number, again and again, in a thread of its own.
    producers: Sequence[Callable] = ()
    # By name. Each takes the history, and yields a sentence for every violation.
    checks: Mapping[str, Callable] = field(default_factory=dict)
    # (history) -> more figures for the run's summary, by name.
    counts: Callable = _nothing
    # (history) -> the identities that a restore or an operator has allowed another run and id.
    may_run_again: Callable = _nothing
    # (history) -> the identities that an operator may have revived, replaced or erased.
    may_be_undone: Callable = _nothing
    # (task) -> more facts to record about a delivery from one of its queues.
    facts: Callable = _nothing
    # Whether `flow.recent` must hold the whole record for the two below.
    reads_records: bool = False
    # (task, completion) -> the settlement to send for such a delivery. None: the completion.
    answer: Callable = _nothing
    # (task) -> a settlement that keeps the lease, and must be applied before the run may end well.
    before_ending: Callable = _nothing
    # Each takes stubs and a client. They run before the load, after it, and once all is at rest.
    prepare: Callable = _nothing
    stop: Callable = _nothing
    record: Callable = _nothing
