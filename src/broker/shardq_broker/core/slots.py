"""What a shard has recorded about each slot."""

from collections.abc import Container, Iterable, Mapping
from enum import StrEnum
from typing import NamedTuple

from shardq_cluster.format.identity import SLOT_COUNT


class Phase(StrEnum):
    # No move involves this shard.
    SETTLED = "settled"
    # On the source: frozen and being copied; given, with the target yet to confirm; confirmed,
    # with rows yet to delete.
    LEAVING = "leaving"
    GIVEN = "given"
    CLEARING = "clearing"
    # On the source: served again, with the target yet to hear that the attempt is off.
    RESUMED = "resumed"
    # On the target: rows are being staged.
    ARRIVING = "arriving"


class Slot(NamedTuple):
    number: int
    # Empty, at epoch 0, if this shard has never heard of the slot.
    owner: str = ""
    # An attempt to move takes the next epoch, and giving the slot takes the one after.
    epoch: int = 0
    phase: Phase = Phase.SETTLED
    # The other side of the move.
    peer: str = ""


class SlotTable:
    def __init__(self, shard: str, recorded: Iterable[Slot]) -> None:
        self.shard = shard
        self.slots = [Slot(number) for number in range(SLOT_COUNT)]
        # A byte for each slot. A slot that is leaving is owned but not served.
        self.owned = bytearray(SLOT_COUNT)
        self.served = bytearray(SLOT_COUNT)
        # Owned by our records, which may be an old backup's. These are not served.
        self.withheld: set[int] = set()
        self.version = 0
        self.record(recorded)

    def record(self, slots: Iterable[Slot]) -> None:
        self.version += 1
        for slot in slots:
            self.slots[slot.number] = slot
            self.owned[slot.number] = slot.owner == self.shard
            paused = slot.phase == Phase.LEAVING or slot.number in self.withheld
            self.served[slot.number] = slot.owner == self.shard and not paused

    def withhold(self, numbers: set[int]) -> None:
        changed, self.withheld = self.withheld ^ numbers, numbers
        self.record([self.slots[number] for number in changed])

    def serves(self, identity: bytes) -> bool:
        return bool(self.served[identity[0] << 8 | identity[1]])

    def serves_all(self, identities: Iterable[bytes]) -> bool:
        served = self.served
        return all(served[identity[0] << 8 | identity[1]] for identity in identities)

    def overtaken_by(self, claims: Mapping[int, Slot], present: Container[str]) -> list[Slot]:
        """Our records that another shard's later claim proves stale, and no move will correct.

        These are moves that ended while we were away, owners that are no longer `present`, and
        ownership that came back with an old backup.
        """
        return [
            slot
            for slot in self.slots
            if slot.number in claims
            and claims[slot.number].epoch > slot.epoch
            and (
                slot.phase in (Phase.GIVEN, Phase.ARRIVING)
                or slot.owner == self.shard
                or (slot.owner and slot.owner not in present)
            )
        ]

    def in_phase(self, *phases: Phase) -> list[Slot]:
        return [slot for slot in self.slots if slot.phase in phases]
