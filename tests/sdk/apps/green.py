"""A worker under gevent. Each task of a pair waits for the other, so both must run at once."""

from gevent import monkey

monkey.patch_all()

import os  # noqa: E402
import threading  # noqa: E402

import shardq  # noqa: E402

worker, pair = shardq.Worker(), threading.Barrier(2)


@worker.handler(os.environ["QUEUE"], concurrency=2)
def meet(task):
    pair.wait(30)
    return worker.client.get(task.queue, task.key).state


if __name__ == "__main__":
    worker.run()
