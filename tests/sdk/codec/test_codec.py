"""A value arrives equal, or is refused at the enqueue."""

import dataclasses
import enum
import json
import math
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from random import Random
from typing import Annotated, Any, Generic, Literal, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from pydantic import (
    AliasChoices,
    AliasPath,
    BaseModel,
    ConfigDict,
    Field,
    Json,
    PlainSerializer,
    PrivateAttr,
    RootModel,
    SecretStr,
    computed_field,
    create_model,
    field_serializer,
    field_validator,
)
from pydantic.alias_generators import to_camel
from pydantic_core import to_json

import shardq
from shardq._codec import TypedCodec, decode, decoder_for, encode

T = TypeVar("T")


def arrived(value, kind=None):
    return decode(encode(value, "it"), "it", decoder_for(kind or type(value)))


class Written(BaseModel):
    amount: int = Field(0, serialization_alias="amountInCents")


class Read(BaseModel):
    amount: int = Field(0, validation_alias="cents")


class Nested(BaseModel):
    amount: int = Field(0, validation_alias=AliasPath("lines", 1, "cents"))


class Embedded(BaseModel):
    lines: Json[list[Written]]


class Computed(BaseModel, extra="forbid", strict=True):
    day: date

    @computed_field
    def year(self) -> int:
        return self.day.year


class Card(BaseModel):
    kind: Literal["card"] = "card"
    amount: int = Field(0, serialization_alias="sum")


class Cash(BaseModel):
    kind: Literal["cash"] = "cash"
    paid: int = Field(0, serialization_alias="sum")


class Payment(BaseModel):
    means: Annotated[Card | Cash, Field(discriminator="kind")]
    refund: "Payment | None" = None


@pytest.mark.parametrize(
    ("value", "as_first_released"),
    [
        (Written(amount=7), b'{"amountInCents":7}'),
        (Read(cents=7), b'{"amount":7}'),
        (Nested(lines=[0, {"cents": 7}]), b'{"amount":7}'),
        (Embedded(lines='[{"amount": 7}]'), b'{"lines":[{"amountInCents":7}]}'),
        (Computed(day=date(2030, 1, 2)), b'{"day":"2030-01-02","year":2030}'),
        (RootModel[list[Read]]([Read(cents=7)]), b'[{"amount":7}]'),
        (
            Payment(means=Cash(paid=7), refund=Payment(means=Card(amount=3))),
            b'{"means":{"kind":"cash","sum":7},'
            b'"refund":{"means":{"kind":"card","sum":3},"refund":null}}',
        ),
    ],
)
def test_a_model_is_written_as_it_always_was_and_arrives_equal(value, as_first_released):
    assert encode(value, "it") == as_first_released
    assert arrived(value) == value


def test_json_that_fits_a_model_as_it_is_keeps_its_meaning():
    assert arrived({"cents": 7, "amount": 1}, Read).amount == 7
    assert arrived({"amount": 7, "amountInCents": 1}, Written).amount == 7
    assert arrived({"lines": '[{"amount": 7}]'}, Embedded).lines == [Written(amount=7)]


class Secret(BaseModel):
    password: SecretStr


class Excluded(BaseModel):
    amount: int = Field(0, exclude=True)


class Doubled(BaseModel):
    amount: int

    @field_validator("amount")
    def double(cls, amount):
        return 2 * amount


class Rounded(BaseModel):
    amount: float

    @field_serializer("amount")
    def rounded(self, amount):
        return round(amount)


class Tipped(Written):
    tip: int


class Loose(BaseModel):
    order: Written | None = None
    note: Any = None
    ratio: float | None = None


class Careless(BaseModel):
    count: int = None
    ratio: float = 0
    password: SecretStr | None = None


@pytest.mark.parametrize(
    ("value", "complaint"),
    [
        (Secret(password="hunter2"), "Secret.password"),
        ({"password": SecretStr("hunter2")}, "SecretStr"),
        ([{"in": Loose(note={SecretStr("hunter2")})}], "SecretStr"),
        ({SecretStr("hunter2"): 1}, "is a secret|SecretStr"),
        (map(SecretStr, ["hunter2"]), "SecretStr"),
        (Careless(password="hunter2"), "Careless.password"),
        (Careless(ratio=math.nan), "Careless.ratio"),
        (Doubled(amount=7), "Doubled.amount"),
        (Loose(order=Tipped(tip=7)), "Loose.order is of type Tipped, and would arrive as Written"),
        (Loose(note={1: "a", "1": "b"}), "two keys of Loose.note"),
        (Loose(ratio=math.inf), "Loose.ratio"),
        ({1: "a", "1": "b"}, "two keys"),
    ],
)
def test_what_would_arrive_changed_is_refused_without_showing_it(value, complaint):
    with pytest.raises(shardq.InvalidArgument, match=complaint) as refusal:
        shardq.NewTask("q", value)
    assert "hunter2" not in str(refusal.value)


