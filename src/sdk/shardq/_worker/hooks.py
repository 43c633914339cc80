"""What runs before a process's first task, after its last, and after a failed attempt."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field


@dataclass
class Hooks:
    on_start: list[Callable[[], object]] = field(default_factory=list)
    on_stop: list[Callable[[], object]] = field(default_factory=list)
    on_failure: list[Callable[..., object]] = field(default_factory=list)

    async def start(self) -> None:
        await _run(self.on_start)

    async def stop(self) -> None:
        await _run(self.on_stop)


async def _run(hooks: Iterable[Callable[[], object]]) -> None:
    for hook in hooks:
        if inspect.isawaitable(returned := hook()):
            await returned
