"""Tasks' errors, as they are shortened, shown and grouped."""

import re
from http import HTTPStatus

ANY = "*"
_LINE_CHARACTERS = 200
# Ids and URLs shrink, so more of a line is read for its kind.
_KIND_SOURCE_CHARACTERS = 1000
_KEPT_HEAD, _KEPT_TAIL = 500, 1500
_FRAME = "  File "
_CHAINED = ("\nThe above exception was the direct cause", "\nDuring handling of the above")
_GROUP_MARGIN = re.compile(r"^ +\| ", re.MULTILINE)
_EXCEPTION_TYPE = re.compile(r"(?:[A-Za-z_]\w*\.)*[A-Z]\w*[a-z]\w*(?:: |$)")
_PHRASES = "|".join(re.escape(status.phrase) for status in HTTPStatus)
# A number that tells one failure from another, known by the words around it.
_CODE = rf"""
    \b(?:HTTPS?(?:/\d(?:\.\d)?)?(?:\ Error)? | E?SMTP | LMTP | S?FTP | SIP)
        [ :=]{{1,2}} [1-6]\d\d\b
    | \b(?i:(?:error|status|response|reply|exit|return|http)[ _]?(?:code|status) | status | errno
        | winerror | sqlstate | signal | exited\ with(?:\ code)?)
        ["' :=]{{1,4}} -?\d[\dA-Z]{{0,4}}\b(?![-.]\w)
    | \b(?i:code | error | got | returned | responded(?:\ with)? | failed\ with) ["' :=(]{{1,4}}
        [45]\d\d\b(?![-.,]\w | \ (?!for\b|from\b|on\b|at\b|in\b|after\b|while\b|when\b)[a-z])
    | \b[1-5]\d\d\ (?={_PHRASES} | (?:Client|Server)\ Error | [245]\.\d\.\d)
    | (?<=\()[45]\d\d(?=,\ b?['"])
    | \bORA-\d{{5}}\b"""
_WORD = re.compile(
    rf"""(?P<code>{_CODE})
    | (?P<address>\w+://[^\s'"<>)]+ | \w[\w.+-]*@\w+(?:[.-]\w+)+)
    | \w+(?:(?:[-.]|(?<=\d)[:,](?=\d))\w+)*""",
    re.VERBOSE,
)
_ID = re.compile(r"\d|^[a-f]{8,}$|^[A-F]{8,}$")
# A name that has digits, such as s3, k8s or sha256. An id that passes for one only splits a kind,
# which does less harm than a redrive of two kinds as one.
_NAME = re.compile(
    r"""(?<![^-._]) (?: [a-z]{1,8}\d[a-z]? | x509 | route53
    | (?:sha|aes|base|u?int|float|utf) -? (?:8|16|32|64|128|256|512) ) (?![^-._])""",
    re.IGNORECASE | re.VERBOSE,
)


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
    """The main line without its ids, numbers and addresses. Exceptions' names, status codes and
    names such as "s3" stay, since they tell one failure from another."""
    line = cause(error)[:_KIND_SOURCE_CHARACTERS]
    kept = named.end() if (named := _EXCEPTION_TYPE.match(line)) else 0
    return (line[:kept] + _WORD.sub(_generalized, line[kept:]))[:_LINE_CHARACTERS].rstrip()


def _generalized(word: re.Match[str]) -> str:
    varies = word["address"] or (not word["code"] and _ID.search(_NAME.sub("", word[0])))
    return ANY if varies else word[0]
