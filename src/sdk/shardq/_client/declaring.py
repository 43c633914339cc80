"""Typed enqueues for a worker elsewhere."""

from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Unpack, overload

from typing_extensions import TypeVar

from shardq._client.base import Base
from shardq._client.functions.declared import PayloadSignature
from shardq._client.functions.function import TaskTemplate
from shardq._model.new_task import TaskOptions, new_message

if TYPE_CHECKING:
    from shardq._client.clients import Client

T = TypeVar("T", default=Any)
R = TypeVar("R", default=Any)


class Declaring(Base):
    @overload
    def declare(
        self,
        queue: str,
        payload: type[T],
        *,
        returns: type[R] = ...,
        **defaults: Unpack[TaskOptions],
    ) -> TaskTemplate[[T], R]: ...
    @overload
    def declare(
        self, queue: str, payload: Any = ..., *, returns: Any = ..., **defaults: Unpack[TaskOptions]
    ) -> TaskTemplate[..., Any]: ...
    def declare(
        self, queue: str, payload: Any = Any, *, returns: Any = Any, **defaults: Unpack[TaskOptions]
    ) -> Any:
        """A task that another program runs, with the types of its payload and its result.

        It is enqueued, or run as a step, as a `@worker.task` is. Its one argument is the whole
        payload. Any option of `enqueue` is a default for it. This calls no router.
        """
        new_message(queue, None, defaults)
        owner: Any = SimpleNamespace(client=self._blocking())
        return TaskTemplate(owner, queue, PayloadSignature(queue, payload, returns), defaults)

    def _blocking(self) -> "Client":
        """This client, or a Client with its settings."""
        raise NotImplementedError
