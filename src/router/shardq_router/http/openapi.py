"""/openapi.json. The RPCs and their messages come from the proto descriptors."""

from collections.abc import Iterable
from typing import Any

from grpc import StatusCode

from shardq import limits
from shardq.v1.task_pb2 import TaskState
from shardq.v1.task_service_pb2 import EnqueueOutcome
from shardq_router.calls.api import Rpc
from shardq_router.http import task_options
from shardq_router.http.json_schemas import Schema, Schemas, reference
from shardq_router.http.queue_stats import STATS_SCHEMA
from shardq_router.http.rpcs import is_served

_TEXT: Schema = {"type": "string"}
_ANY_BODY: dict[str, Any] = {"content": {"*/*": {}}}
_PAYLOAD = {
    "description": "The payload, of any type, up to the queue's max_payload.",
    "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
}
_ERROR: Schema = {
    "type": "object",
    "required": ["code", "reason", "message"],
    "properties": {
        "code": {"type": "string", "enum": [code.name for code in StatusCode]},
        "reason": {**_TEXT, "description": "A stable name for why, such as QUEUE_FULL."},
        "message": _TEXT,
        "index": {"type": "integer", "description": "The batch's item that is at fault."},
        "key": {**_TEXT, "description": "From a queue's routes: the task's key."},
    },
}
_ERRORS = {
    "4XX": {"$ref": "#/components/responses/Error"},
    "5XX": {"$ref": "#/components/responses/Error"},
}


def describe(rpcs: Iterable[Rpc]) -> dict[str, Any]:
    schemas = Schemas()
    paths = {
        "/v1/queues/{queue}/tasks": _enqueueing(schemas),
        "/v1/queues/{queue}/call": _calling(),
        "/v1/queues/{queue}/output": _following(),
        "/v1/queues/{queue}/stats": _counting(),
        **{f"/v1/{rpc.name}": _rpc(rpc, schemas) for rpc in rpcs if is_served(rpc)},
        **_about_the_router(),
    }
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "shardq",
            "version": f"1.{limits.LEVEL}",
            "description": "Each RPC and field is explained in protos/shardq/v1. Responses leave "
            "out fields at their zero value. Requests may also use the other spellings of proto "
            "JSON, such as max_attempts for maxAttempts. Unknown fields are refused.",
        },
        # A cluster without tokens needs none.
        "security": [{"token": []}, {}],
        "paths": paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "responses": {"Error": _json("The call failed.", reference("Error"))},
            "schemas": {"Error": _ERROR, **schemas.named},
        },
    }


def _rpc(rpc: Rpc, schemas: Schemas) -> dict[str, Any]:
    method = rpc.method
    operation = {
        "operationId": rpc.name.replace("/", "_"),
        "tags": [method.containing_service.name],
        "requestBody": _json(method.input_type.name, schemas.of_message(method.input_type)),
        "responses": {
            "200": _json(method.output_type.name, schemas.of_message(method.output_type)),
            **_ERRORS,
        },
    }
    return {"post": operation}


def _enqueueing(schemas: Schemas) -> dict[str, Any]:
    fields = {
        "key": _TEXT,
        "outcome": schemas.of_enum(EnqueueOutcome.DESCRIPTOR),
        "state": schemas.of_enum(TaskState.DESCRIPTOR),
    }
    schemas.named["Enqueued"] = {"type": "object", "required": list(fields), "properties": fields}
    headers = {"type": "array", "items": {"type": "string", "pattern": "^[^=]+="}}
    operation = {
        "operationId": "enqueue",
        "summary": "Enqueue the body as one task.",
        "tags": ["Queues"],
        "parameters": [
            _parameter("header", "Idempotency-Key"),
            *(_parameter("query", name, it.schema) for name, it in task_options.OPTIONS.items()),
            _parameter("query", task_options.HEADER, headers),
        ],
        "requestBody": _PAYLOAD,
        "responses": {
            "201": _json("The task was created.", reference("Enqueued")),
            "200": _json("The key exists: a duplicate, or replaced.", reference("Enqueued")),
            **_ERRORS,
        },
    }
    return {"parameters": [_queue()], "post": operation}


