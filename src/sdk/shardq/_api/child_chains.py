"""Default ids for the chains that one delivery of a task starts.

A parent runs again from the top after each child, so its n-th call with the same step names must
name the same chain each time.
"""

import hashlib
import logging
from collections import defaultdict
from itertools import count

from shardq._task import Task
from shardq.errors import FailedPrecondition
from shardq.v1.chain_service_pb2 import Chain, StartChainRequest

_log = logging.getLogger("shardq.worker")


class ChildChains:
    """The calls with one resource and one list of step names."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._payloads_changed = False

    @staticmethod
    def like(request: StartChainRequest, parent: Task) -> "ChildChains":
        if parent._child_chains is None:
            parent._child_chains = defaultdict(ChildChains)
        found: ChildChains = parent._child_chains[request.resource, _digest(request)]
        return found

    def take_id(self, request: StartChainRequest, parent: Task) -> str:
        first = f"{parent.id}-{_digest(request)}"
        ids = (first if number == 1 else f"{first}-{number}" for number in count(1))
        id = next(each for each in ids if each not in self._taken)
        self._taken.add(id)
        self._refuse_if_ambiguous(request)
        return id

    def give_back(self, id: str) -> None:
        """After a call that failed, so that a repeat of it names the same chain."""
        self._taken.discard(id)

    def compare(self, request: StartChainRequest, found: Chain) -> None:
        """A lone child may differ between runs, say by a timestamp. One of several may not."""
        if [step.payload for step in request.steps] != [step.payload for step in found.steps]:
            self._payloads_changed = True
            self._refuse_if_ambiguous(request)
            _log.warning("child chain %r was started with other payloads, which stand", found.id)

    def _refuse_if_ambiguous(self, request: StartChainRequest) -> None:
        if self._payloads_changed and len(self._taken) > 1:
            names = ", ".join(step.name for step in request.steps)
            raise FailedPrecondition(
                f"this task runs several child chains of the steps {names}, and their payloads or "
                "their order changed since it last ran; give each an `id`"
            )


def _digest(request: StartChainRequest) -> str:
    names = "\0".join(step.name for step in request.steps)
    return hashlib.sha256(names.encode()).hexdigest()[:8]
