"""The full HTTP server, on aiohttp: every path, and every form of request."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress

from aiohttp import web
from aiohttp.http import HttpProcessingError

from warmline.api.request_handler import RequestHandler
from warmline.base import access
from warmline.base.caller import Caller
from warmline.base.errors import Denied, NotFound
from warmline.base.values import Json
from warmline.config.settings import Limits
from warmline.listeners.dashboard import route as dashboard
from warmline.listeners.http_access import HttpAccess, RequestRefused
from warmline.listeners.http_body import read_message
from warmline.listeners.http_exchange import IDLE_TIMEOUT, Exchange, Waiting
from warmline.listeners.http_rpc import RpcEndpoint, error_response
from warmline.rpc.busy_poll import BusyPoll

_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class FullServer:
    """`handle` serves the paths for which `is_shared` holds, as it does for the lean server."""

    def __init__(
        self,
        http_access: HttpAccess,
        is_shared: Callable[[str], bool],
        handle: Callable[[Exchange], Waiting],
        requests: RequestHandler,
        limits: Callable[[], Limits],
        render_metrics: Callable[[], bytes],
    ) -> None:
        self._access = http_access
        self._is_shared = is_shared
        self._handle_shared = handle
        self._render_metrics = render_metrics
        self._busy_poll = BusyPoll()
        self._rpc = RpcEndpoint(requests, limits)
        logging.getLogger("aiohttp.server").addFilter(_is_our_fault)
        self._server = web.Server(
            self._handle, handler_cancellation=True, access_log=None, keepalive_timeout=IDLE_TIMEOUT
        )
        self._routes: dict[str, Callable[[web.BaseRequest, Caller], Awaitable[web.StreamResponse]]] = {
            "/rpc": self._rpc.serve_post,
            "/ws": self._rpc.serve_websocket,
            "/metrics": self._serve_metrics,
        }

    def accept(self) -> asyncio.Protocol:
        return self._server()

    def close_websockets(self) -> None:
        self._rpc.close_websockets()

    async def close(self, timeout: float) -> None:
        """Requests that are being served get `timeout` seconds to end."""
        self._server.pre_shutdown()
        await self._server.shutdown(timeout)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        self._busy_poll.received()
        try:
            response = await self._route(request)
        except RequestRefused as refused:
            response = error_response(refused.status, refused.error, refused.headers)
        self._busy_poll.sent()
        return response

    async def _route(self, request: web.BaseRequest) -> web.StreamResponse:
        path = request.path
        if self._is_shared(path):
            return await _FullExchange(request).serve(self._handle_shared)
        self._access.check_host_and_origin(request.headers)
        if dashboard.serves(path):
            return await dashboard.answer(request, self._access.dashboard_tokens, self._access.settings.auth)
        caller = self._access.authenticate(request.headers, path)
        if not isinstance(caller, Caller):
            caller = await caller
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


def _is_our_fault(record: logging.LogRecord) -> bool:
    """aiohttp's reports of malformed requests would let anyone fill the log."""
    return not (
        record.exc_info and isinstance(record.exc_info[1], (HttpProcessingError, web.RequestPayloadError))
    )


class _FullExchange(Exchange):
    """Collects what is written, for `serve` to hand to aiohttp."""

    def __init__(self, request: web.BaseRequest) -> None:
        super().__init__(request.method, request.path, request.headers, None)
        self._request = request
        self._response: web.StreamResponse | None = None
        self._unwritten = bytearray()
        self._ended = False
        self._changed = asyncio.Event()

    async def serve(self, handle: Callable[[Exchange], Waiting]) -> web.StreamResponse:
        try:
            if waiting := handle(self):
                await waiting
            while self._response is None:
                await self._changed.wait()
            if not isinstance(self._response, web.Response):
                with suppress(ConnectionError):
                    await self._stream(self._response)
            return self._response
        finally:
            on_disconnect = self.on_disconnect
            self.on_disconnect = None
            if on_disconnect and not self._ended:
                on_disconnect()

    def header_lines(self, name: str) -> list[str]:
        return self._request.headers.getall(name, [])

    async def read_message(self, limits: Limits) -> Json:
        return await read_message(self._request, limits)

    def respond(self, status: int, headers: Mapping[str, str], body: bytes = b"") -> None:
        self._response = web.Response(status=status, headers=headers, body=body or None)
        self.end(b"")

    def begin(self, headers: Mapping[str, str]) -> None:
        self._response = web.StreamResponse(headers=headers)
        self._changed.set()

    def write(self, data: bytes) -> None:
        self._unwritten += data
        self._changed.set()

    def end(self, data: bytes) -> None:
        self._ended = True
        self.write(data)

    def backlog(self) -> int:
        return len(self._unwritten)

    async def _stream(self, response: web.StreamResponse) -> None:
        await response.prepare(self._request)
        while not self._ended:
            self._changed.clear()
            data = self._unwritten
            self._unwritten = bytearray()
            await response.write(data)
            await self._changed.wait()
        await response.write_eof(bytes(self._unwritten))
