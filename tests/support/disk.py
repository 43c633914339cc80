"""A real file system, in memory, that a test can fill. Mounting one needs root on Linux."""

import errno
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from functools import cache

from shardq_cli.local.child import Child
from tests.support.waiting import eventually

_SIZE = 6 << 30
# The shell unmounts when it is told to end, which it also is if this process is killed.
_HOLD = """
trap 'umount -l "$0"; exit' TERM
mount -t tmpfs -o size="$1" tmpfs "$0" || exit
while :; do sleep 1 & wait; done
"""


@cache
def can_mount():
    with tempfile.TemporaryDirectory() as folder:
        trial = ["sh", "-c", 'mount -t tmpfs tmpfs "$0" && umount "$0"', folder]
        return subprocess.run(trial, capture_output=True).returncode == 0


@contextmanager
def own_disk(folder):
    folder.mkdir(parents=True)
    command = ["sh", "-c", _HOLD, folder, str(_SIZE)]
    holder = Child(command, folder.with_suffix(".mount"), last_signal=signal.SIGTERM)
    try:
        eventually(folder.is_mount)
        yield
    finally:
        holder.stop()


@contextmanager
def filled(folder):
    """No byte is free on the `own_disk` at `folder`, until the block ends."""
    assert folder.is_mount(), "only a disk of the test's own is ever filled"
    filler = folder / "filler"
    # Shrinking it first saves writing gigabytes.
    _resize(folder, shutil.disk_usage(folder).used + (40 << 20))
    try:
        with filler.open("wb", buffering=0) as file:
            try:
                while True:
                    os.write(file.fileno(), bytes(1 << 20))
            except OSError as error:
                assert error.errno == errno.ENOSPC, error
        yield
    finally:
        filler.unlink()
        _resize(folder, _SIZE)


def _resize(folder, size):
    subprocess.run(["mount", "-o", f"remount,size={size}", folder], check=True)
