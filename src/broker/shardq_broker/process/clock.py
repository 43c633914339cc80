"""The machine's clocks, and what other brokers say the time is."""

import asyncio
import time

from shardq_broker.core.clock import Clock
from shardq_cluster.format.times import wall_clock
from shardq_cluster.link.topology import Topology

_FIRST_CONTACT_SECONDS = 1.0
_POLL_SECONDS = 0.01


def system_clock(topology: Topology) -> Clock:
    def peers() -> list[int]:
        return [told for link in topology.links.values() if (told := link.peer_time())]

    return Clock(wall_clock, time.monotonic, peers)


async def hear_from_peers(topology: Topology) -> None:
    """A node that has just started may win its lock before its links are up."""
    give_up = time.monotonic() + _FIRST_CONTACT_SECONDS
    while time.monotonic() < give_up and not all(link.tried for link in topology.links.values()):
        await asyncio.sleep(_POLL_SECONDS)
