"""A task whose worker is elsewhere, perhaps in another language."""

from collections.abc import Mapping
from typing import Any

from shardq._client.functions.signature import Signature, WrongArguments
from shardq._codec import encode
from shardq._codec.json_schema import schema_of
from shardq.errors import InvalidArgument


class PayloadSignature(Signature):
    """Of a function whose one argument is the whole payload."""

    def __init__(self, queue: str, payload_type: Any, result_type: Any) -> None:
        def declared(payload: object) -> None: ...

        declared.__annotations__ = {"payload": payload_type, "return": result_type}
        if payload_type in (None, Any):
            declared.__defaults__ = (None,)
        super().__init__(declared, queue)
        self._queue = queue
        self._payload_type = payload_type

    def encode_arguments(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> bytes:
        codec = self.codec_of("payload")
        assert codec
        try:
            payload = self._whole.bind(*args, **kwargs).arguments.get("payload")
            is_raw = self._payload_type is bytes and isinstance(payload, bytes)
            write = encode if is_raw or self._payload_type is Any else codec.encode
            return write(payload, "the payload")
        except (TypeError, InvalidArgument) as error:
            raise WrongArguments(f"{self._queue}: {error}") from None

    def payload_schema(self) -> dict[str, Any]:
        return schema_of(self._payload_type, "serialization")
