"""Between a function's arguments and a payload, and between what it returns and a result."""

import inspect
from collections.abc import Callable, Mapping
from functools import cached_property, reduce
from operator import or_
from types import UnionType
from typing import Any, Never, NoReturn, Union, get_args, get_origin

from pydantic_core import to_json

from shardq._client.functions.dependencies import Dependency, dependencies_of
from shardq._codec import Decoder, TypedCodec, decode, decoder_for
from shardq._codec.json_schema import schema_of, schema_of_object
from shardq._model.callables import resolve
from shardq._model.outcomes import Done, Outcome, unusable
from shardq._model.task import Task
from shardq.errors import DecodeError, InvalidArgument


class WrongArguments(InvalidArgument, TypeError):
    """Also a TypeError, as a plain call with these arguments would raise."""


class UnknownArgument(DecodeError):
    """A worker with newer code may know it, so the attempt fails and not the task."""


class Signature:
    """Annotations are resolved at first use, when the types that follow the function exist.

    In a payload `*args` is a list under its own name, and each of `**kwargs` is a member.
    """

    def __init__(self, function: Callable[..., Any], name: str, leading: int = 0) -> None:
        """The first `leading` parameters are not in the payload; `call` is given them."""
        self._function = function
        self._name = name
        self._whole = inspect.signature(function)
        self._parameters = list(self._whole.parameters.values())[leading:]
        self._kwargs = next((it.name for it in self._parameters if it.kind == it.VAR_KEYWORD), "")
        self._has_varargs = any(each.kind == each.VAR_POSITIONAL for each in self._parameters)

    def check(self) -> None:
        _ = self._codecs, self._result_codec

    @cached_property
    def dependencies(self) -> dict[str, Dependency]:
        """They are not in the payload either."""
        # An annotation that cannot be resolved yet may be one, so this must not be cached then.
        found = dependencies_of(self._function)
        for each in self._parameters:
            try:
                if each.name not in found:
                    resolve(each.annotation, self._function)
            except Exception as error:
                raise self._unusable(repr(each.name), error) from None
        return found

    @cached_property
    def _signature(self) -> inspect.Signature:
        """Of what a caller gives."""
        given = [each for each in self._parameters if each.name not in self.dependencies]
        return self._whole.replace(parameters=given)

    @cached_property
    def _named(self) -> dict[str, inspect.Parameter]:
        return {name: it for name, it in self._signature.parameters.items() if name != self._kwargs}

    @cached_property
    def _positional(self) -> list[str]:
        return [name for name, it in self._named.items() if it.kind <= it.POSITIONAL_OR_KEYWORD]

    def payload_schema(self) -> dict[str, Any]:
        codecs = {name: self._codecs[name] for name in self._named}
        required = [name for name, each in self._named.items() if _is_required(each)]
        return schema_of_object(codecs, required, self._codecs.get(self._kwargs))

    def result_schema(self) -> dict[str, Any]:
        return schema_of(self._result_type, "serialization")

    def by_name(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments that were given, unchecked. Those for `*args` are under "*"."""
        given = dict(zip(self._positional, args, strict=False), **kwargs)
        if further := args[len(self._positional) :]:
            given["*"] = further
        return given

    def codec_of(self, name: str) -> TypedCodec | None:
        """For a name from `by_name`. None if the function has no such parameter."""
        if name == "*":
            many = (it for it in self._named.values() if it.kind == it.VAR_POSITIONAL)
            return next((self._codecs[each.name] for each in many), None)
        return self._codec(name) if name in self._named or self._kwargs else None

    def encode_arguments(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> bytes:
        """An argument that is left out takes the default of the worker's code."""
        if kwargs and (supplied := kwargs.keys() & self.dependencies.keys()):
            raise WrongArguments(f"{self._name}(): {min(supplied)!r} is a dependency; leave it out")
        signature = self._signature
        try:
            given = signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise WrongArguments(f"{self._name}(): {error}") from None
        further = given.pop(self._kwargs, {})
        if clash := further.keys() & self._named.keys():
            raise WrongArguments(f"{self._name}(): a keyword cannot be named {min(clash)!r}")
        codecs = [(name, self._codec(name), value) for name, value in (given | further).items()]
        try:
            members = [
                to_json(name) + b":" + codec.encode(value, name) for name, codec, value in codecs
            ]
        except InvalidArgument as error:
            raise WrongArguments(f"{self._name}(): argument {error}") from None
        return b"{" + b",".join(members) + b"}"

    def decode_arguments(self, payload: bytes) -> dict[str, Any]:
        given = decode(payload, "the payload")
        given = {} if given is None else given
        if not isinstance(given, dict):
            raise DecodeError(f"the payload must be a JSON object of {self._name}'s arguments")
        if not self._kwargs and (unknown := given.keys() - self._named.keys()):
            raise UnknownArgument(f"{self._name}() has no argument {min(unknown)[:80]!r}")
        for name, each in self._named.items():
            if name not in given and _is_required(each):
                raise DecodeError(f"the payload lacks {self._name}'s argument {name!r}")
        return {
            name: decode(to_json(value), f"the argument {name[:80]!r}", self._codec(name).decode)
            for name, value in given.items()
        }

    def call(self, arguments: Mapping[str, Any], *leading: object) -> Any:
        args, kwargs = list(leading), dict(arguments)
        for each in self._parameters:
            name = each.name
            if each.kind == each.VAR_POSITIONAL:
                args += kwargs.pop(name, [])
            elif each.kind == each.POSITIONAL_ONLY or (
                each.kind == each.POSITIONAL_OR_KEYWORD and (self._has_varargs or name in kwargs)
            ):
                args.append(kwargs.pop(name, each.default))
            else:
                break
        return self._function(*args, **kwargs)

    def handle(self, task: Task, /, **injected: object) -> object:
        """The handler for a `def`."""
        arguments = task.payload | injected if injected else task.payload
        try:
            return self.encode_result(self.call(arguments))
        except Done as done:
            raise self.encode_result(done) from None  # type: ignore[misc]

    async def handle_async(self, task: Task, /, **injected: object) -> object:
        arguments = task.payload | injected if injected else task.payload
        try:
            return self.encode_result(await self.call(arguments))
        except Done as done:
            raise self.encode_result(done) from None  # type: ignore[misc]

    def encode_result(self, returned: object) -> object:
        """The outcome for what the function returned, held to its return annotation."""
        if isinstance(returned, Done) and returned.result is not None:
            result = self.encode_result(returned.result)
            if isinstance(result, Outcome):
                return result
            return returned.with_result(result)
        is_outcome = isinstance(returned, BaseException) or _is_outcome(returned)
        if is_outcome or not self._result_codec or inspect.iscoroutine(returned):
            return returned
        try:
            data = self._result_codec.encode(returned, "the result")
        except InvalidArgument as error:
            return unusable(f"{self._name}() ran, but {error}; see its return annotation")
        return None if returned is None else data

    @cached_property
    def result_decoder(self) -> Decoder:
        return self._result_codec.decode if self._result_codec else decoder_for(self._result_type)

    def _codec(self, name: str) -> TypedCodec:
        return self._codecs[name if name in self._named else self._kwargs]

    @cached_property
    def _codecs(self) -> dict[str, TypedCodec]:
        codecs = {}
        for name, each in self._signature.parameters.items():
            try:
                kind = resolve(each.annotation, self._function)
                many = each.kind == each.VAR_POSITIONAL
                codecs[name] = TypedCodec(tuple[kind, ...] if many else kind)  # type: ignore[valid-type]
            except Exception as error:
                raise self._unusable(repr(name), error) from None
        return codecs

    @cached_property
    def _result_type(self) -> Any:
        """Outcomes are left out: `Receipt | Retry` gives `Receipt`."""
        kind = resolve(self._whole.return_annotation, self._function)
        members = get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)
        if kind in (Never, NoReturn):
            return Any
        return reduce(or_, [each for each in members if not _is_outcome(each)] or [Any])

    @cached_property
    def _result_codec(self) -> TypedCodec | None:
        try:
            return None if self._result_type in (Any, bytes) else TypedCodec(self._result_type)
        except Exception as error:
            raise self._unusable("its result", error) from None

    def _unusable(self, subject: str, error: Exception) -> InvalidArgument:
        return InvalidArgument(f"{self._name} has an unusable annotation for {subject}: {error}")


def _is_required(parameter: inspect.Parameter) -> bool:
    return parameter.default is parameter.empty and parameter.kind != parameter.VAR_POSITIONAL


def _is_outcome(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, Outcome)
