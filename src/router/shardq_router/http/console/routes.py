"""Every address of the console, and the checks in front of each."""

import re
from collections.abc import Awaitable, Callable
from functools import partial
from importlib.resources import files

from grpc import StatusCode
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import BaseRoute, Route

from shardq_cluster.errors import ApiError, NotFound, quoted
from shardq_cluster.security.keyring import ExpiredToken, Unauthenticated
from shardq_cluster.security.principal import Denied, Scope
from shardq_router.access.sessions import Sessions, Unconfirmed, form_key_of
from shardq_router.calls.api import Api
from shardq_router.http.bodies import read_body
from shardq_router.http.callers import principal_of, token_of
from shardq_router.http.console.form_body import fields_of
from shardq_router.http.console.links import link, local
from shardq_router.http.console.pages import (
    bulk,
    chains,
    cluster,
    dead,
    enqueue,
    history,
    login,
    queues,
    reset,
    schedules,
    search,
    steps,
    tasks,
    tenants,
    workers,
)
from shardq_router.http.console.refusals import Refusal
from shardq_router.http.console.rendering import HEADERS
from shardq_router.http.console.visit import Visit
from shardq_router.http.statuses import HTTP_STATUS

Handler = Callable[[Visit], Awaitable[Response]]

PAGES: dict[str, Handler] = {
    "/login": login.show,
    "/": queues.show_all,
    "/queue": queues.show,
    "/history": history.show,
    "/tenants": tenants.show_all,
    "/tenant": tenants.show,
    "/tasks": search.show,
    "/task": tasks.show,
    "/task/download": tasks.download,
    "/steps": steps.show,
    "/enqueue": enqueue.show,
    "/dead": dead.show,
    "/operations": bulk.show_all,
    "/operation": bulk.show,
    "/chains": chains.show_all,
    "/chain": chains.show,
    "/schedules": schedules.show_all,
    "/workers": workers.show_all,
    "/worker": workers.show,
    "/cluster": cluster.show,
}
# Each with the page that is shown again, as it now stands, if the action is refused.
ACTIONS: dict[str, tuple[Handler, str]] = {
    "/login": (login.log_in, "/login"),
    "/logout": (login.log_out, "/"),
    "/queue": (queues.save, "/queue"),
    "/queue/pause": (partial(queues.set_paused, paused=True), "/queue"),
    "/queue/resume": (partial(queues.set_paused, paused=False), "/queue"),
    "/tenant": (tenants.save, "/tenant"),
    "/tenant/pause": (partial(tenants.set_paused, paused=True), "/tenant"),
    "/tenant/resume": (partial(tenants.set_paused, paused=False), "/tenant"),
    "/tenant/reset": (tenants.reset, "/tenant"),
    "/task/run": (tasks.run_now, "/task"),
    "/task/move": (tasks.move, "/task"),
    "/task/signal": (tasks.signal, "/task"),
    "/task/cancel": (tasks.cancel, "/task"),
    "/task/reset": (reset.reset, "/steps"),
    "/enqueue": (enqueue.send, "/enqueue"),
    "/operation/count": (bulk.count, "/tasks"),
    "/operation/recount": (bulk.count_again, "/operation"),
    "/operation/confirm": (bulk.confirm, "/operation"),
    "/operation/stop": (bulk.stop, "/operation"),
    "/chain/rerun": (chains.rerun, "/chain"),
    "/chain/abort": (chains.abort, "/chain"),
    "/schedule/pause": (schedules.pause, "/schedules"),
    "/schedule/resume": (schedules.resume, "/schedules"),
    "/schedule/fire": (schedules.fire, "/schedules"),
}
_WITHOUT_LOGIN = ("/login", "/logout")

_HEADINGS = {
    StatusCode.NOT_FOUND: "Not found",
    StatusCode.PERMISSION_DENIED: "Not allowed",
    StatusCode.UNAUTHENTICATED: "Not allowed",
    StatusCode.UNAVAILABLE: "Out of reach",
}
_MEDIA_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


