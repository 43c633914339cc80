"""The one table from a request on the link to the code that answers it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from grpc import StatusCode

from shardq_broker.features.chains import commands as chains
from shardq_broker.features.forwarding import commands as forwarding
from shardq_broker.features.limits import commands as limits
from shardq_broker.features.moves import commands as moves
from shardq_broker.features.operations import commands as operations
from shardq_broker.features.orphans.job import find_parents
from shardq_broker.features.output import commands as output
from shardq_broker.features.restores import commands as restores
from shardq_broker.features.schedules import commands as schedules
from shardq_broker.features.schedules.job import fire_now
from shardq_broker.features.settings import commands as settings
from shardq_broker.features.tenants import commands as tenants
from shardq_broker.features.time_steps import commands as time_steps
from shardq_broker.features.topics import commands as topics
from shardq_broker.features.workflows import commands as workflows
from shardq_broker.loop.edits import answers_of_edits, edit_all
from shardq_broker.reports import handlers as reports
from shardq_broker.reports import tenants as tenant_reports
from shardq_broker.reports import workers
from shardq_broker.reports.erasures import count_erasures
from shardq_broker.reports.history import job as history
from shardq_broker.reports.waiting.fronts import read_fronts
from shardq_broker.reports.waiting.limits import read_limits
from shardq_broker.reports.waiting.situations import read_situation
from shardq_broker.store.listings import Readers
from shardq_broker.tasks.delivery import commands as delivery
from shardq_broker.tasks.edit import commands as edit
from shardq_broker.tasks.enqueue import commands as enqueue
from shardq_broker.tasks.repeats.commands import Handler, answers_of, once
from shardq_broker.tasks.settle import commands as settle
from shardq_broker.tasks.signals import commands as signals
from shardq_broker.tasks.waiting import commands as waiting
from shardq_broker.turn.caller import Caller
from shardq_broker.turn.leader import Leader
from shardq_broker.turn.turn import Command, LinkCall, Stage, Turn
from shardq_cluster.errors import ApiError
from shardq_cluster.link.topology import Topology
from shardq_cluster.v1.link_pb2 import Reply, Request

# Answers beside the turns, from memory and a connection of its own.
Report = Callable[[Leader, Readers], Awaitable[Reply]]

# A call on a chain makes reads of its own, and looks through the turn's changes.
_CHAIN_CALL_TASKS = 32
_TAKE_OVERHEAD_TASKS = 16
_PAGE_TASKS = 100
# Most such reads are answered from memory, and some with a page of their own.
_OUTPUT_READ_TASKS = 32


@dataclass(frozen=True)
class _InTurn:
    handler: Callable[[Turn, LinkCall], Awaitable[Reply | None]]
    stage: Stage = Stage.CHANGE
    # The subjects are identities, which the turn loads before the handler runs.
    loads_subjects: bool = True
    bulk: bool = False
    # What it counts as against the size of a turn. 0: a task for each subject.
    tasks: int = 0
    # The answers that an earlier copy of the request may have left, to load with the subjects.
    answers: Callable[..., list[bytes]] | None = None


def _once(handler: Handler, show: Handler | None = None, tasks: int = 0) -> _InTurn:
    return _InTurn(partial(once, handler, show=show), answers=answers_of, tasks=tasks)


def _once_on_chain(handler: Handler) -> _InTurn:
    return _once(handler, chains.show_if_stored, _CHAIN_CALL_TASKS)


_EDITS: dict[str, Handler] = {
    "reschedule": edit.reschedule,
    "cancel": edit.cancel,
    "signal": signals.signal,
    "named_signal": workflows.signal,
}
_ROUTES: dict[str, _InTurn | Callable[[Leader, Readers, LinkCall], Awaitable[Reply]]] = {
    "enqueue": _InTurn(enqueue.enqueue_batch, bulk=True, answers=enqueue.answers_of_batch),
    "want": _InTurn(delivery.want, Stage.OPEN),
    "take": _InTurn(delivery.take, Stage.TAKE),
    "settle": _InTurn(settle.settle_batch, loads_subjects=False),
    "watch": _InTurn(settle.watch, loads_subjects=False),
    "cut": _InTurn(settle.cut, loads_subjects=False),
    "get": _InTurn(edit.get_after_enqueue),
    **{name: _once(handler) for name, handler in _EDITS.items()},
    "edits": _InTurn(partial(edit_all, _EDITS), bulk=True, answers=answers_of_edits),
    "wait": _InTurn(waiting.wait),
    # Not bulk, or the message that abandons the wait could overtake it.
    "call": _InTurn(waiting.enqueue_and_wait, answers=waiting.answers_of_call),
    "update_queue": _InTurn(settings.update_queue),
    "install_settings": _InTurn(settings.install),
    "read_settings": _InTurn(settings.read),
    "count_erasures": count_erasures,
    "borrow": _InTurn(partial(limits.lend, to_tenant=tenants.lend_to_tenant)),
    "publish": _InTurn(topics.publish, loads_subjects=False, bulk=True),
    "deliver": _InTurn(forwarding.deliver),
    "oldest_parcel": _InTurn(forwarding.oldest_parcel, Stage.ALONE),
    "put_schedule": _InTurn(schedules.put),
    "delete_schedule": _once(schedules.delete),
    "pause_schedule": _InTurn(schedules.set_paused),
    "fire_schedule": fire_now,
    "start_operation": _InTurn(operations.start),
    "stop_operation": _InTurn(operations.stop),
    "compact_journal": _InTurn(operations.compact_journal),
    "apply": _InTurn(operations.apply, loads_subjects=False, bulk=True),
    "start_chain": _once_on_chain(chains.start),
    "get_chain": _InTurn(chains.get, tasks=_CHAIN_CALL_TASKS),
    "abort_chain": _once_on_chain(chains.abort),
    "retry_chain": _once_on_chain(chains.retry),
    "move": _InTurn(moves.receive, Stage.ALONE),
    "adopt_rows": _InTurn(restores.adopt, bulk=True),
    "advance_clock": _InTurn(time_steps.advance, Stage.ALONE),
    "consumers": workers.note_consumers,
    "list_workers": workers.list_workers,
    "update_tenant": _InTurn(tenants.update_tenant),
    "await_recalls": tenant_reports.await_recalls,
    "count_tenants": tenant_reports.count_tenants,
    "list_steps": _InTurn(
        workflows.list_steps, Stage.OPEN, loads_subjects=False, tasks=_PAGE_TASKS
    ),
    "reset_flow": _once(workflows.reset_flow),
    "revive_steps": _InTurn(workflows.revive_steps),
    "start_child_chain": _InTurn(workflows.start_child_chain, loads_subjects=False),
    "find_parents": find_parents,
    "append_output": _InTurn(output.append_all, loads_subjects=False),
    "read_output": _InTurn(output.read, loads_subjects=False, tasks=_OUTPUT_READ_TASKS),
    "purge_output": _InTurn(output.purge, tasks=_PAGE_TASKS),
    "delete_chain": _once_on_chain(chains.delete),
    "read_sample": history.read_sample,
    "read_history": history.read_history,
    "count_tasks": reports.count_tasks,
    "read_queues": reports.read_queues,
    "list_tasks": reports.list_tasks,
    "list_records": reports.list_records,
    "read_situation": read_situation,
    "read_limits": read_limits,
    "read_fronts": read_fronts,
}


def dispatch(request: Request, caller: Caller, topology: Topology) -> Command | Report:
    call = LinkCall(request, request.subjects[:], caller, topology)
    route = _ROUTES.get(request.WhichOneof("operation") or "", _unknown)
    if not isinstance(route, _InTurn):
        return lambda leader, readers: route(leader, readers, call)
    take = request.take if route.stage is Stage.TAKE else None
    return Command(
        run=lambda turn: route.handler(turn, call),
        respond=partial(caller.reply, request.id),
        stage=route.stage,
        identities=call.subjects if route.loads_subjects else (),
        answers=partial(route.answers, call=call) if route.answers else None,
        take=take,
        tasks=take.count + _TAKE_OVERHEAD_TASKS if take else route.tasks or len(call.subjects) or 1,
        size=request.ByteSize(),
        bulk=route.bulk,
    )


async def _unknown(leader: Leader, readers: Readers, call: LinkCall) -> Reply:
    message = f"shard {leader.shard.slots.shard} runs an older shardq, which lacks this call"
    return ApiError(StatusCode.UNIMPLEMENTED, message).as_reply()
