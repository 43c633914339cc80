"""Bytes that are no text, wherever a type has them."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated

import pytest
from pydantic import Base64Bytes, BaseModel, ConfigDict, Field
from typing_extensions import TypedDict

import shardq
from shardq._codec import TypedCodec, decode, encode

PDF = b"%PDF-1.7\n%\xe2\xe3\xcf\xd3\n\0"
WRITTEN = {"$base64": "JVBERi0xLjcKJeLjz9MKAA=="}


class Attachment(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True)

    content: Annotated[bytes, Field(max_length=len(PDF), alias="Content")]
    sent: datetime = datetime(2026, 1, 1, tzinfo=UTC)
    stamp: Base64Bytes = b"\xff"


@dataclass(frozen=True, slots=True)
class Mail:
    files: tuple[Attachment, ...]
    notes: dict[str, object]
    logo: bytes | None = None


class Scan(TypedDict):
    page: bytes


class InHex(BaseModel):
    model_config = ConfigDict(ser_json_bytes="hex", val_json_bytes="hex")

    digest: bytes


MAIL = Mail((Attachment(Content=PDF), Attachment(Content=b"text")), dict(WRITTEN), PDF)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (bytes, PDF),
        (str | bytes | None, PDF),
        (dict[int, list[bytes]], {1: [PDF, b"text", b""]}),
        (set[bytes], {PDF, b"text"}),
        (Scan, {"page": PDF}),
        (tuple[InHex, bytes], (InHex(digest=PDF), PDF)),
        (Mail | Attachment, MAIL),
    ],
)
def test_they_arrive_whole(kind, value):
    codec = TypedCodec(kind)
    assert decode(codec.encode(value, "it"), "it", codec.decode) == value


def test_text_is_written_as_released_and_the_rest_as_base64():
    assert json.loads(TypedCodec(list[bytes]).encode([b"caf\xc3\xa9", PDF], "it")) == [
        "café",
        WRITTEN,
    ]


def test_a_model_is_sent_without_a_type_for_its_receiver_and_is_left_as_it_was():
    assert decode(encode(MAIL, "it"), "it", TypedCodec(Mail).decode) == MAIL
    assert MAIL.logo == MAIL.files[0].content == PDF


def test_what_is_not_base64_is_a_decode_error():
    with pytest.raises(shardq.DecodeError):
        decode(b'{"$base64": "%"}', "it", TypedCodec(bytes).decode)


def test_a_function_takes_and_returns_them(worker, start, queue):
    @worker.task(queue)
    def stamp(document: bytes) -> list[bytes]:
        return [document, document[::-1]]

    start(worker)
    assert stamp.enqueue(PDF).result(60) == [PDF, PDF[::-1]]
