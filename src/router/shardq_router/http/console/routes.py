"""Every address of the console, and the checks in front of each."""

import re
from collections.abc import Awaitable, Callable
from importlib.resources import files
from urllib.parse import parse_qsl

from grpc import StatusCode
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import BaseRoute, Route

from shardq_cluster.errors import ApiError
from shardq_router.calls.api import Api
from shardq_router.http.console.links import link, local
from shardq_router.http.console.pages import bulk, chains, cluster, login, queues, schedules, tasks
from shardq_router.http.console.rendering import HEADERS
from shardq_router.http.console.visit import Visit
from shardq_router.http.statuses import HTTP_STATUS

Page = Callable[[Visit], Awaitable[Response]]

PAGES: dict[tuple[str, str], Page] = {
    ("GET", "/login"): login.show,
    ("POST", "/login"): login.log_in,
    ("POST", "/logout"): login.log_out,
    ("GET", "/"): queues.show_all,
    ("GET", "/queue"): queues.show,
    ("POST", "/queue"): queues.save,
    ("POST", "/queue/pause"): queues.pause,
    ("POST", "/queue/resume"): queues.resume,
    ("GET", "/tasks"): tasks.show_all,
    ("GET", "/task"): tasks.show,
    ("GET", "/task/download"): tasks.download,
    ("POST", "/task/run"): tasks.run_now,
    ("POST", "/task/move"): tasks.move,
    ("POST", "/task/cancel"): tasks.cancel,
    ("GET", "/dead"): bulk.show_dead,
    ("GET", "/operations"): bulk.show_all,
    ("GET", "/operation"): bulk.show,
    ("POST", "/operation/count"): bulk.count,
    ("POST", "/operation/confirm"): bulk.confirm,
    ("POST", "/operation/stop"): bulk.stop,
    ("GET", "/chains"): chains.show_all,
    ("GET", "/chain"): chains.show,
    ("POST", "/chain/rerun"): chains.rerun,
    ("POST", "/chain/abort"): chains.abort,
    ("GET", "/schedules"): schedules.show_all,
    ("GET", "/cluster"): cluster.show,
}
_WITHOUT_LOGIN = {login.show, login.log_in, login.log_out}

_HEADINGS = {
    StatusCode.NOT_FOUND: "Not found",
    StatusCode.PERMISSION_DENIED: "Not allowed",
    StatusCode.UNAVAILABLE: "Out of reach",
}
_MEDIA_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


def console_routes(api: Api) -> list[BaseRoute]:
    pages = [_page_route(api, method, path, page) for (method, path), page in PAGES.items()]
    static = (files(__package__) / "static").iterdir()
    return [*pages, *(_static_route(file.name, file.read_bytes()) for file in static)]


def _static_route(name: str, content: bytes) -> Route:
    async def endpoint(request: Request) -> Response:
        return Response(content, headers=HEADERS, media_type=_MEDIA_TYPES[name.rpartition(".")[2]])

    return Route(f"/static/{name}", endpoint)


def _page_route(api: Api, method: str, path: str, page: Page) -> Route:
    async def endpoint(request: Request) -> Response:
        visit = Visit(api, request)
        try:
            response = await _answer(visit, request, page)
        except ApiError as error:
            response = _explain(visit, request, error)
        visit.session.keep(response)
        response.headers.update(HEADERS)
        return response

    return Route(path, endpoint, methods=[method])


async def _answer(visit: Visit, request: Request, page: Page) -> Response:
    if page not in _WITHOUT_LOGIN:
        visit.principal = visit.api.authenticate(visit.session.token)
    if request.method == "POST":
        body = (await request.body()).decode(errors="replace")
        visit.form = dict(parse_qsl(body, keep_blank_values=True))
        if not visit.session.accepts(visit.form.get("csrf", "")):
            raise ApiError(
                StatusCode.PERMISSION_DENIED,
                "the form's CSRF token is not this session's, so nothing was done; "
                "load the page again, with cookies allowed",
            )
    return await page(visit)


def _explain(visit: Visit, request: Request, error: ApiError) -> Response:
    back = local(re.sub(r"^https?://[^/]*", "", request.headers.get("referer", "")))
    if error.code == StatusCode.UNAUTHENTICATED:
        wanted = back if request.method == "POST" else visit.here()
        return RedirectResponse(link("/login", next=wanted), 303)
    heading = _HEADINGS.get(error.code, "That did not work")
    status = HTTP_STATUS[error.code]
    return visit.render("problem", status, heading=heading, problem=str(error), back=back)
