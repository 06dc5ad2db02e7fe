"""The Unix socket. Whoever can open it is an administrator."""

from __future__ import annotations

import asyncio
import os
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from warmline.api.direct import DirectDoor
from warmline.api.request_handler import RequestHandler
from warmline.base.caller import Caller
from warmline.base.errors import Conflict, Unavailable
from warmline.config.settings import Limits
from warmline.listeners.accepting import SOCKET_SHARE, Acceptor, too_many_clients
from warmline.listeners.borrowed_stdio import borrow_stdio
from warmline.listeners.client_handler import ClientHandler
from warmline.listeners.gateway.server import Gateway
from warmline.rpc.codec import JSON, MSGPACK, Codec
from warmline.rpc.framing import Frames, Framing, Lines
from warmline.rpc.peer import Peer
from warmline.rpc.wire import StreamWire

_CLOSE_TIMEOUT = 2.0
"""Seconds that clients get to read their last replies."""


class UnixListener:
    def __init__(
        self,
        requests: RequestHandler,
        gateway: Gateway,
        direct: DirectDoor,
        path: Path,
        limits: Callable[[], Limits],
    ) -> None:
        self._requests = requests
        self._gateway = gateway
        self._direct = direct
        self._path = path
        self._limits = limits
        self._inode = 0
        self._wires: dict[Peer, StreamWire] = {}
        self._acceptor: Acceptor | None = None

    async def start(self) -> None:
        """Call with the daemon's lock held: only that makes a leftover socket safe to remove."""
        self._remove_leftover()
        listening = socket.socket(socket.AF_UNIX)
        try:
            listening.bind(str(self._path))
            # Nobody can connect before `listen`, so the mode is never too open.
            os.chmod(self._path, 0o600)
            self._inode = self._path.stat().st_ino
            listening.listen(4096)
        except OSError as error:
            listening.close()
            raise Unavailable(
                f"Cannot listen on {self._path}: {error}. Set `socket` to another path."
            ) from error
        self._acceptor = Acceptor(listening, self._accept, _refusal, SOCKET_SHARE)
        self._acceptor.start()

    def stop_accepting(self) -> None:
        if self._acceptor:
            self._acceptor.close()
            with suppress(OSError):
                if self._path.stat().st_ino == self._inode:  # Or it is the socket of a successor by now.
                    self._path.unlink()
            self._inode = 0

    def cancel_requests(self) -> None:
        for peer in self._wires:
            for request_id in peer.serving:
                peer.cancel(request_id)

    async def close(self) -> None:
        self.stop_accepting()
        if self._acceptor:
            await self._acceptor.wait_closed()
        for wire in self._wires.values():
            wire.close()
        if self._wires:
            await asyncio.wait([peer.closed for peer in self._wires], timeout=_CLOSE_TIMEOUT)
        for wire in list(self._wires.values()):
            wire.abort()

    def _accept(self) -> StreamWire:
        limits = self._limits()
        handler = ClientHandler(self._requests, Caller(), self._gateway, direct=self._direct)
        peer = handler.peer
        wire = StreamWire(peer, None, limit=limits.message, depth=limits.depth, serving=True)
        handler.on_stdio_offered = partial(borrow_stdio, wire)
        self._wires[peer] = wire
        peer.closed.add_done_callback(lambda _: self._wires.pop(peer))
        return wire

    def _remove_leftover(self) -> None:
        if not os.path.lexists(self._path):
            return
        if not self._path.is_socket():
            raise Conflict(
                f"{self._path} exists and is not a socket. Move it, or set `socket` to another path."
            )
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            try:
                probe.connect(str(self._path))
            except ConnectionRefusedError:
                self._path.unlink()
                return
            except OSError:
                pass
        raise Conflict(f"Another program listens on {self._path}. Stop it, or set `socket` to another path.")


def _refusal(data: bytes) -> bytes:
    """The answer to a client's first request, in its encoding. It has the request's id if that came whole."""
    codec: Codec = MSGPACK
    framing: Framing = Frames(len(data))
    if data.startswith(b"{"):
        codec = JSON
        framing = Lines(len(data))
    request_id = None
    if messages := framing.feed(data):
        request_id = codec.salvage(messages[0]).id
    return framing.wrap(
        codec.encode({"jsonrpc": "2.0", "id": request_id, "error": too_many_clients().to_wire()})
    )
