"""A queue's settings as the fields of a form, and back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from google.protobuf.field_mask_pb2 import FieldMask

from shardq.v1.admin_service_pb2 import Queue, UpdateQueueRequest
from shardq_router.http.console import inputs, wording

# For each kind of field: how it is shown, and how it is read.
_KINDS: dict[str, tuple[Callable[[Any], str], Callable[[str, str], object]]] = {
    "span": (wording.exact_span, inputs.span),
    "count": (str, inputs.whole_number),
    "number": (lambda value: str(value).removesuffix(".0"), inputs.number),
    "switch": (lambda value: "yes" if value else "no", lambda text, _: text == "yes"),
    "list": (", ".join, lambda text, _: text.replace(",", " ").split()),
}


@dataclass(frozen=True)
class Setting:
    path: str
    label: str
    kind: str
    hint: str = ""

    @property
    def field(self) -> str:
        """The field of Queue that holds it. An update replaces that field whole."""
        return self.path.partition(".")[0]

    def shown(self, queue: Queue) -> str:
        _, _, inner = self.path.partition(".")
        holder, name = (getattr(queue, self.field), inner) if inner else (queue, self.path)
        if name in {field.name for field, _ in holder.ListFields()}:
            return _KINDS[self.kind][0](getattr(holder, name))
        return "no" if self.kind == "switch" else ""


GROUPS = {
    "Attempts": [
        Setting("max_attempts", "Max attempts (0: for ever)", "count"),
        Setting("min_backoff", "Min backoff", "span"),
        Setting("max_backoff", "Max backoff", "span"),
        Setting("lease", "Lease", "span"),
    ],
    "Limits, over the whole cluster": [
        Setting("rate_limit", "Rate limit, a second", "number", "off"),
        Setting("burst", "Burst", "count", "off"),
        Setting("max_leased", "Max leased", "count", "off"),
        Setting("max_pending", "Max pending", "count", "off"),
        Setting("idle_expiry", "Delete the queue after no consumer for", "span", "off"),
    ],
    "Limits of each tenant": [
        Setting("per_tenant.weight", "Weight", "number", "1"),
        Setting("per_tenant.rate_limit", "Rate limit, a second", "number", "off"),
        Setting("per_tenant.burst", "Burst", "count", "off"),
        Setting("per_tenant.max_leased", "Max leased", "count", "off"),
        Setting("per_tenant.paused", "Paused", "switch"),
    ],
    "Breaker (off when all are empty)": [
        Setting("breaker.failure_ratio", "Failure ratio, 0 to 1", "number"),
        Setting("breaker.min_attempts", "Min attempts", "count"),
        Setting("breaker.window", "Window", "span"),
        Setting("breaker.open_for", "Open for", "span"),
        Setting("breaker.ramp", "Ramp", "span"),
    ],
    "Demotion": [
        Setting("demote_after_attempts", "After attempts (0: off)", "count"),
        Setting("demote_after_lateness", "After lateness", "span", "off"),
        Setting("demoted_share", "Demoted share, 0 to 1", "number"),
    ],
    "Finished tasks": [
        Setting("retention", "Retention", "span"),
        Setting("dead_retention", "Dead retention", "span", "until someone acts"),
        Setting("hold_group_on_dead", "A dead task holds its group", "switch"),
    ],
    "Topics": [Setting("topics", "Patterns, with commas between", "list", "none")],
}
SETTINGS = [setting for group in GROUPS.values() for setting in group]


def values_of(queue: Queue) -> dict[str, str]:
    """Each value twice: as the field to edit, and as the hidden record of what was shown."""
    return {f"{was}{each.path}": each.shown(queue) for each in SETTINGS for was in ("", "was.")}


def changes(name: str, form: Mapping[str, str]) -> UpdateQueueRequest | None:
    """Only what was edited, so that an old page does not undo a colleague's change."""
    typed = {each: form.get(each.path, "").strip() for each in SETTINGS}
    edited = {each.field for each in SETTINGS if typed[each] != form.get(f"was.{each.path}", "")}
    fields: dict[str, Any] = {}
    for setting, text in typed.items():
        if text and setting.field in edited:
            outer, _, inner = setting.path.rpartition(".")
            holder = fields.setdefault(outer, {}) if outer else fields
            holder[inner] = _KINDS[setting.kind][1](text, setting.path)
    if not edited:
        return None
    mask = FieldMask(paths=sorted(edited))
    return UpdateQueueRequest(queue=Queue(name=name, **fields), update_mask=mask)
