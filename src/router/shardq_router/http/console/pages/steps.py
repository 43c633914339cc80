"""A workflow's steps: the timeline on its page, and the list that a fan-out opens into."""

import asyncio
import time
from collections import Counter
from dataclasses import dataclass

from starlette.responses import Response

from shardq.limits import MAX_FLOW_STEPS
from shardq.v1.task_pb2 import FLOW_STEP_KIND_CHAIN, FLOW_STEP_KIND_TASK, FlowStep, Task
from shardq.v1.task_service_pb2 import GetTaskRequest
from shardq_router.http.console import inputs, wording
from shardq_router.http.console.pages import reset
from shardq_router.http.console.record import READ_SIZE, data_of_signals, read_steps
from shardq_router.http.console.timeline import Card, Timeline, abridged
from shardq_router.http.console.visit import Visit

STATES = ("pending", "done", "dead", "cancelled")
# A refresh reads no more of a record than this, from its two ends.
_OLDEST_READS, _NEWEST_ENTRIES = 4, 1000
_MOST_STAGES = 60
_MOST_LOOKED_UP = 12
_PAGE_SIZE = 100
_SEARCH_SECONDS = 2
_INT63 = 2**63 - 1


@dataclass(frozen=True)
class Steps:
    stages: list[list[Card]]
    stages_left_out: int
    # The tasks and chains among all the steps that were read, by state.
    work: Counter[str]
    set_aside: int
    signal_data: dict[int, tuple[bytes, int]]
    # Entries that were read, if not all were. Counts are then lower bounds.
    only: int
    # The tasks of open steps, by the step's name. A record knows only that they are open.
    tasks: dict[str, Task]
    # The time axis, in microseconds.
    start: int
    end: int


async def read_timeline(visit: Visit, task: Task) -> Steps:
    timeline, after, reads, skipped = Timeline(), 0, 0, False
    most_reads = 2 * MAX_FLOW_STEPS // READ_SIZE if visit.asked("count") else _OLDEST_READS
    while True:
        page = await read_steps(visit, after)
        timeline.add(page.steps)
        reads += 1
        if not page.next_page_token or reads > most_reads:
            break
        after = page.steps[-1].revision
        if reads == most_reads and after < page.flow.revision - _NEWEST_ENTRIES:
            after, skipped = page.flow.revision - _NEWEST_ENTRIES, True
    stages = timeline.stages()
    shown = abridged(stages, _MOST_STAGES)
    cards = [card for stage in shown for card in stage]
    start = min((card.start for card in cards), default=0)
    end = task.finish_time.ToMicroseconds() or time.time_ns() // 1000
    is_cut = (skipped or page.next_page_token) and timeline.size < page.flow.steps
    every_card = [card for stage in stages for card in stage]
    return Steps(
        stages=shown,
        stages_left_out=len(stages) - len(shown),
        work=_work_in(every_card),
        set_aside=sum(card.is_set_aside for card in every_card),
        signal_data=await data_of_signals(visit, [card.step for card in cards], _MOST_LOOKED_UP),
        only=timeline.size if is_cut else 0,
        tasks=await _open_tasks(visit, cards),
        start=start,
        end=max(end, start + 1),
    )


def _work_in(cards: list[Card]) -> Counter[str]:
    work: Counter[str] = Counter()
    for card in cards:
        if card.step.kind in (FLOW_STEP_KIND_TASK, FLOW_STEP_KIND_CHAIN):
            work.update({wording.state_word(state): n for state, n in card.states.items()})
    return work


async def _open_tasks(visit: Visit, cards: list[Card]) -> dict[str, Task]:
    steps = [card.step for card in cards if card.size == 1 and card.is_open]
    steps = [step for step in steps if step.kind == FLOW_STEP_KIND_TASK][:_MOST_LOOKED_UP]
    asked = [GetTaskRequest(queue=step.queue, key=step.key, group=step.group) for step in steps]
    answers = await asyncio.gather(*map(visit.glance, asked))
    return {step.name: found.task for step, found in zip(steps, answers, strict=True) if found}


async def show(visit: Visit) -> Response:
    if visit.asked("reset"):
        return await reset.ask(visit)
    state = visit.asked("state") and inputs.choice(visit.asked("state"), "state", STATES)
    after, first, last = (
        inputs.whole_number(visit.asked(name) or "0", name, _INT63)
        for name in ("page", "first", "last")
    )
    prefix, queue = visit.asked("prefix"), visit.asked("in")

    def is_wanted(step: FlowStep) -> bool:
        return (
            step.name.startswith(prefix)
            and queue in ("", step.queue)
            and first <= step.create_time.ToMicroseconds() <= (last or _INT63)
            and (not state or wording.enum_word(step, "state") == state)
        )

    found: list[FlowStep] = []
    give_up = time.monotonic() + _SEARCH_SECONDS
    while True:
        page = await read_steps(visit, after)
        found += filter(is_wanted, page.steps)
        after = page.steps[-1].revision if page.next_page_token else 0
        if not after or len(found) > _PAGE_SIZE or time.monotonic() > give_up:
            break
    if len(found) > _PAGE_SIZE:
        found, after = found[:_PAGE_SIZE], found[_PAGE_SIZE - 1].revision
    sent = await data_of_signals(visit, found, _PAGE_SIZE)
    return visit.render("steps", steps=found, sent=sent, next_page=str(after or ""), states=STATES)
