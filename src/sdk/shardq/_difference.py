"""Says where a value that was read back differs from the one that was written."""

import dataclasses
import math
from collections import deque
from collections.abc import Mapping
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json, to_jsonable_python

_SCALARS = frozenset({str, int, float, bool, type(None)})
_SERIALIZERS = ("PlainSerializer", "WrapSerializer")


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
            if found := difference(part, other, _place(path, key, record), untyped=untyped):
                return found
        return None
    if sent == arrived or _is_same_instant(sent, arrived):
        return None
    if untyped and to_jsonable_python(sent) == arrived:
        return loss_in(sent, path)
    if same_type:
        return f"{path} would arrive with another value"
    return f"{path} is of type {type(sent).__name__}, and would arrive as {type(arrived).__name__}"


def corruption(sent: Any, arrived: Any, path: str) -> str | None:
    """As `difference`, but only what would be wrong even for a receiver of plain JSON, or would
    pass unnoticed. A part that is converted to another type is neither."""
    parts, arrived_parts = _plain_parts(sent), _parts(arrived)
    record, arrived_record = _record_of(sent.__class__), _record_of(arrived.__class__)
    if parts is None or arrived_parts is None or bool(record) != bool(arrived_record):
        converted = type(sent) is not type(arrived) and arrived is not None
        return None if converted else difference(sent, arrived, path, untyped=True)
    if not record:
        if len(parts) != len(arrived_parts):
            return difference(sent, arrived, path)
        # The keys of a dict may have been converted too.
        arrived_parts = dict(zip(parts, arrived_parts.values(), strict=True))
    elif not isinstance(sent, type(arrived)) or parts.keys() - arrived_parts.keys():
        return difference(sent, arrived, path)
    for key, part in parts.items():
        if found := corruption(part, arrived_parts[key], _place(path, key, record)):
            return found
    return None


def loss_in(value: Any, path: str) -> str | None:
    """What JSON does not hold of a value, though no class of its author's says to leave it out."""
    if isinstance(value, float) and not math.isfinite(value):
        return f"{path} is not a finite number"
    if hasattr(type(value), "get_secret_value") and value.get_secret_value():
        return f"{path} is a {type(value).__name__}, which is written as asterisks"
    if isinstance(value, dict) and has_clashing_keys(value):
        return f"two keys of {path} are the same in JSON"
    parts = dict(enumerate(value)) if isinstance(value, set | frozenset) else _plain_parts(value)
    record = _record_of(value.__class__)
    for key, part in (parts or {}).items():
        if found := loss_in(part, _place(path, key, record)):
            return found
    return None


def has_clashing_keys(value: dict[Any, Any]) -> bool:
    for key in value:
        if type(key) is not str:
            return len(from_json(to_json(dict.fromkeys(value)))) < len(value)
    return False


class _Record(NamedTuple):
    """A model or a dataclass. A model's private attributes are not part of its value."""

    fields: list[str]
    # The fields that are declared as a Sequence, for which a list is as good as a tuple.
    sequences: list[str]
    # The fields that the class leaves out of its JSON, or writes in a way of its own.
    customized: frozenset[str]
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
    customized = frozenset(name for name in types if _is_customized(kind, name))
    is_generic = bool(getattr(kind, "__parameters__", ()))
    return _Record(list(types), sequences, customized, is_model, is_generic)


def _is_customized(kind: Any, name: str) -> bool:
    fields = getattr(kind, "model_fields", None) or getattr(kind, "__pydantic_fields__", {})
    if name not in fields:
        return False
    field, decorators = fields[name], kind.__pydantic_decorators__
    return bool(
        field.exclude
        or getattr(field, "exclude_if", None)
        or any(each in f"{field.metadata}{field.annotation}" for each in _SERIALIZERS)
        or any({name, "*"} & {*each.info.fields} for each in decorators.field_serializers.values())
        or decorators.model_serializers
        or getattr(kind, "model_config", {}).get("json_encoders")
    )


def _place(path: str, key: object, record: _Record | None) -> str:
    return f"{path}.{key}" if record else f"{path}[...]"


def _plain_parts(value: Any) -> Mapping[Any, Any] | None:
    parts, record = _parts(value), _record_of(value.__class__)
    if parts and record:
        return {name: part for name, part in parts.items() if name not in record.customized}
    return parts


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
