"""What a response, or the lack of one, means for its task."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC
from email.utils import parsedate_to_datetime

from shardq._model.outcomes import Done, Fail, Outcome, Retry
from shardq._push.requests import is_plain
from shardq.limits import MAX_PAYLOAD_BYTES

LONGEST_RETRY_AFTER_SECONDS = 24 * 3600
_QUOTED_BYTES = 1024
# More than is quoted, so that a secret which straddles the cut is still recognised.
_ERROR_BODY_BYTES = 8 * _QUOTED_BYTES


@dataclass
class Response:
    """Filled in as it arrives, so that what came before a time-out is kept."""

    status: int | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytearray = field(default_factory=bytearray)
    # Why the exchange ended early.
    problem: str | None = None
    # Of a success, no more is kept than the task's queue allows a result.
    result_limit: int = MAX_PAYLOAD_BYTES

    @property
    def is_success(self) -> bool:
        return self.status is not None and 200 <= self.status < 300

    @property
    def is_too_long(self) -> bool:
        return len(self.body) > (self.result_limit if self.is_success else _ERROR_BODY_BYTES)


def completion(response: Response) -> Done:
    """The work is done, so a body that is too long or broken does not cause another attempt."""
    headers = {"status": str(response.status)}
    for name in ("content-type", "content-encoding"):
        if is_plain(value := response.headers.get(name, "")):
            headers[name] = value
    if response.is_too_long or response.problem:
        headers["truncated"] = "true"
    return Done(response.body[: response.result_limit], headers=headers)


def failure(response: Response, origin: str, secrets: Iterable[bytes], now: float) -> Outcome:
    """The summary comes last, as in a traceback. Logs show only that line, and so no body."""
    if response.status is None:
        error = f"no response from {origin}: {response.problem}"
    else:
        error = f"HTTP {response.status} from {origin}"
        if response.problem:
            error += f", but then {response.problem}"
        elif 300 <= response.status < 400:
            error += "; redirects are not followed"
    if start := _quoted(response.body, secrets):
        error = f"{start}\n{error}"
    if response.status == 410:
        return Fail(error)
    return Retry(error, delay=retry_after(response.headers.get("retry-after", ""), now))


def _quoted(body: bytearray, secrets: Iterable[bytes]) -> str:
    start = body[:_ERROR_BODY_BYTES]
    for secret in secrets:
        start = start.replace(secret, b"*" * len(secret))
    return start[:_QUOTED_BYTES].decode(errors="replace").strip()


def retry_after(text: str, now: float) -> float | None:
    """Seconds, or None for the queue's backoff. A wait of 0 would burn every attempt at once."""
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", text.strip()):
        seconds = float(text)
    else:
        try:
            date = parsedate_to_datetime(text)
            seconds = date.replace(tzinfo=date.tzinfo or UTC).timestamp() - now
        except (ValueError, OverflowError):
            return None
    return min(seconds, LONGEST_RETRY_AFTER_SECONDS) if seconds > 0 else None
