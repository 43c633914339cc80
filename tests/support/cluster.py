"""Real brokers and routers, as processes on loopback, that a test can kill, freeze and restart."""

import itertools
import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import threading

import grpc

from shardq_cli.local.child import Child
from tests.support.stubs import Stubs
from tests.support.waiting import eventually


def _own_ports():
    """Below the range that the kernel hands to outgoing connections, so that a port stays free
    while its process is down. A UDP socket claims each block against other test processes."""
    claims = []
    for first in range(10_000, 30_000, 100):
        claims.append(socket.socket(type=socket.SOCK_DGRAM))
        try:
            claims[-1].bind(("127.0.0.1", first))
        except OSError:
            claims.pop().close()
        else:
            yield from range(first, first + 100)


_ports = _own_ports()
_ports_lock = threading.Lock()


def free_address():
    while True:
        with _ports_lock:
            port = next(_ports)
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            continue
        return f"127.0.0.1:{port}"


def shardq(*arguments, python=sys.executable):
    return [python, "-m", "shardq_cli", *map(str, arguments)]


def run_shardq(*arguments, python=sys.executable, **options):
    command = shardq(*arguments, python=python)
    return subprocess.run(command, capture_output=True, text=True, timeout=60, **options)


class Node:
    """One broker or router."""

    def __init__(self, arguments, address, log, env=None):
        self.command = shardq(*arguments, "--listen", address)
        self.address = address
        self.log = log
        self.env = env or {}
        self.child = None
        # Of every start.
        self.pids = []

    @property
    def running(self):
        return self.child is not None and self.child.running

    @property
    def pid(self):
        return self.child.process.pid

    def start(self):
        if not self.running:
            self.kill()
            self.child = Child(self.command, self.log, env={**os.environ, **self.env})
            self.pids.append(self.pid)
        return self

    def kill(self):
        if self.child:
            self.child.stop(signal.SIGKILL)

    def stop(self):
        """SIGTERM. Returns the exit status."""
        self.child.stop(signal.SIGTERM, patience=30)
        return self.child.process.returncode

    def restart(self):
        self.kill()
        self.start()

    def freeze(self):
        self.child.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.child.process.send_signal(signal.SIGCONT)

    def output(self):
        return self.log.read_text() if self.log.exists() else ""

    def memory(self):
        """Resident bytes."""
        return 1024 * int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(self.pid)]))


class Cluster:
    """Shards are named a, b, c and so on. `extra` is more TOML for the file."""

    def __init__(self, folder, dsn, shards=2, routers=1, standbys=0, extra="", env=None):
        self.folder = folder
        self.dsn = dsn
        self.name = f"t{secrets.token_hex(5)}"
        self.config = folder / "cluster.toml"
        self.extra = extra
        self.env = env
        self.shards = {}
        self.brokers = {}
        self.standbys = {}
        self.routers = []
        for name in "abcdefghijklmnop"[:shards]:
            self.add_shard(name, standbys=standbys)
        for _ in range(routers):
            self.add_router()
        self._stubs = {}

    def add_shard(self, name, standbys=0, dsn=None):
        """Put it in the file. Returns its broker, not yet started."""
        arguments = ["broker", "--config", self.config, "--shard", name]
        nodes = [
            Node(arguments, free_address(), self.folder / f"broker-{name}{index}.log", self.env)
            for index in range(1 + standbys)
        ]
        self.brokers[name], *self.standbys[name] = nodes
        addresses = [node.address for node in nodes]
        self.shards[name] = {"nodes": addresses, "postgres": dsn or self.dsn, "weight": 1}
        self.write_config()
        return nodes[0]

    def add_router(self, config=None):
        http = free_address()
        arguments = ["router", "--config", config or self.config, "--http", http]
        log = self.folder / f"router-{len(self.routers)}.log"
        router = Node(arguments, free_address(), log, self.env)
        router.http = http
        self.routers.append(router)
        return router

    def set_weights(self, **weights):
        for name, weight in weights.items():
            self.shards[name]["weight"] = weight
        self.write_config()

    def write_config(self):
        lines = ["[cluster]", f'name = "{self.name}"']
        for name, settings in self.shards.items():
            lines += ["[[shards]]", f'name = "{name}"']
            lines += [f"{setting} = {json.dumps(value)}" for setting, value in settings.items()]
        draft = self.config.with_suffix(".draft")
        draft.write_text("\n".join([*lines, self.extra, ""]))
        draft.rename(self.config)

    @property
    def nodes(self):
        return [*self.brokers.values(), *itertools.chain(*self.standbys.values()), *self.routers]

    @property
    def target(self):
        return ",".join(router.address for router in self.routers)

    @property
    def http(self):
        return f"http://{self.routers[0].http}"

    @property
    def api(self):
        return self.through(0)

    def through(self, router):
        if router not in self._stubs:
            self._stubs[router] = Stubs(self.routers[router].address)
        return self._stubs[router]

    def init(self, **options):
        founded = run_shardq("init", "--config", self.config, **options)
        assert founded.returncode == 0, founded.stderr
        return founded.stdout

    def start(self):
        for node in self.nodes:
            node.start()
        self.init()
        return self.wait_until_ready()

    def wait_until_ready(self, timeout=60):
        """Every running router sees every slot served where the weights want it."""
        for index, router in enumerate(self.routers):
            if router.running:
                eventually(lambda index=index: self._is_ready(index), timeout)
        return self

    def _is_ready(self, router):
        try:
            report = self.through(router).cluster()
        except grpc.RpcError as error:
            raise AssertionError(error) from None
        serving = {shard.name for shard in report.shards if shard.serving}
        expected = {name for name in self.shards if self.brokers[name].running}
        assert report.balanced and serving >= expected, report
        return True

    def leader(self, shard):
        """The node that serves the shard now."""
        nodes = {node.address: node for node in [self.brokers[shard], *self.standbys[shard]]}
        return eventually(lambda: nodes.get(self.api.shard(shard).node))

    def close(self):
        for stubs in self._stubs.values():
            stubs.close()
        for node in self.nodes:
            node.kill()

    def tracebacks(self):
        lines = [line for node in self.nodes for line in node.output().splitlines()]
        return [line for line in lines if "Traceback" in line]
