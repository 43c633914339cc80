"""The fields of a form that was sent."""

from binascii import a2b_qp

from shardq_cluster.errors import Invalid

_MOST_FIELDS = 1000


def fields_of(body: bytes) -> dict[str, str]:
    if body.count(b"&") >= _MOST_FIELDS:
        raise Invalid(f"the form has over {_MOST_FIELDS:,} fields")
    pairs = (pair.partition(b"=") for pair in body.split(b"&") if pair)
    return {_decoded(name): _decoded(value) for name, _, value in pairs}


def _decoded(text: bytes) -> str:
    """Quoted-printable differs only in its escape character, and is decoded in C. `unquote` makes
    an object for each escape, and a large payload has millions."""
    printable = text.replace(b"=", b"=3D").replace(b"%", b"=").replace(b"+", b" ")
    return a2b_qp(printable).decode(errors="replace")
