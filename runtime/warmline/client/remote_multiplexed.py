"""One asyncio connection to a daemon's `/ws`."""

from __future__ import annotations

import os
import select
import socket
import ssl

from warmline.client.connection import CHUNK, DEPTH, LIMIT, Connection
from warmline.client.multiplexed import Multiplexed
from warmline.client.remote import RemoteConnection
from warmline.client.tunnel import Tunnel
from warmline.rpc.codec import CLIENT_MSGPACK
from warmline.rpc.peer import Peer
from warmline.rpc.wire import Wire


class _TunnelWire(Wire):
    def __init__(self, peer: Peer, tunnel: Tunnel, descriptor: int) -> None:
        super().__init__(peer, CLIENT_MSGPACK, limit=LIMIT, depth=DEPTH, serving=False)
        self._tunnel = tunnel
        self._descriptor = descriptor
        self._readable = select.poll()
        self._readable.register(descriptor, select.POLLIN)

    def data_received(self, data: bytes) -> None:
        try:
            self._inbox.extend(self._tunnel.feed(data))
            if answer := self._tunnel.outgoing():
                self._write(answer)
        except ssl.SSLError:
            self.abort()
            return
        self._pump()
        if self._tunnel.ended:
            self.close()

    def still_open(self) -> bool:
        """Reads ahead of the loop: a WebSocket ends with a message, so the kernel alone cannot tell."""
        while not self._transport.is_closing() and self._readable.poll(0):
            try:
                data = os.read(self._descriptor, CHUNK)
            except BlockingIOError:
                break
            except OSError:
                data = b""
            if data:
                self.data_received(data)
            else:
                self.abort()
        return not self._transport.is_closing()

    def _wrap(self, payload: bytes) -> bytes:
        return self._tunnel.wrap(payload)


class RemoteMultiplexed(Multiplexed):
    _wire: _TunnelWire

    def alive(self) -> bool:
        return not self._peer.closed.done() and self._wire.still_open()

    async def _take_over(self, greeted: Connection, link: socket.socket) -> None:
        assert isinstance(greeted, RemoteConnection)
        self._wire = _TunnelWire(self._peer, greeted.tunnel, link.fileno())
        await self.loop.create_connection(lambda: self._wire, sock=link)
