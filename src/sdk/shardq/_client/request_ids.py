"""Gives every change a request id, so that it can be sent again until it is answered."""

import os
from collections.abc import Iterable
from copy import copy
from functools import cache
from operator import attrgetter
from typing import Any, TypeVar

from google.protobuf.message import Message

M = TypeVar("M", bound=Message)


def new_request_id() -> str:
    return os.urandom(10).hex()


def stamp(changes: Iterable[Any]) -> None:
    """Each gets an id of its own, so that a batch can be split or merged between two tries."""
    prefix = new_request_id()
    for number, change in enumerate(changes):
        if not change.request_id:
            change.request_id = f"{prefix}{number}"


def stamped(request: M) -> M:
    """A copy if it lacks an id, since the same message may be meant as a new call next time."""
    if all(map(attrgetter("request_id"), _changes_in(request))):
        return request
    request = copy(request)
    stamp(_changes_in(request))
    return request


def _changes_in(request: Any) -> Iterable[Any]:
    match _carrier(request.DESCRIPTOR):
        case "request_id":
            return [request]
        case "task":
            return [request.task]
        case "tasks":
            return request.tasks  # type: ignore[no-any-return]
        case "edits":
            return [
                getattr(each, kind) for each in request.edits if (kind := each.WhichOneof("edit"))
            ]
    return ()


@cache
def _carrier(request: Any) -> str:
    names = ("request_id", "task", "tasks", "edits")
    return next((name for name in names if name in request.fields_by_name), "")
