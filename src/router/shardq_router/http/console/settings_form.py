"""A queue's settings, or a tenant's limits, as the fields of a form, and back."""

from collections.abc import Callable, Mapping, MutableMapping
from dataclasses import dataclass
from datetime import timedelta
from functools import reduce
from itertools import accumulate
from typing import Any, Generic, Literal, TypeVar

from google.protobuf.duration_pb2 import Duration
from google.protobuf.field_mask_pb2 import FieldMask
from google.protobuf.message import Message

from shardq.protocol.settings import OFF, is_off, parse_duration_setting
from shardq.protocol.sizes import exact_size
from shardq.v1.admin_service_pb2 import Breaker, Queue, TenantLimits
from shardq_cluster.errors import Invalid, InvalidField, quoted
from shardq_cluster.values.queue_settings import with_defaults
from shardq_router.http.console import inputs, wording

M = TypeVar("M", bound=Message)

_LARGEST_COUNT = 2**31 - 1
_ANSWERS = {"no": False, "yes": True}
# For the kinds that are picked from a list. The first is shown for a field that is not set.
_CHOICES = {"switch": (*_ANSWERS,), "override": ("by default", *_ANSWERS)}


def _span(text: str, path: str) -> timedelta | None:
    try:
        return parse_duration_setting(path.rpartition(".")[2], text)
    except ValueError as mistake:
        raise Invalid(str(mistake), path).within(path) from None


def _count(text: str, path: str) -> int:
    """Its refusal names no least value, since some fields refuse 0."""
    try:
        return inputs.whole_number(text, path, _LARGEST_COUNT)
    except InvalidField:
        rule = f"write a whole number such as 10, up to {_LARGEST_COUNT:,}"
        raise InvalidField(path, f"is {quoted(text)}; {rule}") from None


# For each kind of field: how it is shown, and how it is read.
_KINDS: dict[str, tuple[Callable[[Any], str], Callable[[str, str], object]]] = {
    "span": (wording.exact_span, _span),
    "count": (str, _count),
    "size": (exact_size, inputs.size),
    "number": (lambda value: str(value).removesuffix(".0"), inputs.number),
    "switch": (lambda value: "yes" if value else "no", lambda text, _: text == "yes"),
    "override": (lambda value: "yes" if value else "no", lambda text, _: _ANSWERS.get(text)),
    "name": (str, lambda text, _: None if is_off(text) else text),
    "list": (", ".join, lambda text, _: text.replace(",", " ").split()),
}
_INSTEAD_OF_ZERO = {
    "off": f"0 would switch it off, not set it to zero; write “{OFF}” if you mean that",
    "default": "it must be above 0; empty all five fields to switch the breaker off",
}


@dataclass(frozen=True)
class Setting:
    path: str
    label: str
    kind: str
    hint: str = ""
    # What the API takes 0 for, if not for zero. The form then refuses a typed 0.
    zero: Literal["", "off", "default"] = ""

    @property
    def field(self) -> str:
        return self.fields[0]

    @property
    def fields(self) -> list[str]:
        """The paths of the messages that it is in, from the outermost, and then its own."""
        return list(accumulate(self.path.split("."), "{}.{}".format))

    @property
    def choices(self) -> tuple[str, ...]:
        return _CHOICES.get(self.kind, ())

    def shown(self, message: Message) -> str:
        *outer, name = self.path.split(".")
        holder = reduce(getattr, outer, message)
        if name not in {field.name for field, _ in holder.ListFields()}:
            return self.choices[0] if self.choices else ""
        value = getattr(holder, name)
        is_zero = not (value.ToTimedelta() if isinstance(value, Duration) else value)
        return OFF if is_zero and self.zero == "off" else _KINDS[self.kind][0](value)

    def read(self, text: str) -> object:
        read = _KINDS[self.kind][1]
        if self.zero == "off" and is_off(text):
            return read("0", self.path)
        value = read(text, self.path)
        if self.zero and not value:
            raise Invalid(_INSTEAD_OF_ZERO[self.zero], self.path).within(self.path)
        return value


