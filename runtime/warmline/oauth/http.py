"""Requests for metadata, and to authorization servers. They never carry an access token."""

from __future__ import annotations

import asyncio
import re
import ssl
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urljoin

import aiohttp
from yarl import URL

from warmline.base.errors import Unavailable
from warmline.base.version import __version__
from warmline.config.settings import Server
from warmline.config.workspaces import with_variables
from warmline.upstream.authorization import Challenge
from warmline.upstream.web import MAX_REDIRECTS, is_loopback, proxy_for, read_body

TIMEOUT = 20.0
_LONGEST_BODY = 1024 * 1024
_HEADERS = {"User-Agent": f"warmline/{__version__}", "Accept": "application/json"}


class HttpReply(NamedTuple):
    status: int
    body: bytes
    location: str | None
    challenge: Challenge | None


class OAuthHttp:
    """Every method raises `Unavailable`, with a sentence."""

    def __init__(self, server: Server) -> None:
        self.url = URL(re.sub(r"(?i)^ws", "http", server.url or ""))
        """The MCP server's."""
        self._server = server
        self._tls: ssl.SSLContext | None = None

    def checked(self, address: str) -> URL:
        """An address that metadata names, if it is no less protected than the server's own."""
        try:
            url = URL(address)
        except ValueError:
            url = URL()
        if url.scheme not in ("http", "https") or not url.host:
            raise Unavailable(
                f"The server's OAuth metadata names {address[:200]!r}, which is not a web address."
            )
        if is_loopback(self.url.host or ""):
            may_be_plain = is_loopback(url.host)
        else:
            may_be_plain = self.url.scheme == "http"
        if url.scheme == "http" and not may_be_plain:
            raise Unavailable(f"The server's OAuth metadata names {url.origin()}, but a login needs https.")
        return url

    async def get(self, address: str) -> HttpReply:
        url = self.checked(address)
        for _ in range(MAX_REDIRECTS + 1):
            reply = await self._request("GET", url, {}, None)
            if not (300 <= reply.status < 400 and reply.location):
                return reply
            url = self.checked(urljoin(str(url), reply.location))
        raise Unavailable(f"{url.origin()} redirects more than {MAX_REDIRECTS} times.")

    async def post(self, address: str, headers: Mapping[str, str], body: bytes) -> HttpReply:
        """Follows no redirect, since the body holds a secret."""
        return await self._request("POST", self.checked(address), headers, body)

    async def ask_for_challenge(self) -> Challenge | None:
        """How the server refuses a harmless request that has no token."""
        headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
        listing = b'{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}'
        for method, body in (("POST", listing), ("GET", None)):
            reply = await self._request(method, self.url, headers, body, wants_body=False)
            if reply.challenge:
                return reply.challenge
        return None

    async def _request(
        self, method: str, url: URL, headers: Mapping[str, str], body: bytes | None, wants_body: bool = True
    ) -> HttpReply:
        standing = _HEADERS
        if url.origin() == self.url.origin():
            standing = _HEADERS | with_variables(self._server, {}, strict=False).headers
        try:
            async with (
                aiohttp.ClientSession(headers=standing, timeout=aiohttp.ClientTimeout(TIMEOUT)) as session,
                session.request(
                    method,
                    url,
                    headers=headers,
                    data=body,
                    proxy=proxy_for(url, self._server.proxy),
                    ssl=await self._tls_context() or True,
                    allow_redirects=False,
                ) as response,
            ):
                content = await read_body(response, _LONGEST_BODY) if wants_body else b""
        except TimeoutError as error:
            raise Unavailable(f"{url.origin()} did not answer within {TIMEOUT:g}s.") from error
        except aiohttp.ClientConnectorCertificateError as error:
            raise Unavailable(
                f"The certificate of {url.origin()} is not trusted. Name its authority in ca_file."
            ) from error
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError, ValueError) as error:
            raise Unavailable(f"No answer came from {url.origin()} ({type(error).__name__}).") from error
        if not isinstance(content, bytes):
            raise Unavailable(f"{url.origin()} answered with more than {_LONGEST_BODY:,} bytes.")
        challenge = Challenge.of(response.status, response.headers.getall("WWW-Authenticate", ()))
        return HttpReply(response.status, content, response.headers.get("Location"), challenge)

    async def _tls_context(self) -> ssl.SSLContext | None:
        """A server with a private authority may well use a public authorization server."""
        if self._server.ca_file and self._tls is None:
            tls = await asyncio.to_thread(ssl.create_default_context)
            tls.load_verify_locations(self._server.ca_file)
            self._tls = tls
        return self._tls
