"""shardq through the Python SDK's client and worker, one handler call for each task."""

from datetime import timedelta

import uvloop

import shardq
from benchmarks.contestants.protocol import (
    BATCH,
    HANDLERS,
    QUEUE,
    TARGET,
    Contestant,
    main,
    random_key,
    trace_header,
)


class WithSdk(Contestant):
    async def connect(self):
        self.client = shardq.AsyncClient(TARGET)
        self.blocking_client = shardq.Client(TARGET)

    async def enqueue_batches(self, batches):
        bodies = (body for batch in batches for body in batch)
        await self.client.enqueue_many(
            shardq.NewTask(QUEUE, body, key=random_key()) for body in bodies
        )

    async def enqueue(self, body, delay):
        when = {"delay": timedelta(seconds=delay)} if delay else {}
        await self.client.enqueue(QUEUE, body, key=random_key(), **when)

    async def enqueue_traced(self, body):
        self.blocking_client.enqueue(QUEUE, body, headers=trace_header())

    async def is_empty(self):
        stats = (await self.client.get_queue(QUEUE)).stats
        return not stats.leased and not stats.due

    def serve(self, tally):
        self._run_worker(tally, concurrency=HANDLERS)

    def work(self, tally):
        self._run_worker(tally, concurrency=BATCH, prefetch=BATCH)

    def _run_worker(self, tally, **options):
        worker = shardq.Worker(TARGET)

        @worker.handler(QUEUE, **options)
        async def handle(task: shardq.Task[bytes]):
            tally.note(task.payload)

        worker.on_start(tally.ready)
        uvloop.run(worker.serve())


if __name__ == "__main__":
    main(WithSdk())
