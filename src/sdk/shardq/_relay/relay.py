"""A relay: it stands by until it has the lease, forwards, and outlasts any failure."""

import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from queue import Empty, SimpleQueue
from typing import Any

from shardq._client.clients import Client, twin_of
from shardq._client.consuming import default_worker_name
from shardq._consumer import readiness
from shardq._relay.health import RelayHealth
from shardq._relay.log import log, warn_now_and_then
from shardq._relay.sending import trouble_with
from shardq._relay.storage import Storage, TermEnded
from shardq._relay.store import Connect, Store
from shardq._relay.term import POLL_SECONDS, Term

LEASE_SECONDS = 5.0
_RENEWAL_SECONDS = 1.0
_RECONNECT_SECONDS = 0.5
_SECONDS_BETWEEN_LOOKS = 15.0
# A relay whose steps fail so often in a row lets its lease run out, for another to try.
_MOST_FAILED_STEPS = 3
# Longer than a router waits for a shard, so that a stop causes no repeat.
_STOP_SECONDS = 7.0
# Autovacuum comes once a minute, by when a busy relay has left 300,000 dead rows to read past.
_ROWS_BETWEEN_VACUUMS = 20_000
_MOST_VACUUM_SHARE = 0.05


class NoOutbox(Exception):
    """Raised on connecting to a database that need not have one. The relay looks again later."""


class Relay:
    def __init__(
        self, connect: Connect, client: Client, store_for: Callable[[Any], Storage] = Store
    ) -> None:
        self._connect = connect
        self._store_for = store_for
        # Calls by what became of them.
        self.totals = Counter(dict.fromkeys(("forwarded", "dropped", "held", "refused"), 0))
        self._client = twin_of(client)
        self._health = RelayHealth(self._client.caller)
        self._name = f"{default_worker_name()}/{os.urandom(3).hex()}"
        self._term: Term | None = None
        self._failed_steps = 0
        self._no_lease_before = 0.0
        self._stopping = False
        # Unlike an Event, this is safe in a signal handler.
        self._wakes: SimpleQueue[None] = SimpleQueue()
        self._thread: threading.Thread | None = None
        self._vacuumed_at_total = 0
        self._no_vacuum_before = 0.0

    @property
    def is_leading(self) -> bool:
        term = self._term
        return bool(term and time.monotonic() < term.leads_until)

    @contextmanager
    def open_store(self) -> Iterator[Storage]:
        """On a new connection."""
        with self._connect() as connection, closing(self._store_for(connection)) as store:
            yield store

    def run(self) -> None:
        """Until `stop`."""
        with _reporting_metrics(self), readiness.reporting("relay", self._why_unready):
            while not self._stopping:
                try:
                    with self.open_store() as store:
                        self._serve(store)
                except NoOutbox:
                    self._health.note_no_outbox()
                    self._end_term()
                    self._wait(_SECONDS_BETWEEN_LOOKS)
                except Exception as error:
                    self._health.note_database_error(error)
                    warn_now_and_then("the outbox is not relayed: %s", str(error) or repr(error))
                    time.sleep(_RECONNECT_SECONDS)
            self._end_term()
            self._client.close()

    def stop(self) -> None:
        """Returns at once. Any thread or signal handler may call it."""
        self._stopping = True
        self._wake()

    def start(self, on_crash: Callable[[BaseException], None]) -> None:
        """Runs it on a thread, until `close`. That thread calls `on_crash` if `run` raises."""

        def guarded() -> None:
            try:
                self.run()
            except BaseException as error:
                on_crash(error)

        self._thread = threading.Thread(target=guarded, name="shardq: relay", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self.stop()
        if self._thread:
            self._thread.join(_STOP_SECONDS + 2)

    def _why_unready(self) -> list[str]:
        return ["it is stopping"] if self._stopping else self._health.why_unready()

    def _serve(self, store: Storage) -> None:
        renew_at = 0.0
        if self._term:
            self._term.find_held(store)
        while not self._stopping:
            if time.monotonic() >= renew_at:
                renew_at = time.monotonic() + _RENEWAL_SECONDS
                self._renew(store)
            try:
                step_at = self._step(self._term, store) if self._term else renew_at
            except TermEnded:
                renew_at = 0
                continue
            # One that has given up its lease for its failures asks nothing for a while.
            if time.monotonic() >= self._no_lease_before:
                self._health.note_database_answer()
            self._vacuum_if_due()
            self._wait(min(step_at, renew_at) - time.monotonic())
        self._hand_over(store)

    def _step(self, term: Term, store: Storage) -> float:
        try:
            step_at = term.step(store)
        except TermEnded:
            raise
        except Exception:
            self._failed_steps += 1
            if self._failed_steps >= _MOST_FAILED_STEPS:
                self._end_term()
                self._no_lease_before = time.monotonic() + LEASE_SECONDS + _RENEWAL_SECONDS
            raise
        self._failed_steps = 0
        return step_at

    def _renew(self, store: Storage) -> None:
        if time.monotonic() < self._no_lease_before:
            return
        term = self._term
        trouble = term.trouble if term and term.is_idle else ""
        if term and trouble:
            # Beforehand, since a statement that fails may yet have been committed.
            term.is_offered = True
        displace = not term and store.is_lease_offered() and not trouble_with(self._client.caller)
        asked_at = time.monotonic()
        number = store.take_lease(self._name, LEASE_SECONDS, trouble=trouble, displace=displace)
        if self._term and self._term.number != number:
            log.warning("another relay has taken over the outbox")
            self._end_term()
        if number is not None:
            if not self._term:
                self._term = Term(number, self._client, store, self.totals, self._wake)
                log.info("relaying the outbox, as %s", self._name)
            self._term.leads_until = asked_at + LEASE_SECONDS
            self._term.is_offered = bool(trouble)

    def _hand_over(self, store: Storage) -> None:
        give_up_at = time.monotonic() + _STOP_SECONDS
        with suppress(TermEnded):
            while self._term and not self._term.finish(store) and time.monotonic() < give_up_at:
                self._wait(POLL_SECONDS)
                if self._term.leads_until - time.monotonic() < LEASE_SECONDS - _RENEWAL_SECONDS:
                    self._renew(store)
        self._end_term()
        store.give_up_lease(self._name)

    def _end_term(self) -> None:
        term, self._term, self._failed_steps = self._term, None, 0
        if term:
            term.close()

    def _wake(self) -> None:
        self._wakes.put(None)

    def _wait(self, seconds: float) -> None:
        with suppress(Empty):
            self._wakes.get(timeout=max(seconds, 0))
            while True:
                self._wakes.get_nowait()

    def _vacuum_if_due(self) -> None:
        total = self.totals.total()
        is_due = total - self._vacuumed_at_total >= _ROWS_BETWEEN_VACUUMS
        if is_due and time.monotonic() > self._no_vacuum_before:
            self._vacuumed_at_total, self._no_vacuum_before = total, float("inf")
            threading.Thread(target=self._vacuum, name="shardq: vacuum", daemon=True).start()

    def _vacuum(self) -> None:
        began = time.monotonic()
        try:
            with self.open_store() as store:
                store.vacuum()
        except Exception as error:
            warn_now_and_then("the outbox was not vacuumed: %s", error)
        self._no_vacuum_before = began + (time.monotonic() - began) / _MOST_VACUUM_SHARE


def _reporting_metrics(relay: Relay) -> AbstractContextManager[None]:
    """OpenTelemetry is optional."""
    try:
        from shardq._relay.metrics import watching
    except ModuleNotFoundError:
        return nullcontext()
    return watching(relay)
