"""HTTP requests that carry an OAuth token, and go again with a new one if the server's guard refused them."""

from __future__ import annotations

import asyncio
import ssl
from collections.abc import Mapping
from contextlib import suppress

import aiohttp
from aiohttp import ClientResponse
from yarl import URL

from warmline.base.errors import WarmlineError
from warmline.base.values import Object
from warmline.config.settings import Server
from warmline.mcp import headers as mcp_headers
from warmline.mcp import protocol
from warmline.rpc.codec import JSON
from warmline.rpc.peer import Lost
from warmline.upstream.authorization import AccessToken, Authorizer, Challenge, NeedsLogin, covers
from warmline.upstream.retry import Down
from warmline.upstream.web import Web, read_error_body

_ATTEMPTS = 3
"""The second token may be another daemon's, and as stale as the first."""
_PROBE = JSON.encode({"jsonrpc": "2.0", "id": 2 * 10**9, "method": "tools/list", "params": {}})
_PROBE_TIMEOUT = 5.0
_WRITE_MARK = f'"{protocol.KEY}"'.encode()


class AuthorizedWeb(Web):
    """No lock is held across a request, so calls overlap as they do without a login."""

    def __init__(self, server: Server, tls: ssl.SSLContext | None, authorizer: Authorizer) -> None:
        super().__init__(server, tls)
        self._authorizer = authorizer

    async def _follow(
        self, method: str, url: URL, headers: Mapping[str, str], body: bytes | None
    ) -> ClientResponse:
        token = await self._authorizer.token()
        for _ in range(_ATTEMPTS):
            signed = {**headers, **token.header} if token else headers
            response = await super()._follow(method, url, signed, body)
            challenge = Challenge.of(response.status, response.headers.getall("WWW-Authenticate", ()))
            if challenge is None:
                if token:
                    self._authorizer.note_accepted(token)
                return response
            try:
                if body and _WRITE_MARK in body:
                    token = await self._after_write(response, token, challenge, signed, body)
                else:
                    token = await self._after_read(method, token, challenge, headers)
            except BaseException:
                response.close()
                raise
            if token is None:
                return response
            response.release()
        raise Down("it refuses every token that it is given")

    async def _send(
        self, method: str, url: URL, headers: Mapping[str, str], body: bytes | None
    ) -> ClientResponse:
        response = await super()._send(method, url, headers, body)
        if "Authorization" in headers and 300 <= response.status < 400 and "Location" in response.headers:
            response.release()
            await self._check_redirect(url, self.resolve(response.headers["Location"], url))
        return response

    async def _check_redirect(self, source: URL, target: URL) -> None:
        """One origin can hold several resources, such as those of different tenants."""
        token = await self._authorizer.token()
        if not covers(str(source), str(target)) and not (token and covers(token.resource, str(target))):
            cause = f"it redirects to {target.path}, which its login does not cover"
            raise Down(cause, fix="If you trust that, name it in")

    async def _after_read(
        self, method: str, token: AccessToken | None, challenge: Challenge, headers: Mapping[str, str]
    ) -> AccessToken | None:
        """The token to send it again with. None leaves the refusal to the channel."""
        # A server that needs no login may still refuse the stream of changes, or the end of a session.
        is_optional = method != "POST" and mcp_headers.VERSION in headers
        if is_optional and (token is None or challenge.lacks_scope):
            return None
        try:
            return await self._authorizer.replace(token, challenge)
        except NeedsLogin:
            may_be_about_session = token and mcp_headers.SESSION in headers and not challenge.is_bearer
            if is_optional or may_be_about_session:
                return None
            raise

    async def _after_write(
        self,
        response: ClientResponse,
        token: AccessToken | None,
        challenge: Challenge,
        headers: Mapping[str, str],
        body: bytes,
    ) -> AccessToken | None:
        """As `_after_read`, but only with proof that the write was not acted on. Raises `Lost` if it may be.

        A tool can pass on the 401 of a service behind it. That one answers the request by its id, or comes
        while the same token still gets a harmless request through.
        """
        if not challenge.is_bearer or (token is None and not challenge.metadata_url):
            await self._after_read("POST", token, challenge, headers)
            return None
        unread = not _answers(await read_error_body(response), body)
        if unread and token and not challenge.lacks_scope:
            unread = await self._refuses_probe(response.url, headers)
        if unread:
            return await self._authorizer.replace(token, challenge)
        said = f"it answered HTTP {response.status} after it had read the request"
        try:
            await self._authorizer.replace(token, challenge)
        except WarmlineError as error:
            raise Lost(f"{said}, and {error.message}", **error.data) from error
        raise Lost(said)

    async def _refuses_probe(self, url: URL, headers: Mapping[str, str]) -> bool:
        with suppress(WarmlineError, aiohttp.ClientError, OSError):
            async with (
                asyncio.timeout(_PROBE_TIMEOUT),
                await super()._send("POST", url, headers, _PROBE) as response,
            ):
                return response.status == 401
        return False


def _answers(reply: bytes, request: bytes) -> bool:
    with suppress(WarmlineError):
        message: Object = JSON.decode(reply, 50)
        if isinstance(message, dict) and message.get("id") is not None:
            return bool(message["id"] == JSON.salvage(request).id)
    return False
