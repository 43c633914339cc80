"""Why a bulk operation has left tasks as they were, for people."""

from shardq.v1.admin_service_pb2 import Operation
from shardq_cluster.values.words import counted

_CAUSES = {
    "newer": ("task", "that came, or came to match, after it or its count began"),
    "finished": ("task", "that finished before it could be cancelled"),
    "started": ("task", "that a worker had taken meanwhile"),
    "step": ("step", "whose workflow has moved on or ended"),
    "schedule": ("schedule", "of this tenant, changed after it or its count began"),
}


def what_is_left(operation: Operation) -> list[str]:
    return [
        f"{counted(operation.left[cause], noun)} {why}"
        for cause, (noun, why) in _CAUSES.items()
        if cause in operation.left
    ]
