"""Plays many cells at once, in lockstep, on a cluster with a test clock.

Each beat takes all that is due, runs the handlers, settles, and lets the cluster come to rest.
So the order of the runs does not depend on the machine's speed.
"""

import asyncio
import json
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from datetime import UTC, timedelta
from functools import partial
from itertools import count

import shardq
from shardq._worker.handler import is_unexpected_error, settlements_for
from shardq.limits import LARGEST_RESPONSE_BYTES
from shardq.v1 import task_pb2 as tasks
from tests.scenarios.meetings import kinds
from tests.scenarios.meetings.actions import ACTIONS, cells_of
from tests.scenarios.meetings.cell import AT_ONCE, DELAY, LATER, RUNNING, Cell, payload_of
from tests.scenarios.meetings.output import check_output
from tests.scenarios.meetings.table import Outcome
from tests.support.stubs import Stubs

# Longer than a first backoff.
_BEAT = timedelta(seconds=2)
_MOST_BEATS = 20
# For output that is being erased.
_LINGER = timedelta(minutes=1)
_LEASE = timedelta(hours=24)


class Player:
    """Use it in a `with` block."""

    def __init__(self, cluster):
        self._cluster = cluster
        self._numbers = count()
        self._cells = {}

    def __enter__(self):
        with ExitStack() as stack:
            stubs = Stubs(self._cluster.target, LARGEST_RESPONSE_BYTES)
            self._api = stack.enter_context(closing(stubs))
            self._client = stack.enter_context(shardq.Client(self._cluster.target))
            self._loop = stack.enter_context(asyncio.Runner())
            # Calls that arrive together share a turn.
            self._threads = stack.enter_context(ThreadPoolExecutor(16))
            self._resources = stack.pop_all()
        worker = shardq.Worker(self._client)

        @worker.handler("any")
        def handle(task):
            return kinds.handle(self._cells[task.payload["cell"]], task)

        @worker.workflow("any-workflow")
        async def workflow(flow: shardq.Flow, cell: str, role: str, mark: str) -> None:
            if not mark:
                await (kinds.order if role == "flow" else kinds.outer)(self._cells[cell], flow)

        self._handler, self._workflow = worker.registry.handlers
        return self

    def __exit__(self, *_):
        self._resources.close()

    def play(self, actions, chosen_kinds):
        """The outcomes of these actions on these kinds, by (action, kind)."""
        now, cells = self._pass(timedelta(0)), {}
        for action, kind in cells_of(actions, chosen_kinds):
            name = f"cell{next(self._numbers)}"
            cell = Cell(name, kinds.KINDS[kind], ACTIONS[action], self._client, self._api, now)
            cells[action, kind] = cell
        self._cells = {cell.name: cell for cell in cells.values()}
        self._for_each(lambda cell: cell.kind.start(cell))
        self._work()
        self._for_each(kinds.join_groups)
        self._act()
        self._pass(AT_ONCE)
        self._api.settle_all([cell.held[1] for cell in cells.values() if cell.held])
        self._work()
        at_once = {cell: cell.take_runs() for cell in cells.values()}
        self._for_each(Cell.repeat_calls)
        self._pass(LATER)
        self._work()
        stored = self._describe_stored()
        self._pass(_LINGER)
        check_output(self._cluster, cells, self._stored_tasks())
        return {
            place: Outcome(cell.refusal, at_once[cell], cell.take_runs(), stored[cell.name])
            for place, cell in cells.items()
        }

    def _for_each(self, function):
        return list(self._threads.map(function, self._cells.values()))

    def _pass(self, span):
        return self._api.call("AdvanceClock", duration=span).time.ToDatetime(UTC)

    def _act(self):
        stored = self._stored_tasks()
        for cell in self._cells.values():
            cell.begin_action(stored[cell.name])
        actions = [cell.action for cell in self._cells.values()]
        for act in dict.fromkeys(action.for_all for action in actions if action.for_all):
            act(self._cluster)
        for stage in range(max(len(action.stages) for action in actions)):
            for operation in filter(None, self._for_each(partial(_apply, stage))):
                self._api.finished(operation)
            self._pass(timedelta(0))

    def _work(self):
        for _ in range(_MOST_BEATS):
            self._pass(_BEAT)
            going = [cell for cell in self._cells.values() if cell.acted or not cell.held]
            queues, due = [queue for cell in going for queue in cell.queues], []
            while pulled := self._api.pull(queues, 10_000, lease=_LEASE):
                due += pulled
            if not due:
                return
            due.sort(key=lambda message: payload_of(message)["role"])
            results = self._api.settle_all(list(filter(None, map(self._run, due))))
            assert {result.outcome for result in results} <= {tasks.SETTLE_OUTCOME_APPLIED}, results
        raise AssertionError(f"tasks are still due after {_MOST_BEATS} beats: {due}")

    def _run(self, message):
        """Returns the settlement, unless the cell holds it back."""
        payload = payload_of(message)
        cell, role = self._cells[payload["cell"]], payload["role"]
        cell.note_run(message)
        handler = self._workflow if role in ("flow", "outer") else self._handler
        message.payload = json.dumps(payload).encode()
        task = shardq.Task(message, handler.decoder)
        [outcome] = self._loop.run(handler.perform([task], False))
        if is_unexpected_error(outcome):
            raise outcome
        [settlement] = settlements_for([task], [outcome])
        if not cell.is_midway(message):
            return settlement
        if cell.kind.has_successor:
            options = {"key": task.key, "tenant": cell.tenant, "on_conflict": "coalesce"}
            self._client.enqueue(task.queue, cell.payload(role, "+"), delay=DELAY, **options)
        # Only a lease keeps a plain task's successor waiting.
        needs_lease = cell.kind.has_successor and role == "task" and not cell.is_failing
        if cell.action.meets == RUNNING or needs_lease:
            cell.held = message, settlement
            return None
        return settlement

    def _stored_tasks(self):
        found = defaultdict(list)
        for task in self._api.list_tasks(include_payloads=True):
            found[task.queue.partition(".")[0]].append(task)
        return found

    def _describe_stored(self):
        found = defaultdict(list)
        for name, stored in self._stored_tasks().items():
            for task in stored:
                state = tasks.TaskState.Name(task.state).removeprefix("TASK_STATE_").lower()
                found[name].append(f"{payload_of(task)['role']}:{state}")
        for chain in self._client.list_chains():
            name = (chain.resource or chain.id).partition(".")[0]
            found[name].append(f"{'child' if chain.resource else 'chain'}:{chain.state}")
        return {
            name: " ".join(sorted(each.removesuffix(":done") for each in found[name]))
            for name in self._cells
        }


def _apply(stage, cell):
    return cell.action.stages[stage](cell) if stage < len(cell.action.stages) else None