class Account(BaseModel):
    password: SecretStr = Field(exclude=True)
    since: Annotated[datetime, PlainSerializer(lambda at: at.date().isoformat())]


@dataclasses.dataclass
class Mistyped:
    id: str
    price: float
    tags: list[str]


@pytest.mark.parametrize(
    ("value", "written", "complaint"),
    [
        (Excluded(amount=7), {}, "it.amount would arrive with another value"),
        (Rounded(amount=7.25), {"amount": 7}, "it.amount would arrive with another value"),
        (Careless(), {"count": None, "ratio": 0, "password": None}, "count"),
        (
            Loose(note={1: (date(2030, 1, 2), Written(amount=7))}),
            {"order": None, "note": {"1": ["2030-01-02", {"amountInCents": 7}]}, "ratio": None},
            "it.note",
        ),
        (
            Account(password="hunter2", since=datetime(2030, 1, 2, 3, tzinfo=UTC)),
            {"since": "2030-01-02"},
            "password",
        ),
        (
            Mistyped(UUID(int=0), Decimal("1.10"), ("a",)),
            {"id": str(UUID(int=0)), "price": "1.10", "tags": ["a"]},
            "it",
        ),
    ],
)
def test_json_that_is_right_as_json_is_refused_only_if_the_receiver_is_known_to_be_typed(
    value, written, complaint
):
    assert json.loads(encode(value, "it")) == written
    with pytest.raises(shardq.InvalidArgument, match=complaint):
        TypedCodec(type(value)).encode(value, "it")


@dataclasses.dataclass(eq=False)
class Envelope(Generic[T]):
    content: T


def test_a_secret_is_refused_in_a_generic_record_too():
    with pytest.raises(shardq.InvalidArgument, match="SecretStr"):
        encode(Envelope(SecretStr("hunter2")), "it")


class Cached(BaseModel):
    at: datetime
    tags: Sequence[str] = ()
    _lock: object = PrivateAttr(default_factory=object)


