"""CPU-bound tasks on threads and in child processes: `python -m benchmarks.executors`."""

import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from statistics import median

import shardq
from benchmarks.stage import Stage


def compute(rounds: int) -> int:
    return sum(number * number % 7 for number in range(rounds))


def tasks_per_second(target, executor, tasks, rounds, concurrency):
    worker = shardq.Worker(target)
    task = worker.task(f"compute.{executor}", executor=executor, concurrency=concurrency)(compute)
    running = threading.Thread(target=worker.run)
    running.start()
    try:
        task.enqueue(1).result(60)
        began = time.monotonic()
        for handle in [task.enqueue(rounds) for _ in range(tasks)]:
            handle.result(60)
        return tasks / (time.monotonic() - began)
    finally:
        worker.stop()
        running.join()


def without_shardq(pool, tasks, rounds):
    with pool:
        pool.submit(compute, 1).result()
        began = time.monotonic()
        list(pool.map(compute, [rounds] * tasks))
        return tasks / (time.monotonic() - began)


def executors(stage, tasks=8, rounds=5_000_000, concurrency=2, runs=5):
    """The same CPU-bound tasks with each executor in turn, from enqueue to result.

    The standard library's pools show what the machine allows. The servers share the cores, so the
    shorter the tasks, the lower the ratio.
    """
    ratios, ceilings = [], []
    with stage.cluster(shards=1) as cluster:
        for _ in range(runs):
            threads, processes = (
                tasks_per_second(cluster.target, executor, tasks, rounds, concurrency)
                for executor in ("thread", "process")
            )
            bare_threads, bare_processes = (
                without_shardq(pool(concurrency), tasks, rounds)
                for pool in (ThreadPoolExecutor, ProcessPoolExecutor)
            )
            ratios.append(processes / threads)
            ceilings.append(bare_processes / bare_threads)
            print(
                f"tasks a second: {threads:.1f} on threads, {processes:.1f} in processes; "
                f"without shardq {bare_threads:.1f} and {bare_processes:.1f}"
            )
    print(f"processes are {median(ratios):.2f} times as fast (the median of {runs} runs)")
    print(f"without shardq they are {median(ceilings):.2f} times as fast")


if __name__ == "__main__":
    with Stage() as stage:
        executors(stage)
