"""The HTTP listener. Each connection begins on the lean server, and moves to the full one if it needs to."""

from __future__ import annotations

import asyncio
import errno
import socket
import ssl
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from importlib import import_module
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import structlog

from warmline.api.request_handler import RequestHandler
from warmline.api.tokens import Authenticator
from warmline.base.caller import Caller
from warmline.base.errors import Unavailable
from warmline.config.listening import address, is_loopback
from warmline.config.settings import Http, Limits, Tls
from warmline.listeners.accepting import HTTP_SHARE, Acceptor, too_many_clients
from warmline.listeners.gateway.http import McpEndpoint, is_mcp_path
from warmline.listeners.gateway.server import Gateway
from warmline.listeners.http_access import HttpAccess, RequestRefused
from warmline.listeners.http_exchange import JSON_TYPE, Exchange, Waiting, error_body
from warmline.listeners.http_lean import LeanServer

if TYPE_CHECKING:
    from warmline.listeners.http_full import FullServer

_CLOSE_TIMEOUT = 2.0
"""Seconds that requests get to end when the listener closes."""

_log = structlog.get_logger()


class HttpListener:
    def __init__(
        self,
        settings: Http,
        requests: RequestHandler,
        gateway: Gateway,
        authenticator: Authenticator,
        limits: Callable[[], Limits],
        render_metrics: Callable[[], bytes],
    ) -> None:
        self.url = ""
        self._requests = requests
        self._gateway = gateway
        self._limits = limits
        self._render_metrics = render_metrics
        self._access = HttpAccess(settings, authenticator)
        self._mcp = McpEndpoint(gateway, limits)
        self._lean = LeanServer(self._handle, self._load_full_server)
        self._full: FullServer | None = None
        self._loading = asyncio.Lock()
        self._acceptors: list[Acceptor] = []

    async def start(self, where: str) -> None:
        """Raises `Unavailable`, which names `where` as the place in the config to change."""
        settings = self._access.settings
        host, port = address(settings.listen) or ("", 0)
        tls = _tls(settings.tls)
        try:
            sockets = await asyncio.to_thread(_bind, host, port)
        except OSError as error:
            raise Unavailable(
                f"Cannot listen on {settings.listen}: {error.strerror}. Change {where}."
            ) from error
        for listening in sockets:
            acceptor = Acceptor(listening, self._lean.accept, _refusal, HTTP_SHARE, tls)
            acceptor.start()
            self._acceptors.append(acceptor)
        host, port = sockets[0].getsockname()[:2]
        scheme = "https" if settings.tls else "http"
        url_host = f"[{host}]" if ":" in host else host
        self.url = f"{scheme}://{url_host}:{port}"
        if not (settings.tls or is_loopback(host)):
            _log.warning("tokens cross the network unencrypted; set http.tls or put a TLS proxy in front")

    @property
    def is_local(self) -> bool:
        """Whether a browser on this machine can use `url`, with no certificate to match."""
        return not self._access.settings.tls and is_loopback(urlsplit(self.url).hostname or "")

    def new_dashboard_code(self) -> str:
        """A code that signs one browser in."""
        return self._access.dashboard_tokens.new_code(time.time())

    def reconfigure(self, settings: Http) -> None:
        """If the tokens have changed, open connections end, so that none keeps a grant that was withdrawn."""
        before = self._access.settings
        self._access.reconfigure(settings)
        if (before.auth, before.tokens) != (settings.auth, settings.tokens):
            self._end_streams()
            self._mcp = McpEndpoint(self._gateway, self._limits)

    async def close(self) -> None:
        for acceptor in self._acceptors:
            acceptor.close()
            await acceptor.wait_closed()
        self._end_streams()
        closing = [self._lean.close(_CLOSE_TIMEOUT)]
        if self._full:
            closing.append(self._full.close(_CLOSE_TIMEOUT))
        await asyncio.gather(*closing)

    def _end_streams(self) -> None:
        self._mcp.close()
        if self._full:
            self._full.close_websockets()

    async def _load_full_server(self) -> Callable[[], asyncio.Protocol]:
        """aiohttp is slow to import, and MCP clients seldom need it."""
        async with self._loading:
            if self._full is None:
                module = await asyncio.to_thread(import_module, "warmline.listeners.http_full")
                self._full = module.FullServer(
                    self._access, _is_shared, self._handle, self._requests, self._limits, self._render_metrics
                )
        return self._full.accept

    def _handle(self, exchange: Exchange) -> Waiting:
        """Serves the paths that the two servers share."""
        try:
            if exchange.path == "/healthz":
                self._access.check_host_and_origin(exchange.headers)
                self._report_health(exchange)
                return None
            caller = self._access.admit_to_gateway(exchange.headers)
        except RequestRefused as refused:
            exchange.refuse(refused.status, refused.error, headers=refused.headers)
            return None
        if isinstance(caller, Caller):
            return self._mcp.handle(exchange, caller)
        return self._handle_once_admitted(exchange, caller)

    async def _handle_once_admitted(self, exchange: Exchange, admission: Awaitable[Caller]) -> None:
        try:
            caller = await admission
        except RequestRefused as refused:
            exchange.refuse(refused.status, refused.error, headers=refused.headers)
            return
        if waiting := self._mcp.handle(exchange, caller):
            await waiting

    def _report_health(self, exchange: Exchange) -> None:
        if self._requests.draining:
            exchange.respond(503, JSON_TYPE, b'{"status": "stopping"}')
        else:
            exchange.respond(200, JSON_TYPE, b'{"status": "ok"}')


def _is_shared(path: str) -> bool:
    return path == "/healthz" or is_mcp_path(path)


def _bind(host: str, port: int) -> list[socket.socket]:
    """A listening socket for each of the host's addresses that this machine has."""
    found = socket.getaddrinfo(host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
    sockets = []
    absent = OSError()
    with ExitStack() as undo:
        for family, _, _, _, place in dict.fromkeys(found):
            try:
                sockets.append(undo.enter_context(socket.create_server(place, family=family, backlog=1024)))
            except OSError as error:
                # `localhost` may name ::1 where IPv6 is off.
                if error.errno not in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):
                    raise
                absent = error
        if not sockets:
            raise absent
        undo.pop_all()
    return sockets


def _refusal(request: bytes) -> bytes:
    body = error_body(too_many_clients())
    head = (
        "HTTP/1.1 503 Service Unavailable\r\nContent-Type: application/json\r\nRetry-After: 1\r\n"
        f"Connection: close\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    return head.encode() + body


def _tls(settings: Tls | None) -> ssl.SSLContext | None:
    if settings is None:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    # The blocking client reads in one thread and writes in another. A session ticket that it reads
    # just as it writes its first request loses that request.
    context.num_tickets = 0
    try:
        context.load_cert_chain(settings.cert, settings.key, password="")
    except OSError as error:
        raise Unavailable(
            f"Cannot load http.tls ({error}). Give PEM files whose key has no password."
        ) from error
    return context
