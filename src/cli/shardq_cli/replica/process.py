"""A replica's life. Its router stops first, since the calls in progress need its broker."""

import asyncio
import logging
from contextlib import ExitStack
from functools import partial

from shardq_broker.process.node import Node
from shardq_broker.process.roster import Roster
from shardq_cli.replica.cluster_file import SHARD, ClusterFile
from shardq_cli.replica.joining import join
from shardq_cli.replica.settings import Settings, check_exposure, read_settings, without_password
from shardq_cluster.config.watcher import ConfigWatcher
from shardq_cluster.link.frames import accept
from shardq_cluster.link.memory import Shortcut
from shardq_cluster.link.problem_kinds import OUTAGES
from shardq_cluster.link.topology import Topology
from shardq_cluster.process.listening import listening_socket
from shardq_cluster.process.tasks import BackgroundTasks
from shardq_cluster.telemetry.instruments import Sample
from shardq_cluster.telemetry.reporter import Read, Reporter
from shardq_router.node import Surroundings, run_router

log = logging.getLogger(__name__)

_PRINTED_HEADING = """\
# Routers and brokers that run from this file serve the same data as `shardq serve`, and may run
# beside it. Add their addresses to `nodes`. Whoever has `node_secrets` can do anything.

"""


async def printed_config(options: dict[str, str | None]) -> str:
    settings = read_settings(options)
    secret, roster = await join(settings)
    replicas = [each.address for each in roster.others if each.is_present]
    nodes = list(dict.fromkeys(replicas)) or [roster.address]
    file = ClusterFile(without_password(settings), secret, lambda: nodes, "")
    return _PRINTED_HEADING + file.read_bytes().decode()


async def serve(options: dict[str, str | None], stop: asyncio.Event) -> None:
    settings = read_settings(options)
    check_exposure(settings)
    # Before anything is stored.
    ConfigWatcher(ClusterFile(settings, "x" * 16, lambda: [settings.link], "The settings"))
    with ExitStack() as trial:
        for address in settings.listen, settings.http, settings.link:
            trial.enter_context(listening_socket(address))
    if not (joined := await _join_unless_stopped(settings, stop)):
        return
    secret, roster = joined
    # On a restored copy the broker must ask the original's nodes, and the router must not use them.
    of_router, of_broker = (
        ConfigWatcher(
            ClusterFile(settings, secret, partial(roster.addresses, also_gone=gone), label)
        )
        for gone, label in [(False, "the router's replicas"), (True, "the broker's replicas")]
    )
    try:
        await _run(settings, roster, of_router, of_broker, stop)
    finally:
        await roster.leave()


async def _join_unless_stopped(
    settings: Settings, stop: asyncio.Event
) -> tuple[str, Roster] | None:
    """Joining may wait for a lock without end. What it stores is safe to interrupt."""
    async with BackgroundTasks() as tasks:
        joining = tasks.start("join", join(settings))
        stopping = tasks.start("wait for a stop", stop.wait())
        await asyncio.wait([joining, stopping], return_when=asyncio.FIRST_COMPLETED)
        return joining.result() if joining.done() else None


async def _run(
    settings: Settings,
    roster: Roster,
    of_router: ConfigWatcher,
    of_broker: ConfigWatcher,
    stop: asyncio.Event,
) -> None:
    async with BackgroundTasks() as tasks:
        shortcut = Shortcut(roster.address, tasks)
        topology = Topology(of_broker, tasks, router=False, dial=shortcut.dial)
        node = Node(SHARD, topology, tasks)
        shortcut.serve = node.service.serve_link
        server = await accept(settings.link, of_broker, node.service.serve_link)
        log.info("Other replicas reach this one at %s", roster.address)

        def reload() -> None:
            of_router.reload()
            of_broker.reload()

        def reporter_for(read_router: Read) -> Reporter:
            async def read() -> list[Sample]:
                samples = [*await node.metrics.read(), *await read_router()]
                return list({(each.instrument, each.labels): each for each in samples}.values())

            return Reporter("serve", of_router, read, shard=SHARD)

        surroundings = Surroundings(reporter_for, shortcut.dial, partial(_why_unready, roster))
        stopped = asyncio.Event()
        try:
            tasks.start("node", node.run())
            tasks.start(
                "roster",
                roster.keep_up(
                    lambda: bool(node.metrics.term), lambda: SHARD in topology.leaders, reload
                ),
            )
            routing = run_router(of_router, settings.listen, settings.http, stop, surroundings)
            tasks.start("router", routing).add_done_callback(lambda _: stopped.set())
            await tasks.until(stopped)
            await node.drain()
        finally:
            shortcut.serve = None
            server.close()
            await node.service.close()


def _why_unready(roster: Roster, topology: Topology) -> str:
    if outage := topology.outage_of(SHARD):
        return OUTAGES[outage]
    for other in roster.others:
        if not (other.is_present and other.serving):
            continue
        if other.address == roster.address:
            problem = "has the same address as this one"
        elif (link := topology.links.get(other.address)) and link.refusal:
            return f"the replica that serves, at {other.address}, refuses the link: {link.refusal}"
        else:
            problem = "does not answer there"
        return (
            f"the replica that serves, at {other.address}, {problem}; set each one's SHARDQ_LINK "
            "and SHARDQ_ADVERTISE so that the others reach it"
        )
    return "no replica serves the shard yet"
