"""How much memory this process holds, and reusing or returning what it has freed. On Linux."""

import asyncio
import ctypes
import gc
import mmap
import sys
from pathlib import Path

# glibc's numbers for two options of mallopt.
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_KEPT_BYTES = 256 << 20
_KEPT_SECONDS = 30


def resident_bytes() -> int:
    if sys.platform != "linux":
        return 0
    return int(Path("/proc/self/statm").read_bytes().split()[1]) * mmap.PAGESIZE


def return_free_memory() -> None:
    gc.collect()
    _trim()


def reuse_free_memory() -> None:
    """Call once, on the running loop. By default glibc gets new pages for each copy of a large
    payload, and their faults take three times as long as all else that a node does with it."""
    if set_option := getattr(ctypes.CDLL(None), "mallopt", None):
        set_option(_M_MMAP_MAX, 0)
        set_option(_M_TRIM_THRESHOLD, _KEPT_BYTES)
        _trim_now_and_then()


def _trim_now_and_then() -> None:
    _trim()
    asyncio.get_running_loop().call_later(_KEPT_SECONDS, _trim_now_and_then)


def _trim() -> None:
    # glibc keeps freed pages for itself until it is asked. Other C libraries have no such call.
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
