"""The project's `SHARDQ` setting. Its workers and its outboxes all serve one cluster."""

from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import Any

from django.conf import settings
from django.core import checks
from django.utils.module_loading import import_string

from shardq._client.outbox.django.databases import main_alias
from shardq._model import propagation
from shardq.errors import InvalidArgument

# In the order of the client's arguments.
CLIENT_SETTINGS = ("TARGET", "TOKEN", "TLS", "TLS_CA", "TLS_CERT", "TLS_KEY")
_KNOWN = (*CLIENT_SETTINGS, "DATABASE", "IGNORED_DATABASES", "PROPAGATE")


def setting(name: str) -> Any:
    return getattr(settings, "SHARDQ", {}).get(name)


class Propagated(Mapping[str, ContextVar[Any]]):
    """`PROPAGATE`, read at each use: the client is made before the settings are."""

    def __getitem__(self, header: str) -> ContextVar[Any]:
        return _propagated()[header]

    def __iter__(self) -> Iterator[str]:
        return iter(_propagated())

    def __len__(self) -> int:
        return len(setting("PROPAGATE") or ())


def _propagated() -> propagation.Variables:
    """A variable may be given by its dotted path."""
    given = setting("PROPAGATE") or {}
    if isinstance(given, Mapping):
        given = {
            name: import_string(it) if isinstance(it, str) else it for name, it in given.items()
        }
    return propagation.checked(given, "SHARDQ['PROPAGATE']")


def check_settings(**_: object) -> list[Any]:
    given = getattr(settings, "SHARDQ", {})
    if not isinstance(given, dict):
        return [checks.Error("SHARDQ must be a dict.", id="shardq.E001")]
    problems = [
        checks.Error(f"SHARDQ has no {name!r}.", f"It takes {', '.join(_KNOWN)}.", id="shardq.E001")
        for name in given
        if name not in _KNOWN
    ]
    if "DATABASE" in given and main_alias() not in settings.DATABASES:
        message = f"SHARDQ['DATABASE'] is {main_alias()!r}, which is not in DATABASES."
        problems.append(checks.Error(message, id="shardq.E002"))
    ignored = given.get("IGNORED_DATABASES", ())
    if not isinstance(ignored, list | tuple | set) or not set(ignored) <= set(settings.DATABASES):
        message = f"SHARDQ['IGNORED_DATABASES'] is {ignored!r}; must list aliases in DATABASES."
        problems.append(checks.Error(message, id="shardq.E002"))
    try:
        _propagated()
    except (ImportError, InvalidArgument) as error:
        hint = "SHARDQ['PROPAGATE'] takes ContextVars, or their dotted paths."
        problems.append(checks.Error(f"{error}.", hint, id="shardq.E001"))
    return problems
