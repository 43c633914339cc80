"""The HTTP client: kept connections, checked addresses, and exchanges bounded in size and time."""

import asyncio
import io
import os
import socket
import ssl
from collections.abc import Mapping

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult

from shardq._push.connections import Exchange, TappedConnector
from shardq._push.destinations import Destination, require_public
from shardq._push.responses import Response
from shardq.limits import MAX_PAYLOAD_BYTES

# Under the 5 s after which Node, Apache and uvicorn hang up, which could cross a request.
_IDLE_SECONDS = 4
# aiohttp's defaults of 8 KiB and 128 are below what some sites' cookies and policies come to.
_HEADER_BYTES = 32 << 10
_MOST_HEADERS = 256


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
        tls = ssl.create_default_context()
        # Any certificate that is trusted ends a chain, not only a root.
        tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        tls.set_alpn_protocols(["http/1.1"])
        # Apart, so that a connection or an address of a trusted URL never serves another.
        self._trusted = _session(resolver, tls)
        self._public = _session(_PublicResolver(resolver), tls)

    async def post(
        self, to: Destination, headers: Mapping[str, str], body: bytes, result_limit: int
    ) -> Response:
        """Raises Refused for an address that is not allowed."""
        session = self._trusted if to.is_trusted else self._public
        response, exchange = Response(result_limit=result_limit), Exchange()
        try:
            with exchange:
                # aiohttp warns of large bytes, which it would write in one go.
                data = io.BytesIO(body) if len(body) > MAX_PAYLOAD_BYTES else body
                request = session.post(to.url, data=data, headers=headers, allow_redirects=False)
                async with asyncio.timeout(self._timeout), request as reply:
                    response.status, response.headers = reply.status, reply.headers
                    while not response.is_too_long and (chunk := await reply.content.readany()):
                        response.body += chunk
        except TimeoutError:
            response.problem = f"timed out after {self._timeout:g} s"
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            response.problem = _describe(error)
        response.status = response.status or exchange.status
        return response

    async def close(self) -> None:
        await self._trusted.close()
        await self._public.close()


def _session(resolver: AbstractResolver, tls: ssl.SSLContext) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        # The worker's concurrency is the limit.
        connector=TappedConnector(
            limit=0, resolver=resolver, ssl=tls, keepalive_timeout=_IDLE_SECONDS
        ),
        timeout=aiohttp.ClientTimeout(),
        # One task's response must not shape another's request.
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        max_line_size=_HEADER_BYTES,
        max_field_size=_HEADER_BYTES,
        max_headers=_MOST_HEADERS,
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
