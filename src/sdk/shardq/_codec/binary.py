"""Bytes inside JSON. Those that are UTF-8 are a string, and any others are {"$base64": "..."}."""

import copy
from base64 import b64decode, b64encode
from collections import deque
from typing import Any

from shardq._codec.parts import parts_of, shape_of

BASE64 = "$base64"


def with_binary_wrapped(value: Any) -> Any:
    """A copy, or the value itself if it has no such bytes. A class's own serializer holds."""
    if isinstance(value, bytes | bytearray):
        return value if _is_utf8(value) else {BASE64: b64encode(value).decode()}
    if isinstance(value, set | frozenset):
        items = list(value)
        wrapped = with_binary_wrapped(items)
        return value if wrapped is items else wrapped
    parts, shape = parts_of(value) or {}, shape_of(value.__class__)
    if shape and _config_of(value).get("ser_json_bytes", "utf8") != "utf8":
        return value
    changed = {
        key: wrapped
        for key, part in parts.items()
        if not (shape and (key in shape.customized or _has_encoder(value, key)))
        and (wrapped := with_binary_wrapped(part)) is not part
    }
    if not changed:
        return value
    if not shape:
        whole = {**parts, **changed}
        if isinstance(value, list | tuple | deque):
            return tuple(whole.values()) if isinstance(value, tuple) else list(whole.values())
        return whole
    twin = copy.copy(value)
    for name, part in changed.items():
        object.__setattr__(twin, name, part)
    return twin


def unwrapped(data: Any) -> Any:
    match data:
        case {"$base64": str(text), **others} if not others:
            return b64decode(text, validate=True)
    return data


def _is_utf8(data: bytes | bytearray) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def _config_of(instance: Any) -> Any:
    return getattr(instance, "model_config", None) or getattr(instance, "__pydantic_config__", {})


def _has_encoder(instance: Any, name: str) -> bool:
    """As a field of the type `Base64Bytes` has."""
    field = getattr(type(instance), "model_fields", {}).get(name)
    return any(hasattr(note, "encoder") for note in getattr(field, "metadata", ()))