def test_what_only_looks_unequal_is_sent():
    assert arrived(Envelope(Read(cents=7)), Envelope[Read]).content.amount == 7
    repeated_hour = datetime(2030, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin"))
    assert arrived(Cached(at=repeated_hour)).at == repeated_hour.astimezone(UTC)
    plain = {"on": date(2030, 1, 2), "pair": (1, 2), 3: Decimal("1.10")}
    assert json.loads(encode(plain, "it")) == {"on": "2030-01-02", "pair": [1, 2], "3": "1.10"}


class Colour(enum.Enum):
    RED = "red"
    BLUE = 2


class Shapes:
    """Random types, each with a maker of its values. `lossy` adds types that lose data."""

    def __init__(self, rng, lossy):
        self.rng, self.lossy = rng, lossy

    def any(self, depth):
        if not depth:
            return self.scalar()
        shapes = [self.model, self.model, self.dataclass, self.container, self.union]
        return self.rng.choice(shapes)(depth - 1)

    def scalar(self):
        rng = self.rng
        choices = [
            (int, lambda: rng.choice([0, 7, -(2**70)])),
            (float, lambda: rng.uniform(-1, 1) * 10 ** rng.randint(-30, 30)),
            (str, lambda: rng.choice(["", "7", "NaN", 'é"\0\U0001f600'])),
            (bool, lambda: rng.random() < 0.5),
            (Decimal, lambda: Decimal(rng.getrandbits(80)).scaleb(-2)),
            (UUID, lambda: UUID(int=rng.getrandbits(128))),
            (datetime, lambda: datetime.fromtimestamp(rng.uniform(0, 4e9), UTC)),
            (timedelta, lambda: timedelta(seconds=rng.uniform(-1e6, 1e6))),
            (Colour, lambda: rng.choice(list(Colour))),
        ]
        if self.lossy:
            choices += [
                (SecretStr, lambda: SecretStr("hunter2")),
                (bytes, lambda: rng.randbytes(2)),
                (float | None, lambda: rng.choice([1.5, math.inf])),
                (Any, lambda: rng.choice([1, "a", (1,), {1: 2}, Decimal(1) / 3])),
                (str | UUID, lambda: rng.choice(["a", UUID(int=1)])),
            ]
        return rng.choice(choices)

    def container(self, depth):
        (kind, make), (other, make_other) = self.any(depth), self.any(depth)
        return self.rng.choice(
            [
                (list[kind], lambda: [make() for _ in range(self.rng.randrange(3))]),
                (tuple[kind, ...], lambda: (make(), make())),
                (tuple[kind, other], lambda: (make(), make_other())),
                (dict[int, kind], lambda: {1: make(), -2: make()}),
            ]
        )

    def union(self, depth):
        kind, make = self.model(depth)
        other, make_other = self.model(depth) if self.lossy else (None, lambda: None)
        return kind | other, lambda: self.rng.choice([make, make_other])()

    def dataclass(self, depth):
        fields = {f"field_{n}": self.any(depth) for n in range(self.rng.randint(1, 3))}
        kind = dataclasses.make_dataclass("Record", [(n, k) for n, (k, _) in fields.items()])
        return kind, lambda: kind(*(make() for _, make in fields.values()))

    def model(self, depth):
        rng, fields, makers = self.rng, {}, {}
        for name in [f"field_{n}" for n in range(rng.randint(1, 3))]:
            kind, makers[name] = self.any(rng.randint(0, depth))
            options = [
                {},
                {"alias": f"{name}_alias"},
                {"serialization_alias": f"{name}_out"},
                {"validation_alias": f"{name}_in"},
                {"validation_alias": AliasChoices(f"{name}_a", AliasPath(f"{name}_b", 0))},
                {"validation_alias": AliasPath("shared", name), "serialization_alias": name[-1]},
            ]
            if self.lossy:
                options += [{"exclude": True}, {"serialization_alias": "field_0"}]
            if rng.random() < 0.15:
                kind, makers[name] = Json[list[int]], lambda: [7]
            fields[name] = (kind, Field(None, **rng.choice(options)))

        class Base(BaseModel):
            model_config = ConfigDict(
                extra=rng.choice(["ignore", "forbid", "allow"]),
                alias_generator=rng.choice([None, to_camel]),
            )
            if rng.random() < 0.3:

                @computed_field
                def grand_total(self) -> int:
                    return 7

        kind = create_model("Model", __base__=Base, **fields)
        return kind, lambda: kind().model_copy(update={n: make() for n, make in makers.items()})


@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
@pytest.mark.parametrize("lossy", [False, True])
@pytest.mark.parametrize("seeds", [40, pytest.param(400, marks=pytest.mark.slow)])
def test_random_values_arrive_equal_or_are_refused(lossy, seeds):
    refused = 0
    for seed in range(seeds):
        shapes = Shapes(Random(seed), lossy)
        argument_type, make_argument = shapes.any(2)
        record_type, make_record = shapes.rng.choice([shapes.model, shapes.dataclass])(2)
        for kind, value, write in [
            (argument_type, make_argument(), TypedCodec(argument_type).encode),
            (record_type, make_record(), TypedCodec(record_type).encode if lossy else encode),
        ]:
            try:
                data = write(value, "it")
            except shardq.InvalidArgument as refusal:
                assert lossy, (seed, refusal)
                refused += 1
                continue
            assert decode(data, "it", TypedCodec(kind).decode) == value, seed
            assert write is not encode or data == to_json(value)
    assert 0.2 * seeds < refused < 1.8 * seeds or not lossy


@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
def test_random_payloads_are_written_as_released_and_never_with_a_secret_masked():
    sent = 0
    for seed in range(60):
        shapes = Shapes(Random(seed), lossy=True)
        value = shapes.rng.choice([shapes.model, shapes.dataclass])(2)[1]()
        with suppress(shardq.InvalidArgument):
            data = encode(value, "it")
            assert b"*****" not in data, seed
            if b"$base64" in data:
                # The release refused these.
                with pytest.raises(ValueError, match="utf-8"):
                    to_json(value)
            else:
                assert data == to_json(value), seed
            sent += 1
    assert 10 < sent < 60


Tags = Sequence[str]


def test_a_sequence_is_known_by_its_type_however_it_is_spelt():
    @dataclasses.dataclass
    class Labelled:
        tags: "Tags | None"

    assert TypedCodec(Labelled).encode(Labelled(("a",)), "it") == b'{"tags":["a"]}'


def test_a_serializer_is_known_by_its_type_and_not_by_a_name():
    class Noted(BaseModel):
        password: Annotated[SecretStr, "has no PlainSerializer"]

    class Shouted(BaseModel):
        words: list[Annotated[str, PlainSerializer(str.upper)]]

    with pytest.raises(shardq.InvalidArgument, match=r"Noted\.password"):
        encode(Noted(password="hunter2"), "it")
    assert encode(Shouted(words=["a"]), "it") == b'{"words":["A"]}'
