"""What a caller is told of an exception that nobody expected."""

import logging

from grpc import StatusCode

from shardq_cluster.errors import ApiError

log = logging.getLogger(__name__)


def internal_error(call: str, error: Exception) -> ApiError:
    """Logs the traceback. The caller is not shown the exception, which may quote others' data."""
    log.error("%s failed unexpectedly", call, exc_info=error)
    return ApiError(
        StatusCode.INTERNAL,
        "the router failed unexpectedly, and its log says why; a change may have been applied",
    )
