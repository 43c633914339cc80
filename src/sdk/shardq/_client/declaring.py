"""Typed enqueues for a worker elsewhere."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Unpack, overload

from typing_extensions import TypeVar

from shardq._client.base import Base
from shardq._model.new_task import TaskOptions

if TYPE_CHECKING:
    from shardq._functions.function import TaskTemplate

T = TypeVar("T", default=Any)
R = TypeVar("R", default=Any)


class Declaring(Base):
    # Templates are built on clients, so `_public` supplies this.
    new_template: ClassVar[Callable[..., Any]]

    @overload
    def declare(
        self,
        queue: str,
        payload: type[T],
        *,
        returns: type[R] = ...,
        **defaults: Unpack[TaskOptions],
    ) -> "TaskTemplate[[T], R]": ...
    @overload
    def declare(
        self, queue: str, payload: Any = ..., *, returns: Any = ..., **defaults: Unpack[TaskOptions]
    ) -> "TaskTemplate[..., Any]": ...
    def declare(
        self, queue: str, payload: Any = Any, *, returns: Any = Any, **defaults: Unpack[TaskOptions]
    ) -> Any:
        """A task that another program runs, with the types of its payload and its result.

        It is enqueued, or run as a step, as a `@worker.task` is. Its one argument is the whole
        payload. Any option of `enqueue` is a default for it. This calls no router.
        """
        return Declaring.new_template(self, queue, payload, returns, defaults)
