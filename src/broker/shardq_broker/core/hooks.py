"""How a feature follows what the core does. The core knows no feature by name."""

from typing import TYPE_CHECKING, TypeVar

from shardq.v1.task_pb2 import Settlement, Task
from shardq_broker.core.leases import Lease
from shardq_broker.core.rows import Row

if TYPE_CHECKING:
    from shardq_broker.core.shard import Shard

S = TypeVar("S")


class States(dict[type, object]):
    """Features' own state, by its class."""

    def of(self, kind: type[S]) -> S:
        """Made on first use."""
        if kind not in self:
            self[kind] = kind()
        return self[kind]  # type: ignore[return-value]

    def take(self, kind: type[S]) -> S | None:
        return self.pop(kind, None)  # type: ignore[return-value]


class Hooks:
    """Those on a task are called only if it has a flag of FOLLOWED. A `row` or an `heir` has its
    details and is not yet stored, so a hook may change it."""

    def changed(self, shard: "Shard", before: Row, after: Row | None) -> None:
        """After every transition."""

    def finished(self, shard: "Shard", before: Row, row: Row) -> None:
        """Its run has ended, whether or not the row is retained."""

    def succeeded(self, shard: "Shard", lease: Lease) -> None:
        """The lease is about to end in success."""

    def cancelled(self, shard: "Shard", row: Row) -> None:
        """It may still be leased."""

    def interrupted(self, row: Row) -> None:
        """A signal, a time-out or a park ends whatever else it was waiting for."""

    def revived(self, before: Row, row: Row) -> None:
        """It had finished, and is to run again."""

    def replaced(self, shard: "Shard", before: Row, heir: Row, *, continues: bool) -> None:
        """Another run takes its key. If that `continues` it, what was sent to it is the heir's."""

    def is_under_way(self, row: Row) -> bool:
        """Whether it has had effects, so that neither expiry nor a later run may cut it short."""
        return False

    def show(self, row: Row, task: Task) -> None:
        """Completes its view."""

    def settle(self, shard: "Shard", lease: Lease, settlement: Settlement) -> int | None:
        """For any task: the outcome of an action that the core does not know."""
        return None

    def alarm(self, shard: "Shard", row: Row) -> bool:
        """For any row: whether the feature has dealt with its alarm."""
        return False

    def died(self, shard: "Shard", row: Row) -> None:
        """For any row, once for each death, whether or not it is retained."""

    def committed(self, shard: "Shard") -> None:
        """After every turn."""
