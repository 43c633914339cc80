"""Entering a function's dependencies, and theirs."""

import inspect
import sys
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from functools import partial
from typing import Any, TypeAlias

from shardq._client.functions.dependencies import Dependency, dependencies_of, parameters_of
from shardq._model.callables import is_async
from shardq._worker.crossing import off_loop, on_loop
from shardq._worker.middleware import enter
from shardq.errors import InvalidArgument

# The test kit's replacements, by the function that each stands in for.
overrides: dict[Callable[..., Any], Callable[..., Any]] = {}

# What each provider has given.
Values: TypeAlias = dict[Callable[..., Any], Any]


class Provider:
    """A dependency's function, with its own dependencies."""

    def __init__(self, dependency: Dependency, users: tuple[Callable[..., Any], ...] = ()) -> None:
        asked = dependency.provider
        # A replacement may build on the function that it replaces.
        is_replaced = asked in overrides and overrides[asked] not in users
        self.function = function = overrides[asked] if is_replaced else asked
        if function in users:
            raise InvalidArgument(f"the dependency {_name_of(function)} depends on itself")
        self.use_cache, self.is_lasting = dependency.use_cache, dependency.is_lasting
        self.needs = providers_for(dependencies_of(function), (*users, function))
        _refuse_other_parameters(function, self.needs)
        self.is_async, self.open = _as_context_manager(function)

    def with_needs(self) -> Iterator["Provider"]:
        for each in self.needs.values():
            yield from each.with_needs()
        yield self


def providers_for(
    dependencies: Mapping[str, Dependency], users: tuple[Callable[..., Any], ...] = ()
) -> dict[str, Provider]:
    return {name: Provider(dependency, users) for name, dependency in dependencies.items()}


class Injection:
    """The dependencies of one call, or the lasting ones of one run. `stack` leaves them."""

    def __init__(self, stack: AsyncExitStack, lasting: Values, *, is_async: bool) -> None:
        self._stack = stack
        self._lasting = lasting
        self._is_async = is_async
        self._entered: Values = {}

    async def arguments(self, providers: Mapping[str, Provider]) -> dict[str, Any]:
        return {name: await self._value_of(each) for name, each in providers.items()}

    async def enter_lasting(self, providers: Iterable[Provider]) -> None:
        for provider in providers:
            for each in provider.with_needs():
                if each.is_lasting:
                    await self._value_of(each)

    async def _value_of(self, provider: Provider) -> Any:
        known = self._lasting if provider.is_lasting else self._entered
        if provider.use_cache and provider.function in known:
            return known[provider.function]
        manager = provider.open(**await self.arguments(provider.needs))
        if provider.is_async != self._is_async:
            manager = on_loop(manager) if provider.is_async else off_loop(manager)
        value = await enter(manager, self._stack)
        known.setdefault(provider.function, value)
        return value


def _as_context_manager(function: Callable[..., Any]) -> tuple[bool, Callable[..., Any]]:
    """Whether it is async, and a function of its arguments that makes the manager."""
    inner = function
    while isinstance(inner, partial):
        inner = inner.func
    # A decorator hides what its function is, and an object is what its `__call__` is.
    forms = (inner, inspect.unwrap(inner), type(inner).__call__)
    if any(map(inspect.isasyncgenfunction, forms)):
        return True, lambda **arguments: _managed(function(**arguments), asynccontextmanager)
    if any(map(inspect.isgeneratorfunction, forms)):
        return False, lambda **arguments: _managed(function(**arguments), contextmanager)

    @asynccontextmanager
    async def awaited(**arguments: object) -> AsyncIterator[Any]:
        yield await function(**arguments)

    @contextmanager
    def called(**arguments: object) -> Iterator[Any]:
        yield function(**arguments)

    return (True, awaited) if any(map(is_async, forms)) else (False, called)


def _managed(made: Any, decorator: Callable[..., Any]) -> Any:
    """The generator's function may have `@contextmanager` already."""
    is_generator = inspect.isgenerator(made) or inspect.isasyncgen(made)
    return decorator(lambda: made)() if is_generator else made


def _refuse_other_parameters(function: Callable[..., Any], needs: Mapping[str, Provider]) -> None:
    # FastAPI's Header, Query and the like stand for parts of a request.
    field_type = getattr(sys.modules.get("pydantic.fields"), "FieldInfo", ())
    for name, each in parameters_of(function).items():
        is_variadic = each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        has_no_value = each.default is each.empty or isinstance(each.default, field_type)
        if name not in needs and has_no_value and not is_variadic:
            raise InvalidArgument(
                f"the dependency {_name_of(function)} takes {name!r}, which a worker cannot give; "
                "give that a plain default or a Depends, such as Depends(shardq.current_task)"
            )


def _name_of(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", type(function).__name__)
