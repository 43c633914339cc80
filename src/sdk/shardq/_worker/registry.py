"""What a worker's decorators have collected."""

from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack

from shardq._worker.handler import Handler
from shardq._worker.hooks import Hooks
from shardq._worker.injection import Injection, Values
from shardq._workflows.records import Records
from shardq._workflows.waker import Waker
from shardq.errors import FailedPrecondition, InvalidArgument


class Registry:
    def __init__(self) -> None:
        self.handlers: list[Handler] = []
        self.hooks = Hooks()
        # All of a worker's workflows share them.
        self.records = Records()
        # True while the worker takes tasks.
        self.is_closed = False
        # Adds the handlers that are known only when the worker is about to run.
        self.complete: Callable[[], None] | None = None

    def wakers(self) -> dict[str, Waker]:
        """Those of its workflows, by queue."""
        return {it.queues[0]: it.function for it in self.handlers if isinstance(it.function, Waker)}

    def add(self, handler: Handler) -> None:
        if self.is_closed:
            raise FailedPrecondition(
                f"the worker is running, so {handler.name} would never be called; "
                "add handlers before it starts, or in a start hook"
            )
        for other in self.handlers:
            if taken := set(other.queues) & set(handler.queues):
                raise InvalidArgument(f"{min(taken)} already has the handler {other.name}")
        self.handlers.append(handler)

    def adopt(self, other: "Registry") -> None:
        """Each handler keeps its own worker's middleware."""
        for handler in other.handlers:
            self.add(handler)
        self.hooks.on_start += other.hooks.on_start
        self.hooks.on_stop[:0] = other.hooks.on_stop
        ours = self.hooks.on_failure
        ours += [hook for hook in other.hooks.on_failure if hook not in ours]

    def check(self) -> None:
        """Both a real run and the test kit call this first."""
        if self.complete:
            self.complete()
        if not self.handlers:
            raise InvalidArgument('this worker has no handlers; add one with @worker.handler("q")')
        for handler in self.handlers:
            handler.check()


async def enter_lasting(handlers: Iterable[Handler], stack: AsyncExitStack) -> None:
    """The dependencies that last for a run. It follows the start hooks, which may add handlers."""
    values: Values = {}
    injection = Injection(stack, values, is_async=True)
    for handler in handlers:
        handler.check()
        handler.lasting = values
        await injection.enter_lasting(handler.providers.values())