@dataclass(frozen=True)
class SettingsForm(Generic[M]):
    message_type: type[M]
    groups: Mapping[str, list[Setting]]

    @property
    def settings(self) -> list[Setting]:
        return [setting for group in self.groups.values() for setting in group]

    def values_of(self, message: M) -> dict[str, str]:
        return {each.path: each.shown(message) for each in self.settings}

    def changes(self, form: MutableMapping[str, str], stored: M) -> tuple[M, FieldMask]:
        """Only what was edited, so that an old page does not undo a colleague's change.

        Beside each field the form has `was.<path>`, the value that it was shown with.
        """
        typed = {each: form.get(each.path, "").strip() for each in self.settings}
        edited = [each for each, text in typed.items() if text != form.get(f"was.{each.path}", "")]
        fields: dict[str, Any] = {}
        for setting in edited:
            if typed[setting]:
                *outer, name = setting.path.split(".")
                holder = reduce(lambda each, part: each.setdefault(part, {}), outer, fields)
                holder[name] = setting.read(typed[setting])
        wanted = self.message_type(**fields)
        for setting in edited:
            _refuse_overwriting(setting, form, stored, wanted)
        # A group that is wholly empty goes as a whole, which is what switches the breaker off.
        filled = {path for each, text in typed.items() if text for path in each.fields}
        paths = {next((it for it in each.fields if it not in filled), each.path) for each in edited}
        mask = FieldMask(paths=sorted(paths))
        if isinstance(wanted, Queue) and isinstance(stored, Queue):
            _keep_other_backoff(wanted, mask, stored)
        return wanted, mask


def _keep_other_backoff(wanted: Queue, mask: FieldMask, stored: Queue) -> None:
    """A backoff that nobody chose gives way to the other. But the form shows it as a value, so it
    must stay as shown, or have the change refused."""
    edited = {"min_backoff", "max_backoff"}.intersection(mask.paths)
    if len(edited) == 1:
        [other] = {"min_backoff", "max_backoff"} - edited
        if getattr(with_defaults(wanted), other) != getattr(stored, other):
            getattr(wanted, other).CopyFrom(getattr(stored, other))
            mask.paths.append(other)


def _refuse_overwriting(
    setting: Setting, form: MutableMapping[str, str], stored: Message, wanted: Message
) -> None:
    was, now = f"was.{setting.path}", setting.shown(stored)
    if now not in (form.get(was, ""), setting.shown(wanted)):
        # The form comes back with this, so saving it again goes through.
        form[was] = now
        raise InvalidField(
            setting.path,
            f"has become {now or 'empty'} since this page was loaded; save again to replace that",
        )


def _limit(path: str, label: str, kind: str) -> Setting:
    return Setting(path, label, kind, OFF, zero="off")


def _tenant_limits(prefix: str) -> list[Setting]:
    return [
        Setting(f"{prefix}weight", "Weight", "number", "1"),
        _limit(f"{prefix}rate_limit", "Rate limit, a second", "number"),
        Setting(f"{prefix}burst", "Burst above the rate limit", "count", "0"),
        _limit(f"{prefix}max_leased", "Max leased", "count"),
    ]


def _breaker(prefix: str) -> list[Setting]:
    defaults = with_defaults(Queue(breaker=Breaker())).breaker

    def option(name: str, label: str, kind: str) -> Setting:
        hint = f"{_KINDS[kind][0](getattr(defaults, name))} when on"
        return Setting(f"{prefix}.{name}", label, kind, hint, zero="default")

    return [
        option("failure_ratio", "Failure ratio, up to 1", "number"),
        option("min_attempts", "Min attempts", "count"),
        option("window", "Window", "span"),
        option("open_for", "Open for", "span"),
        option("ramp", "Ramp", "span"),
    ]


TENANT = SettingsForm(TenantLimits, {"": _tenant_limits(""), "Breaker": _breaker("breaker")})
QUEUE = SettingsForm(
    Queue,
    {
        "Attempts": [
            Setting("max_attempts", "Max attempts (0: for ever)", "count"),
            Setting("min_backoff", "Min backoff", "span"),
            Setting("max_backoff", "Max backoff", "span"),
            Setting("lease", "Lease", "span"),
        ],
        "Limits, over the whole cluster": [
            _limit("rate_limit", "Rate limit, a second", "number"),
            Setting("burst", "Burst above the rate limit", "count", "0"),
            _limit("max_leased", "Max leased", "count"),
            _limit("max_pending", "Max pending", "count"),
            Setting("max_payload", "Max payload or result, up to 16 MiB", "size"),
            _limit("idle_expiry", "Delete the queue if unconsumed for", "span"),
        ],
        "Limits of each tenant": [
            *_tenant_limits("per_tenant."),
            Setting("per_tenant.paused", "Paused", "switch"),
        ],
        "Breaker (off when all are empty)": _breaker("breaker"),
        "Breaker of each tenant (off when all are empty)": _breaker("per_tenant.breaker"),
        "Demotion": [
            Setting("demote_after_attempts", "After attempts (0: off)", "count"),
            _limit("demote_after_lateness", "After lateness", "span"),
            Setting("demoted_share", "Demoted share, 0 to 1", "number"),
        ],
        "Finished tasks": [
            Setting("retention", "Retention", "span"),
            Setting("dead_retention", "Dead retention", "span", "off: until someone acts"),
            Setting("on_dead", "Queue for notices of deaths", "name", "none"),
            Setting("hold_group_on_dead", "A dead task holds its group", "override"),
        ],
        "Topics": [Setting("topics", "Patterns, with commas between", "list", "none")],
    },
)
