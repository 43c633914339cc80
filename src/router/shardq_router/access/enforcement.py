"""Applies a rule to one call: before it runs, and to what it returns."""

from collections.abc import Awaitable, Callable
from copy import deepcopy
from typing import Any, cast

from google.protobuf.message import Message
from grpc import StatusCode

from shardq.v1.admin_service_pb2 import OPERATION_KIND_CANCEL, Queue
from shardq_cluster.errors import ApiError, NotFound
from shardq_cluster.security.principal import Denied, Need, Principal, Scope
from shardq_cluster.security.seals import Seals
from shardq_cluster.values.queue_settings import with_defaults
from shardq_router.access.rules import OPERATION, QUEUE, RULES, Entity, Rule, each
from shardq_router.reports.paging import concealed, out_of_reach, page_size, revealed

_SEARCH_PAGE_SIZE = 1000
_SEARCH_PAGES = 20

# Runs an RPC, given its name and its request's fields, with no checks.
Read = Callable[[str, dict[str, str]], Awaitable[Any]]


def check_request(principal: Principal, rule: Rule, request: Any) -> list[Need]:
    """Returns what the caller must go on having while the call is open."""
    needs = rule.needs(request)
    principal.require(needs)
    if not principal.scopes[rule.scope].written:
        raise Denied(f"the token {principal.name} has no right to {rule.scope} any queue")
    return needs


async def check_set_up(principal: Principal, rule: Rule, request: Any, read: Read) -> None:
    """An expiry would let the queue's owner erase an operator's settings, and its dead tasks."""
    if not rule.sets_up or principal.may(Scope.ADMINISTER, name := rule.sets_up(request)):
        return
    # Publishers need a right to every bound queue, so a binding can stop them.
    principal.require(each(Scope.OWN, request.queue.topics))
    try:
        found = await read(QUEUE.getter, {"name": name})
    except NotFound:
        return
    if not found.queue.idle_expiry.seconds and not await _is_blank(found, read):
        raise Denied(
            f"the token {principal.name} has no right to administer {name}, "
            "which is in use and is not a temporary queue"
        )


async def _is_blank(found: Any, read: Read) -> bool:
    """A consumer that waits is enough to make a queue exist."""
    stats, name = found.stats, found.queue.name
    tasks = stats.pending + stats.leased + stats.parked + stats.done + stats.dead + stats.cancelled
    if tasks or found.queue != with_defaults(Queue(name=name)):
        return False
    overrides = await read("AdminService/ListTenants", {"queue": name})
    if missing := stats.unreachable_shards or overrides.unreachable_shards:
        raise out_of_reach(list(missing))
    return not overrides.tenants


async def check_confirmed(principal: Principal, rule: Rule, request: Any, read: Read) -> list[Need]:
    if not rule.confirms or principal.may(Scope.ADMINISTER):
        return []
    found = await read(OPERATION.getter, {"id": rule.confirms(request)})
    is_cancel = found.operation.kind == OPERATION_KIND_CANCEL
    start = RULES["AdminService/CancelTasks" if is_cancel else "AdminService/DeleteTasks"]
    [(scope, _)] = start.needs(found.operation)
    return check_entity(principal, scope, OPERATION, found)


async def check_stored(principal: Principal, rule: Rule, request: Any, read: Read) -> list[Need]:
    if not (rule.entity and rule.stored):
        return []
    try:
        found = await read(rule.entity.getter, rule.stored(request))
    except ApiError as error:
        # Nothing is stored under that name. The call itself will create it or say so.
        if error.code in (StatusCode.NOT_FOUND, StatusCode.INVALID_ARGUMENT):
            return []
        raise
    return check_entity(principal, rule.scope, rule.entity, found)


def check_entity(principal: Principal, scope: Scope, entity: Entity, response: Any) -> list[Need]:
    queues = list(entity.queues(getattr(response, entity.field)))
    if not all(principal.may(scope, queue) for queue in queues):
        raise Denied(
            f"the token {principal.name} has no right to {scope} every queue of that {entity.field}"
        )
    return each(scope, queues)


async def visible_page(
    principal: Principal,
    scope: Scope,
    entity: Entity,
    request: Any,
    fetch: Callable[[Any], Awaitable[Any]],
    seals: Seals,
) -> Message:
    """A page of the caller's own entities.

    A page token names the last entity read, so a page is made to end on one of the caller's.
    If the search gives up before it finds one, the token is concealed.
    """
    wanted = page_size(request.page_size)
    request = deepcopy(request)
    request.page_token, request.page_size = revealed(request.page_token, seals), _SEARCH_PAGE_SIZE
    for _ in range(_SEARCH_PAGES):
        page = await fetch(request)
        items = getattr(page, f"{entity.field}s")
        visible = [
            index
            for index, item in enumerate(items)
            if all(principal.may(scope, queue) for queue in entity.queues(item))
        ]
        shown = visible[:wanted]
        if not page.next_page_token and shown == visible:
            break
        if not shown:
            request.page_token, request.page_size = page.next_page_token, _SEARCH_PAGE_SIZE
        elif shown[-1] == len(items) - 1:
            break
        else:
            request.page_size = shown[-1] + 1
    else:
        # The page is left empty, so that the next begins with whatever this round has found.
        shown, page.next_page_token = [], concealed(request.page_token, seals)
    for index in sorted(set(range(len(items))) - set(shown), reverse=True):
        del items[index]
    if entity is QUEUE:
        for name in page.stats.keys() - {queue.name for queue in items}:
            del page.stats[name]
    return cast(Message, page)
