"""One request from one person: what they sent, and the API as they may use it."""

from typing import Any

from google.protobuf.message import Message
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from shardq_cluster.security.principal import Principal
from shardq_router.calls.api import Api
from shardq_router.http.console.links import link, local
from shardq_router.http.console.rendering import templates
from shardq_router.http.console.session import Session

# An address names one of these, so that no link can put words in the console's mouth.
_NOTICES = {
    "saved": "The settings are saved and in force.",
    "unchanged": "No setting was changed.",
    "paused": "The queue is paused. It accepts tasks and delivers none.",
    "resumed": "The queue is resumed.",
    "due": "The task was made due.",
    "moved": "The task was moved.",
    "cancelled": "The task was cancelled.",
    "finished": "It had already finished, so nothing changed.",
    "rerun": "The chain was set to run again.",
    "aborted": "The chain was aborted.",
}


class Visit:
    def __init__(self, api: Api, request: Request) -> None:
        self.api = api
        self.session = Session(request)
        self.query = dict(request.query_params)
        self.form: dict[str, str] = {}
        self.principal: Principal | None = None
        self._path = request.url.path
        self._notice = _NOTICES.get(self.query.pop("notice", ""))

    def asked(self, name: str) -> str:
        return self.query.get(name, "")

    def here(self, **changes: str) -> str:
        return link(self._path, **self.query | changes)

    async def call(self, request: Message) -> Any:
        """Run the RPC that takes this request. Returns its response, or raises ApiError."""
        assert self.principal
        [service] = request.DESCRIPTOR.file.services_by_name
        rpc = request.DESCRIPTOR.name.removesuffix("Request")
        return await self.api.invoke(self.principal, f"{service}/{rpc}", request)

    def render(self, template: str, status: int = 200, **values: object) -> Response:
        page = templates.get_template(f"{template}.html").render(
            query=self.query,
            here=self.here,
            csrf=self.session.csrf,
            logged_in=bool(self.principal and self.principal.name),
            notice=self._notice,
            **values,
        )
        return HTMLResponse(page, status)

    def go(self, address: str, notice: str = "") -> Response:
        """On to the page that `next` names, or else to this one."""
        return RedirectResponse(link(local(self.asked("next"), address), notice=notice), 303)
