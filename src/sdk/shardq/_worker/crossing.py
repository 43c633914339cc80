"""Context managers on the other side from their call: async ones around a `def`, and blocking ones
around an `async def`. The call sees the context variables that they set.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    asynccontextmanager,
    contextmanager,
)
from contextvars import Context, ContextVar, copy_context
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")

_UNSET = object()


class CallLoop(NamedTuple):
    """The event loop for the async parts of a `def`'s call."""

    loop: asyncio.AbstractEventLoop
    # In a child process and in the test kit, it runs only while the call waits for it.
    is_idle: bool

    def wait(self, future: Future[T]) -> T:
        if self.is_idle:
            ended = self.loop.create_future()
            future.add_done_callback(ended.set_result)
            self.loop.run_until_complete(ended)
        return future.result()


call_loop: ContextVar[CallLoop] = ContextVar("shardq.call_loop")
# A loop holds its tasks only weakly.
_holders: set[asyncio.Task[None]] = set()


def in_thread(work: Callable[[], T], name: str) -> Future[T]:
    """Not on the loop's executor, which handlers may have filled."""
    executor = ThreadPoolExecutor(1, f"shardq: {name}")
    try:
        return executor.submit(work)
    finally:
        executor.shutdown(wait=False)


@contextmanager
def on_loop(manager: AbstractAsyncContextManager[T]) -> Iterator[T]:
    """One asyncio task enters and leaves it, as cancel scopes and task groups require."""
    home = call_loop.get()
    entered: Future[tuple[T, Context]] = Future()
    raised: Future[BaseException | None] = Future()
    left: Future[None] = Future()

    async def hold() -> None:
        try:
            async with manager as value:
                entered.set_result((value, copy_context()))
                if (error := await asyncio.shield(asyncio.wrap_future(raised))) is not None:
                    raise error
        except BaseException as error:
            (left if entered.done() else entered).set_exception(error)
        else:
            left.set_result(None)

    def start() -> None:
        _holders.add(task := home.loop.create_task(hold(), name="shardq: around a call"))
        task.add_done_callback(_holders.discard)

    home.loop.call_soon_threadsafe(start)
    value, context = home.wait(entered)
    try:
        with _seeing(context):
            yield value
    except BaseException as error:
        raised.set_result(error)
        home.wait(left)
        raise
    raised.set_result(None)
    home.wait(left)


@asynccontextmanager
async def off_loop(manager: AbstractContextManager[T]) -> AsyncIterator[T]:
    """It may wait for a pool, which only other calls on the loop can refill."""
    context = copy_context()

    def run(step: Callable[..., Any], *arguments: object) -> asyncio.Future[Any]:
        return asyncio.wrap_future(in_thread(lambda: context.run(step, *arguments), "dependency"))

    entering = run(manager.__enter__)
    try:
        value = await asyncio.shield(entering)
        with _seeing(context):
            yield value
    except BaseException as error:
        # A thread cannot be cancelled, so what it goes on to open must still be closed.
        await asyncio.wait([entering])
        if not entering.exception():
            await asyncio.shield(run(manager.__exit__, type(error), error, error.__traceback__))
        raise
    await asyncio.shield(run(manager.__exit__, None, None, None))


@contextmanager
def _seeing(context: Context) -> Iterator[None]:
    changed = [(name, value) for name, value in context.items() if name.get(_UNSET) is not value]
    tokens = [name.set(value) for name, value in changed]
    try:
        yield
    finally:
        for token in tokens:
            token.var.reset(token)
