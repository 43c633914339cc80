"""Calls through the SDK, with its errors as messages and exit statuses."""

import math
from datetime import timedelta
from typing import Any

from google.protobuf.message import Message

from shardq import errors
from shardq._cli.exits import Exit, Failure
from shardq.protocol.reasons import Reason
from shardq_cluster.values.typed_times import exact_span

_PATIENCE_SECONDS = 30
# A person who mistyped the address should not sit through the retries that ride out a failover.
_FIRST_CONTACT_SECONDS = 2
_PASSING = (errors.Unavailable, errors.DeadlineExceeded, errors.ResourceExhausted)


class Missing(Failure):
    def __init__(self, message: str) -> None:
        super().__init__(message, Exit.NOT_FOUND)


class TooLarge(Failure):
    """The request was refused for its size, and wrote nothing."""


class NeedsUpgrade(Failure):
    """A node lacks the level that the request needs, so nothing was changed."""


class RouterCalls:
    def __init__(self, target: str | None) -> None:
        from shardq import Client

        self._client = Client(target)
        self._contacted = False

    def ask(self, request: Message) -> Any:
        """Make the RPC that takes this request."""
        try:
            return self._rpc(request, _PATIENCE_SECONDS)
        except errors.Error as error:
            raise _failure(error) from None

    def wait(self, request: Message, timeout: timedelta | None, complaint: str) -> Any:
        """As `ask`, for an RPC that answers when something has finished."""
        try:
            return self._rpc(request, math.inf if timeout is None else timeout.total_seconds())
        except errors.Error as error:
            if timeout is not None and isinstance(error, errors.DeadlineExceeded):
                raise timed_out(complaint, timeout) from None
            raise _failure(error) from None

    def close(self) -> None:
        self._client.close()

    def _rpc(self, request: Message, seconds: float) -> Any:
        if not self._contacted:
            self._make_contact()
        return self._client.rpc(request, timeout=seconds)

    def _make_contact(self) -> None:
        from grpc_health.v1.health_pb2 import HealthCheckRequest

        try:
            self._client.rpc(HealthCheckRequest(), timeout=_FIRST_CONTACT_SECONDS)
        except errors.Unavailable as error:
            raise Failure(
                f"No router answers at {error}\n"
                "Check --target or SHARDQ_TARGET, and SHARDQ_TLS; or start one with `shardq dev`.",
                Exit.UNAVAILABLE,
            ) from None
        except errors.DeadlineExceeded:
            pass  # Slow is not absent.
        self._contacted = True


def timed_out(complaint: str, timeout: timedelta) -> Failure:
    return Failure(f"{complaint} after {exact_span(timeout)}.", Exit.TIMED_OUT)


def _failure(error: errors.Error) -> Failure:
    if isinstance(error, errors.NotFound):
        return Missing(str(error))
    if error.reason in (Reason.REQUEST_TOO_LARGE, Reason.PAYLOAD_TOO_LARGE):
        return TooLarge(str(error))
    if error.reason == Reason.UPGRADE_NEEDED:
        return NeedsUpgrade(str(error))
    advice = "\nSet SHARDQ_TOKEN to a valid token." * isinstance(error, errors.Unauthenticated)
    status = Exit.UNAVAILABLE if isinstance(error, _PASSING) else Exit.FAILED
    return Failure(f"{error}{advice}", status)
