"""Splits a file or a pipe into numbered lines."""

import codecs
import io
import re
from collections.abc import Iterator
from typing import NamedTuple

from shardq._cli.exits import Failure

# Room for the largest payload in base64 or with escapes, and for its headers and result.
_LONGEST_LINE = 48 << 20
_CHUNK_BYTES = 256 << 10
_UNDECODED = re.compile("[\udc80-\udcff]")


class Line(NamedTuple):
    number: int
    raw: str

    def text(self) -> str:
        if len(self.raw) > _LONGEST_LINE:
            raise ValueError("longer than 48 MiB; max_payload can be at most 16 MiB")
        if _UNDECODED.search(self.raw):
            raise ValueError("not UTF-8; save the file as UTF-8")
        return self.raw


def read_lines(
    source: io.BufferedIOBase, *, arrays: bool = False
) -> Iterator[tuple[list[Line], int]]:
    """The lines that are not blank, as they arrive, with the count of bytes read for them.

    A slow pipe gives one line at a time and a file gives thousands. With `arrays`, the lines may
    be the objects of an array, as a listing prints them.
    """
    is_in_array = started = False
    for lines, byte_count in _split(source):
        values = []
        for line in lines:
            text = line.raw.strip()
            if arrays and text in (("]",) if is_in_array else ("[", "[]")):
                is_in_array = text == "["
                continue
            is_spread = text[0] != "{" or text[-1] in "[{"
            if arrays and not started and text.startswith("[{") and len(text) > 2:
                raise Failure(
                    f"line {line.number}: this is a whole array on one line. Put each task on a "
                    "line of its own, as `jq -c '.[]'` does."
                )
            if (is_in_array and is_spread) or (not started and text in ("[", "{", "[{")):
                raise _spread_over_lines(line)
            started = True
            is_element = is_in_array and len(line.raw) <= _LONGEST_LINE
            values.append(Line(line.number, text.removesuffix(",")) if is_element else line)
        yield values, byte_count
    if is_in_array:
        raise Failure("The array has no closing ], so it was cut short. Tasks may be missing.")


def _split(source: io.BufferedIOBase) -> Iterator[tuple[list[Line], int]]:
    utf8 = codecs.getincrementaldecoder("utf-8")("surrogateescape")
    decoder = io.IncrementalNewlineDecoder(utf8, translate=True)
    # Of the line that has yet to end. They are joined once, since it may span many chunks.
    parts: list[str] = []
    length, number = 0, 1
    while True:
        chunk = source.read1(_CHUNK_BYTES)
        texts = decoder.decode(chunk, final=not chunk).split("\n")
        if number == 1 and "\0" in texts[0]:
            raise Failure("The file has NUL bytes, as UTF-16 has; save it as UTF-8 text.")
        rest = texts.pop() if chunk else ""
        if texts:
            texts[0], parts, length = "".join([*parts, texts[0]]), [], 0
        if length < _LONGEST_LINE + 2:
            parts.append(rest)
            length += len(rest)
        # Files joined by `cat` have byte-order marks in the middle too.
        lines = [Line(at, text.removeprefix("\ufeff")) for at, text in enumerate(texts, number)]
        yield [line for line in lines if line.raw.strip()], len(chunk)
        number += len(texts)
        if not chunk:
            return


def _spread_over_lines(line: Line) -> Failure:
    """Some of its lines would pass for whole values."""
    return Failure(
        f"line {line.number}: this is JSON spread over lines, not JSON Lines. Put each task "
        "on one line, as `jq -c .` does, or `jq -c '.[]'` for an array."
    )
