"""An asyncio connection to a daemon's `/ws`."""

from __future__ import annotations

import asyncio
import select
from contextlib import suppress
from typing import Any

from websockets.asyncio.client import ClientConnection, connect
from websockets.asyncio.server import broadcast
from websockets.exceptions import ConnectionClosed
from websockets.protocol import State

from warmline.base.errors import Unavailable, WarmlineError
from warmline.base.values import LARGE, Json, Object
from warmline.client.request import ClientRequest, raw_request
from warmline.client.transport.async_connection import AsyncConnection
from warmline.client.transport.blocking_connection import HELLO_TIMEOUT, MAX_DEPTH, encode_message
from warmline.client.transport.resend import DROPPED, RequestNotSent
from warmline.client.transport.websocket import WebSocketAddress, keep_alive
from warmline.rpc.codec import CLIENT_MSGPACK


class _ConnectWithoutRedirects(connect):
    """The token is for the address that the caller gave."""

    def process_redirect(self, exc: Exception) -> Exception:
        return exc


class _ClientChannel:
    """A peer's `Channel`."""

    def __init__(self, websocket: ClientConnection) -> None:
        self._websocket = websocket

    def send(self, message: Object) -> None:
        broadcast([self._websocket], encode_message(message))  # Unlike `send`, it needs no `await`.

    def close(self) -> None:
        self._websocket.transport.close()

    def served(self) -> None:
        pass


class AsyncWebSocket(AsyncConnection):
    """Made by `open`."""

    def __init__(self, websocket: ClientConnection) -> None:
        super().__init__()
        self._websocket = websocket
        sock = websocket.transport.get_extra_info("socket")
        self._unread = select.poll()
        if self.is_open():
            keep_alive(sock)
            self._unread.register(sock.fileno(), select.POLLIN)
        self._peer.attach(_ClientChannel(websocket))
        self._reader = asyncio.create_task(self._read())

    @classmethod
    async def open(cls, address: WebSocketAddress, hello: Object) -> AsyncWebSocket:
        """Connect and say `hello`. Raises `Denied`, or `Unavailable` if no daemon answers."""
        with address.explaining_errors():
            options = await asyncio.to_thread(address.options)
            connection = cls(await _ConnectWithoutRedirects(address.url, max_queue=None, **options))
            try:
                async with asyncio.timeout(HELLO_TIMEOUT):
                    connection.hello = await connection.ask(raw_request("hello", hello))
            except BaseException:
                await connection.close()
                raise
        return connection

    def is_open(self) -> bool:
        return self._websocket.state is State.OPEN and not self._websocket.transport.is_closing()

    async def ask(self, request: ClientRequest[Any]) -> Json:
        # TCP takes a write though the other end has gone, which would leave a call in doubt for nothing.
        # So let the loop first read what has arrived: it may be the end of the connection.
        while self.is_open() and self._unread.poll(0):
            await asyncio.sleep(0)
        if not self.is_open():
            raise RequestNotSent(DROPPED)
        return await super().ask(request)

    async def close(self) -> None:
        await super().close()
        await asyncio.wait([self._reader])

    def _abort(self) -> None:
        # In early releases of Python 3.11, this raises for a TLS transport that both ends have closed.
        with suppress(AttributeError):
            self._websocket.transport.abort()

    async def _read(self) -> None:
        try:
            with suppress(ConnectionClosed):
                while True:
                    await self._deliver(await self._websocket.recv(decode=False))
        finally:
            self._abort()
            self._peer.lose(Unavailable(DROPPED))

    async def _deliver(self, data: bytes) -> None:
        try:
            if len(data) > LARGE:
                message = await asyncio.to_thread(CLIENT_MSGPACK.decode, data, MAX_DEPTH)
            else:
                message = CLIENT_MSGPACK.decode(data, MAX_DEPTH)
        except WarmlineError as error:
            self._peer.reject_unreadable(error, CLIENT_MSGPACK, data)
        else:
            self._peer.receive(message)
