"""A lean HTTP server for plain requests to `/mcp` and `/healthz`. It costs a fraction of what aiohttp does.

It serves only what leaves no room for doubt: HTTP/1.1 in ASCII, with no header twice, and a small body of a
stated length that comes promptly. At any other request, malformed ones included, it hands the connection to
aiohttp for good, with that request unread. So it refuses nothing itself, and the two cannot disagree on
where a request ends.
"""

from __future__ import annotations

import asyncio
import contextvars
import re
import socket
import time
from collections.abc import Awaitable, Callable, Mapping
from email.utils import formatdate
from functools import lru_cache
from http import HTTPStatus
from typing import cast

import httptools
import structlog
from msgspec import Struct

from warmline.base.errors import Internal
from warmline.base.tasks import Tasks
from warmline.base.values import LARGE, Json
from warmline.config.settings import Limits
from warmline.listeners.http_exchange import IDLE_TIMEOUT, Exchange, Waiting, decode_body
from warmline.rpc.busy_poll import BusyPoll

_MAX_HEAD = 8000
_MAX_HEADERS = 64
"""Both are within aiohttp's limits."""
_MAX_UNREAD = _MAX_HEAD + LARGE
_PATIENCE = 1.0
"""Seconds from a request's first bytes to its last, after which it is left to aiohttp."""

_REQUEST_LINE = re.compile(rb"(POST|GET|DELETE) (/mcp(?:/[\w-]+)?/?|/healthz) HTTP/1\.1\r\n")
_LENGTH = re.compile(rb"\r\ncontent-length: (\d+)\r\n", re.IGNORECASE)
_NOT_PLAIN = frozenset({"transfer-encoding", "content-encoding", "expect", "upgrade"})
_STATUS_LINES = {status.value: f"HTTP/1.1 {status.value} {status.phrase}\r\n" for status in HTTPStatus}

_log = structlog.get_logger()


class _RequestHead(Struct, frozen=True):
    method: str
    path: str
    headers: Mapping[str, str]
    length: int


class _HeaderLines(dict[bytes, bytes]):
    """What httptools fills in, with no call into Python."""

    on_header = dict.__setitem__


def _parse_head(data: bytes) -> _RequestHead | None:
    """None unless the request is a plain one. `data` ends with the blank line."""
    request_line = _REQUEST_LINE.match(data)
    if not (request_line and data.isascii()):
        return None
    lines = _HeaderLines()
    try:
        httptools.HttpRequestParser(lines).feed_data(data)
    except (httptools.HttpParserError, httptools.HttpParserUpgrade):
        return None
    headers = {name.decode().lower(): value.decode().strip() for name, value in lines.items()}
    # A header that is repeated or folded leaves more lines than names.
    if len(headers) != data.count(b"\n") - 2 or len(headers) > _MAX_HEADERS:
        return None
    if "host" not in headers or not _NOT_PLAIN.isdisjoint(headers):
        return None
    if headers.get("connection", "keep-alive").lower() != "keep-alive":
        return None
    length = int(headers.pop("content-length", "0").lstrip("0") or 0)
    return _RequestHead(request_line[1].decode(), request_line[2].decode(), headers, length)


class _HeadParser:
    """For one connection. Its heads mostly differ only in the body's length, so the last one is kept."""

    def __init__(self) -> None:
        self._last: _RequestHead | None = None
        self._before_length = b""
        self._after_length = b""

    def parse(self, data: bytes) -> _RequestHead | None:
        """As `_parse_head`."""
        last = self._last
        if last and data.startswith(self._before_length) and data.endswith(self._after_length):
            digits = data[len(self._before_length) : -len(self._after_length)]
            if digits.isdigit() and len(digits) < 10:
                return _RequestHead(last.method, last.path, last.headers, int(digits))
        head = _parse_head(data)
        if head and (length := _LENGTH.search(data)):
            self._last = head
            self._before_length = data[: length.start(1)]
            self._after_length = data[length.end(1) :]
        return head


