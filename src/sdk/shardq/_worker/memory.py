"""How much memory this process uses."""

import mmap
import resource
import sys


def resident_bytes() -> int:
    """Now on Linux; elsewhere the most so far."""
    if sys.platform == "linux":
        with open("/proc/self/statm", "rb") as statm:
            return int(statm.read().split()[1]) * mmap.PAGESIZE
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024
