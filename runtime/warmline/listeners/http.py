"""The HTTP listener: authentication, and the endpoint for each path."""

from __future__ import annotations

import asyncio
import errno
import logging
import socket
import ssl
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import urlsplit

import structlog
from aiohttp import web

from warmline.api.request_handler import RequestHandler
from warmline.api.tokens import ADMIN, Authenticator
from warmline.base import access
from warmline.base.caller import Caller
from warmline.base.errors import Denied, InvalidRequest, NotFound, Unavailable
from warmline.config.listening import address, is_loopback
from warmline.config.settings import Http, Limits, Tls
from warmline.listeners.accepting import HTTP_SHARE, Acceptor, too_many_clients
from warmline.listeners.dashboard import route as dashboard
from warmline.listeners.dashboard.tokens import PAGE, DashboardTokens
from warmline.listeners.gateway.http import McpEndpoint
from warmline.listeners.gateway.server import Gateway
from warmline.listeners.http_rpc import RpcEndpoint, error_response
from warmline.rpc.busy_poll import BusyPoll
from warmline.rpc.codec import JSON

_CLOSE_TIMEOUT = 2.0
"""Seconds that requests get to end when the listener closes."""
_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"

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
        self._settings = settings
        self._requests = requests
        self._gateway = gateway
        self._authenticator = authenticator
        self._limits = limits
        self._render_metrics = render_metrics
        self._dashboard_tokens = DashboardTokens()
        self._busy_poll = BusyPoll()
        self._rpc = RpcEndpoint(requests, limits)
        self._mcp = McpEndpoint(gateway, limits)
        # Its reports of clients' malformed requests would let anyone fill the log.
        logging.getLogger("aiohttp.server").addFilter(lambda record: "BadHttp" not in str(record.exc_info))
        server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        self._runner = web.ServerRunner(server, shutdown_timeout=_CLOSE_TIMEOUT)
        self._acceptors: list[Acceptor] = []
        self._routes: dict[str, Callable[[web.BaseRequest, Caller], Awaitable[web.StreamResponse]]] = {
            "/rpc": self._rpc.serve_post,
            "/ws": self._rpc.serve_websocket,
            "/metrics": self._serve_metrics,
        }

    async def start(self, where: str) -> None:
        """Raises `Unavailable`, which names `where` as the place in the config to change."""
        settings = self._settings
        host, port = address(settings.listen) or ("", 0)
        await self._runner.setup()
        assert self._runner.server
        tls = _tls(settings.tls)
        try:
            sockets = await asyncio.to_thread(_bind, host, port)
        except OSError as error:
            raise Unavailable(
                f"Cannot listen on {settings.listen}: {error.strerror}. Change {where}."
            ) from error
        for listening in sockets:
            acceptor = Acceptor(listening, self._runner.server, _refusal, HTTP_SHARE, tls)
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
        return not self._settings.tls and is_loopback(urlsplit(self.url).hostname or "")

    def new_dashboard_code(self) -> str:
        """A code that signs one browser in."""
        return self._dashboard_tokens.new_code(time.time())

    def reconfigure(self, settings: Http) -> None:
        """If the tokens have changed, open connections end, so that none keeps a grant that was withdrawn."""
        before = self._settings
        self._settings = settings
        if (before.auth, before.tokens) != (settings.auth, settings.tokens):
            self._rpc.close_websockets()
            self._mcp.close()
            self._mcp = McpEndpoint(self._gateway, self._limits)

    async def close(self) -> None:
        for acceptor in self._acceptors:
            acceptor.close()
            await acceptor.wait_closed()
        self._rpc.close_websockets()
        self._mcp.close()
        if self._runner.server:
            await self._runner.cleanup()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        self._busy_poll.received()
        response = await self._route(request)
        self._busy_poll.sent()
        return response

    async def _route(self, request: web.BaseRequest) -> web.StreamResponse:
        headers = request.headers
        path = request.path
        if problem := _host_or_origin_problem(self._settings, headers.get("Host", ""), headers.get("Origin")):
            return error_response(403, Denied(problem))
        if path == "/healthz":
            return self._health()
        if dashboard.serves(path):
            return await dashboard.answer(request, self._dashboard_tokens, self._settings.auth)
        try:
            caller = await self._authenticate(headers.get("Authorization", ""), path)
        except Denied as error:
            return error_response(401, error, {"WWW-Authenticate": 'Bearer realm="warmline"'})
        except Unavailable as error:
            return error_response(503, error)
        try:
            caller = caller.within(headers.get("Warmline-Namespace"))
        except InvalidRequest as error:
            return error_response(400, error)
        except Denied as error:
            return error_response(403, error)
        prefix, _, server = path.rstrip("/").partition("/mcp/")
        if prefix == "/mcp" or (server and not prefix):
            return await self._mcp.handle(request, caller, server or None)
        if route := self._routes.get(path):
            return await route(request, caller)
        return error_response(
            404, NotFound("Nothing is served here. The paths are /, /rpc, /ws, /mcp, /metrics and /healthz.")
        )

    async def _serve_metrics(self, request: web.BaseRequest, caller: Caller) -> web.StreamResponse:
        try:
            access.check_caller("/metrics", access.Scope.ADMIN, caller)
        except Denied as error:
            return error_response(403, error)
        return web.Response(body=self._render_metrics(), headers={"Content-Type": _METRICS_TYPE})

    def _health(self) -> web.Response:
        if self._requests.draining:
            return web.json_response({"status": "stopping"}, status=503)
        return web.json_response({"status": "ok"})

    async def _authenticate(self, authorization: str, path: str) -> Caller:
        scheme, _, token = authorization.partition(" ")
        if self._settings.auth == "none":
            return await self._authenticator.identify_ticket(token.strip()) or ADMIN
        if scheme.lower() != "bearer":
            raise Denied("Send `Authorization: Bearer TOKEN`, with one of http.tokens or state_dir/token.")
        if path == "/rpc" and self._dashboard_tokens.is_valid(token, time.time()):
            return PAGE
        return await self._authenticator.identify(token.strip())


@lru_cache(maxsize=256)
def _host_or_origin_problem(settings: Http, host: str, origin: str | None) -> str | None:
    """Why a request may come from a web page that has no business here, if so."""
    try:
        name = urlsplit(f"//{host}").hostname or ""
    except ValueError:
        name = ""
    bound = (address(settings.listen) or ("",))[0]
    # DNS rebinding needs a name, so on a public address any numeric host will do.
    numeric = not is_loopback(bound) and _is_numeric(name)
    if not (is_loopback(name) or numeric or name == bound.lower() or name in map(str.lower, settings.hosts)):
        return "This Host is not served. Add its name to http.hosts."
    if origin is not None and origin not in (f"http://{host}", f"https://{host}", *settings.origins):
        return "Requests from this Origin are not served. Add it to http.origins."
    return None


def _is_numeric(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        return False
    return True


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
    body = JSON.encode({"jsonrpc": "2.0", "id": None, "error": too_many_clients().to_wire()})
    head = (
        "HTTP/1.1 503 Service Unavailable\r\nContent-Type: application/json\r\nRetry-After: 1\r\n"
        f"Connection: close\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    return head.encode() + body


def _tls(settings: Tls | None) -> ssl.SSLContext | None:
    if settings is None:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(settings.cert, settings.key, password="")
    except OSError as error:
        raise Unavailable(
            f"Cannot load http.tls ({error}). Give PEM files whose key has no password."
        ) from error
    return context
