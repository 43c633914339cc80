"""How a command ends. Scripts rely on these numbers."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

import click

from shardq import errors


class Exit(IntEnum):
    FAILED = 1
    USAGE = 2
    NOT_FOUND = 3
    UNAVAILABLE = 4
    TIMED_OUT = 5
    # As shells report SIGINT and SIGPIPE.
    INTERRUPTED = 130
    CLOSED_PIPE = 141


class Failure(click.ClickException):
    def __init__(self, message: str, status: Exit = Exit.FAILED) -> None:
        super().__init__(message)
        self.exit_code = int(status)  # type: ignore[misc]


_STATUSES = {
    errors.NotFound: Exit.NOT_FOUND,
    errors.InvalidArgument: Exit.USAGE,
    errors.Unavailable: Exit.UNAVAILABLE,
    errors.DeadlineExceeded: Exit.UNAVAILABLE,
}


@contextmanager
def explaining_errors() -> Iterator[None]:
    try:
        yield
    except errors.Error as error:
        raise Failure(str(error), _STATUSES.get(type(error), Exit.FAILED)) from None
