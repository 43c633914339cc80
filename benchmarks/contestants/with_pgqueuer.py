"""PgQueuer on asyncpg and uvloop, with its default durable tables."""

import asyncio
from datetime import timedelta

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, AsyncpgPoolDriver, Queries, QueueManager

from benchmarks.contestants.protocol import (
    BATCH,
    BATCHES_AT_ONCE,
    HANDLERS,
    QUEUE,
    TARGET,
    Contestant,
    main,
    trace_header,
)


class WithPgQueuer(Contestant):
    async def connect(self):
        self.pool = await asyncpg.create_pool(TARGET, min_size=1, max_size=10)
        self.queries = Queries(AsyncpgPoolDriver(self.pool))
        self.own_connection = Queries(AsyncpgDriver(await asyncpg.connect(TARGET)))

    async def setup(self):
        await self.queries.install()

    async def enqueue_batches(self, batches):
        async def send(unsent):
            for bodies in unsent:
                await self.queries.enqueue([QUEUE] * len(bodies), bodies, [0] * len(bodies))

        await asyncio.gather(*map(send, [iter(batches)] * BATCHES_AT_ONCE))

    async def enqueue(self, body, delay):
        await self.queries.enqueue(QUEUE, body, execute_after=timedelta(seconds=delay))

    async def enqueue_traced(self, body):
        await self.own_connection.enqueue(QUEUE, body, headers=trace_header())

    async def is_empty(self):
        return not await self.pool.fetchval("SELECT EXISTS (SELECT FROM pgqueuer)")

    def serve(self, tally):
        self.work(tally, batch_size=HANDLERS)

    def work(self, tally, batch_size=BATCH):
        async def serve():
            manager = QueueManager(Queries(AsyncpgDriver(await asyncpg.connect(TARGET))))

            @manager.entrypoint(QUEUE)
            async def handle(job):
                tally.note(job.payload)

            tally.ready()
            # At the default of 30 s, one missed notification would spoil a run.
            await manager.run(batch_size=batch_size, dequeue_timeout=timedelta(seconds=1))

        uvloop.run(serve())


if __name__ == "__main__":
    main(WithPgQueuer())
