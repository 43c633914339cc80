"""How much memory this process holds, and returning what it has freed. Both need Linux."""

import ctypes
import gc
import mmap
import sys
from pathlib import Path


def resident_bytes() -> int:
    if sys.platform != "linux":
        return 0
    return int(Path("/proc/self/statm").read_bytes().split()[1]) * mmap.PAGESIZE


def return_free_memory() -> None:
    gc.collect()
    # glibc keeps freed pages for itself until it is asked. Other C libraries have no such call.
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