class LeanServer:
    """`full_server` gives what makes a protocol for each connection that is handed over."""

    def __init__(
        self,
        handle: Callable[[Exchange], Waiting],
        full_server: Callable[[], Awaitable[Callable[[], asyncio.Protocol]]],
    ) -> None:
        self.handle = handle
        self.full_server = full_server
        self.connections: set[_LeanConnection] = set()
        self.serving: set[_LeanConnection] = set()
        """Those with a request in flight. Beside them, a connection leaves its work to the loop's next turn.

        A turn's system calls then come together, and so does its Python, which keeps the caches warm.
        """
        self.tasks = Tasks()
        self.busy_poll = BusyPoll()
        self._all_closed: asyncio.Event | None = None

    def accept(self) -> asyncio.Protocol:
        return _LeanConnection(self)

    def forget(self, connection: _LeanConnection) -> None:
        self.connections.discard(connection)
        self.serving.discard(connection)
        if self._all_closed and not self.connections:
            self._all_closed.set()

    async def close(self, timeout: float) -> None:
        """Requests that are being served get `timeout` seconds to end, and to be read."""
        self._all_closed = asyncio.Event()
        for connection in list(self.connections):
            connection.close_when_idle()
        try:
            if self.connections:
                await asyncio.wait_for(self._all_closed.wait(), timeout)
        except TimeoutError:
            for connection in list(self.connections):
                connection.transport.abort()
        self.tasks.cancel()
        await self.tasks.wait()


