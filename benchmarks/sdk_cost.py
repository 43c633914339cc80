"""The client's CPU for each call, against the released SDK's: `python -m benchmarks.sdk_cost`."""

import os
import statistics
import subprocess
import sys
import tarfile
from contextlib import ExitStack

from benchmarks.sdk_loads import LOADS
from benchmarks.stage import ROOT, Stage

RELEASE = "2207e5d"


def sdk_cost(stage, rounds=7):
    """The client's CPU for calls and batches, taking turns with the released SDK."""
    archive, released = stage.folder / "release.tar", stage.folder / "release"
    subprocess.run(["git", "archive", "-o", archive, f"{RELEASE}:src/sdk"], cwd=ROOT, check=True)
    with tarfile.open(archive) as files:
        files.extractall(released, filter="data")
    with stage.cluster(shards=1) as cluster, ExitStack() as stack:
        sdks = [
            stack.enter_context(_start(source, cluster.target))
            for source in (released, ROOT / "src/sdk")
        ]
        print(f"{'µs of CPU for each task':<28}{'released':>9}{'now':>9}{'ratio':>7}  range")
        for load in LOADS:
            # The first round warms up.
            costs = [_take_turns(sdks, load, turn) for turn in range(1 + rounds)][1:]
            before, now = (statistics.median(each) for each in zip(*costs, strict=True))
            ratios = sorted(ours / theirs for theirs, ours in costs)
            print(
                f"{load:<28}{before:>9.1f}{now:>9.1f}{statistics.median(ratios):>7.2f}"
                f"  {ratios[0]:.2f} to {ratios[-1]:.2f}",
                flush=True,
            )


def _start(source, target):
    environment = {**os.environ, "PYTHONPATH": str(source), "SHARDQ_TARGET": target}
    command = [sys.executable, "-m", "benchmarks.sdk_loads"]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, cwd=ROOT, env=environment, stdin=pipe, stdout=pipe, text=True)


def _take_turns(sdks, load, turn):
    costs = {}
    for sdk in reversed(sdks) if turn % 2 else sdks:
        print(load, file=sdk.stdin, flush=True)
        costs[sdk] = float(sdk.stdout.readline())
    return [costs[sdk] for sdk in sdks]


if __name__ == "__main__":
    with Stage() as stage:
        sdk_cost(stage)
