"""The parameters of a function that a worker fills from dependencies, and not from the payload."""

import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, get_args, get_origin

from shardq._model.callables import resolve
from shardq.errors import InvalidArgument


@dataclass(frozen=True)
class Dependency:
    # None stands for the parameter's annotation.
    provider: Any
    use_cache: bool = True
    # Entered once for the worker's run, as FastAPI's `scope="lifespan"` asks.
    is_lasting: bool = False


def Depends(dependency: Callable[..., Any] | None = None, *, use_cache: bool = True) -> Any:
    """As a parameter's default, or in its `Annotated`: the worker gives it what `dependency`
    returns or yields.

    That is a function or a generator, sync or async, and may have dependencies of its own. It is
    entered once for a call, or without `use_cache` once for each parameter that names it.
    """
    if not (dependency is None or callable(dependency)):
        raise InvalidArgument(
            f"Depends got a {type(dependency).__name__}; give it the function, without calling it"
        )
    return Dependency(dependency, use_cache)


def dependencies_of(function: Callable[..., Any]) -> dict[str, Dependency]:
    """By parameter. Call it late, when the names in the annotations exist."""
    found = {}
    for name, parameter in parameters_of(function).items():
        dependency = _as_dependency(parameter.default)
        if dependency and dependency.provider:
            # Its annotation may be a name that only type checkers import.
            found[name] = dependency
            continue
        kind, *notes = _annotation_of(parameter, function)
        if dependency := dependency or next(filter(None, map(_as_dependency, notes[::-1])), None):
            if not dependency.provider and (kind is Any or not callable(kind)):
                raise InvalidArgument(f"Depends() for {name!r} needs a function or a class")
            provider = dependency.provider or kind
            found[name] = Dependency(provider, dependency.use_cache, dependency.is_lasting)
    return found


def parameters_of(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    try:
        return dict(inspect.signature(function).parameters)
    except ValueError:  # Many built-in functions have no signature.
        return {}


def _annotation_of(parameter: inspect.Parameter, function: Callable[..., Any]) -> tuple[Any, ...]:
    """Its type, and the notes of an `Annotated`. Whoever needs the type reports an unusable one."""
    try:
        annotation = resolve(parameter.annotation, function)
    except Exception:
        return (Any,)
    # The `type` statement wraps its value.
    annotation = getattr(annotation, "__value__", annotation)
    return get_args(annotation) if get_origin(annotation) is Annotated else (annotation,)


def _as_dependency(marker: Any) -> Dependency | None:
    if isinstance(marker, Dependency):
        return marker
    # A program that has made one of FastAPI's has imported this.
    fastapi = sys.modules.get("fastapi.params")
    if fastapi and isinstance(marker, fastapi.Depends):
        is_lasting = getattr(marker, "scope", None) == "lifespan"
        return Dependency(marker.dependency, marker.use_cache, is_lasting)
    return None
