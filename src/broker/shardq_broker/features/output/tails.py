"""Where each output stands, kept in memory so that an append reads nothing and updates no row."""

from dataclasses import dataclass, field

from shardq_broker.core.records import content_of
from shardq_broker.core.rows import Row
from shardq_broker.core.shard import Shard
from shardq_cluster.v1.records_pb2 import OutputHead, OutputMark

_MOST_TAILS = 4000
_RECENT_BYTES = 8 << 10
_RECENT_CHUNKS = 16


@dataclass(slots=True)
class Tail:
    head: OutputHead
    # That of the last chunk, or what stands for it while the run has none.
    mark: OutputMark
    # For readers that are just behind: the latest chunks' items, serialized, by the number before.
    recent: dict[int, bytes] = field(default_factory=dict)

    @staticmethod
    def of(head_row: Row, last_chunk: Row | None) -> "Tail":
        head = content_of(head_row, OutputHead)
        mark = last_chunk.read_details().output if last_chunk else OutputMark()
        return Tail(head, mark if mark.last > head.run_after else mark_before_run(head))

    def remember(self, after: int, items: bytes) -> None:
        recent = self.recent
        recent[after] = items
        while len(recent) > _RECENT_CHUNKS or sum(map(len, recent.values())) > _RECENT_BYTES:
            del recent[next(iter(recent))]

    def recent_items(self, after: int) -> bytes:
        """All those above this number, or none."""
        if after not in self.recent:
            return b""
        return b"".join([items for before, items in self.recent.items() if before >= after])


def mark_before_run(head: OutputHead) -> OutputMark:
    return OutputMark(last=head.run_after, delivery=head.deliveries)


class Tails(dict[bytes, Tail]):
    """By the task's identity. One that is absent can be read from Postgres."""

    _slots_version = -1

    def trim(self, shard: Shard) -> None:
        """Call only after a commit: until then, Postgres lacks the turn's chunks."""
        if self._slots_version != shard.slots.version:
            # A slot may come back, with chunks that another shard has added.
            self._slots_version = shard.slots.version
            self.clear()
        for task in list(self)[:-_MOST_TAILS] if len(self) > _MOST_TAILS else ():
            del self[task]
