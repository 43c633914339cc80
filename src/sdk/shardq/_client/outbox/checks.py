"""What the outbox's SQL functions do to a call, for where those cannot run when it is made."""

import re
from datetime import UTC, datetime, timedelta

from shardq import limits
from shardq._client.outbox.calls import Call, InvalidCall

QUEUE_NAME = re.compile(rf"[A-Za-z0-9_.:-]{{1,{limits.MAX_QUEUE_NAME_LENGTH}}}")
QUEUE_RULE = f"must be 1 to {limits.MAX_QUEUE_NAME_LENGTH} of A-Z a-z 0-9 _ . : -"


def check_and_fix_delays(calls: list[Call]) -> None:
    """Raises for a call that the cluster would refuse as invalid. Each delay becomes a due time."""
    now = datetime.now(UTC)
    for index, call in enumerate(calls):
        if problem := _problem_with(call) or _fix_delay(call, now):
            error = InvalidCall(problem)
            error.index = index
            raise error


def _fix_delay(call: Call, now: datetime) -> str:
    delay = call.pop("delay", None)
    try:
        if delay is not None and delay.ToTimedelta() > timedelta(0):
            call["due_time"] = now + delay.ToTimedelta()
    except OverflowError:
        return "delay ends after the year 9999"
    return ""


def _problem_with(call: Call) -> str:
    action, options = call["action"], call["options"]
    if not QUEUE_NAME.fullmatch(call["queue"]):
        field = "topic" if action == "publish" else "queue"
        return f"{field} is {call['queue'][:40]!r}; {QUEUE_RULE}"
    if not call["key"]:
        return "key is required"
    if abs(priority := options.get("priority", 0)) > (most := limits.MAX_PRIORITY):
        return f"priority is {priority}; the limit is -{most} to {most}"
    if (attempts := options.get("max_attempts", 0)) < 0:
        return f"max_attempts is {attempts}; must be 0 (for ever) or more"
    headers = "".join((name or " ") + value for name, value in options.get("headers", {}).items())
    sizes = (
        ("key", call["key"].encode(), limits.MAX_KEY_BYTES),
        ("group", call["task_group"].encode(), limits.MAX_KEY_BYTES),
        ("data", call["payload"] if action == "signal" else b"", limits.MAX_PAYLOAD_BYTES),
        ("payload", call["payload"], limits.LARGEST_PAYLOAD_BYTES),
        ("tenant", options.get("tenant", "").encode(), limits.MAX_TENANT_BYTES),
        ("name", options.get("name", "").encode(), limits.MAX_STEP_NAME_BYTES),
        ("headers", headers.encode(), limits.MAX_HEADER_BYTES),
    )
    for field, value, most in sizes:
        if len(value) > most:
            return f"{field} is {len(value)} bytes, over the limit of {most}"
    return ""
