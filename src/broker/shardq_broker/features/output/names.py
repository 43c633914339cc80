"""The identities of an output's rows. They are part of the stored format."""

from hashlib import blake2b

from shardq_cluster.format.identity import identity_in, slot_of
from shardq_cluster.format.records import OUTPUT_CHUNKS, OUTPUT_REMAINS, OUTPUTS


def _digest(task: bytes) -> str:
    return blake2b(task, digest_size=16).hexdigest()


def head_identity(task: bytes) -> bytes:
    return identity_in(slot_of(task), OUTPUTS, "", _digest(task))


def chunk_identity(in_slot: bytes, output_id: int, last: int) -> bytes:
    """Named by its last item, so the chunks above that of a number hold all the later items."""
    return in_slot[:2] + f"{OUTPUT_CHUNKS}\0\0{output_id:016x}.{last:016x}".encode()


def number_in(identity: bytes) -> int:
    """Of a chunk, its last item's. Of remains, their output's id."""
    return int(identity.rpartition(b".")[2], 16)


def remains_identity(task: bytes, output_id: int, run_last: int = 0) -> bytes:
    """With `run_last`, of the run that ended there. Without, of the whole output."""
    name = f"{_digest(task)}.{run_last:016x}.{output_id:016x}"
    return identity_in(slot_of(task), OUTPUT_REMAINS, "", name)


def readers_of(task: bytes) -> bytes:
    """What its readers wait for. It is in the task's slot, and no row has it."""
    return task + b"\0"
