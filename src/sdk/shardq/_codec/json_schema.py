"""JSON Schemas of payloads and results, for programs in other languages."""

from collections.abc import Mapping
from functools import cache
from typing import Any, Literal

from shardq._codec.binary import BASE64
from shardq._codec.encoding import TypedCodec

# What a reader accepts, or what a writer sends.
Mode = Literal["validation", "serialization"]

_RAW = {"description": "Raw bytes, not JSON", "contentMediaType": "application/octet-stream"}
_WRAPPED = {
    "type": "object",
    "properties": {BASE64: {"type": "string", "contentEncoding": "base64"}},
    "required": [BASE64],
    "additionalProperties": False,
}


def schema_of(kind: Any, mode: Mode) -> dict[str, Any]:
    if kind is bytes:
        return dict(_RAW)
    return TypedCodec(kind).adapter.json_schema(mode=mode, schema_generator=_generator())


def schema_of_object(
    members: Mapping[str, TypedCodec], required: list[str], others: TypedCodec | None
) -> dict[str, Any]:
    """As it is read. Without `others` it may have no further members."""
    codecs = {**members, "": others} if others else members
    inputs: Any = [(name, "validation", codec.schema) for name, codec in codecs.items()]
    schemas, definitions = _generator()().generate_definitions(inputs)
    return {
        "type": "object",
        "properties": {name: schemas[name, "validation"] for name in members},
        "required": required,
        "additionalProperties": schemas["", "validation"] if others else False,
        **({"$defs": definitions} if definitions else {}),
    }


@cache
def _generator() -> Any:
    """Programs that never ask for a schema do not pay for importing this."""
    from pydantic.json_schema import GenerateJsonSchema

    class WithBinary(GenerateJsonSchema):
        def bytes_schema(self, schema: Any) -> dict[str, Any]:
            own = super().bytes_schema(schema)
            return {"anyOf": [own, dict(_WRAPPED)]} if own["format"] == "binary" else own

        def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> dict[str, Any]:
            """A type that only its own validator can judge."""
            return {}

    return WithBinary
