"""Warmline's own methods over HTTP: one request at `/rpc`, or a WebSocket at `/ws`."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable, Mapping

from aiohttp import WSMsgType, web

from warmline.api.request_handler import RequestHandler
from warmline.base.caller import Caller
from warmline.base.errors import InvalidRequest, TooLarge, Unavailable, WarmlineError
from warmline.base.tasks import run_in_thread_if
from warmline.base.values import LARGE, Object
from warmline.config.settings import Limits
from warmline.listeners.client_handler import ClientHandler
from warmline.listeners.http_body import read_message
from warmline.listeners.http_exchange import error_body
from warmline.rpc.codec import JSON, MSGPACK, Codec
from warmline.rpc.peer import Peer
from warmline.rpc.wire import SLACK, STALL, WINDOW

_CLOSED = Unavailable("The connection closed.")


def error_response(
    status: int, error: WarmlineError, headers: Mapping[str, str] | None = None
) -> web.Response:
    return web.Response(
        status=status, body=error_body(error), content_type="application/json", headers=headers
    )


class RpcEndpoint:
    def __init__(self, requests: RequestHandler, limits: Callable[[], Limits]) -> None:
        self._requests = requests
        self._limits = limits
        self._open: set[_WebSocketChannel] = set()

    def close_websockets(self) -> None:
        for socket in self._open:
            socket.close()

    async def serve_post(self, request: web.BaseRequest, caller: Caller) -> web.StreamResponse:
        """The request goes on if its client leaves, as on the socket."""
        if request.method != "POST":
            return error_response(405, InvalidRequest("POST one JSON-RPC request here."), {"Allow": "POST"})
        try:
            message = await read_message(request, self._limits())
        except TooLarge as error:
            return error_response(413, error)
        except WarmlineError as error:
            return error_response(400, error)
        peer = ClientHandler(self._requests, caller, via="http", two_way=False).peer
        reply = _PostChannel()
        peer.attach(reply)
        try:
            peer.receive(message)
            if not (reply.message.done() or peer.serving):
                return web.Response(status=202)
            return web.Response(body=_encode(JSON, await reply.message), content_type="application/json")
        finally:
            peer.lose(_CLOSED)

    async def serve_websocket(self, request: web.BaseRequest, caller: Caller) -> web.StreamResponse:
        limits = self._limits()
        response = web.WebSocketResponse(max_msg_size=limits.message + SLACK, compress=False, timeout=0.2)
        if not response.can_prepare(request):
            return error_response(426, InvalidRequest("Open a WebSocket here."), {"Upgrade": "websocket"})
        await response.prepare(request)
        peer = ClientHandler(self._requests, caller, via="websocket").peer
        socket = _WebSocketChannel(response, peer, limits)
        self._open.add(socket)
        try:
            await socket.run()
        finally:
            self._open.discard(socket)
        return response


class _PostChannel:
    """The channel of one request. Notifications have nowhere to go."""

    def __init__(self) -> None:
        self.message: asyncio.Future[Object] = asyncio.get_running_loop().create_future()

    def send(self, message: Object) -> None:
        if "id" in message and not self.message.done():
            self.message.set_result(message)

    def close(self) -> None:
        """The request ends with its reply anyway."""

    def served(self) -> None:
        """Nothing waits behind it."""


class _WebSocketChannel:
    """A WebSocket as a channel: JSON in text messages, or msgpack in binary ones, as the client sends."""

    def __init__(self, socket: web.WebSocketResponse, peer: Peer, limits: Limits) -> None:
        self._socket = socket
        self._peer = peer
        self._limits = limits
        self._codec = JSON
        self._outbox: deque[Object] = deque()
        self._has_output = asyncio.Event()
        self._has_room = asyncio.Event()
        self._closing = False

    async def run(self) -> None:
        self._peer.attach(self)
        tasks = [asyncio.create_task(self._read()), asyncio.create_task(self._write())]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._peer.lose(_CLOSED)
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def send(self, message: Object) -> None:
        self._outbox.append(message)
        self._has_output.set()

    def close(self) -> None:
        self._closing = True
        self._has_output.set()

    def served(self) -> None:
        self._has_room.set()

    async def _read(self) -> None:
        while (frame := await self._socket.receive()).type in (WSMsgType.TEXT, WSMsgType.BINARY):
            while len(self._outbox) + len(self._peer.serving) >= WINDOW or self._closing:
                self._has_room.clear()
                await self._has_room.wait()
            if frame.type is WSMsgType.BINARY:
                codec = MSGPACK
                data = frame.data
            else:
                codec = JSON
                data = frame.data.encode()
            self._codec = codec
            try:
                if len(data) > self._limits.message:
                    raise TooLarge("The message is over limits.message. Make it smaller, or raise that.")
                self._peer.receive(
                    await run_in_thread_if(len(data) > LARGE, codec.decode, data, self._limits.depth)
                )
            except WarmlineError as error:
                self._peer.reject_unreadable(error, codec, data)

    async def _write(self) -> None:
        while self._outbox or not self._closing:
            if not self._outbox:
                self._has_output.clear()
                await self._has_output.wait()
                continue
            opcode = WSMsgType.BINARY if self._codec.binary else WSMsgType.TEXT
            async with asyncio.timeout(STALL):
                await self._socket.send_frame(_encode(self._codec, self._outbox.popleft()), opcode)
            self._has_room.set()


def _encode(codec: Codec, message: Object) -> bytes:
    try:
        return codec.encode(message)
    except WarmlineError as error:
        return codec.encode({"jsonrpc": "2.0", "id": message.get("id"), "error": error.to_wire()})
