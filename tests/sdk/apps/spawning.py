"""A handler that starts processes in the way that makes Python run code between fork and exec."""

import os
import subprocess

import shardq

worker = shardq.Worker()


@worker.handler(os.environ["QUEUE"])
def spawn(task):
    runs = [subprocess.run(["true"], preexec_fn=os.setsid) for _ in range(task.payload)]
    return sorted({run.returncode for run in runs})
