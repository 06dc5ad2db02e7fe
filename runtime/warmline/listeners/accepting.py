"""Accepting connections only while the process has descriptors to spare.

The kernel gives each new descriptor the lowest free number. So a connection whose number is past a ceiling
has found all those below it in use, whoever uses them, and nothing needs to be counted.
"""

from __future__ import annotations

import asyncio
import resource
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress

from warmline.base.errors import Overloaded
from warmline.base.tasks import Tasks

SOCKET_SHARE = 7 / 8
HTTP_SHARE = 3 / 4
"""Of the limit on descriptors. HTTP has less, so that an administrator can still connect."""

_MAX_REFUSALS = 16
_REFUSAL_SECONDS = 2.0
_RETRY_SECONDS = 0.1


def too_many_clients() -> Overloaded:
    return Overloaded(
        f"The daemon has too many connections for its limit of {_limit():,} open files. "
        "Close some clients, or raise `ulimit -Hn` and restart it."
    )


def is_within_share(connection: socket.socket, share: float) -> bool:
    return connection.fileno() < _limit() * share


class _RefusedConnection(asyncio.Protocol):
    """Answers the first bytes of a connection, and reads on so that no reset overtakes the answer."""

    def __init__(self, answer: Callable[[bytes], bytes]) -> None:
        self.ended = asyncio.Event()
        self._answer = answer
        self._unanswered: asyncio.WriteTransport | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._unanswered = transport

    def data_received(self, data: bytes) -> None:
        if self._unanswered:
            self._unanswered.write(self._answer(data))
            self._unanswered = None

    def connection_lost(self, exc: Exception | None) -> None:
        self.ended.set()


class Acceptor:
    """Owns a listening socket. Past its `share` of the descriptors, a client gets only `refusal`'s answer."""

    def __init__(
        self,
        listening: socket.socket,
        serve: Callable[[], asyncio.BaseProtocol],
        refusal: Callable[[bytes], bytes],
        share: float,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._listening = listening
        self._serve = serve
        self._refusal = refusal
        self._share = share
        self._tls = tls
        self._refusing = 0
        self._closed = False
        self._tasks = Tasks()
        listening.setblocking(False)

    def start(self) -> None:
        if not self._closed:
            self._loop.add_reader(self._listening.fileno(), self._accept)

    def close(self) -> None:
        """Accept no more. Connections that are being served go on."""
        if not self._closed:
            self._closed = True
            self._pause()
            self._listening.close()
            # A task that is cancelled before its first step would leave its connection open.
            self._loop.call_soon(self._tasks.cancel)

    async def wait_closed(self) -> None:
        await self._tasks.wait()

    def _pause(self) -> None:
        """New connections wait in the kernel's queue, where they take no descriptor."""
        self._loop.remove_reader(self._listening.fileno())

    def _accept(self) -> None:
        try:
            connection, _ = self._listening.accept()
        except (BlockingIOError, ConnectionError):
            return
        except OSError:
            self._pause()
            self._loop.call_later(_RETRY_SECONDS, self.start)
            return
        if is_within_share(connection, self._share):
            self._tasks.spawn(self._admit(connection))
            return
        self._tasks.spawn(self._refuse(connection))
        self._refusing += 1
        if self._refusing >= _MAX_REFUSALS:
            self._pause()

    async def _admit(self, connection: socket.socket) -> None:
        with suppress(OSError):  # It has left, or does not speak TLS.
            await self._loop.connect_accepted_socket(self._serve, connection, ssl=self._tls)

    async def _refuse(self, connection: socket.socket) -> None:
        refusal = _RefusedConnection(self._refusal)
        try:
            with suppress(OSError):  # That includes the timeout.
                async with asyncio.timeout(_REFUSAL_SECONDS):
                    transport, _ = await self._loop.connect_accepted_socket(
                        lambda: refusal, connection, ssl=self._tls
                    )
                    try:
                        await refusal.ended.wait()
                    finally:
                        transport.abort()
        finally:
            self._refusing -= 1
            self.start()


def _limit() -> int:
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return 2**31
    return soft
