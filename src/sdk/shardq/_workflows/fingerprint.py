"""A digest of what a workflow asks of a step, by which a replay knows the step as its own.

It is taken of the values, not of the payload: that has sets in the process's order, may be
encrypted, and gains every field that a class gains. Records keep it, so a change to the text of
any value fails runs in flight.

The digest has no secret key, so a guess can be tested against it. It therefore leaves out what the
payload does not show, such as a field that encrypts itself.
"""

import dataclasses
from collections import deque
from collections.abc import Hashable, Iterable, Iterator, Mapping, Set
from datetime import UTC, datetime, timedelta
from enum import Enum
from hashlib import blake2b
from typing import Any

from pydantic_core import from_json

from shardq._client.functions.function import TaskTemplate
from shardq._codec import TypedCodec, has_own_serializer, own_codec, self_written_fields
from shardq._workflows.record import Entry

_DIGEST_BYTES = 8
_SEQUENCES = (list, tuple, deque)
_EMPTY = ("[]", "{}")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def fingerprint(task: TaskTemplate[..., Any] | str, /, *args: Any, **kwargs: Any) -> bytes:
    """Takes what `flow.run` takes."""
    return _digest(_DISCREET, task, args, kwargs)


def fingerprint_for(
    entry: Entry | None, task: TaskTemplate[..., Any] | str, args: Any, kwargs: Mapping[str, Any]
) -> bytes:
    """The entry's own, if that is of the same values with nothing left out.

    So it is in a record of format 2, and where a field has been given its serializer since.
    """
    asked, stored = fingerprint(task, *args, **kwargs), entry.fingerprint if entry else b""
    matches_in_full = stored not in (b"", asked) and stored == _digest(_FULL, task, args, kwargs)
    return stored if matches_in_full else asked


def _digest(
    texts: "_Texts", task: TaskTemplate[..., Any] | str, args: Any, kwargs: Mapping[str, Any]
) -> bytes:
    if isinstance(task, str):
        text, options = texts.of(args[0] if args else kwargs.get("payload")), kwargs
    else:
        signature, options = task.signature, task.enqueue_options
        text = texts.of_members(
            (_FULL.of(name), texts.of_argument(value, signature.codec_of(name)))
            for name, value in signature.by_name(args, kwargs).items()
        )
    # These say whom a step is for. The other options say only how it runs.
    for name in ("key", "group", "tenant"):
        if value := options.get(name):
            text += name + _FULL.of(value)
    return blake2b(text.encode(errors="surrogatepass"), digest_size=_DIGEST_BYTES).digest()


class _Texts:
    """The same for equal values, in any process. Like JSON, it leaves out the names of classes.

    The text of what is left out is empty.
    """

    def of(self, value: Any) -> str:
        kind = type(value)
        if kind is str or kind is int or kind is bool or value is None:
            return self.of_scalar(value)
        if isinstance(value, Enum):
            return self.of(value.value)
        if isinstance(value, float):
            return self.of_scalar(int(value) if value.is_integer() else float(value))
        if isinstance(value, _SEQUENCES):
            return self.joined("[", map(self.of, value), "]")
        if isinstance(value, Mapping):
            return self.of_members((self.of(key), self.of(item)) for key, item in value.items())
        if isinstance(value, Set):
            return self.joined("[", sorted(map(self.of, value)), "]")
        if isinstance(value, bytes | bytearray | memoryview):
            return self.of_scalar(bytes(value))
        if hasattr(kind, "model_fields"):
            return self.of_fields(value, _model_fields(value))
        if dataclasses.is_dataclass(kind):
            return self.of_fields(value, _dataclass_fields(value))
        return self.of(_plain(value))

    def of_argument(self, value: Any, codec: TypedCodec | None) -> str:
        return self.of(value)

    def of_fields(self, instance: Any, fields: Iterable[tuple[str, Any]]) -> str:
        return self.of_members((_FULL.of(name), self.of(value)) for name, value in fields)

    def of_members(self, members: Iterable[tuple[str, str]]) -> str:
        return self.joined("{", sorted([f"{name}:{text}" for name, text in members if text]), "}")

    def of_scalar(self, value: str | bytes | float | None) -> str:
        if isinstance(value, str):
            return f"{len(value)}'{value}"
        return f"x{value.hex()}" if isinstance(value, bytes) else str(value)

    def joined(self, opening: str, texts: Iterable[str], closing: str) -> str:
        return opening + ",".join(filter(None, texts)) + closing


