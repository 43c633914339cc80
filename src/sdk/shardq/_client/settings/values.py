"""One value of a file, read as its field asks. Each refusal is a ValueError."""

import json
from base64 import b64decode
from typing import Any

from google.protobuf.descriptor import FieldDescriptor

from shardq._model.messages import words_of
from shardq.protocol.fields import is_repeated
from shardq.protocol.settings import OFF_AT_ZERO, SIZES, is_off, parse_duration_setting
from shardq.protocol.sizes import parse_size

_BITS = {FieldDescriptor.CPPTYPE_INT32: 31, FieldDescriptor.CPPTYPE_INT64: 63}


def read_value(field: Any, written: Any) -> Any:
    """None is the same as leaving it out."""
    is_text = isinstance(written, str)
    is_number = isinstance(written, int | float) and not isinstance(written, bool)
    if is_repeated(field):
        return _strings(written, as_table=bool(field.message_type))
    if field.type == field.TYPE_BYTES:
        return payload_from_text(written) if is_text else _json(written)
    if field.message_type:
        _require(is_text or is_number, written, 'a duration such as "90s"')
        return parse_duration_setting(field.name, str(written))
    if field.name in OFF_AT_ZERO and is_off(written):
        return field.default_value
    if field.enum_type:
        words = list(filter(None, words_of(field.enum_type).values()))
        _require(is_text and written.lower() in words, written, f"one of {', '.join(words)}")
        return written.lower()
    if field.type == field.TYPE_BOOL:
        _require(isinstance(written, bool), written, "true or false, without quotes")
    elif field.type == field.TYPE_STRING:
        _require(is_text, written, "text in quotes")
    elif field.cpp_type in _BITS:
        return _whole_number(field, written)
    else:
        _require(is_number and not abs(written) >= 2**63, written, "a number, without quotes")
    return written


def payload_from_text(text: str) -> bytes:
    """As it is written, like a payload on the command line."""
    if text.lstrip().startswith(("{", "[")):
        try:
            json.loads(text)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"it begins as JSON, but is not: {error}") from None
    return text.encode()


def payload_from_base64(written: Any) -> bytes:
    _require(isinstance(written, str), written, "text in quotes")
    return b64decode(written, validate=True)


def _json(written: Any) -> bytes:
    """TOML's dates and times become text."""
    return json.dumps(
        written,
        separators=(",", ":"),
        ensure_ascii=False,
        allow_nan=False,
        default=lambda time: time.isoformat(),
    ).encode()


def _strings(written: Any, *, as_table: bool) -> Any:
    kind, example = (dict, '{ name = "value" }') if as_table else (list, '["a", "b"]')
    items = written.values() if isinstance(written, dict) else written
    is_right = isinstance(written, kind) and all(isinstance(item, str) for item in items)
    _require(is_right, written, f"texts in quotes, as in {example}")
    return written


def _whole_number(field: Any, written: Any) -> int:
    if field.name in SIZES and isinstance(written, str):
        written = parse_size(written)
    _require(type(written) is int, written, "a whole number, without quotes")
    if abs(written) >= 1 << _BITS[field.cpp_type]:
        raise ValueError(f"{written} is too large")
    return int(written)


def _require(holds: bool, written: Any, wanted: str) -> None:
    if not holds:
        shown = str(written).lower() if isinstance(written, bool) else repr(written)
        raise ValueError(f"it is {shown:.60}; must be {wanted}")
