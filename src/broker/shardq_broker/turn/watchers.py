"""Tells callers what they watch for: hints for queues, ended leases and finished tasks."""

from collections import Counter
from collections.abc import Iterable
from heapq import heappop, heappush

from shardq.limits import MAX_RESPONSE_BYTES
from shardq_broker.core.hints import hint
from shardq_broker.core.queues import QueueState
from shardq_broker.core.rows import NEVER, Row
from shardq_broker.core.shard import Shard
from shardq_broker.core.views import describe
from shardq_broker.turn.caller import Caller
from shardq_cluster.errors import NotFound
from shardq_cluster.format.times import SECOND
from shardq_cluster.v1.link_pb2 import Reply

Waiter = tuple[Caller, int]

_READABLE_FOR = 600 * SECOND


class Watchers:
    def __init__(self, shard: Shard) -> None:
        self._shard = shard
        self.callers: set[Caller] = set()
        self.wanting: dict[str, set[Caller]] = {}
        # Answers for the waiters on a subject that is no task. They go out after the commit.
        self.news: dict[bytes, Reply] = {}
        self._hinted_ready: set[str] = set()
        self._changes_at: dict[str, int] = {}
        self._changes: list[tuple[int, str]] = []
        self._waiters: dict[bytes, set[Waiter]] = {}
        self._waiting_for: dict[Waiter, bytes] = {}

    def want(self, caller: Caller, name: str) -> QueueState:
        queue = self._shard.queue(name, store=False)
        if caller.connected:
            self.wanting.setdefault(name, set()).add(caller)
            queue.wanted = True
            self._shard.work.hints_dirty.add(queue)
        return queue

    def unwant(self, caller: Caller, names: Iterable[str]) -> None:
        for name in names:
            if caller in self.wanting.get(name, ()):
                self.wanting[name].remove(caller)
                if not self.wanting[name]:
                    del self.wanting[name]
                    queue = self._shard.queues[name]
                    queue.wanted = False
                    queue.forget_windows()
                    self._hinted_ready.discard(name)
                    self._changes_at.pop(name, None)
                    self._shard.work.hints_dirty.add(queue)

    def wait(self, waiter: Waiter, identity: bytes, *, is_call: bool) -> None:
        if waiter[0].connected:
            self._waiters.setdefault(identity, set()).add(waiter)
            self._waiting_for[waiter] = identity
            self._shard.awaited.add(identity)
            if is_call:
                self._shard.called.setdefault(identity, set()).add(waiter)

    def stop_waiting(self, waiter: Waiter) -> None:
        if identity := self._waiting_for.pop(waiter, None):
            self._waiters[identity].remove(waiter)
            if (calls := self._shard.called.get(identity)) is not None:
                calls.discard(waiter)
                if not calls:
                    del self._shard.called[identity]
            if not self._waiters[identity]:
                del self._waiters[identity]
                self._shard.awaited.remove(identity)

    def leave(self, caller: Caller) -> None:
        self.callers.discard(caller)
        self.unwant(caller, list(self.wanting))
        for waiter in [waiter for waiter in self._waiting_for if waiter[0] is caller]:
            self.stop_waiting(waiter)

    def redirect_waiters(self, *, everyone: bool) -> None:
        """Make waiters ask again: all of them, or those whose slot is no longer served here."""
        for identity in list(self._waiters):
            if everyone or not self._shard.slots.serves(identity):
                self._answer(identity, Reply(in_doubt=True))

    def count_consumers(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for caller in self.callers:
            for group in caller.consumers.groups:
                counts.update(dict.fromkeys(group.queues, group.calls))
        return counts

    def next_change(self) -> int:
        return self._changes[0][0] if self._changes else NEVER

    def announce(self) -> None:
        """Tell everyone what a turn has changed, once it is committed."""
        shard, work = self._shard, self._shard.work
        while self._changes and self._changes[0][0] <= shard.now:
            instant, name = heappop(self._changes)
            if self._changes_at.get(name) == instant:
                del self._changes_at[name]
                work.hints_dirty.add(shard.queues[name])
        for queue in work.counts_dirty:
            queue.note_depth()
        for queue in work.hints_dirty | work.counts_dirty:
            if queue.wanted:
                self._send_hint(queue)
            else:
                shard.drop_if_unused(queue)
        for hooks in shard.hooks:
            hooks.committed(shard)
        for identity, row in work.awaited.items():
            gone = NotFound("the task was deleted")
            if row and row.size > MAX_RESPONSE_BYTES:
                self._thin_out_waiters(row)
            self._answer(identity, Reply(task=describe(shard, row)) if row else gone.as_reply())
        while self.news:
            self._answer(*self.news.popitem())
        if work.ended_watches:
            for tokens, token in work.ended_watches:
                tokens.append(token)
            for caller in self.callers:
                if caller.ended_tokens:
                    caller.sendable.set()

    def _send_hint(self, queue: QueueState) -> None:
        name = queue.name
        told, changes_at = hint(self._shard, queue)
        if told.ready or name in self._hinted_ready:
            for caller in self.wanting[name]:
                caller.hints[name] = told
                caller.sendable.set()
        (self._hinted_ready.add if told.ready else self._hinted_ready.discard)(name)
        if changes_at < self._changes_at.get(name, NEVER):
            self._changes_at[name] = changes_at
            heappush(self._changes, (changes_at, name))
            if len(self._changes) > 2 * len(self._changes_at) + 1024:
                self._changes = sorted((at, name) for name, at in self._changes_at.items())

    def _thin_out_waiters(self, row: Row) -> None:
        """Each answer is a copy of this large task. If it stays readable, all waiters but one ask
        again, and so get theirs one at a time."""
        stored = self._shard.work.rows.get(row.identity)
        if not stored or stored.id != row.id:
            return
        if self._shard.queues[row.queue].policy.retention_in(row.lane) >= _READABLE_FOR:
            for waiter in list(self._waiters.get(row.identity, ()))[1:]:
                self.stop_waiting(waiter)
                waiter[0].reply(waiter[1], Reply(in_doubt=True))

    def _answer(self, identity: bytes, reply: Reply) -> None:
        for waiter in list(self._waiters.get(identity, ())):
            self.stop_waiting(waiter)
            waiter[0].reply(waiter[1], reply)
