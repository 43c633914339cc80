"""Turns the JSON that pydantic writes for a type into the JSON that it reads for that type.

The two differ for aliases, computed fields, `Json[...]` and binary data. Workers in other languages
rely on what is written, so it is the reading side that adapts. JSON that pydantic reads is kept.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, TypeAlias

from pydantic_core import to_json

from shardq._codec.binary import unwrapped

Schema: TypeAlias = Mapping[str, Any]
KeyPath: TypeAlias = list[str | int]

_CHILDREN = ("schema", "items_schema", "values_schema", "choices", "fields", "definitions")
_ALTERNATIVES = ("json_schema", "lax_schema")


class _OtherChoice(Exception):
    """The data was not written from this member of a union."""


class InputAdapter:
    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        parts = list(_parts(schema))
        self._definitions = {part["ref"]: part for part in parts if "ref" in part}
        self.is_needed = any(map(_is_asymmetric, parts))
        self.has_bytes = any(part["type"] == "bytes" for part in parts)

    def adapt(self, data: Any) -> Any:
        return self._adapt(self._schema, data, exact=False)

    def _adapt(self, schema: Schema, data: Any, *, exact: bool) -> Any:
        """With `exact`, raises _OtherChoice unless `data` has the shape that `schema` writes."""
        match schema["type"], data:
            case "definition-ref", _:
                return self._adapt(self._definitions[schema["schema_ref"]], data, exact=exact)
            case ("nullable", None) | ("json", str()):
                return data
            case "bytes", dict() if isinstance(binary := unwrapped(data), bytes):
                return binary
            case "json", _:
                return to_json(self._adapt(schema.get("schema", _ANY), data, exact=exact)).decode()
            case "model-fields" | "typed-dict" | "dataclass-args", dict():
                return self._adapt_fields(schema, data, exact=exact)
            case "list" | "set" | "frozenset" | "deque" | "tuple", list():
                items = as_list(schema.get("items_schema")) or [_ANY]
                return [
                    self._adapt(items[min(index, len(items) - 1)], item, exact=exact)
                    for index, item in enumerate(data)
                ]
            case "dict", dict():
                values = schema.get("values_schema", _ANY)
                return {key: self._adapt(values, item, exact=exact) for key, item in data.items()}
            case "union" | "tagged-union", _:
                for choice in as_list(schema["choices"]):
                    with suppress(_OtherChoice):
                        return self._adapt(choice, data, exact=True)
            case "literal", _ if data not in schema["expected"]:
                pass
            case _:
                for name in ("schema", *_ALTERNATIVES):
                    if name in schema:
                        return self._adapt(schema[name], data, exact=exact)
                if schema["type"] == "any" or not isinstance(data, dict | list):
                    return data
        if exact:
            raise _OtherChoice
        return data

    def _adapt_fields(self, schema: Schema, data: dict[str, Any], *, exact: bool) -> Any:
        fields = schema["fields"]
        if isinstance(fields, list):
            fields = {field["name"]: field for field in fields}
        written = {name: field.get("serialization_alias") or name for name, field in fields.items()}
        computed = {
            each.get("alias") or each["property_name"] for each in schema.get("computed_fields", ())
        }
        if exact and data.keys() != {*written.values(), *computed}:
            raise _OtherChoice
        paths = {name: _input_paths(name, field) for name, field in fields.items()}
        read = {path[0] for some in paths.values() for path in some}
        adapted = {key: item for key, item in data.items() if key in read or key not in computed}
        for name, field in fields.items():
            path = next((path for path in paths[name] if _has(data, path)), None)
            source = path or [written[name]]
            if not _has(data, source):
                continue
            if not path and written[name] not in read:
                adapted.pop(written[name], None)
            value = self._adapt(field["schema"], _get(data, source), exact=exact)
            adapted = _with(adapted, path or paths[name][0], value)
        return adapted


_ANY: Schema = {"type": "any"}


def as_list(schemas: Any) -> list[Schema]:
    """A schema's children come alone, in a list, by name, or paired with a label."""
    if isinstance(schemas, Mapping):
        schemas = [schemas] if isinstance(schemas.get("type"), str) else schemas.values()
    unlabelled = (each[0] if isinstance(each, tuple) else each for each in schemas or ())
    return [each for each in unlabelled if isinstance(each, Mapping)]


def _parts(schema: Schema) -> Iterator[Schema]:
    yield schema
    for name in (*_CHILDREN, *_ALTERNATIVES):
        for child in as_list(schema.get(name)):
            yield from _parts(child)


def _is_asymmetric(part: Schema) -> bool:
    renamed = part.get("validation_alias") != part.get("serialization_alias")
    return renamed or part["type"] == "json" or bool(part.get("computed_fields"))


def _input_paths(name: str, field: Schema) -> list[KeyPath]:
    alias = field.get("validation_alias") or name
    if isinstance(alias, str):
        return [[alias]]
    return list(alias) if isinstance(alias[0], list) else [alias]


def _get(data: Any, path: KeyPath) -> Any:
    for key in path:
        if not isinstance(data, dict | list):
            raise KeyError(key)
        data = data[key]  # type: ignore[index]
    return data


def _has(data: Any, path: KeyPath) -> bool:
    try:
        _get(data, path)
    except (LookupError, TypeError):
        return False
    return True


def _with(data: Any, path: KeyPath, value: Any) -> Any:
    """A copy of `data` that has `value` at `path`."""
    if not path:
        return value
    key, rest = path[0], path[1:]
    if isinstance(key, str):
        members = data if isinstance(data, dict) else {}
        return {**members, key: _with(members.get(key), rest, value)}
    items = list(data) if isinstance(data, list) else []
    items += [None] * (max(key + 1, -key) - len(items))
    items[key] = _with(items[key], rest, value)
    return items
