"""Wires that carry one message per WebSocket message, on the sans-I/O layer of `websockets`.

There is no compression and no keep-alive here: a busy server must not look dead, so the pool judges health.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from websockets.client import ClientProtocol
from websockets.exceptions import InvalidState, InvalidStatus, PayloadTooBig
from websockets.frames import Frame, Opcode
from websockets.http11 import Request, Response
from websockets.protocol import Protocol, State
from websockets.server import ServerProtocol
from websockets.typing import Subprotocol
from websockets.uri import WebSocketURI

from warmline.base.errors import Unavailable
from warmline.base.values import Object
from warmline.rpc.codec import JSON, MSGPACK, Codec
from warmline.rpc.peer import Peer
from warmline.rpc.wire import SLACK, Wire

_BINARY = Subprotocol("mcp.msgpack")
_SUBPROTOCOLS = [_BINARY, Subprotocol("mcp")]
_DATA = (Opcode.TEXT, Opcode.BINARY, Opcode.CONT)
_HANDSHAKE = 30.0


def _frame(socket: Protocol, binary: bool, payload: bytes) -> bytes:
    with suppress(InvalidState):
        (socket.send_binary if binary else socket.send_text)(payload)
    return b"".join(socket.data_to_send())


class _WebSocketWire(Wire):
    def __init__(self, peer: Peer, socket: Protocol, *, limit: int, depth: int, serving: bool) -> None:
        super().__init__(peer, JSON, limit=limit, depth=depth, serving=serving)
        self._socket = socket
        self._fragments: list[bytes] = []
        self._use(JSON)

    def _use(self, codec: Codec) -> None:
        self.codec = codec
        self._wrap = partial(_frame, self._socket, codec.binary)

    def _on_handshake(self, event: Request | Response) -> None:
        """The other end's half of the opening handshake has arrived."""

    def data_received(self, data: bytes) -> None:
        self._busy_poll.received()
        self._socket.receive_data(data)
        for event in self._socket.events_received():
            if not isinstance(event, Frame):
                self._on_handshake(event)
            elif event.opcode in _DATA:
                self._fragments.append(bytes(event.data))
                if event.fin:
                    self._inbox.append(b"".join(self._fragments))
                    self._fragments.clear()
        control = self._socket.data_to_send()
        if control:
            self._write(b"".join(control))
        self._pump()
        if self._socket.state is not State.OPEN and (self._socket.close_expected() or b"" in control):
            if isinstance(self._socket.parser_exc, PayloadTooBig):
                self._reason = self._too_large()
            self.close()

    def eof_received(self) -> bool:
        return False

    def send(self, message: Object) -> None:
        if self._socket.state is State.OPEN:
            super().send(message)
        elif "method" in message and "id" in message:
            raise Unavailable("The connection is closing.")

    def close(self) -> None:
        while self._held:
            self._encode(self._held.popleft())
        if self._socket.state is State.OPEN:
            self._socket.send_close(1000)
            self._write(b"".join(self._socket.data_to_send()))
        super().close()


class ClientWire(_WebSocketWire):
    """The end that connects. `opened` resolves with None, or with why the handshake failed."""

    def __init__(
        self, peer: Peer, uri: WebSocketURI, headers: Mapping[str, str], *, limit: int, depth: int
    ) -> None:
        self._client = ClientProtocol(uri, subprotocols=_SUBPROTOCOLS, max_size=limit + SLACK)
        super().__init__(peer, self._client, limit=limit, depth=depth, serving=False)
        self._headers = headers
        self.opened: asyncio.Future[str | None] = self._loop.create_future()
        self.refusal: Response | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        request = self._client.connect()
        for name, value in self._headers.items():
            request.headers.pop(name, None)
            request.headers[name] = value
        self._client.send_request(request)
        self._write(b"".join(self._client.data_to_send()))

    def connection_lost(self, exc: Exception | None) -> None:
        self._settle("it closed the connection during the WebSocket handshake")
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._client.handshake_exc:
            self._settle(f"its WebSocket handshake is not valid ({self._client.handshake_exc})")

    def _on_handshake(self, event: Request | Response) -> None:
        error = self._client.handshake_exc
        if isinstance(error, InvalidStatus):
            self.refusal = error.response
            self._settle(f"it refused the WebSocket handshake with HTTP {error.response.status_code}")
        elif error is None:
            self._use(MSGPACK if self._client.subprotocol == _BINARY else JSON)
            self._settle(None)

    def _settle(self, failure: str | None) -> None:
        if not self.opened.done():
            self.opened.set_result(failure)


class ServerWire(_WebSocketWire):
    """The end that accepts. `admit` returns None, or the HTTP status and text to refuse a request with."""

    def __init__(
        self, peer: Peer, admit: Callable[[Request], tuple[int, str] | None], *, limit: int, depth: int
    ) -> None:
        self._server = ServerProtocol(
            select_subprotocol=lambda _, offered: next((p for p in _SUBPROTOCOLS if p in offered), None),
            max_size=limit + SLACK,
        )
        super().__init__(peer, self._server, limit=limit, depth=depth, serving=True)
        self._admit = admit
        self._patience = self._loop.call_later(_HANDSHAKE, self.abort)

    def connection_lost(self, exc: Exception | None) -> None:
        self._patience.cancel()
        super().connection_lost(exc)

    def _on_handshake(self, event: Request | Response) -> None:
        assert isinstance(event, Request)
        self._patience.cancel()
        refusal = self._admit(event)
        response = self._server.reject(*refusal) if refusal else self._server.accept(event)
        self._server.send_response(response)
        self._use(MSGPACK if response.headers.get("Sec-WebSocket-Protocol") == _BINARY else JSON)
