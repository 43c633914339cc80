"""The HTTP client: kept connections, checked addresses, and exchanges bounded in size and time."""

import asyncio
import os
import socket
from collections.abc import Mapping

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult

from shardq._push.destinations import Destination, require_public
from shardq._push.responses import Response

# Under the 5 s after which Node, Apache and uvicorn hang up, which could cross a request.
_IDLE_SECONDS = 4


class _PublicResolver(AbstractResolver):
    """The connector dials the addresses that this returns, so no second look-up can differ."""

    def __init__(self, resolver: AbstractResolver) -> None:
        self._resolver = resolver

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        results = await self._resolver.resolve(host, port, family)
        for result in results:
            require_public(host, result["host"])
        return results

    async def close(self) -> None:
        pass


class Sender:
    """Make it on the event loop that will use it."""

    def __init__(self, timeout: float, resolver: AbstractResolver) -> None:
        self._timeout = timeout
        # Apart, so that a connection or an address of a trusted URL never serves another.
        self._trusted = _session(resolver)
        self._public = _session(_PublicResolver(resolver))

    async def post(self, to: Destination, headers: Mapping[str, str], body: bytes) -> Response:
        """Raises Refused for an address that is not allowed."""
        session = self._trusted if to.is_trusted else self._public
        response = Response()
        try:
            async with (
                asyncio.timeout(self._timeout),
                session.post(to.url, data=body, headers=headers, allow_redirects=False) as reply,
            ):
                response.status, response.headers = reply.status, reply.headers
                while not response.is_too_long and (chunk := await reply.content.readany()):
                    response.body += chunk
        except TimeoutError:
            response.problem = f"timed out after {self._timeout:g} s"
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            response.problem = _describe(error)
        return response

    async def close(self) -> None:
        await self._trusted.close()
        await self._public.close()


def _session(resolver: AbstractResolver) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        # The worker's concurrency is the limit.
        connector=aiohttp.TCPConnector(limit=0, resolver=resolver, keepalive_timeout=_IDLE_SECONDS),
        timeout=aiohttp.ClientTimeout(),
        # One task's response must not shape another's request.
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        headers={"user-agent": "shardq-push", "accept-encoding": "identity"},
    )


def _describe(error: Exception) -> str:
    """In our own words, since aiohttp's may quote the whole URL or what the server sent."""
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return f"the name was not resolved ({error.os_error.strerror})"
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return f"TLS failed ({error.certificate_error})"
    if isinstance(error, aiohttp.ClientSSLError):
        return f"TLS failed ({error.os_error})"
    if isinstance(error, OSError) and error.errno:
        return f"the connection failed ({os.strerror(error.errno)})"
    if isinstance(error, aiohttp.ClientConnectorError):
        return "the connection failed at each address"
    if isinstance(error, aiohttp.ClientConnectionError | OSError):
        return "the connection was closed"
    return "the response was cut short or is not valid HTTP"
