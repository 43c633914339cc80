"""One request from one person: what they sent, and the API as they may use it."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from google.protobuf.message import Message
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from shardq_cluster.errors import ApiError
from shardq_cluster.security.principal import Principal, Scope
from shardq_router.access.sessions import Sessions
from shardq_router.calls.api import Api
from shardq_router.http.console.cookies import Cookies
from shardq_router.http.console.links import link, local
from shardq_router.http.console.offers import Offers, rpc_of
from shardq_router.http.console.refusals import Refusal, Unsure
from shardq_router.http.console.rendering import templates
from shardq_router.http.console.wording import complaint
from shardq_router.http.statuses import HTTP_STATUS

# An address names one of these, so that no link can put words in the console's mouth. Each tells
# what happened, and not how things stand, which may change while it is on the screen.
_NOTICES = {
    "saved": "The settings were saved.",
    "unchanged": "No setting was changed.",
    "paused": "The queue was paused.",
    "resumed": "The queue was resumed.",
    "tenant-paused": "The tenant was paused.",
    "tenant-resumed": "The tenant was resumed.",
    "tenant-reset": "The tenant was returned to the queue's limits.",
    "schedule-paused": "The schedule was paused.",
    "schedule-resumed": "The schedule was resumed.",
    "fired": "The schedule was fired.",
    "fired-before": "It had already been fired from this page or its like, so no task was added.",
    "enqueued": "The task was enqueued.",
    "due": "The task was made due.",
    "moved": "The task was moved.",
    "due-already": "The task was already due, so it keeps its place.",
    "revived": "The task was revived.",
    "revived-later": "The task was revived, to run at the time that you gave.",
    "reset": "The workflow was reset.",
    "signalled": "The signal was sent.",
    "cancelled": "The task was cancelled.",
    "finished": "It had already finished, so nothing changed.",
    "rerun": "The chain was set to run again.",
    "aborted": "The chain was aborted.",
    "confirmed-before": "That count had already been confirmed, so nothing more was started.",
    "logout-waits": "No shard answered, so the logout will be recorded when one is back.",
    "expired": "Your token has expired, so the session has ended.",
}


class Visit:
    def __init__(self, api: Api, sessions: Sessions, request: Request) -> None:
        self.api = api
        self.sessions = sessions
        self.cookies = Cookies(request, sessions)
        self.path = request.url.path
        self.query = dict(request.query_params)
        self.form: dict[str, str] = {}
        self.principal: Principal | None = None
        # The token came with the request, as it does from a login proxy, and not from a session.
        self.has_bearer = False
        self.refusal = Refusal()
        self.sent_change = False
        self._notice = _NOTICES.get(self.query.pop("notice", ""))
        self._missing = set(api.unreachable_shards())

    def asked(self, name: str) -> str:
        return self.query.get(name, "")

    def typed(self, name: str) -> str:
        return self.form.get(name, "").strip()

    def here(self, **changes: str) -> str:
        return link(self.path, **self.query | changes)

    @property
    def sees_every_queue(self) -> bool:
        return self.principal is None or self.principal.may(Scope.READ)

    @property
    def offers(self) -> Offers:
        return Offers(self.principal)

    async def call(self, request: Message) -> Any:
        """Run the RPC that takes this request. Returns its response, or raises ApiError.

        Shards that the response lacks are named at the top of the page.
        """
        assert self.principal
        reads = request.DESCRIPTOR.name.startswith(("Get", "List", "Read", "Summarize", "Explain"))
        self.sent_change |= not (reads or getattr(request, "dry_run", False))
        response = await self.api.invoke(self.principal, rpc_of(request), request)
        self._missing.update(getattr(response, "unreachable_shards", ()))
        return response

    async def glance(self, request: Message) -> Any:
        """As `call`, for what a page can do without. None if it fails, or a shard is away."""
        with suppress(ApiError):
            return None if self._missing else await self.call(request)
        return None

    def lacks(self, shards: Iterable[str]) -> None:
        self._missing.update(shards)

    def make_sure(self, question: str, about: str) -> None:
        if self.form.get("sure") != about:
            raise Unsure(question, about)

    def render(self, template: str, problem: ApiError | None = None, **values: object) -> Response:
        """`problem` is why the page lacks its content."""
        status = HTTP_STATUS[problem.code] if problem else 200
        page = templates.get_template(f"{template}.html").render(
            query=self.query,
            here=self.here,
            csrf=self.cookies.csrf,
            logged_in=bool(self.cookies.session) and not self.has_bearer,
            person=self.principal.person if self.principal else "",
            offers=self.offers,
            notice=self._notice,
            refusal=self.refusal,
            problem=complaint(problem) if problem else "",
            may_pass=status in (404, 429, 503, 504),
            missing=sorted(self._missing) if self.principal else [],
            **values,
        )
        return HTMLResponse(page, status)

    def go(self, address: str, notice: str = "") -> Response:
        """On to the page that `next` names, or else to this one if the token may see it."""
        fallback = address if self.offers.page(address) else "/"
        return RedirectResponse(link(local(self.asked("next"), fallback), notice=notice), 303)
