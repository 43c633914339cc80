"""Numbers of bytes as people type and read them. Every unit is a power of 1,024."""

import re
from decimal import Decimal

_SHIFTS = {"": 0, "K": 10, "M": 20, "G": 30}
_SIZE = re.compile(r"(\d{1,12})|(\d{1,9}(?:\.\d+)?) ?([KMG])I?B?", re.ASCII)


def parse_size(text: str) -> int:
    """`8MiB`, `1.5M`, `512 KB`, or a number of bytes."""
    if not (match := _SIZE.fullmatch(text.strip().upper())):
        raise ValueError(f"{text!r:.60} is not a size; write one like 512KiB or 8MiB")
    return int(Decimal(match[1] or match[2]) * (1 << _SHIFTS[match[3] or ""]))


def exact_size(size: int) -> str:
    """In the largest unit that divides it, so that `parse_size` reads it back."""
    units = [unit for unit, shift in _SHIFTS.items() if size and not size % (1 << shift)]
    return f"{size >> _SHIFTS[units[-1]]} {units[-1]}iB" if any(units) else str(size)
