"""Says where a value that was read back differs from the one that was written."""

import dataclasses
from collections import deque
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from pydantic_core import to_jsonable_python


def difference(sent: Any, arrived: Any, path: str, *, untyped: bool = False) -> str | None:
    """None if they are equal. The text names the place and the types, but never a value.

    With `untyped` the receiver may know types that we do not, so a part may arrive as plain JSON.
    """
    same_type = type(sent) is type(arrived)
    parts, arrived_parts = _parts(sent), _parts(arrived)
    if parts is not None and arrived_parts is not None and (same_type or sent == arrived):
        if parts.keys() != arrived_parts.keys():
            return f"{path} would arrive with other keys or items"
        untyped = untyped or bool(getattr(type(sent), "__parameters__", ()))
        for key, part in parts.items():
            place = f"{path}.{key}" if _is_record(sent) else f"{path}[...]"
            if found := difference(part, arrived_parts[key], place, untyped=untyped):
                return found
        return None
    if sent == arrived or _is_same_instant(sent, arrived):
        return None
    if untyped and to_jsonable_python(sent) == arrived:
        return None
    if same_type:
        return f"{path} would arrive with another value"
    return f"{path} is of type {type(sent).__name__}, and would arrive as {type(arrived).__name__}"


def _is_record(value: object) -> bool:
    return hasattr(type(value), "model_fields") or dataclasses.is_dataclass(type(value))


def _parts(value: Any) -> Mapping[Any, Any] | None:
    """A model's private attributes are not part of its value."""
    kind = type(value)
    if kind in (str, int, float):
        return None
    if isinstance(value, Mapping):
        return value
    if isinstance(value, list | tuple | deque):
        return dict(enumerate(value))
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind) if field.compare]
        return {name: getattr(value, name) for name in names}
    if hasattr(kind, "model_fields"):
        return {name: getattr(value, name) for name in kind.model_fields} | (
            value.model_extra or {}
        )
    return None


def _is_same_instant(sent: object, arrived: object) -> bool:
    """In the hour that a change of clocks repeats, `==` is false between any two zones."""
    if not isinstance(sent, datetime) or not isinstance(arrived, datetime):
        return False
    return bool(sent.tzinfo and arrived.tzinfo) and not sent - arrived
