"""Which nodes exist, which of them serve, and who owns each slot, as learned from the links."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Sequence

from shardq.limits import LEVEL, OLDEST_LEVEL
from shardq_cluster.config.watcher import ConfigWatcher
from shardq_cluster.format.identity import SLOT_COUNT
from shardq_cluster.link.connection import Link
from shardq_cluster.link.frames import Dial, dial
from shardq_cluster.link.max_payloads import MaxPayloads
from shardq_cluster.link.problem_kinds import OUTAGES
from shardq_cluster.link.second_leaders import Claim, SecondLeaders
from shardq_cluster.link.witness import Witness
from shardq_cluster.process.tasks import BackgroundTasks, wait_for_event
from shardq_cluster.v1.link_pb2 import ConnectResponse, Hello, Hint, Status


class TopologyListener:
    """Hears from the nodes that serve."""

    def on_leader(self, shard: str) -> None:
        """The shard has another serving node or term, or has just gone or come back."""

    def on_owners(self, slots: set[int]) -> None:
        """These slots have a new epoch."""

    def on_hints(self, shard: str, hints: Sequence[Hint]) -> None: ...

    def on_ended(self, tokens: Sequence[bytes]) -> None: ...


class Topology:
    def __init__(
        self, config: ConfigWatcher, tasks: BackgroundTasks, *, router: bool, dial: Dial = dial
    ) -> None:
        self.config = config
        self.cluster_id = ""
        # What every shard supports. A shard's schema cannot go back, so this never falls.
        self.level = OLDEST_LEVEL
        self.owners = [""] * SLOT_COUNT
        self.links: dict[str, Link] = {}
        # Only shards that can be asked now.
        self.leaders: dict[str, Link] = {}
        # While there are no leaders: when the last one went.
        self.led_at = time.monotonic()
        # Only a router keeps these up to date.
        self.max_payloads = MaxPayloads([])
        self.listeners: list[TopologyListener] = []
        self.second_leaders = SecondLeaders()
        self._witness = Witness(self.links, tasks)
        self._epochs = [0] * SLOT_COUNT
        self._terms: dict[str, tuple[Link, int]] = {}
        self._runs: dict[str, asyncio.Task[None]] = {}
        self._tasks = tasks
        self._router = router
        self._dial = dial
        self._changed = asyncio.Event()
        config.listeners.append(self._link_to_everyone)
        self._link_to_everyone()

    def belong_to(self, cluster_id: str) -> None:
        """A broker believes its own database over whichever peer answered first."""
        if cluster_id != self.cluster_id:
            self.cluster_id = cluster_id
            self.owners, self._epochs = [""] * SLOT_COUNT, [0] * SLOT_COUNT
            for link in list(self.links.values()):
                self._on_change(link)

    def status_of(self, shard: str) -> Status | None:
        return self.leaders[shard].status if shard in self.leaders else None

    def shards_with_slots(self) -> list[str]:
        return sorted(set(self.owners) - {""})

    def outage_of(self, shard: str) -> str:
        """The kind of problem that keeps the shard from serving, if a node of it names one."""
        links = [self.leaders[shard]] if shard in self.leaders else self.links.values()
        statuses = [link.status for link in links if link.status and link.status.shard == shard]
        kinds = {kind for status in statuses for kind in status.problem_kinds}
        return next((kind for kind in OUTAGES if kind in kinds), "")

    def outdated_shards(self) -> set[str]:
        """Those with a node that is not followed, because it is below the cluster's level."""
        statuses = [link.status for link in self.links.values() if link.status]
        return {status.shard for status in statuses if status.shard and status.level < self.level}

    async def changed(self, seconds: float) -> None:
        await wait_for_event(self._changed, seconds)

    def _hello(self) -> Hello:
        name = self.config.current.cluster.name
        return Hello(
            cluster_name=name, cluster_id=self.cluster_id, router=self._router, level=LEVEL
        )

    def _link_to_everyone(self) -> None:
        """Our file may be old, so the nodes in the serving brokers' files count too."""
        wanted = {node for shard in self.config.current.shards for node in shard.nodes}
        for shard in self.leaders:
            if status := self.status_of(shard):
                wanted.update(node for peer in status.peers for node in peer.nodes)
        for address in wanted - self.links.keys():
            link = Link(
                address, self.config, self._dial, self._hello, self._on_change, self._on_frame
            )
            self.links[address] = link
            self._runs[address] = self._tasks.start(f"link to {address}", link.run())
        owning = set(self.owners)
        for address in self.links.keys() - wanted:
            status = self.links[address].status
            needed = status.shard in owning if status else not owning <= self.leaders.keys()
            if not needed:
                del self.links[address]
                self._runs.pop(address).cancel()

    def _on_change(self, link: Link) -> None:
        status = link.status
        if status and status.term and not self.cluster_id:
            self.cluster_id = status.cluster_id
        changed, moved = self._elect(), set()
        # What a node says from a copy of the database is not believed.
        believed = {link, *(self.leaders[shard] for shard in changed & self.leaders.keys())}
        for each in believed:
            if each.status and self._serves(each.status) and each not in self.second_leaders:
                moved |= self._learn_owners(each.status)
        for shard in changed:
            for listener in self.listeners:
                listener.on_leader(shard)
        self._learn_level()
        if self._router:
            serving = filter(None, map(self.status_of, self.leaders))
            self.max_payloads = MaxPayloads([each.max_payloads for each in serving])
        if moved:
            for listener in self.listeners:
                listener.on_owners(moved)
        if status:
            self._link_to_everyone()
        self._witness.review()
        self._changed.set()
        self._changed = asyncio.Event()

    def _serves(self, status: Status) -> bool:
        current = status.level >= self.level
        return status.term > 0 and status.cluster_id == self.cluster_id and current

    def _learn_level(self) -> None:
        if self.level == LEVEL:
            return
        statuses = {name: status for name in self.leaders if (status := self.status_of(name))}
        reached = [status.cluster_level for status in statuses.values()]
        if set(self.owners) <= statuses.keys():
            reached.append(min(status.level for status in statuses.values()))
        self.level = min(max([self.level, *reached]), LEVEL)

    def _learn_owners(self, status: Status) -> set[int]:
        moved = set()
        for slot, epoch in enumerate(status.epochs):
            if epoch > self._epochs[slot]:
                self._epochs[slot], self.owners[slot] = epoch, status.owners[slot]
                moved.add(slot)
        return moved

    def _elect(self) -> set[str]:
        """Follow one node of each shard. Returns the shards for which something changed."""
        claims: dict[str, list[Claim]] = defaultdict(list)
        for link in self.links.values():
            if (status := link.status) and self._serves(status):
                claims[status.shard].append((link, status))
        chosen = filter(None, map(self.second_leaders.choose, claims.values()))
        terms = {status.shard: (link, status.term) for link, status in chosen}
        leaders = {shard: link for shard, (link, _) in terms.items() if not link.stalled}
        changed = {
            shard
            for shard in terms.keys() | self._terms.keys()
            if terms.get(shard) != self._terms.get(shard)
            or leaders.get(shard) is not self.leaders.get(shard)
        }
        if self.leaders:
            self.led_at = time.monotonic()
        before, self._terms, self.leaders = self._terms, terms, leaders
        for shard, (link, _) in before.items():
            if shard in terms and terms[shard][0] is not link:
                link.fail_requests()
        return changed

    def _on_frame(self, link: Link, frame: ConnectResponse) -> None:
        self.second_leaders.heard_from(link)
        if frame.hints and link.status and self.leaders.get(link.status.shard) is link:
            for listener in self.listeners:
                listener.on_hints(link.status.shard, frame.hints)
        for reply in frame.replies:
            link.deliver(reply)
        if frame.ended_tokens:
            for listener in self.listeners:
                listener.on_ended(frame.ended_tokens)
