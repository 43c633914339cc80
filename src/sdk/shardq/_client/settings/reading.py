"""A file of settings, with all its mistakes named at once. The cluster checks the ranges."""

import tomllib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any

from shardq._client.settings.subjects import FIELDS, ON, Subject, Values
from shardq._client.settings.values import payload_from_base64, read_value
from shardq._client.settings.writing import dotted
from shardq.errors import InvalidArgument
from shardq.protocol.fields import is_repeated
from shardq.protocol.settings import is_group
from shardq.v1.admin_service_pb2 import Breaker

_MOST_PROBLEMS_SHOWN = 50

Keys = tuple[str, ...]


def refusal(problems: list[str]) -> InvalidArgument:
    lines = problems[:_MOST_PROBLEMS_SHOWN]
    if more := len(problems) - len(lines):
        lines.append(f"and {more:,} more")
    return InvalidArgument("\n  ".join(["The file has mistakes, so nothing was changed.", *lines]))


class SettingsFile:
    def __init__(self, data: bytes) -> None:
        self.wanted: dict[Subject, Values] = {}
        # The queues whose other tenants' overrides are set elsewhere, such as by the application.
        self.keeps_other_tenants: set[str] = set()
        self.problems: list[str] = []
        try:
            document = tomllib.loads(data.decode("utf-8-sig"))
        except UnicodeDecodeError:
            raise refusal(["it is not UTF-8; save it in that encoding"]) from None
        except tomllib.TOMLDecodeError as error:
            raise refusal([f"it is not TOML: {error}"]) from None
        for name, table in self._tables(("queues",), document.pop("queues", {})):
            self._read_queue(name, table)
        for name, table in self._tables(("schedules",), document.pop("schedules", {})):
            self._read_schedule(name, table)
        for key in document:
            self.problems.append(f"{dotted([key])}: {_unknown(key, ['queues', 'schedules'])}")

    def _read_queue(self, name: str, table: dict[str, Any]) -> None:
        subject = Subject("queues", name)
        tenants, others = table.pop("tenants", {}), table.pop("other_tenants", "reset")
        with self._at(*subject.keys, "other_tenants"):
            if others not in ("keep", "reset"):
                raise ValueError('must be "keep" or "reset"')
        if others == "keep":
            self.keeps_other_tenants.add(name)
        self._read(subject, table)
        for tenant, overrides in self._tables((*subject.keys, "tenants"), tenants):
            self._read(Subject("queues", name, tenant), overrides)

    def _read_schedule(self, name: str, table: dict[str, Any]) -> None:
        subject, encoded = Subject("schedules", name), table.pop("payload_base64", None)
        self._read(subject, table)
        with self._at(*subject.keys):
            if ("cron" in table) == ("every" in table):
                raise ValueError("give either cron or every")
            if "queue" not in table:
                raise ValueError("give the queue that its tasks go to")
            if encoded is not None and "payload" in table:
                raise ValueError("give payload or payload_base64, not both")
        if encoded is not None:
            with self._at(*subject.keys, "payload_base64"):
                self.wanted[subject]["payload"] = payload_from_base64(encoded)

    def _read(self, subject: Subject, table: dict[str, Any]) -> None:
        self.wanted[subject] = self._values(subject.keys, (), FIELDS[subject.kind], table)

    def _values(self, place: Keys, outer: Keys, fields: Any, table: dict[str, Any]) -> Values:
        values: Values = {}
        for key, written in table.items():
            path = ".".join((*outer, key))
            with self._at(*place, *outer, key):
                if not (field := fields.get(key)):
                    is_split = isinstance(written, dict) and not outer
                    raise ValueError(_unknown(key, fields, place[-1] if is_split else ""))
                if not is_group(field) or is_repeated(field):
                    values[path] = read_value(field, written)
                    if field.containing_type is Breaker.DESCRIPTOR and not values[path]:
                        raise ValueError("must be above 0; leave it out for the default")
                    continue
                if field.message_type is Breaker.DESCRIPTOR:
                    values[path] = ON
                inner = field.message_type.fields_by_name
                values |= self._values(place, (*outer, key), inner, _table(written))
        return values

    def _tables(self, place: Keys, written: Any) -> list[tuple[str, dict[str, Any]]]:
        tables = []
        with self._at(*place):
            for name, table in _table(written).items():
                with self._at(*place, name):
                    if not name:
                        raise ValueError("its name is empty")
                    tables.append((name, _table(table)))
        return tables

    @contextmanager
    def _at(self, *keys: str) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            self.problems.append(f"{dotted(keys)}: {error}")


def _table(written: Any) -> dict[str, Any]:
    if isinstance(written, list):
        raise ValueError("must be a table, whose heading has single brackets")
    if not isinstance(written, dict):
        raise ValueError("must be a table, under a heading in brackets or as { name = value }")
    return written


def _unknown(key: str, known: Iterable[str], name_before: str = "") -> str:
    """TOML splits a name such as mail.send at its dot, unless it is in quotes."""
    names = [*known, *(["tenants", "other_tenants"] if "per_tenant" in known else [])]
    close = get_close_matches(key.lower().replace("-", "_"), names, 1, 0.75)
    hints = [f"did you mean {close[0]}?"] if close else []
    if name_before:
        hints.append(f"a name with a dot needs quotes, as in {dotted([f'{name_before}.{key}'])}")
    return "; ".join(["there is no such setting", *(hints or [f"there are {', '.join(names)}"])])
