"""Values as TOML, such that `reading` gives them back. No character in it can steer a terminal."""

import re
from base64 import b64encode
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any

from shardq._client.settings.subjects import ON, PAUSES, Subject, Values
from shardq._client.settings.values import payload_from_text
from shardq.protocol.durations import exact_span
from shardq.protocol.settings import SIZES
from shardq.protocol.sizes import exact_size

_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")
_ESCAPES = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\t": "\\t"}


def file_text(settings: Mapping[Subject, Values]) -> str:
    tables = [
        "".join(f"{line}\n" for line in (f"[{dotted(subject.keys)}]", *_lines(values)))
        for subject, values in sorted(settings.items())
        if values
    ]
    return "\n".join(tables)


def _lines(values: Values) -> Iterable[str]:
    for path, value in values.items():
        if path in PAUSES:
            # In force, it would undo the next operator's pause or resumption.
            yield f"# {path} = {value_text(path, value)}"
        elif path.endswith("breaker") and value == ON:
            if not any(other.startswith(f"{path}.") for other in values):
                yield f"{path} = {{}}"
        elif isinstance(value, bytes) and _as_text(value) is None:
            yield f"{path}_base64 = {_string(b64encode(value).decode())}"
        else:
            yield f"{path} = {value_text(path, value)}"


def dotted(keys: Iterable[str]) -> str:
    return ".".join(key if _BARE_KEY.fullmatch(key) else _string(key) for key in keys)


def value_text(path: str, value: Any) -> str:
    match value:
        case bool():
            return str(value).lower()
        case int() if path in SIZES:
            return _string(exact_size(value))
        case int() | float():
            return repr(value).removesuffix(".0")
        case timedelta():
            return _string(exact_span(value))
        case bytes():
            return repr(value) if (text := _as_text(value)) is None else _string(text)
        case list():
            return f"[{', '.join(map(_string, value))}]"
        case dict():
            pairs = (f"{dotted([name])} = {_string(text)}" for name, text in sorted(value.items()))
            return f"{{ {', '.join(pairs)} }}"
    return _string(value)


def _as_text(payload: bytes) -> str | None:
    try:
        payload_from_text(text := payload.decode())
    except ValueError:
        return None
    return text


def _string(text: str) -> str:
    if '"' in text and "'" not in text and text.isprintable():
        return f"'{text}'"
    return '"' + "".join(map(_escaped, text)) + '"'


def _escaped(character: str) -> str:
    if character.isprintable() or character in _ESCAPES:
        return _ESCAPES.get(character, character)
    code = ord(character)
    return f"\\u{code:04X}" if code < 1 << 16 else f"\\U{code:08X}"
