"""Stepping the time of day of one process, with libfaketime. Its monotonic clock stays real."""

from pathlib import Path


def find_libfaketime():
    """None if it is not installed."""
    patterns = "usr/lib*/faketime", "usr/lib/*/faketime", "usr/local/lib/faketime"
    found = [path for folder in patterns for path in Path("/").glob(f"{folder}/libfaketimeMT.so.1")]
    return found[0] if found else None


class SteppedClock:
    """The clock of every process that is started with `env`."""

    def __init__(self, file):
        self._file = file
        self.set_offset(0)
        self.env = {
            "LD_PRELOAD": str(find_libfaketime()),
            "FAKETIME_TIMESTAMP_FILE": str(file),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            # This workaround makes timed waits on the monotonic clock return at once.
            "FAKETIME_FORCE_MONOTONIC_FIX": "0",
        }

    def set_offset(self, seconds):
        draft = self._file.with_suffix(".draft")
        draft.write_text(f"{seconds:+}\n")
        draft.rename(self._file)


def remove_leftovers(node):
    """Kill it, and remove the shared memory that libfaketime leaves behind at every kill."""
    node.kill()
    for pid in node.pids:
        for name in f"faketime_shm_{pid}", f"sem.faketime_sem_{pid}":
            Path("/dev/shm", name).unlink(missing_ok=True)