def _calling() -> dict[str, Any]:
    timeout = _parameter("query", "timeout", {**_TEXT, "examples": ["30", "500ms"]})
    result = {"description": "The result, with its worker's status and type; or else an Error."}
    responses = {"200": {**result, **_ANY_BODY}, "default": {**result, **_ANY_BODY}}
    call = {
        "operationId": "call",
        "summary": "Hand the body to a worker, and answer with its result.",
        "tags": ["Queues"],
        "parameters": [
            timeout,
            _parameter("query", "max_attempts", {"type": "integer", "minimum": 0}),
            _parameter("header", "Idempotency-Key"),
            _parameter("header", "Prefer", {**_TEXT, "examples": ["respond-async"]}),
        ],
        "requestBody": _PAYLOAD,
        "responses": responses,
    }
    wait = {
        "operationId": "awaitCall",
        "summary": "Wait for the result of an earlier call.",
        "tags": ["Queues"],
        "parameters": [{**_parameter("query", "key"), "required": True}, timeout],
        "responses": responses,
    }
    return {"parameters": [_queue()], "post": call, "get": wait}


def _following() -> dict[str, Any]:
    number = {"type": "integer", "minimum": 0}
    events = {
        "description": "An event for each item, whose data has number, attempt, delivery and "
        "value. Then `end` with the task's state, or `error` with an Error.",
        "content": {"text/event-stream": {}},
    }
    operation = {
        "operationId": "output",
        "summary": "Follow a task's output, as server-sent events.",
        "tags": ["Queues"],
        "parameters": [
            {**_parameter("query", "key"), "required": True},
            _parameter("query", "group"),
            _parameter("query", "after", number),
            _parameter("header", "Last-Event-ID"),
        ],
        "responses": {"200": events, "204": {"description": "It has had `end`."}, **_ERRORS},
    }
    return {"parameters": [_queue()], "get": operation}


def _counting() -> dict[str, Any]:
    operation = {
        "operationId": "stats",
        "summary": "The queue's counts, for an autoscaler.",
        "tags": ["Queues"],
        "responses": {"200": _json("All 0 if it does not exist yet.", STATS_SCHEMA), **_ERRORS},
    }
    return {"parameters": [_queue()], "get": operation}


def _about_the_router() -> dict[str, Any]:
    def get(name: str, responses: dict[str, Any], **more: Any) -> dict[str, Any]:
        responses = {**responses, **_ERRORS}
        return {"get": {"operationId": name, "tags": ["Router"], "responses": responses, **more}}

    health = {"200": _text("It serves."), "503": _text("It reaches no shard, or is stopping.")}
    document = {"200": _json("This document.", {"type": "object"})}
    return {
        "/healthz": get("health", health, security=[]),
        "/metrics": get("metrics", {"200": {"description": "For Prometheus.", **_ANY_BODY}}),
        "/openapi.json": get("openapi", document, security=[]),
    }


def _queue() -> dict[str, Any]:
    pattern = f"^[A-Za-z0-9_.:-]{{1,{limits.MAX_QUEUE_NAME_LENGTH}}}$"
    return {**_parameter("path", "queue", {**_TEXT, "pattern": pattern}), "required": True}


def _parameter(place: str, name: str, schema: Schema = _TEXT) -> dict[str, Any]:
    return {"in": place, "name": name, "schema": schema}


def _json(description: str, schema: Schema) -> dict[str, Any]:
    return {"description": description, "content": {"application/json": {"schema": schema}}}


def _text(description: str) -> dict[str, Any]:
    return {"description": description, "content": {"text/plain": {"schema": _TEXT}}}
