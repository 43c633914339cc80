"""Listing tasks by filter, and summarizing their errors."""

import time
from heapq import nlargest

from shardq.limits import MAX_ERROR_BYTES
from shardq.v1.admin_service_pb2 import (
    ListTasksResponse,
    SummarizeErrorsRequest,
    SummarizeErrorsResponse,
    TaskFilter,
)
from shardq.v1.task_pb2 import Task, TaskState
from shardq_cluster.link.pages import in_order
from shardq_cluster.link.shard_client import ShardClient
from shardq_cluster.v1.link_pb2 import (
    ListTasks,
    Request,
)
from shardq_cluster.values.error_text import error_kind, main_line
from shardq_router.reports.error_groups import group_errors
from shardq_router.reports.paging import ask_for_pages, first_page, read_page_token
from shardq_router.requests import validate

_SUMMARY_SECONDS = 0.3
_SUMMARY_TASKS = 5000
_SUMMARY_GROUPS = 100


def check_filter(wanted: TaskFilter) -> None:
    if wanted.queue:
        validate.check_queue(wanted.queue, "filter.queue")
    validate.check_enum(wanted.state, "filter.state", TaskState)
    validate.check_key(wanted.key_prefix, "filter.key_prefix")
    validate.check_key(wanted.key, "filter.key")
    validate.check_key(wanted.group, "filter.group")
    validate.check_tenant(wanted.tenant, "filter.tenant")
    validate.check_tenant(wanted.worker, "filter.worker")
    validate.check_headers(wanted.headers)
    for name in ("error_text", "error_line", "error_kind"):
        validate.check_size(len(getattr(wanted, name).encode()), f"filter.{name}", MAX_ERROR_BYTES)
    validate.check_time(wanted.start_time, "filter.start_time")
    validate.check_time(wanted.end_time, "filter.end_time")


async def list_tasks(shards: ShardClient, asked: ListTasks) -> ListTasksResponse:
    pages, missing = await ask_for_pages(shards, Request(list_tasks=asked))
    found, reached = in_order(pages, lambda page: page.tasks)
    tasks, token = first_page(found, reached, asked.limit)
    return ListTasksResponse(tasks=tasks, next_page_token=token, unreachable_shards=missing)


async def summarize_errors(
    shards: ShardClient, request: SummarizeErrorsRequest
) -> SummarizeErrorsResponse:
    summary = SummarizeErrorsResponse()
    sample: list[Task] = []
    missing: set[str] = set()
    name_of = error_kind if request.by_kind else main_line
    asked = ListTasks(filter=request.filter, limit=1000)
    give_up = time.monotonic() + _SUMMARY_SECONDS
    while True:
        page = await list_tasks(shards, asked)
        for task in page.tasks:
            task.ClearField("history")
            # A copy, since a task would keep its whole page in memory.
            sample.append(Task.FromString(task.SerializeToString()))
        summary.sampled += len(page.tasks)
        missing.update(page.unreachable_shards)
        asked.after = read_page_token(page.next_page_token)
        if not asked.after or summary.sampled >= _SUMMARY_TASKS or time.monotonic() > give_up:
            break
    summary.partial = bool(asked.after or missing)
    summary.unreachable_shards.extend(sorted(missing))
    groups = group_errors(sample, name_of, fold_steps=request.fold_steps)
    grouped = sum(group.count for group in groups)
    summary.folded_steps = summary.sampled - grouped
    summary.groups.extend(nlargest(_SUMMARY_GROUPS, groups, key=lambda each: each.count))
    summary.omitted_groups = len(groups) - len(summary.groups)
    summary.omitted_tasks = grouped - sum(group.count for group in summary.groups)
    return summary
