"""Which identities may be stored, so that a new key needs no read.

Each row has a fingerprint of 16 bits in one of its slot's buckets. A bucket is a string, since
that takes two bytes for each and is searched in C. Fingerprints may be left over, but in a known
slot none is ever missing.
"""

from collections.abc import Iterable, Sequence

from shardq_cluster.format.identity import SLOT_COUNT, SLOT_PREFIXES, slot_of

# About 25 MB. Beyond it, and beyond 32,768 rows in one slot, a slot's keys are read again.
MOST_ROWS = 11_000_000
_MOST_IN_BUCKET = 4096
_BUCKETS = 8
_UNKNOWN, _BEING_READ, _KNOWN = range(3)


class IdentityFilter:
    """Change it only between turns, when memory and Postgres agree."""

    def __init__(self, most_rows: int = MOST_ROWS) -> None:
        self.rows = 0
        self._most_rows = most_rows
        self._buckets = [""] * (SLOT_COUNT * _BUCKETS)
        self._states = bytearray(SLOT_COUNT)
        self._read_to = b""

    def maybe_stored(self, identities: Iterable[bytes]) -> list[bytes]:
        states, buckets = self._states, self._buckets
        return [
            identity
            for identity in identities
            if states[slot := identity[0] << 8 | identity[1]] != _KNOWN
            or chr((digest := hash(identity)) & 0xFFFF) in buckets[slot << 3 | digest >> 16 & 7]
        ]

    def add(self, identities: Iterable[bytes]) -> None:
        states, buckets = self._states, self._buckets
        for identity in identities:
            if states[slot := identity[0] << 8 | identity[1]]:
                digest = hash(identity)
                at = slot << 3 | digest >> 16 & 7
                buckets[at] += chr(digest & 0xFFFF)
                self.rows += 1
                if len(buckets[at]) > _MOST_IN_BUCKET or self.rows > self._most_rows:
                    self._forget(slot)

    def remove(self, identities: Iterable[bytes]) -> None:
        """A slot that is being read may lack the row, and have another's equal fingerprint."""
        states, buckets = self._states, self._buckets
        for identity in identities:
            if states[slot := identity[0] << 8 | identity[1]] == _KNOWN:
                digest = hash(identity)
                at = slot << 3 | digest >> 16 & 7
                buckets[at] = buckets[at].replace(chr(digest & 0xFFFF), "", 1)
                self.rows -= 1

    def keep_only(self, served: bytearray) -> None:
        """The rows of other slots change without a turn's write."""
        for slot, state in enumerate(self._states):
            if state and not served[slot]:
                self._forget(slot)

    def known_slots(self) -> int:
        return self._states.count(_KNOWN)

    def start_reading(self, served: bytearray) -> None:
        self._read_to = b""
        for slot, state in enumerate(self._states):
            if state == _BEING_READ:
                self._forget(slot)
            if state != _KNOWN and served[slot] and self._has_room():
                self._states[slot] = _BEING_READ

    def read_on_after(self) -> bytes | None:
        """Where the next page of identities begins. None if no slot is being read."""
        slot = self._states.find(_BEING_READ)
        return None if slot < 0 else max(self._read_to, SLOT_PREFIXES[slot])

    def add_page(self, identities: Sequence[bytes], *, is_last: bool) -> None:
        states = self._states
        self.add([each for each in identities if states[each[0] << 8 | each[1]] == _BEING_READ])
        if identities:
            self._read_to = identities[-1]
        passed = SLOT_COUNT if is_last else slot_of(self._read_to)
        states[:passed] = states[:passed].replace(bytes([_BEING_READ]), bytes([_KNOWN]))
        while not self._has_room() and (slot := states.find(_BEING_READ)) >= 0:
            self._forget(slot)

    def _has_room(self) -> bool:
        """Reading stops short of the limit, so that the next tasks do not undo it."""
        return self.rows < self._most_rows * 0.95

    def _forget(self, slot: int) -> None:
        its = slice(slot * _BUCKETS, (slot + 1) * _BUCKETS)
        self.rows -= sum(map(len, self._buckets[its]))
        self._buckets[its] = [""] * _BUCKETS
        self._states[slot] = _UNKNOWN
