"""The `shardq dev` process behind the fixture."""

import json
import subprocess
import sys
import tomllib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from shardq._client.clients import Client
from shardq.errors import NotFound, Unavailable
from shardq.testing._clock import Clock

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
        self.postgres_dsn = ""

    def start(self) -> str:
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
        started = json.loads(ready)
        self._target = str(started["target"])
        config = tomllib.loads(Path(started["config"]).read_text("utf-8"))
        self.postgres_dsn = config["shards"][0]["postgres"]
        return self._target

    def stop(self) -> None:
        if process := self._process:
            self._process = None
            process.communicate(timeout=_PATIENCE_SECONDS)

    def empty(self, client: Client) -> None:
        for schedule in list(client.list_schedules()):
            client.delete_schedule(schedule.name)
        # Newest first, so that no abort starts a chain that waited for the resource.
        for chain in list(client.list_chains()):
            with suppress(NotFound):
                if chain.state in ("waiting", "running"):
                    client.abort_chain(chain.id, resource=chain.resource)
                client.delete_chain(chain.id, resource=chain.resource)
        # A step or a follow-up that is still on its way would bring its queue back.
        Clock(client).settle()
        for queue in list(client.list_queues()):
            client.wait_operation(client.delete_queue(queue.name).id, timeout=_PATIENCE_SECONDS)
