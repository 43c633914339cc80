"""Why an action was not carried out, in the form that its page shows."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from grpc import StatusCode

from shardq_cluster.errors import ApiError, WrongState
from shardq_router.http.console.wording import complaint

_IN_DOUBT = (StatusCode.UNAVAILABLE, StatusCode.DEADLINE_EXCEEDED)


class Unsure(WrongState):
    """The action is allowed, but may not be what was meant. It goes ahead if the form comes back
    with `about` in its field `sure`, so an answer holds only for what was asked."""

    def __init__(self, question: str, about: str) -> None:
        super().__init__(question)
        self.about = about


@dataclass(frozen=True)
class Refusal:
    """Without an `action` nothing was refused."""

    # The form's address.
    action: str = ""
    message: str = ""
    typed: Mapping[str, str] = field(default_factory=dict)
    # The field that is at fault, if one is.
    culprit: str = ""
    # What to say beside that field.
    mistake: str = ""
    # Set for a question. See `Unsure`.
    about: str = ""
    # Mending the form may help, so it is shown open.
    reopens: bool = False
    in_doubt: bool = False

    @staticmethod
    def of(error: ApiError, action: str, typed: Mapping[str, str], *, was_sent: bool) -> "Refusal":
        return Refusal(
            action=action,
            message=complaint(error),
            typed=typed,
            culprit=_culprit(error, typed),
            mistake=complaint(error, beside_field=True),
            about=error.about if isinstance(error, Unsure) else "",
            reopens=isinstance(error, Unsure) or error.code == StatusCode.INVALID_ARGUMENT,
            in_doubt=was_sent and error.code in _IN_DOUBT,
        )


def _culprit(error: ApiError, typed: Mapping[str, str]) -> str:
    """A form may name a field without the API's path to it, or with more of that path."""
    candidates = error.field, error.field.rpartition(".")[2], f"breaker.{error.field}"
    return next((name for name in candidates if name in typed), "")
