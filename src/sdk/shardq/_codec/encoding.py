"""Writes and reads JSON.

A value of a known type is read back before it is sent, and refused unless it comes back equal.
Where the receiver may take plain JSON, less is refused.
"""

from collections import deque
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

from pydantic_core import ValidationError, from_json, to_json

from shardq._codec.binary import BASE64, with_binary_wrapped
from shardq._codec.comparison import UNREAD, difference, harm, harm_in_keys
from shardq._codec.model_json import InputAdapter, Schema
from shardq._codec.parts import SCALARS
from shardq.errors import DecodeError, InvalidArgument
from shardq.limits import LARGEST_PAYLOAD_BYTES
from shardq.protocol.reasons import Reason

Decoder = Callable[[bytes], Any]
_RAW = (bytes, bytearray, memoryview)
_COLLECTIONS = (list, tuple, set, frozenset, deque)
_HARMLESS = SCALARS | {bytes}
_PLAIN = _HARMLESS | {dict, list}
_BINARY_MARK = to_json(BASE64)


class TypedCodec:
    """JSON for the values of one type."""

    def __init__(self, kind: Any) -> None:
        from pydantic import TypeAdapter

        self.adapter = TypeAdapter(kind)
        self.schema: Schema = self.adapter.core_schema
        self._input = InputAdapter(self.schema)

    def decode(self, data: bytes) -> Any:
        data = data or b"null"
        if self._input.has_bytes and _BINARY_MARK in data:
            # pydantic's JSON has no way to hold these bytes.
            return self.adapter.validate_python(self._input.adapt(from_json(data)), strict=False)
        if self._input.is_needed:
            data = to_json(self._input.adapt(from_json(data)))
        return self.adapter.validate_json(data)

    def write(self, value: object, only_field: str = "") -> bytes:
        """Unchecked."""
        include = {only_field} if only_field else None
        try:
            return self.adapter.dump_json(value, include=include, by_alias=True, warnings=False)
        except ValueError:
            if not self._input.has_bytes or (wrapped := _wrapped(value)) is value:
                raise
        return self.adapter.dump_json(wrapped, include=include, by_alias=True, warnings=False)

    def encode(self, value: object, name: str) -> bytes:
        try:
            data = self.write(value)
            _refuse_non_numbers(data)
        except (ValueError, TypeError, AttributeError) as error:
            raise InvalidArgument(f"{name} cannot be encoded as JSON: {error}") from None
        _, fault = self.round_trip(value, data, name)
        if fault:
            raise InvalidArgument(fault)
        return data

    def round_trip(self, value: object, data: bytes, name: str) -> tuple[object, str | None]:
        """What `data` is read back as, and why that is not `value`, if it is not."""
        try:
            arrived = decode(data, name, self.decode)
            return arrived, difference(value, arrived, name)
        except DecodeError as error:
            return UNREAD, str(error)
        except Exception as error:
            return UNREAD, f"{name} cannot be read back: {type(error).__name__}: {error}"


def encode(value: object, name: str) -> bytes:
    """For a receiver whose type is unknown."""
    if type(value) in _HARMLESS:
        return encode_unchecked(value, name)
    if type(value) not in _PLAIN and isinstance(value, Iterator):
        # Writing it would leave nothing to check.
        value = list(value)
    data = encode_unchecked(value, name)
    if fault := _harm_in(value, data):
        raise InvalidArgument(
            f"{name} would not arrive as it was sent: {fault}; "
            "change the type, or send plain data such as model_dump(mode='json')"
        )
    return data


def encode_unchecked(value: object, name: str) -> bytes:
    if isinstance(value, _RAW):
        data = bytes(value)
    else:
        try:
            data = _untyped_json(value)
            _refuse_non_numbers(data)
        except ValueError as error:
            raise InvalidArgument(f"{name} cannot be encoded as JSON: {error}") from None
    # Only the cluster knows a queue's own limit.
    if len(data) > LARGEST_PAYLOAD_BYTES:
        refusal = InvalidArgument(
            f"{name} is {len(data)} bytes, over the limit of {LARGEST_PAYLOAD_BYTES} (16 MiB), "
            "the most that max_payload can be; store it elsewhere and send a reference"
        )
        refusal.reason = Reason.PAYLOAD_TOO_LARGE
        raise refusal
    return data


def _untyped_json(value: object) -> bytes:
    """Only a model or a dataclass says which of its parts are bytes."""
    try:
        return to_json(value)
    except ValueError:
        kind: type = type(value)
        if not (codec := own_codec(kind)) or _wrapped(value) is value:
            raise
    return codec.write(value)


def _wrapped(value: object) -> object:
    try:
        return with_binary_wrapped(value)
    except RecursionError:  # It contains itself, which pydantic's error says.
        return value


def _harm_in(value: Any, data: bytes | None = None) -> str | None:
    """Every untyped payload passes through here, so plain data is not read back."""
    if isinstance(value, dict):
        if fault := harm_in_keys(value, "a dict"):
            return fault
        value = value.values()
    elif not isinstance(value, _COLLECTIONS):
        return None if type(value) in SCALARS else _harm_in_object(value, data)
    for item in value:
        if type(item) not in SCALARS and (fault := _harm_in(item)):
            return fault
    return None


def _harm_in_object(value: Any, data: bytes | None) -> str | None:
    """For a receiver that may take either the value's own type or plain JSON."""
    kind: type = type(value)
    if not (codec := own_codec(kind)):
        return None
    name = kind.__name__
    arrived, fault = codec.round_trip(value, data or _untyped_json(value), name)
    try:
        return fault and harm(value, arrived, name)
    except Exception:
        # The two cannot be compared.
        return harm(value, UNREAD, name)


@lru_cache(maxsize=256)
def own_codec(kind: type) -> TypedCodec | None:
    """None for a class that is not a model or a dataclass, or that no handler could ask for."""
    if not hasattr(kind, "__pydantic_serializer__") and not hasattr(kind, "__dataclass_fields__"):
        return None
    try:
        return TypedCodec(kind)
    except Exception:
        return None


def _refuse_non_numbers(data: bytes) -> None:
    if b"NaN" in data or b"Infinity" in data:
        try:
            from_json(data, allow_inf_nan=False)
        except ValueError:
            raise ValueError("JSON has no NaN or Infinity") from None


def _parse(data: bytes) -> Any:
    return from_json(data) if data else None


@lru_cache(maxsize=256)
def decoder_for(kind: Any) -> Decoder:
    if kind is Any:
        return _parse
    if kind is bytes:
        return bytes
    return TypedCodec(kind).decode


def decode(data: bytes, name: str, decoder: Decoder = _parse) -> Any:
    try:
        return decoder(data)
    except DecodeError:
        raise
    except ValidationError as error:
        # The values are left out: errors are logged, and payloads must not be.
        faults = "; ".join(
            f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}".removeprefix(": ")
            for fault in error.errors()[:10]
        )
        raise DecodeError(f"{name} cannot be decoded as {error.title}: {faults}") from None
    except ValueError as error:
        raise DecodeError(
            f"{name} cannot be decoded as JSON: {error}; other data must be read as bytes"
        ) from None
