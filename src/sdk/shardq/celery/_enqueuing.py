"""Stores each message in its queue exactly once, through any shard that is up.

A try that gets no answer may have stored the message, so a second copy under another key could run
it twice. The sender stores a *stand-in* on another shard instead. That is never run: the worker
that receives it repeats the first try, once the first shard is back.
"""

from contextlib import suppress

from celery._state import get_current_worker_task

import shardq
from shardq.celery._envelope import Envelope
from shardq.celery._hedging import OUT_OF_REACH
from shardq.celery._shards import Shards
from shardq.limits import MAX_KEY_BYTES, MAX_PAYLOAD_BYTES

TENANT_HEADER = "shardq_tenant"
# Of the shardq task. It holds the key of the first try.
STAND_IN_HEADER = "stands-in-for"


class TaskStore:
    def __init__(self, client: shardq.Client, lowest_priority_first: bool) -> None:
        self._client = client
        self._sign = -1 if lowest_priority_first else 1

    def store(self, queue: str, key: str, envelope: Envelope) -> None:
        """Safe to repeat. Celery sends an id again whenever it likes, so that key may be taken."""
        try:
            if key != envelope.task_id:
                self.enqueue(queue, key, envelope)
            elif not self._store_under_id(queue, envelope):
                self.enqueue(queue, _prefix(envelope) + envelope.send_id, envelope)
        except shardq.InvalidArgument as error:
            if error.reason == shardq.Reason.PAYLOAD_TOO_LARGE:
                error.add_note("The limit applies after Celery's task_compression.")
            raise

    def _store_under_id(self, queue: str, envelope: Envelope) -> bool:
        try:
            if self.enqueue(queue, envelope.task_id, envelope).outcome == "created":
                return True
        except shardq.Error as error:
            if error.reason != "KEY_OF_OTHER_TENANT":
                raise
            return False
        with suppress(shardq.NotFound, ValueError):
            stored = self._client.get(queue, envelope.task_id)
            return Envelope.decode(stored.raw_payload).send_id == envelope.send_id
        return False

    def enqueue(
        self, queue: str, key: str, envelope: Envelope, stands_in_for: str = ""
    ) -> shardq.Enqueued:
        headers = {"task": str(envelope.headers["task"])} if "task" in envelope.headers else {}
        if stands_in_for:
            headers[STAND_IN_HEADER] = stands_in_for
        tenant = envelope.headers.get(TENANT_HEADER)
        return self._client.enqueue(
            queue,
            envelope.encode(),
            key=key,
            due_time=None if stands_in_for else envelope.due_time,
            priority=self._sign * envelope.priority,
            tenant=None if tenant is None else str(tenant),
            headers=headers,
        )


class TaskSender:
    def __init__(self, patient: TaskStore, quick: TaskStore, shards: Shards) -> None:
        self.quick = quick
        self._patient = patient
        self._shards = shards

    def send(self, queue: str, envelope: Envelope) -> None:
        _inherit_tenant(envelope)
        shards = self._shards
        if not (key := envelope.first_keys.get(queue)):
            key = usual_key(envelope)
            if shards.may_be_down:
                key = shards.reachable_key(queue, _prefix(envelope), key)
            envelope.first_keys[queue] = key
        # A large message that is slow is no sign of an outage.
        first = self._patient if len(envelope.body) > MAX_PAYLOAD_BYTES else self.quick
        try:
            first.store(queue, key, envelope)
        except OUT_OF_REACH:
            shards.note_outage(key)
            if (other := shards.reachable_key(queue, _prefix(envelope), key)) == key:
                self._patient.store(queue, key, envelope)
            else:
                self._patient.enqueue(queue, other, envelope, stands_in_for=key)


def usual_key(envelope: Envelope) -> str:
    """Celery's id, unless that is sure to be taken."""
    prefix = _prefix(envelope)
    if prefix and not envelope.headers.get("retries"):
        return envelope.task_id
    return prefix + envelope.send_id


def _prefix(envelope: Envelope) -> str:
    task_id = envelope.task_id
    return f"{task_id}:" if 0 < len(task_id.encode()) <= MAX_KEY_BYTES // 2 else ""


def _inherit_tenant(envelope: Envelope) -> None:
    """A task's worker sends the rest of its chain, and Celery passes no header on."""
    if TENANT_HEADER not in envelope.headers and (parent := get_current_worker_task()):
        request = parent.request
        tenant = request.get(TENANT_HEADER, (request.headers or {}).get(TENANT_HEADER))
        if tenant is not None:
            envelope.headers = {**envelope.headers, TENANT_HEADER: tenant}
