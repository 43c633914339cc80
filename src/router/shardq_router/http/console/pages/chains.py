"""Chains, and the card of one."""

import asyncio
from operator import attrgetter
from typing import Any

from starlette.responses import Response

from shardq.v1 import chain_service_pb2 as chains
from shardq.v1.task_pb2 import (
    FLOW_STEP_KIND_CHAIN,
    TASK_STATE_CANCELLED,
    TASK_STATE_DONE,
    FlowStep,
    Task,
)
from shardq.v1.task_service_pb2 import GetTaskRequest, ListStepsRequest
from shardq_cluster.values.chain_reruns import steps_to_run
from shardq_router.http.console import inputs
from shardq_router.http.console.exact_matches import Exact, find_exact
from shardq_router.http.console.links import chain_link
from shardq_router.http.console.visit import Visit

_OPEN = ("failed", "running", "waiting")
_STATES = (*_OPEN, "done", "aborted")
_MOST_LOOKED_UP = 12


async def show_all(visit: Visit) -> Response:
    """One state a page at a time, or else the newest in each state that is not final."""
    chosen = visit.asked("state") and inputs.choice(visit.asked("state"), "state", _STATES)
    id_prefix, resource = inputs.name(visit.asked("id")), inputs.name(visit.asked("resource"))
    searching = id_prefix or resource
    listings: dict[str, chains.ListChainsResponse] = {}
    for state in [chosen] if chosen else _STATES if searching else _OPEN:
        wanted = chains.ChainFilter(
            state=chains.ChainState.Value(f"CHAIN_STATE_{state.upper()}"),
            id_prefix=id_prefix,
            resource=resource or None,
        )
        request = chains.ListChainsRequest(
            filter=wanted, page_size=50 if chosen else 15, page_token=visit.asked("page")
        )
        listings[state] = await visit.call(request)
    if id_prefix:
        listings = await _with_exact_first(visit, listings, id_prefix, resource)
    return visit.render(
        "chains",
        listings=listings,
        states=_STATES,
        searching=searching,
        unfinished=_unfinished,
    )


async def _with_exact_first(
    visit: Visit, listings: dict[str, chains.ListChainsResponse], chain_id: str, resource: str
) -> dict[str, chains.ListChainsResponse]:
    wanted = chains.ChainFilter(id=chain_id, resource=resource or None)
    exact: Exact[chains.Chain] = await find_exact(
        visit, [chains.ListChainsRequest(filter=wanted)], attrgetter("chains")
    )
    first = {(chain.id, chain.resource) for chain in exact.found}
    for listing in listings.values():
        for chain in [each for each in listing.chains if (each.id, each.resource) in first]:
            listing.chains.remove(chain)
    return {"exact": chains.ListChainsResponse(chains=exact.found), **listings}


async def show(visit: Visit) -> Response:
    request = chains.GetChainRequest(id=visit.asked("id"), resource=visit.asked("resource"))
    chain = (await visit.call(request)).chain
    is_waiting = chain.state == chains.CHAIN_STATE_WAITING
    holder = await _holder_of(visit, chain.resource) if is_waiting else None
    leased = _leased_step(holder or chain)
    found = leased and await visit.glance(
        GetTaskRequest(queue=leased.task.queue, key=leased.task.key, group=leased.task.group)
    )
    return visit.render(
        "chain",
        chain=chain,
        holder=holder,
        leased=leased,
        leased_task=found.task if found else None,
        unfinished=_unfinished(chain),
        steps_to_run=steps_to_run,
        parent=await _parent_of(visit, chain),
        children=await _children_of(visit, chain),
    )


async def _parent_of(visit: Visit, chain: chains.Chain) -> Task | None:
    named = GetTaskRequest(queue=chain.parent.queue, key=chain.parent.key, group=chain.parent.group)
    found = await visit.glance(named) if named.key else None
    return found.task if found else None


async def _children_of(visit: Visit, chain: chains.Chain) -> dict[str, list[FlowStep]]:
    """The child chains of its latest steps, by step. Any step's task shows all of its own."""
    steps = [step for step in chain.steps if step.task.key][-_MOST_LOOKED_UP:]
    refs = [step.task for step in steps]
    asked = [ListStepsRequest(queue=ref.queue, key=ref.key, group=ref.group) for ref in refs]
    records = await asyncio.gather(*map(visit.glance, asked))
    return {
        step.name: [entry for entry in record.steps if entry.kind == FLOW_STEP_KIND_CHAIN]
        for step, record in zip(steps, records, strict=True)
        if record
    }


async def _holder_of(visit: Visit, resource: str) -> chains.Chain | None:
    for state in (
        chains.CHAIN_STATE_RUNNING,
        chains.CHAIN_STATE_FAILED,
        chains.CHAIN_STATE_ABORTED,
    ):
        wanted = chains.ChainFilter(state=state, resource=resource)
        listing = await visit.glance(chains.ListChainsRequest(filter=wanted))
        found: list[chains.Chain] = listing.chains if listing else []
        for chain in found:
            if state != chains.CHAIN_STATE_ABORTED or _leased_step(chain):
                return chain
    return None


def _leased_step(chain: chains.Chain) -> chains.Step | None:
    """An aborted chain keeps its resource until the lease of its cancelled step has ended."""
    if chain.state != chains.CHAIN_STATE_ABORTED:
        return None
    cancelled = (step for step in chain.steps if step.state == TASK_STATE_CANCELLED)
    return next((step for step in cancelled if not step.HasField("finish_time")), None)


async def rerun(visit: Visit) -> Response:
    request = chains.RetryChainRequest(
        **_as_seen(visit), from_step=visit.asked("step"), only_step=visit.typed("later") == "keep"
    )
    return visit.go(chain_link((await visit.call(request)).chain), "rerun")


async def abort(visit: Visit) -> Response:
    chain = (await visit.call(chains.AbortChainRequest(**_as_seen(visit)))).chain
    aborted = chain.state == chains.CHAIN_STATE_ABORTED
    return visit.go(chain_link(chain), "aborted" if aborted else "finished")


def _as_seen(visit: Visit) -> dict[str, Any]:
    named: dict[str, Any] = {name: visit.asked(name) for name in ("id", "resource")}
    if visit.typed("revision"):
        named["expect_revision"] = inputs.whole_number(visit.typed("revision"), "revision")
    return named


def _unfinished(chain: chains.Chain) -> list[chains.Step]:
    return [step for step in chain.steps if step.state != TASK_STATE_DONE]
