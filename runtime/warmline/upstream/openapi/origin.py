"""HTTP to one origin of a service, in any method."""

from __future__ import annotations

import ssl
from collections.abc import Mapping
from typing import Any

import aiohttp
from msgspec.structs import replace
from yarl import URL

from warmline.config.settings import Server
from warmline.upstream.retry import Down
from warmline.upstream.web import MAX_REDIRECTS, Web


class ServiceWeb(Web):
    """Sends no request twice, and keeps no cookies, which would pass from one caller to the next."""

    def __init__(self, url: URL, server: Server, tls: ssl.SSLContext | None) -> None:
        super().__init__(replace(server, url=str(url)), tls)

    def _session_options(self) -> dict[str, Any]:
        return {
            "cookie_jar": aiohttp.DummyCookieJar(),
            "middlewares": [_send_once],
            "skip_auto_headers": ["Content-Type"],
        }

    async def _follow(
        self, method: str, url: URL, headers: Mapping[str, str], body: bytes | None
    ) -> aiohttp.ClientResponse:
        """A redirect that is not followed is the response."""
        redirects = (301, 302, 303, 307, 308) if method in ("GET", "HEAD") else (307, 308)
        for _ in range(MAX_REDIRECTS + 1):
            response = await self._send(method, url, headers, body)
            if response.status not in redirects or "Location" not in response.headers:
                return response
            try:
                url = self.resolve(response.headers["Location"], url)
            except Down:
                return response
            response.release()
        raise Down(f"it redirects more than {MAX_REDIRECTS} times")


async def _send_once(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """aiohttp would send a PUT or a DELETE again after these errors, though the first may have arrived."""
    try:
        return await send(request)
    except aiohttp.ClientConnectorError:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise aiohttp.ClientConnectionError from error
