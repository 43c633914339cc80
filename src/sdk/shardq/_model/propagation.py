"""Context variables that travel with tasks, in their headers."""

from collections.abc import Iterable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, TypeAlias

from shardq.errors import InvalidArgument
from shardq.v1.task_pb2 import Task

# By the name of the header that carries each.
Variables: TypeAlias = Mapping[str, ContextVar[Any]]

_of_this_call: ContextVar[Variables] = ContextVar("shardq.propagated")


def checked(variables: object, name: str = "propagate") -> dict[str, ContextVar[Any]]:
    if isinstance(variables, Mapping) and all(
        header and isinstance(header, str) and isinstance(variable, ContextVar)
        for header, variable in variables.items()
    ):
        return dict(variables)
    raise InvalidArgument(
        f'{name} must map the names of headers to ContextVars, as in {{"request-id": request_id}}'
    )


def present_headers(variables: Variables) -> dict[str, str]:
    """A variable that is unset, None or empty has no header."""
    headers = {}
    for header, variable in variables.items():
        value = variable.get(None)
        if not isinstance(value, str | None):
            raise InvalidArgument(
                f"the context variable {variable.name!r} holds a {type(value).__name__}, "
                f"but its header {header!r} can carry only a str"
            )
        if value:
            headers[header] = value
    return headers


def in_this_call() -> dict[str, str]:
    """The present headers of the worker that is calling a handler."""
    return present_headers(_of_this_call.get({}))


def stamp(variables: Variables, messages: Iterable[Any]) -> None:
    if variables and (headers := present_headers(variables)):
        for message in messages:
            add_missing(message, headers)


def add_missing(message: Any, headers: Mapping[str, str]) -> None:
    """Headers that the caller has set stay as they are."""
    for name, value in headers.items():
        if name not in message.headers:
            message.headers[name] = value


def carried_by(variables: Variables, task: Task) -> dict[str, str]:
    return {header: task.headers[header] for header in variables if header in task.headers}


def restore(variables: Variables, tasks: Sequence[Task]) -> None:
    """For a batch, only the variables on which all its tasks agree."""
    _of_this_call.set(variables)
    for header, variable in variables.items():
        value, *others = {task.headers.get(header) for task in tasks}
        if value and not others:
            variable.set(value)
