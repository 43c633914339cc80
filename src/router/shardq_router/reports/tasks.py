"""Listing tasks by filter, and summarizing their errors."""

import time
from heapq import nlargest

from shardq.limits import MAX_ERROR_BYTES
from shardq.v1.admin_service_pb2 import (
    ErrorGroup,
    ListTasksResponse,
    SummarizeErrorsResponse,
    TaskFilter,
)
from shardq.v1.task_pb2 import TaskState
from shardq_cluster.errors import Invalid
from shardq_cluster.link.pages import in_order
from shardq_cluster.link.shard_client import ShardClient
from shardq_cluster.v1.link_pb2 import (
    ListTasks,
    Request,
)
from shardq_cluster.values.error_text import main_line
from shardq_router.reports.paging import ask_some, first_page, read_page_token
from shardq_router.requests import validate

_SUMMARY_SECONDS = 0.3
_SUMMARY_TASKS = 5000


def check_filter(wanted: TaskFilter) -> None:
    if wanted.queue:
        validate.check_queue(wanted.queue, "filter.queue")
    if wanted.state not in TaskState.values():
        raise Invalid(f"filter.state is {wanted.state}, which is not a TaskState")
    validate.check_key(wanted.key_prefix, "filter.key_prefix")
    validate.check_key(wanted.key, "filter.key")
    validate.check_key(wanted.group, "filter.group")
    validate.check_tenant(wanted.tenant, "filter.tenant")
    validate.check_headers(wanted.headers)
    validate.check_size(len(wanted.error_text.encode()), "filter.error_text", MAX_ERROR_BYTES)
    validate.check_time(wanted.start_time, "filter.start_time")
    validate.check_time(wanted.end_time, "filter.end_time")


async def list_tasks(shards: ShardClient, asked: ListTasks) -> ListTasksResponse:
    replies, missing = await ask_some(shards, Request(list_tasks=asked))
    found, reached = in_order([reply.page for reply in replies], lambda page: page.tasks)
    tasks, token = first_page(found, reached, asked.limit)
    return ListTasksResponse(tasks=tasks, next_page_token=token, unreachable_shards=missing)


async def summarize_errors(shards: ShardClient, wanted: TaskFilter) -> SummarizeErrorsResponse:
    summary = SummarizeErrorsResponse(partial=True)
    groups: dict[str, ErrorGroup] = {}
    asked = ListTasks(filter=wanted, limit=1000)
    give_up = time.monotonic() + _SUMMARY_SECONDS
    while summary.partial and summary.sampled < _SUMMARY_TASKS and time.monotonic() < give_up:
        page = await list_tasks(shards, asked)
        for task in page.tasks:
            line = main_line(task.last_error)
            if line not in groups:
                groups[line] = ErrorGroup(error=line, example=task)
            groups[line].count += 1
        summary.sampled += len(page.tasks)
        asked.after = read_page_token(page.next_page_token)
        summary.partial = bool(asked.after or page.unreachable_shards)
        if not asked.after:
            break
    summary.groups.extend(nlargest(100, groups.values(), key=lambda group: group.count))
    return summary
