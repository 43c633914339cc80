"""ListWorkers. Every shard knows of every router's consumers, and of its own leases."""

from shardq.v1.admin_service_pb2 import ListWorkersRequest, ListWorkersResponse, Worker
from shardq_cluster.link.shard_client import ShardClient
from shardq_cluster.v1.link_pb2 import Request
from shardq_router.reports.paging import ask_some, first_page, page_size, read_page_token


async def list_workers(shards: ShardClient, request: ListWorkersRequest) -> ListWorkersResponse:
    after, size = read_page_token(request.page_token), page_size(request.page_size)
    replies, missing = await ask_some(shards, Request(list_workers=request.queue))
    workers: dict[bytes, Worker] = {}
    for worker in [worker for reply in replies for worker in reply.workers]:
        # The empty name needs a place too.
        if (known := workers.setdefault(f"w{worker.name}".encode(), worker)) is not worker:
            known.tasks_held += worker.tasks_held
    found = [(place, workers[place]) for place in sorted(workers) if place > after]
    page, token = first_page(found, b"", size)
    return ListWorkersResponse(workers=page, next_page_token=token, unreachable_shards=missing)
