"""Says where a value that was read back differs from the one that was written."""

import dataclasses
from collections import deque
from collections.abc import Mapping
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple

from pydantic_core import to_jsonable_python

_SCALARS = frozenset({str, int, float, bool, type(None)})


def difference(sent: Any, arrived: Any, path: str, *, untyped: bool = False) -> str | None:
    """None if they are equal. The text names the place and the types, but never a value.

    With `untyped` the receiver may know types that we do not, so a part may arrive as plain JSON.
    """
    same_type = type(sent) is type(arrived)
    parts, arrived_parts = _parts(sent), _parts(arrived)
    if parts is not None and arrived_parts is not None and (same_type or sent == arrived):
        if parts.keys() != arrived_parts.keys():
            return f"{path} would arrive with other keys or items"
        record = _record_of(sent.__class__)
        untyped = untyped or bool(record and record.is_generic)
        for key, part in parts.items():
            other = arrived_parts[key]
            if type(part) in _SCALARS and part == other:
                continue
            place = f"{path}.{key}" if record else f"{path}[...]"
            if found := difference(part, other, place, untyped=untyped):
                return found
        return None
    if sent == arrived or _is_same_instant(sent, arrived):
        return None
    if untyped and to_jsonable_python(sent) == arrived:
        return None
    if same_type:
        return f"{path} would arrive with another value"
    return f"{path} is of type {type(sent).__name__}, and would arrive as {type(arrived).__name__}"


class _Record(NamedTuple):
    """A model or a dataclass. A model's private attributes are not part of its value."""

    fields: list[str]
    # The fields that are declared as a Sequence, for which a list is as good as a tuple.
    sequences: list[str]
    is_model: bool
    is_generic: bool


@lru_cache(maxsize=256)
def _record_of(kind: Any) -> _Record | None:
    if is_model := hasattr(kind, "model_fields"):
        types = {name: field.annotation for name, field in kind.model_fields.items()}
    elif dataclasses.is_dataclass(kind):
        types = {field.name: field.type for field in dataclasses.fields(kind) if field.compare}
    else:
        return None
    # By their text, since a dataclass's annotations may be strings.
    sequences = [name for name, each in types.items() if "Sequence[" in str(each)]
    return _Record(list(types), sequences, is_model, bool(getattr(kind, "__parameters__", ())))


def _parts(value: Any) -> Mapping[Any, Any] | None:
    if record := _record_of(value.__class__):
        parts = {name: getattr(value, name) for name in record.fields}
        for name in record.sequences:
            if isinstance(parts[name], tuple):
                parts[name] = list(parts[name])
        return parts | (value.model_extra or {}) if record.is_model else parts
    if isinstance(value, (list, tuple, deque)):
        return dict(enumerate(value))
    return value if isinstance(value, Mapping) else None


def _is_same_instant(sent: object, arrived: object) -> bool:
    """In the hour that a change of clocks repeats, `==` is false between any two zones."""
    if not isinstance(sent, datetime) or not isinstance(arrived, datetime):
        return False
    return bool(sent.tzinfo and arrived.tzinfo) and not sent - arrived
