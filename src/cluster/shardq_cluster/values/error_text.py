"""Tasks' errors, as they are shortened, shown and grouped."""

import re

ANY = "*"
_LINE_CHARACTERS = 200
# Ids and URLs shrink, so more of a line is read for its kind.
_KIND_SOURCE_CHARACTERS = 1000
_KEPT_HEAD, _KEPT_TAIL = 500, 1500
_FRAME = "  File "
_CHAINED = ("\nThe above exception was the direct cause", "\nDuring handling of the above")
_GROUP_MARGIN = re.compile(r"^ +\| ", re.MULTILINE)
_EXCEPTION_TYPE = re.compile(r"(?:[A-Za-z_]\w*\.)*[A-Z]\w*[a-z]\w*(?:: |$)")
_WORD = re.compile(
    r"""(?P<status>\b(?:HTTP(?:\ Error)?|[Ss]tatus(?:\ code)?)[ :=]{1,2}[1-5]\d\d\b)
    | (?P<address>\w+://[^\s'"<>)]+ | \w[\w.+-]*@\w+(?:[.-]\w+)+)
    | \w+(?:(?:[-.]|(?<=\d)[:,](?=\d))\w+)*""",
    re.VERBOSE,
)
_ID = re.compile(r"\d|^[a-f]{8,}$|^[A-F]{8,}$")


def abridged(error: str) -> str:
    """A long error loses its middle: a Python traceback ends with its cause, and most other
    errors start with it."""
    if len(error) <= _KEPT_HEAD + _KEPT_TAIL:
        return error
    return f"{error[:_KEPT_HEAD]}\n[...]\n{error[-_KEPT_TAIL:]}"


def exception_lines(error: str) -> list[str]:
    """The first line of each exception in a Python traceback, the last raised last.

    Empty for any other text.
    """
    text = error.strip()
    if "Traceback" not in text.partition("\n")[0] and not any(mark in text for mark in _CHAINED):
        return []
    lines = _GROUP_MARGIN.sub("", text).split("\n")
    found, after_frames = [], False
    for line in lines:
        if line.startswith(_FRAME):
            after_frames = True
        # A traceback that is too long loses its middle, from which any scrap may be left.
        elif after_frames and (line[:1].isalpha() or line[:1] == "_"):
            found.append(line.rstrip())
            after_frames = False
    if text.startswith("Traceback") and (after_frames or not found):
        found.append(lines[-1].rstrip())
    return found


def cause(error: str) -> str:
    """A Python traceback ends with it; other errors start with it."""
    lines = exception_lines(error)
    return lines[-1] if lines else error.strip().partition("\n")[0].rstrip()


def main_line(error: str) -> str:
    return cause(error)[:_LINE_CHARACTERS]


def error_kind(error: str) -> str:
    """The main line without its ids, numbers and addresses. Exceptions' names and HTTP statuses
    stay, since they tell one failure from another."""
    line = cause(error)[:_KIND_SOURCE_CHARACTERS]
    kept = named.end() if (named := _EXCEPTION_TYPE.match(line)) else 0
    return (line[:kept] + _WORD.sub(_generalized, line[kept:]))[:_LINE_CHARACTERS].rstrip()


def _generalized(word: re.Match[str]) -> str:
    varies = word["address"] or (not word["status"] and _ID.search(word[0]))
    return ANY if varies else word[0]
