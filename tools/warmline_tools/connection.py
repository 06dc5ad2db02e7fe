"""One client's conversation with a tool server."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from threading import get_ident

from websockets.http11 import Request as Handshake

from warmline.base.errors import did_you_mean
from warmline.base.values import Json, Object
from warmline.base.version import __version__
from warmline.mcp import protocol, results
from warmline.mcp.server import McpRequest, McpServer
from warmline.rpc.peer import RemoteError
from warmline.rpc.websocket import ServerWire
from warmline_tools.context import Context, UnverifiedContext
from warmline_tools.returns import DEPTH
from warmline_tools.threads import Threads
from warmline_tools.tool import Tool

Admit = Callable[[Handshake], tuple[int, str] | None]

_ENVELOPE = 8


class Connection(McpServer):
    """Serves `tools`, a live view, to whoever `admit` lets through `wire`.

    The client is `trusted` to say who its callers are if it is the daemon, or has shown the token.
    """

    def __init__(
        self, name: str, tools: Mapping[str, Tool], threads: Threads, admit: Admit, limit: int, trusted: bool
    ) -> None:
        info = {"name": name, "version": __version__}
        super().__init__(info, {"tools": {"listChanged": True}}, ("tools/list", "tools/call"))
        self.wire = ServerWire(self.peer, admit, limit=limit, depth=DEPTH + _ENVELOPE)
        self._tools = tools
        self._trusted = trusted
        self._threads = threads
        self._loop = asyncio.get_running_loop()
        self._loop_thread = get_ident()
        self._calls = 0
        self._idle: asyncio.Future[None] | None = None

    async def drain(self) -> None:
        """Close as soon as no call is in flight."""
        if self._idle is None:
            self._idle = self._loop.create_future()
        await asyncio.sleep(0)  # A call that was just read has not counted itself yet.
        if self._calls:
            await asyncio.wait([self._idle])
        self.peer.close()

    def serve(self, method: str, request: McpRequest) -> Json:
        return self._list() if method == "tools/list" else self._call(request)

    def _list(self) -> Object:
        # Copied in one step, because another thread may be adding a tool.
        return {"tools": [tool.listing for tool in list(self._tools.values())]}

    async def _call(self, request: McpRequest) -> Object:
        tool = self._find(request.params.get("name"))
        arguments = request.params.get("arguments")
        if arguments is None:
            arguments = {}
        context = self._context(request)
        self._calls += 1
        try:
            if tool.is_async:
                result = await tool.call_async(arguments, context)
            else:
                result = await self._threads.call(tool, arguments, context)
        finally:
            self._calls -= 1
            if self._idle and not self._calls and not self._idle.done():
                self._idle.set_result(None)
        return result if self.wire.codec.binary else results.with_text(result)

    def _context(self, request: McpRequest) -> Context:
        key = request.meta.get(protocol.KEY)
        report = request.progress and partial(self._report, request.progress)
        caller = request.meta.get(protocol.CALLER)
        if not isinstance(caller, dict):
            return Context(key, report)
        if not self._trusted:
            return UnverifiedContext(key, report)
        return Context(
            key,
            report,
            namespace=caller.get("namespace"),
            session=caller.get("session"),
            owner=caller.get("owner"),
        )

    def _find(self, name: object) -> Tool:
        tool = self._tools.get(name) if isinstance(name, str) else None
        if tool is None:
            message = f"Unknown tool {name!r:.80}.{did_you_mean(str(name), self._tools)}"
            raise RemoteError.of(protocol.INVALID_PARAMS, message)
        return tool

    def _report(self, send: Callable[[Object], None], update: Object) -> None:
        if get_ident() == self._loop_thread:
            send(update)
        else:
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(send, update)
