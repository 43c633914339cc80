"""What faults act on: a replicated Postgres, brokers with standbys, routers and workers, with a
proxy on every link between them."""

import json
import os
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import grpc

from shardq.v1.admin_service_pb2 import GetClusterRequest
from tests.scenarios.chaos import queues
from tests.support import clock, disk, release
from tests.support.cluster import Cluster, Node
from tests.support.paths import ROOT
from tests.support.postgres import ReplicatedPostgres
from tests.support.proxy import Proxy
from tests.support.typescript import built_package


class Worker(Node):
    def __init__(self, log, *arguments):
        super().__init__([], "", log, {"PYTHONPATH": str(ROOT)})
        self.command = [sys.executable, "-m", "tests.scenarios.chaos.worker", *map(str, arguments)]


class TypeScriptProgram(Node):
    """It is given the history's folder, its queues and the routers."""

    def __init__(self, name, folder, history, routers):
        super().__init__([], "", folder / f"{name}-typescript.log", {})
        built_package()
        terms = {
            "folder": str(history),
            "target": ",".join(routers),
            "own": queues.ONLY_FOR["typescript"],
            "plain": queues.PLAIN,
            "grouped": queues.GROUPED,
            "window": queues.WINDOW,
            "lease": queues.LEASE,
        }
        program = Path(__file__).parent / "typescript" / f"{name}.mjs"
        self.command = ["node", str(program), json.dumps(terms)]


class Stage:
    """Has what these `kinds` of fault need. Use it in a `with` block."""

    def __init__(self, folder, recorder, seed, kinds, typescript=False):
        """With `typescript`, a worker and a producer on that SDK take part. They need Node."""
        self._folder, self._seed, self._kinds = folder, seed, kinds
        self.styles = [style for style in queues.ONLY_FOR if typescript or style != "typescript"]
        self.recorder = recorder
        self.dump = folder / "shard.dump"
        # The brokers that served when the round began.
        self.serving = []
        self.clocks = {}
        self._resources = ExitStack()
        # By node: the proxy through which it is reached, and those on its way to Postgres.
        self.fronts = {}
        self.database_links = {}

    def __enter__(self):
        with self._resources as resources:
            if "fill the disk" in self._kinds:
                for name in "primary", "replica":
                    resources.enter_context(disk.own_disk(self._folder / name))
                    # The log must outlast the disk, and be written while that is full.
                    (self._folder / name / "postgres.log").symlink_to(self._folder / f"{name}.log")
            self.postgres = resources.enter_context(ReplicatedPostgres(self._folder))
            self.cluster = Cluster(self._folder, self.postgres.dsn, shards=0, routers=0)
            resources.callback(self.cluster.close)
            self._lay_out()
            self.routers = [self._proxy(router.address).address for router in self.cluster.routers]
            self.workers = list(map(self._worker, self.styles))
            for node in self.nodes:
                resources.callback(node.kill)
            self._start()
            self.cluster.wait_until_ready()
            self._resources = resources.pop_all()
        return self

    def __exit__(self, *_):
        self._resources.close()

    def _worker(self, style):
        if style == "typescript":
            return TypeScriptProgram("worker", self._folder, self.recorder.folder, self.routers)
        arguments = self.recorder.folder, style, f"{self._seed}{style}", *self.routers
        return Worker(self._folder / f"worker-{style}.log", *arguments)

    @contextmanager
    def typescript_producer(self):
        """Meanwhile it is among the workers, so that it is killed and frozen too."""
        if "typescript" not in self.styles:
            yield
            return
        self.recorder.note("typescript")
        producer = TypeScriptProgram("producer", self._folder, self.recorder.folder, self.routers)
        self.workers.append(producer)
        producer.start()
        try:
            yield
        finally:
            self.workers.remove(producer)
            producer.kill()

    def _lay_out(self):
        for _ in range(2):
            self.cluster.add_router()
        for name in "ab":
            self.add_shard(name)

    def _start(self):
        python = sys.executable
        if "upgrade broker" in self._kinds:
            python = release.released_python()
            for node in self.cluster.nodes:
                release.use_release(node)
            for router in self.cluster.routers:
                self.note_version(router)
        for node in self.nodes:
            node.start()
        self.cluster.init(python=python, env={**os.environ, "SHARD_POSTGRES": self.postgres.dsn})

    def note_version(self, router):
        """Call it while the router is stopped."""
        self.recorder.note("version", router=router.address, released=release.is_released(router))

    def restart_refused(self):
        """Starts again the nodes that had good reason to exit, as a platform would."""
        for node in self.nodes:
            if not node.running and self._mend_refusal(node, "".join(node.child.output()[-1:])):
                node.start()

    def _mend_refusal(self, node, last_words):
        if is_outdated := release.is_released(node) and "upgrade shardq" in last_words:
            release.use_current(node)
        return is_outdated

    @property
    def nodes(self):
        return [*self.cluster.nodes, *self.workers]

    def brokers(self, shard=None):
        cluster = self.cluster
        names = [shard] if shard else cluster.shards
        return [node for name in names for node in [cluster.brokers[name], *cluster.standbys[name]]]

    def schema(self, shard):
        return f"shardq_{self.cluster.name}_{shard}"

    def look_for_serving_brokers(self):
        with suppress(grpc.RpcError):
            report = self.cluster.api.admin.GetCluster(GetClusterRequest(), timeout=1)
            fronts = {shard.node for shard in report.shards}
            self.serving = [b for b in self.brokers() if self.fronts[b.address].address in fronts]

    def add_shard(self, name):
        """Returns its nodes, not yet started."""
        cluster = self.cluster
        # Running brokers must see only the finished entry.
        cluster.write_config, write_config = lambda: None, cluster.write_config
        cluster.add_shard(name, standbys=1, dsn="${SHARD_POSTGRES}")
        cluster.write_config = write_config
        nodes = self.brokers(name)
        cluster.shards[name]["nodes"] = [self._proxy(node.address).address for node in nodes]
        for node in nodes:
            self._wire(node, node.address, "SHARD_POSTGRES")
        cluster.write_config()
        return nodes

    def _wire(self, node, name, variable):
        """Gives a broker its own ways to Postgres, and its own clock."""
        servers = [self.postgres.replica, self.postgres.primary]
        links = [self._resources.enter_context(Proxy(f"127.0.0.1:{s.port}")) for s in servers]
        ports = ",".join(link.address.split(":")[1] for link in links)
        node.env = node.env | {variable: f"{self.postgres.dsn} port={ports}"}
        self.database_links[name] = links
        if any("clock" in kind for kind in self._kinds):
            self.clocks[name] = clock.SteppedClock(node.log.with_suffix(".clock"))
            node.env |= self.clocks[name].env
            self._resources.callback(clock.remove_leftovers, node)

    def _proxy(self, address):
        self.fronts[address] = self._resources.enter_context(Proxy(address))
        return self.fronts[address]
