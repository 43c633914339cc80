"""The task filter that an address or a form holds."""

from collections.abc import Mapping

from shardq.v1.admin_service_pb2 import TaskFilter
from shardq.v1.task_pb2 import TaskState
from shardq_router.http.console import inputs, wording

STATES = ("pending", "leased", "parked", "done", "dead", "cancelled")
_TEXTS = {
    "queue": "queue",
    "key": "key_prefix",
    "group": "group",
    "tenant": "tenant",
    "error": "error_text",
    "kind": "error_kind",
}
PARAMETERS = (*_TEXTS, "state", "step", "header", "from", "before")


def given(query: Mapping[str, str]) -> dict[str, str]:
    return {name: typed for name in PARAMETERS if (typed := query.get(name, "").strip())}


def read(query: Mapping[str, str]) -> TaskFilter:
    typed, wanted = given(query), TaskFilter()
    for name in typed.keys() & _TEXTS.keys():
        setattr(wanted, _TEXTS[name], inputs.name(typed[name]))
    if "state" in typed:
        state = inputs.choice(typed["state"], "state", STATES)
        wanted.state = TaskState.Value(f"TASK_STATE_{state.upper()}")
    if "step" in typed:
        wanted.is_step = inputs.choice(typed["step"], "step", ("yes", "no")) == "yes"
    if "header" in typed:
        wanted.headers.update([inputs.header(typed["header"], "header")])
    for bound, time in [("from", wanted.start_time), ("before", wanted.end_time)]:
        if bound in typed:
            time.FromDatetime(inputs.instant(typed[bound], bound, past=True))
    return wanted


def conditions(wanted: TaskFilter) -> list[tuple[str, str]]:
    """The filter in words: every part of it, since people confirm what they read here."""
    texts = {
        "key": "key",
        "key_prefix": "key starts with",
        "group": "group",
        "tenant": "tenant",
        "worker": "worker",
        "error_text": "error contains",
        "error_line": "error is",
        "error_kind": "kind of error",
    }
    chosen = {field.name: value for field, value in wanted.ListFields()}
    found = [("queue", wanted.queue or "(every queue)")]
    found.append(("state", wording.enum_word(wanted, "state") if wanted.state else "(any)"))
    for name, label in texts.items():
        if name in chosen:
            found.append((label, inputs.as_typed(chosen[name]) if chosen[name] else "(none)"))
    if "is_step" in chosen:
        found.append(("steps of workflows", "only those" if wanted.is_step else "left out"))
    found += [("header", f"{name}={value}") for name, value in sorted(wanted.headers.items())]
    for name, label in [("start_time", "from"), ("end_time", "before")]:
        if name in chosen:
            found.append((label, wording.utc(chosen[name])))
    return found