class _LeanConnection(asyncio.Protocol):
    """Serves one request at a time. A client that closes its sending half has left, as it has for aiohttp."""

    def __init__(self, server: LeanServer) -> None:
        self.transport: asyncio.Transport
        self._server = server
        self._loop = asyncio.get_running_loop()
        self._context = contextvars.copy_context()
        self._parser = _HeadParser()
        self._unread = b""
        self._unsent: bytes | None = None
        """The last of a response, while it waits for its turn."""
        self._exchange: _LeanExchange | None = None
        self._waiting: asyncio.Task[None] | None = None
        self._last_used = time.monotonic()
        self._idle_timer: asyncio.TimerHandle
        self._patience_timer: asyncio.TimerHandle | None = None
        self._reading_paused = False
        self._writing_paused = False
        self._handing_over = False
        self._closing = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._server.connections.add(self)
        self._idle_timer = self._loop.call_later(IDLE_TIMEOUT, self._close_if_idle)
        if connection := transport.get_extra_info("socket"):
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)

    def connection_lost(self, exc: Exception | None) -> None:
        self._release()
        if self._waiting:
            self._waiting.cancel()
        if self._exchange:
            self._exchange.disconnect()
            self._exchange = None

    def data_received(self, data: bytes) -> None:
        self._server.busy_poll.received()
        self._unread += data
        if self._server.serving:
            self._loop.call_soon(self._serve_next)
        else:
            self._serve_next()

    def eof_received(self) -> None:
        """The transport closes next, so a request or a response that waits for its turn gets it now."""
        self._serve_next()
        self._finish()

    def pause_writing(self) -> None:
        self._writing_paused = True

    def resume_writing(self) -> None:
        self._writing_paused = False
        self._loop.call_soon(self._serve_next)

    def close_when_idle(self) -> None:
        self._closing = True
        if not self._exchange:
            self.transport.close()

    def send(self, data: bytes) -> None:
        """Send a part of a response. That may stay open for hours, so it no longer counts as in flight."""
        self._server.serving.discard(self)
        if not self.transport.is_closing():
            self.transport.write(data)

    def finish(self, data: bytes) -> None:
        """Send the last of a response."""
        self._server.serving.discard(self)
        self._unsent = data
        if self._server.serving:
            self._loop.call_soon(self._finish)
        else:
            self._finish()

    def _finish(self) -> None:
        data = self._unsent
        if data is None:
            return
        self._unsent = None
        if not self.transport.is_closing():
            self.transport.write(data)
        self._exchange = None
        self._waiting = None
        self._last_used = time.monotonic()
        self._server.busy_poll.sent()
        if self._closing:
            self.transport.close()
        elif self._unread:
            # One request a turn, so that a long pipeline keeps no other client waiting.
            self._loop.call_soon(self._serve_next)

    def _serve_next(self) -> None:
        if self._handing_over or self.transport.is_closing():
            return
        if self._unread and not (self._exchange or self._writing_paused):
            self._take_request()
        if self._reading_paused != (len(self._unread) > _MAX_UNREAD):
            self._pause_reading(not self._reading_paused)

    def _take_request(self) -> None:
        unread = self._unread
        head_end = unread.find(b"\r\n\r\n", 0, _MAX_HEAD) + 4
        if head_end < 4:
            if len(unread) < _MAX_HEAD:
                self._wait_for_rest()
            else:
                self._hand_over()
            return
        head = self._parser.parse(unread[:head_end])
        if head is None or head.length > LARGE:
            self._hand_over()
            return
        end = head_end + head.length
        if len(unread) < end:
            self._wait_for_rest()
            return
        if self._patience_timer:
            self._patience_timer.cancel()
            self._patience_timer = None
        self._unread = unread[end:]
        self._exchange = _LeanExchange(self, head, unread[head_end:end])
        self._server.serving.add(self)
        # A proxy sends many callers' requests on one connection, and none may inherit another's trace.
        self._context.copy().run(self._serve, self._exchange)

    def _serve(self, exchange: _LeanExchange) -> None:
        try:
            if waiting := self._server.handle(exchange):
                self._waiting = self._server.tasks.spawn(waiting)
                self._waiting.add_done_callback(lambda task: self._check_task(exchange, task))
        except Exception as error:
            self._fail(exchange, error)

    def _check_task(self, exchange: _LeanExchange, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            self._fail(exchange, error)

    def _fail(self, exchange: _LeanExchange, error: BaseException) -> None:
        _log.error("request failed unexpectedly", exc_info=error)
        if not exchange.begun:
            exchange.refuse(500, Internal("This is a bug; the log has the details."))
        self._loop.call_soon(self.transport.close)

    def _wait_for_rest(self) -> None:
        if not self._patience_timer:
            self._patience_timer = self._loop.call_later(_PATIENCE, self._hand_over)

    def _pause_reading(self, paused: bool) -> None:
        self._reading_paused = paused
        if paused:
            self.transport.pause_reading()
        else:
            self.transport.resume_reading()

    def _hand_over(self) -> None:
        if not (self._handing_over or self.transport.is_closing()):
            self._handing_over = True
            self.transport.pause_reading()
            self._server.tasks.spawn(self._switch_protocol())

    async def _switch_protocol(self) -> None:
        try:
            make_protocol = await self._server.full_server()
        except Exception:
            _log.exception("cannot load the HTTP server")
            self.transport.abort()
            return
        if self.transport.is_closing():
            return
        self._release()
        protocol = make_protocol()
        self.transport.set_protocol(protocol)
        protocol.connection_made(self.transport)
        unread = self._unread
        self._unread = b""
        # In this order, since the new protocol may pause again at what it is given.
        self.transport.resume_reading()
        protocol.data_received(unread)

    def _release(self) -> None:
        self._server.forget(self)
        self._idle_timer.cancel()
        if self._patience_timer:
            self._patience_timer.cancel()

    def _close_if_idle(self) -> None:
        left = self._last_used + IDLE_TIMEOUT - time.monotonic()
        if self._exchange:
            left = IDLE_TIMEOUT
        if left > 0:
            self._idle_timer = self._loop.call_later(left, self._close_if_idle)
        else:
            self.transport.close()


class _LeanExchange(Exchange):
    __slots__ = ("_connection", "begun")

    def __init__(self, connection: _LeanConnection, head: _RequestHead, body: bytes) -> None:
        super().__init__(head.method, head.path, head.headers, body)
        self.begun = False
        self._connection: _LeanConnection | None = connection
        """None once the response has ended, so that nothing can be written into the next one."""

    def header_lines(self, name: str) -> list[str]:
        return [self.headers[name]] if name in self.headers else []

    async def read_message(self, limits: Limits) -> Json:
        return decode_body(self.body or b"", limits)

    def respond(self, status: int, headers: Mapping[str, str], body: bytes = b"") -> None:
        head = _response_head(status, tuple(headers.items()), int(time.time()))
        self._finish(b"%bContent-Length: %d\r\n\r\n%b" % (head, len(body), body))

    def begin(self, headers: Mapping[str, str]) -> None:
        self.begun = True
        if self._connection:
            head = _response_head(200, tuple(headers.items()), int(time.time()))
            self._connection.send(head + b"Transfer-Encoding: chunked\r\n\r\n")

    def write(self, data: bytes) -> None:
        if self._connection:
            self._connection.send(_chunk(data))

    def end(self, data: bytes) -> None:
        self._finish(_chunk(data) + b"0\r\n\r\n")

    def backlog(self) -> int:
        if self._connection:
            return self._connection.transport.get_write_buffer_size()
        return 0

    def disconnect(self) -> None:
        self._connection = None
        on_disconnect = self.on_disconnect
        self.on_disconnect = None
        if on_disconnect:
            on_disconnect()

    def _finish(self, data: bytes) -> None:
        connection = self._connection
        self._connection = None
        self.on_disconnect = None
        if connection:
            connection.finish(data)


@lru_cache(maxsize=16)
def _response_head(status: int, headers: tuple[tuple[str, str], ...], second: int) -> bytes:
    """All but its last line. The headers are the daemon's own, and quote nothing from a request."""
    lines = [f"{name}: {value}\r\n" for name, value in headers]
    return f"{_STATUS_LINES[status]}{''.join(lines)}Date: {formatdate(second, usegmt=True)}\r\n".encode()


def _chunk(data: bytes) -> bytes:
    if not data:
        return b""  # An empty chunk would end the response.
    return b"%x\r\n%b\r\n" % (len(data), data)
