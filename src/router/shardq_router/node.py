"""A router process, and the order in which it stops."""

import asyncio
import logging
from pathlib import Path

from shardq_cluster.config.watcher import ConfigWatcher
from shardq_cluster.link.shard_client import ShardClient
from shardq_cluster.link.topology import Topology
from shardq_cluster.process.http_server import HttpServer
from shardq_cluster.process.listening import listening_socket
from shardq_cluster.process.tasks import Tasks
from shardq_cluster.security.keyring import Keyring
from shardq_router.access.exposure import check_exposure
from shardq_router.calls.api import Api
from shardq_router.calls.load import Load
from shardq_router.dispatch.dispatcher import Dispatcher
from shardq_router.grpc.listener import listen
from shardq_router.grpc.server import GrpcServer
from shardq_router.http.app import build_app
from shardq_router.metrics import new_reporter
from shardq_router.services.admin import AdminService
from shardq_router.services.chains import ChainService
from shardq_router.services.tasks import TaskService

log = logging.getLogger(__name__)

_DRAIN_SECONDS = 6


async def serve(
    config_path: Path, address: str | None, http_address: str | None, stop: asyncio.Event
) -> None:
    config = ConfigWatcher(config_path)
    address = address or config.current.router.listen
    http_address = http_address or config.current.router.http
    exposed = check_exposure(config, address, http_address)
    async with Tasks() as tasks:
        topology = Topology(config, tasks, router=True)
        shards, load = ShardClient(topology), Load()
        dispatcher = Dispatcher(shards, tasks)
        keyring = Keyring(config, exposed=exposed)
        api = Api(
            [TaskService(shards, dispatcher, load), AdminService(shards), ChainService(shards)],
            load,
            keyring,
        )
        grpc = GrpcServer(api)
        listen(grpc.server, address, config)
        reporter = new_reporter(api, topology)
        app = build_app(
            api, config, lambda: bool(topology.cluster_id) and not stop.is_set(), reporter
        )
        http = HttpServer(app, listening_socket(http_address), config)
        await grpc.set_serving(False)
        await grpc.server.start()
        log.info("Listening on %s, and for HTTP on %s", address, http_address)
        tasks.start("config", config.run())
        tasks.start("push metrics", reporter.push())
        serving_http = tasks.start("http", http.serve_until_stopped())
        becoming_healthy = tasks.start("health", _serve_once_linked(grpc, topology))
        try:
            await tasks.until(stop)
        finally:
            becoming_healthy.cancel()
            await grpc.set_serving(False)
            dispatcher.closing = True
            api.close()
            http.stop()
            await grpc.server.stop(_DRAIN_SECONDS)
            await asyncio.wait([serving_http], timeout=_DRAIN_SECONDS)
            await dispatcher.finish_hand_backs(2)


async def _serve_once_linked(grpc: GrpcServer, topology: Topology) -> None:
    while not topology.cluster_id:
        await topology.changed(1)
    # Links that were opened together answer within moments of each other.
    await asyncio.sleep(0.05)
    await grpc.set_serving(True)
