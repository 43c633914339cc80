"""Finding tasks."""

from copy import deepcopy
from itertools import takewhile
from operator import attrgetter

from starlette.responses import Response

from shardq.v1.admin_service_pb2 import ListTasksRequest, TaskFilter
from shardq.v1.task_pb2 import Task
from shardq_cluster.errors import ApiError
from shardq_router.http.console import task_filter
from shardq_router.http.console.exact_matches import Exact, find_exact
from shardq_router.http.console.pages.queues import choose_queue, require_queue
from shardq_router.http.console.visit import Visit

_PAGE_SIZE = 50
_LONG_START = 24


async def show(visit: Visit) -> Response:
    if not (visit.sees_every_queue or visit.asked("queue").strip()):
        return await choose_queue(visit, "Tasks")
    tasks: list[Task] = []
    exact: Exact[Task] = Exact()
    next_page, problem = "", None
    try:
        wanted, page = task_filter.read(visit.query), visit.asked("page")
        request = ListTasksRequest(filter=wanted, page_size=_PAGE_SIZE, page_token=page)
        listing = await visit.call(request)
        tasks, next_page = list(listing.tasks), listing.next_page_token
        if wanted.key_prefix:
            exact = await find_exact(visit, _searches_for_key(wanted), attrgetter("tasks"))
            tasks = list({task.id: task for task in [*exact.found, *tasks]}.values())
            tasks.sort(key=lambda task: task.key != wanted.key_prefix)
        if not (tasks or next_page):
            await require_queue(visit, wanted.queue)
    except ApiError as refusal:
        # Keep the form, in which the filter can be put right.
        problem = refusal
    return visit.render(
        "tasks",
        problem,
        tasks=tasks,
        exact=exact,
        shared_starts=_shared_starts([task.key for task in tasks]),
        columns=[
            name for name in ("tenant", "group") if any(getattr(each, name) for each in tasks)
        ],
        next_page=next_page,
        states=task_filter.STATES,
        filter=task_filter.given(visit.query),
    )


def _searches_for_key(wanted: TaskFilter) -> list[ListTasksRequest]:
    """With its group, even an empty one, a key is looked up. Without, the queue is read through."""
    in_any_group = ListTasksRequest(filter=wanted, page_size=_PAGE_SIZE)
    in_any_group.filter.key = wanted.key_prefix
    in_any_group.filter.ClearField("state")
    named = deepcopy(in_any_group)
    named.filter.group = wanted.group
    return [named] if wanted.HasField("group") else [named, in_any_group]


def _shared_starts(keys: list[str]) -> list[int]:
    """For each key, the length of a long prefix that others share. It is shown faintly."""
    alike: dict[str, set[str]] = {}
    for key in keys:
        alike.setdefault(key[:_LONG_START], set()).add(key)
    lengths = {start: _shared_length(same) for start, same in alike.items() if len(same) > 1}
    return [lengths.get(key[:_LONG_START], 0) for key in keys]


def _shared_length(keys: set[str]) -> int:
    return len(list(takewhile(lambda column: len(set(column)) == 1, zip(*keys, strict=False))))
