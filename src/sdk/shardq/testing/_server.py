"""The `shardq dev` process behind the fixture."""

import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from shardq._client import Client
from shardq.errors import Unavailable

_ANY_PORT = "127.0.0.1:0"
_PATIENCE_SECONDS = 60
# Stops the cluster when its input closes, which it does however the test process ends.
_TETHER = """
import os, subprocess, sys
cluster = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL)
os.close(1)
sys.stdin.read()
cluster.terminate()
cluster.wait()
"""


class Server:
    def __init__(self, new_folder: Callable[[], Path]) -> None:
        self._new_folder = new_folder
        self._process: subprocess.Popen[bytes] | None = None
        self._target = _ANY_PORT

    def start(self) -> str:
        """A restart keeps the address, which module-level clients have already read."""
        if self._process:
            return self._target
        folder = self._new_folder()
        command = [sys.executable, "-m", "shardq_cli", "dev", "--json", "--shards", "1"]
        command += ["--test-clock"]
        command += ["--listen", self._target, "--http", _ANY_PORT, "--data", str(folder / "data")]
        with (folder / "errors").open("wb") as errors:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _TETHER, *command],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                start_new_session=True,
            )
        assert self._process.stdout
        if not (ready := self._process.stdout.readline()):
            self.stop()
            raise Unavailable(f"`shardq dev` did not start: {(folder / 'errors').read_text()}")
        self._target = str(json.loads(ready)["target"])
        return self._target

    def stop(self) -> None:
        if process := self._process:
            self._process = None
            process.communicate(timeout=_PATIENCE_SECONDS)

    def empty(self, client: Client) -> None:
        # Chains cannot be deleted, so the next test gets a new cluster.
        if list(client.list_chains()):
            self.stop()
            return
        for schedule in list(client.list_schedules()):
            client.delete_schedule(schedule.name)
        for queue in list(client.list_queues()):
            client.wait_operation(client.delete_queue(queue.name).id, timeout=_PATIENCE_SECONDS)
