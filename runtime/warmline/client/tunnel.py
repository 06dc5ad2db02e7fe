"""A client's WebSocket, and the TLS around it, as bytes in and bytes out.

Neither touches a socket. So a connection that a thread has opened can pass to an event loop, which an
`SSLSocket` cannot.
"""

from __future__ import annotations

import ssl
from contextlib import suppress

from websockets.client import ClientProtocol
from websockets.frames import Frame, Opcode
from websockets.http11 import Response
from websockets.protocol import State
from websockets.uri import WebSocketURI

from warmline.client.connection import CHUNK, LIMIT

_DATA = (Opcode.TEXT, Opcode.BINARY, Opcode.CONT)


class Tunnel:
    """Send `outgoing()` at the start and after each `feed`, and keep all bytes in the order given."""

    def __init__(self, uri: WebSocketURI, token: str | None, tls: ssl.SSLContext | None) -> None:
        self.response: Response | None = None
        """The answer to the opening handshake."""
        self._tls = _Tls(tls, uri.host) if tls else None
        self._websocket = ClientProtocol(uri, max_size=LIMIT)
        self._fragments: list[bytes] = []
        request = self._websocket.connect()
        if token is not None:
            request.headers["Authorization"] = f"Bearer {token}"
        self._websocket.send_request(request)

    @property
    def ended(self) -> bool:
        """Whether the handshake failed, or either end has begun to close."""
        websocket = self._websocket
        closing = websocket.state in (State.CLOSING, State.CLOSED)
        return closing or websocket.handshake_exc is not None or bool(self._tls and self._tls.ended)

    def feed(self, data: bytes) -> list[bytes]:
        """The messages that these bytes complete. Raises `ssl.SSLError`."""
        self._websocket.receive_data(self._tls.decrypt(data) if self._tls else data)
        messages = []
        for event in self._websocket.events_received():
            if isinstance(event, Response):
                self.response = event
            elif isinstance(event, Frame) and event.opcode in _DATA:
                self._fragments.append(bytes(event.data))
                if event.fin:
                    messages.append(b"".join(self._fragments))
                    self._fragments.clear()
        return messages

    def wrap(self, payload: bytes) -> bytes:
        """The bytes that carry one message. There are none once the tunnel has ended."""
        if self.ended:
            return b""
        self._websocket.send_binary(payload)
        return self.outgoing()

    def outgoing(self) -> bytes:
        """What the protocols have to say for themselves: handshakes, pongs and the answer to a close."""
        plain = b"".join(self._websocket.data_to_send())
        return self._tls.encrypt(plain) if self._tls else plain


class _Tls:
    def __init__(self, context: ssl.SSLContext, host: str) -> None:
        self.ended = False
        self._inbound, self._outbound = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._session = context.wrap_bio(self._inbound, self._outbound, server_hostname=host)
        self._unsent = b""

    def encrypt(self, plain: bytes) -> bytes:
        """The first write starts the handshake, and is held back until the peer is verified."""
        self._unsent += plain
        if self._unsent and not self.ended:
            with suppress(ssl.SSLWantReadError):
                self._session.write(self._unsent)
                self._unsent = b""
        return self._outbound.read()

    def decrypt(self, data: bytes) -> bytes:
        self._inbound.write(data)
        chunks = []
        with suppress(ssl.SSLWantReadError):
            while chunk := self._session.read(CHUNK):
                chunks.append(chunk)
            self.ended = True
        return b"".join(chunks)