def console_routes(api: Api, sessions: Sessions) -> list[BaseRoute]:
    static = (files(__package__) / "static").iterdir()
    return [
        *(Route(path, _endpoint(api, sessions, _show), methods=["GET"]) for path in PAGES),
        *(Route(path, _endpoint(api, sessions, _act), methods=["POST"]) for path in ACTIONS),
        *(_static_route(file.name, file.read_bytes()) for file in static),
    ]


async def no_such_page(api: Api, sessions: Sessions, request: Request) -> Response:
    """For a browser that asks for an address that no route has."""
    return await _endpoint(api, sessions, _show)(request)


def _static_route(name: str, content: bytes) -> Route:
    async def endpoint(request: Request) -> Response:
        return Response(content, headers=HEADERS, media_type=_MEDIA_TYPES[name.rpartition(".")[2]])

    return Route(f"/static/{name}", endpoint)


def _endpoint(
    api: Api, sessions: Sessions, answer: Callable[[Visit, Request], Awaitable[Response]]
) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        visit = Visit(api, sessions, request)
        try:
            await _identify(visit, request)
        except ApiError as error:
            response = await _turn_away(visit, request, error)
        else:
            response = await answer(visit, request)
        visit.cookies.keep(response)
        response.headers.update(HEADERS)
        return response

    return endpoint


async def _identify(visit: Visit, request: Request) -> None:
    # A proxy may pass on a bearer token of its own, which means nothing here.
    visit.has_bearer = visit.api.keyring.knows(token := token_of(request))
    if visit.has_bearer:
        visit.principal = principal_of(visit.api, request)
        visit.cookies.form_key = form_key_of(token, visit.principal.person)
    elif visit.path not in _WITHOUT_LOGIN:
        visit.principal = await visit.sessions.authenticate(visit.cookies.session)


async def _turn_away(visit: Visit, request: Request, error: ApiError) -> Response:
    if isinstance(error, Unconfirmed) and visit.path == "/cluster":
        if error.principal.may(Scope.READ):
            return await cluster.show_in_outage(visit, error)
    elif isinstance(error, Unauthenticated) and not visit.has_bearer:
        wanted = _referrer(request) if request.method == "POST" else local(visit.here())
        notice = "expired" if isinstance(error, ExpiredToken) else ""
        return RedirectResponse(link("/login", next=wanted, notice=notice), 303)
    if request.method == "POST":
        # The page refreshes itself, and an action's address may be no page's.
        visit.path = ACTIONS[visit.path][1]
    return _problem_page(visit, request, error)


async def _show(visit: Visit, request: Request) -> Response:
    try:
        if visit.path not in PAGES:
            raise NotFound(f"the console has no page {quoted(visit.path)}")
        return await PAGES[visit.path](visit)
    except ApiError as error:
        return _problem_page(visit, request, error)


def _problem_page(visit: Visit, request: Request, error: ApiError) -> Response:
    heading = _HEADINGS.get(error.code, "This page cannot be shown")
    back = _referrer(request, otherwise="")
    leads_here = request.method == "POST" or back == visit.here() or back.startswith("/login")
    return visit.render("problem", error, heading=heading, back="" if leads_here else back)


async def _act(visit: Visit, request: Request) -> Response:
    action, page = ACTIONS[visit.path]
    address = visit.here()
    try:
        visit.form = await _read_form(visit, request)
        return await action(visit)
    except ApiError as error:
        visit.refusal = Refusal.of(error, address, visit.form, was_sent=visit.sent_change)
        status = HTTP_STATUS[error.code]
    if visit.principal is None:
        page = "/login"
    visit.path = page
    response = await _show(visit, request)
    if "location" not in response.headers:
        response.status_code = status
    return response


async def _read_form(visit: Visit, request: Request) -> dict[str, str]:
    form = fields_of(await read_body(request, visit.api.load))
    if not visit.cookies.accepts(form.get("csrf", ""), any_login=visit.path in _WITHOUT_LOGIN):
        raise Denied(
            "the form's CSRF token is from another login, or cookies are blocked; try again"
        )
    return form


def _referrer(request: Request, otherwise: str = "/") -> str:
    return local(re.sub(r"^https?://[^/]*", "", request.headers.get("referer", "")), otherwise)