class _DiscreetTexts(_Texts):
    """Takes from a value that has a serializer of its own only what that serializer shows."""

    def of_argument(self, value: Any, codec: TypedCodec | None) -> str:
        return _as_shown(value, codec) if codec and has_own_serializer(codec) else self.of(value)

    def of_fields(self, instance: Any, fields: Iterable[tuple[str, Any]]) -> str:
        names = self_written_fields(instance.__class__)
        if names == frozenset() or not (codec := own_codec(instance.__class__)):
            return super().of_fields(instance, fields)
        if names is None:
            return _as_shown(instance, codec)
        return self.of_members(
            (_FULL.of(name), _as_shown(instance, codec, name) if name in names else self.of(value))
            for name, value in fields
        )


class _ShownTexts(_Texts):
    """Leaves out every scalar but those that are shown, and the containers that this empties."""

    def __init__(self, shown: Iterable[str]) -> None:
        self._shown = set(shown)

    def of_scalar(self, value: str | bytes | float | None) -> str:
        return super().of_scalar(value) if str(value) in self._shown else ""

    def joined(self, opening: str, texts: Iterable[str], closing: str) -> str:
        text = super().joined(opening, texts, closing)
        return "" if text in _EMPTY else text


_FULL, _DISCREET = _Texts(), _DiscreetTexts()


def _as_shown(whole: Any, codec: TypedCodec, field: str = "") -> str:
    """Of the whole, or of one field. What is written may change with a nonce or a new key, so it
    does not count itself, unless it is a number that does not change, such as an amount in cents.
    """
    data = codec.write(whole, field)
    value, written = whole, from_json(data)
    if field:
        value, written = getattr(whole, field), next(iter(written.values()), None)
    if type(written) in (int, float):
        return _FULL.of(written) if data == codec.write(whole, field) else ""
    return _ShownTexts(_scalars_in(written)).of(value)


def _scalars_in(data: Any) -> Iterator[str]:
    """Without true, false and null, which are too common to show that one value is not hidden."""
    if isinstance(data, dict):
        data = [*data, *data.values()]
    if isinstance(data, list):
        for item in data:
            yield from _scalars_in(item)
    elif type(data) in (str, int, float):
        yield data if isinstance(data, str) else _FULL.of(data)


def _model_fields(model: Any) -> Iterable[tuple[str, Any]]:
    """Those that were given, so that the class may gain fields or change their defaults."""
    for name, field in type(model).model_fields.items():
        value = getattr(model, name, None)
        # pydantic does not count a default list that was appended to as given.
        is_mutable = not isinstance(value, Hashable)
        if name in model.model_fields_set or (is_mutable and not _is_default(value, field)):
            yield name, value
    yield from (model.model_extra or {}).items()


def _dataclass_fields(instance: Any) -> Iterable[tuple[str, Any]]:
    """It does not know which were given, so those that hold their default are left out."""
    for field in dataclasses.fields(instance):
        value = getattr(instance, field.name, None)
        if field.compare and not _is_default(value, field):
            yield field.name, value


def _is_default(value: Any, field: Any) -> bool:
    """A factory is not called, since it may have effects; it is taken to make something empty."""
    if callable(field.default_factory):
        return _FULL.of(value) in _EMPTY
    return type(value) is type(field.default) and _FULL.of(value) == _FULL.of(field.default)


def _plain(value: Any) -> Any:
    """What stands for a value of any other class."""
    if isinstance(value, datetime) and value.utcoffset() is not None:
        # The instant, since workers' local zones may differ.
        return [(value - _EPOCH) // timedelta.resolution]
    if hasattr(type(value), "get_secret_value"):
        return value.get_secret_value()
    if isinstance(value, int):
        return int(value)
    if isinstance(value, str):
        return str.__str__(value)
    # An address differs in each process.
    if " at 0x" not in (text := str(value)):
        return text
    # Only scalars, since other attributes may lead back to the object.
    return {
        name: each
        for name, each in getattr(value, "__dict__", {}).items()
        if not name.startswith("_") and isinstance(each, str | bytes | int | float)
    }
