"""HTTP requests to one origin, with each failure sorted by whether the server may have acted on it."""

from __future__ import annotations

import asyncio
import base64
import io
import ipaddress
import ssl
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import Any
from urllib import request as urllib

import aiohttp
from yarl import URL

from warmline.base.errors import Unavailable, WarmlineError
from warmline.base.version import __version__
from warmline.config.settings import Server
from warmline.rpc.framing import Oversized, Partial
from warmline.rpc.peer import Lost
from warmline.upstream.retry import Down, RequestTooLarge, Undelivered

KEEP_ALIVE = 4.0
"""Below the 5 s of Node and uvicorn: a write that meets a socket just as it closes has an unknown outcome."""
CONNECT_TIMEOUT = 10.0
MAX_REDIRECTS = 5
_LONGEST_RETRY_AFTER = 3600.0
_REFUSED_UNREAD = frozenset({405, 406, 411, 414, 415, 421, 431})
"""Statuses about the HTTP request's form, which are given before its body is looked at."""


class Unreachable(Undelivered):
    """No connection could be made, so nothing was sent."""


class Web:
    """Never sends a POST twice, and sends nothing at all to another origin.

    Errors are clauses about the server, such as "it answered HTTP 503".
    """

    def __init__(self, server: Server, tls: ssl.SSLContext | None) -> None:
        try:
            url = URL(server.url or "")
            self.url = url.with_user(None)
            self._proxy = proxy_for(self.url, server.proxy)
        except ValueError as error:
            raise Unavailable("its URL, or that of its proxy, is not valid") from error
        self._session = aiohttp.ClientSession(
            # The pool bounds the calls in flight. A limit here would let long streams starve them.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEP_ALIVE, ssl=tls or True),
            headers=_standing_headers(url, server.headers),
            timeout=aiohttp.ClientTimeout(total=None, connect=CONNECT_TIMEOUT),
            **self._session_options(),
        )

    def _session_options(self) -> dict[str, Any]:
        # Load balancers keep a session in place by cookie.
        return {"cookie_jar": aiohttp.CookieJar(unsafe=True)}

    async def close(self) -> None:
        await self._session.close()

    def resolve(self, reference: str, base: URL) -> URL:
        """Where the server points us. Raises `Down` unless that is its own origin."""
        try:
            url = base.join(URL(reference))
            home = (url.scheme, url.host, url.port) == (self.url.scheme, self.url.host, self.url.port)
        except ValueError:
            raise Down("it points to a URL that is not valid") from None
        if not home:
            cause = f"it points to another origin, {url.scheme}://{url.host_port_subcomponent}"
            raise Down(cause, fix="If you trust that with your credentials, name it in")
        return url.with_user(None)

    @asynccontextmanager
    async def request(
        self, method: str, url: URL, headers: Mapping[str, str], body: bytes | None = None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Raises `Lost` if the server may have acted, also while the body is read; else `Undelivered`."""
        try:
            async with await self._follow(method, url, headers, body) as response:
                yield response
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            raise Lost(f"its response broke off ({type(error).__name__})") from error

    async def _follow(
        self, method: str, url: URL, headers: Mapping[str, str], body: bytes | None
    ) -> aiohttp.ClientResponse:
        # Only 307 and 308 say that a POST was not acted on.
        redirects = (301, 302, 303, 307, 308) if method == "GET" else (307, 308)
        for _ in range(MAX_REDIRECTS + 1):
            response = await self._send(method, url, headers, body)
            if response.status not in redirects or "Location" not in response.headers:
                return response
            response.release()
            url = self.resolve(response.headers["Location"], url)
        raise Down(f"it redirects more than {MAX_REDIRECTS} times")

    async def _send(
        self, method: str, url: URL, headers: Mapping[str, str], body: bytes | None
    ) -> aiohttp.ClientResponse:
        try:
            # aiohttp repeats only idempotent methods on a stale socket, and POST is not one.
            return await self._session.request(
                method, url, headers=headers, data=_payload(body), proxy=self._proxy, allow_redirects=False
            )
        except aiohttp.ClientConnectorCertificateError as error:
            reason = getattr(error.certificate_error, "verify_message", "")
            cause = f"its certificate is not trusted ({reason})"
            raise Down(cause, fix="Name its authority in ca_file, or check") from error
        except aiohttp.ClientHttpProxyError as error:
            raise Unreachable(f"its proxy answered HTTP {error.status}") from error
        except aiohttp.ClientConnectorError as error:
            whom = "it"
            if isinstance(error, aiohttp.ClientProxyConnectionError):
                whom = "its proxy"
            reason = error.os_error.strerror or error.os_error
            raise Unreachable(f"no connection to {whom} could be made ({reason})") from error
        except aiohttp.ConnectionTimeoutError as error:
            raise Unreachable(f"it accepted no connection within {CONNECT_TIMEOUT:g}s") from error
        except ValueError as error:
            raise Down(f"no valid HTTP request could be made ({type(error).__name__})") from error


async def read_body(response: aiohttp.ClientResponse, limit: int) -> bytes | Oversized:
    body = Partial(limit, is_reply=True)
    async for chunk in response.content.iter_any():
        body.add(chunk)
    return body.take()


async def read_error_body(response: aiohttp.ClientResponse) -> bytes:
    """The start of a refusal's body. The status has said what matters, so a broken or slow one is empty."""
    body = b""
    with suppress(aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError):
        async with asyncio.timeout(2):
            while len(body) < 65536 and (chunk := await response.content.readany()):
                body += chunk
    return body


def failure_of(response: aiohttp.ClientResponse) -> WarmlineError:
    """What a status other than success means. Servers are known to send other 4xx after they have acted."""
    status = response.status
    said = f"it answered HTTP {response.status}"
    if status in (401, 403):
        if "resource_metadata" in response.headers.get("WWW-Authenticate", ""):
            said += " and asks for OAuth"
        return Down(said, fix="Give it a valid Authorization in the headers beside")
    if status == 407:
        return Down("its proxy answered HTTP 407", fix="Put user:password in the proxy's URL, beside")
    if status == 413:
        return RequestTooLarge(f"{said}, as the request is too large for it", fix="Send less, or check")
    wait = _retry_after(response.headers.get("Retry-After", ""))
    asked = {"retry_after": wait} if wait else {}
    said += f" and asks for a pause of {wait:.0f}s" if wait else ""
    if status == 429:
        return Undelivered(said, fix="Try again later, or lower the concurrency beside", **asked)
    if status in _REFUSED_UNREAD:
        return Down(said)
    if 400 <= status < 500 and status != 408:
        return Unavailable(said)
    return Lost(said, **asked)


def _retry_after(header: str) -> float:
    try:
        if header.isdigit():
            wait = float(header)
        else:
            wait = parsedate_to_datetime(header).timestamp() - time.time()
    except (ValueError, OverflowError):
        return 0
    return min(max(wait, 0), _LONGEST_RETRY_AFTER)


def _payload(body: bytes | None) -> bytes | io.BytesIO | None:
    """aiohttp writes a file in pieces, and bytes in one go that would hold up the loop."""
    if body and len(body) > 2**19:
        return io.BytesIO(body)
    return body


def basic_login(url: URL) -> str:
    """The URL's user and password as Basic authentication spells them. Empty if it has neither."""
    if not (url.user or url.password):
        return ""
    return base64.b64encode(f"{url.user or ''}:{url.password or ''}".encode()).decode()


def _standing_headers(url: URL, configured: Mapping[str, str]) -> dict[str, str]:
    headers = {"User-Agent": f"warmline/{__version__}"}
    if login := basic_login(url):
        headers["Authorization"] = f"Basic {login}"
    overridden = {name.lower() for name in configured}
    return {name: value for name, value in headers.items() if name.lower() not in overridden} | {**configured}


def proxy_for(url: URL, configured: str | None) -> URL | None:
    if configured:
        return URL(configured)
    proxies = urllib.getproxies_environment()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or is_loopback(url.host or "") or urllib.proxy_bypass(f"{url.host}:{url.port}"):
        return None
    found = URL(proxy if "://" in proxy else f"http://{proxy}")
    if found.scheme not in ("http", "https"):
        cause = f"the environment names a {found.scheme} proxy, and only HTTP proxies can be used"
        raise Unavailable(cause, fix="Add its host to NO_PROXY, or set a proxy beside")
    return found


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return f".{host.rstrip('.')}".endswith(".localhost")
