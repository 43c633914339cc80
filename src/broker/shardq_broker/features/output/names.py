"""The identities of an output's rows. They are part of the stored format."""

from hashlib import blake2b

from shardq_cluster.format.identity import identity_in, slot_of
from shardq_cluster.format.records import OUTPUT_CHUNKS, OUTPUT_REMAINS, OUTPUTS


def task_digest(task: bytes) -> bytes:
    return blake2b(task, digest_size=16).digest()


def head_identity(task: bytes) -> bytes:
    return identity_in(slot_of(task), OUTPUTS, "", task_digest(task).hex())


def chunk_identity(in_slot: bytes, output_id: int, last: int) -> bytes:
    """Named by its last item, so the chunks above that of a number hold all the later items."""
    return in_slot[:2] + f"{OUTPUT_CHUNKS}\0\0{output_id:016x}.{last:016x}".encode()


def last_in(chunk: bytes) -> int:
    return int(chunk.rpartition(b".")[2], 16)


def remains_identity(task: bytes, output_id: int, run_last: int = 0) -> bytes:
    """With `run_last`, of the run that ended there. Without, of the whole output."""
    return identity_in(slot_of(task), OUTPUT_REMAINS, "", f"{output_id:016x}.{run_last:x}")


def readers_of(task: bytes) -> bytes:
    """What its readers wait for. It is in the task's slot, and no row has it."""
    return task + b"\0"
