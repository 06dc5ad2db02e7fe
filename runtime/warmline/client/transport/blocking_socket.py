"""A blocking connection to the daemon's Unix socket."""

from __future__ import annotations

import os
import shlex
import socket
import time
from collections import deque
from contextlib import suppress
from functools import cache
from pathlib import Path

from warmline.base.errors import Conflict, InvalidRequest, Unavailable
from warmline.base.values import Object
from warmline.base.version import __version__
from warmline.client.request import raw_request
from warmline.client.transport.blocking_connection import HELLO_TIMEOUT, MAX_SIZE, BlockingConnection
from warmline.client.transport.resend import DROPPED, ConnectionDropped, RequestNotSent
from warmline.rpc.framing import Frames, Oversized

_READ_SIZE = 64 * 1024
# A program may have restored the default action of SIGPIPE, which would end it.
_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)


class HelloTimeout(Unavailable):
    """Something holds the socket, and does not answer."""


class BlockingSocket(BlockingConnection):
    """Made by `connect_socket`."""

    def __init__(self, sock: socket.socket) -> None:
        self.socket = sock
        self._frames = Frames(MAX_SIZE)
        self._inbox: deque[bytes | Oversized] = deque()
        super().__init__()

    def close(self) -> None:
        self.socket.close()

    def close_in_child(self) -> None:
        self.socket.close()

    def _send(self, payload: bytes) -> None:
        # A Unix socket whose other end is gone refuses the write, so no probe is needed beforehand.
        try:
            self.socket.sendall(self._frames.wrap(payload), _NO_SIGPIPE)
        except BaseException as error:
            was_closed = self.socket.fileno() < 0
            self.close()
            if isinstance(error, ConnectionError) or (was_closed and isinstance(error, OSError)):
                raise RequestNotSent(DROPPED) from error
            raise

    def _send_and_close(self, payload: bytes) -> None:
        with self.socket, suppress(OSError):
            self.socket.setblocking(False)
            self.socket.send(self._frames.wrap(payload), _NO_SIGPIPE)

    def _receive(self) -> bytes:
        while not self._inbox:
            try:
                data = self.socket.recv(_READ_SIZE)
            except ConnectionError as error:
                raise ConnectionDropped(DROPPED) from error
            if not data:
                raise ConnectionDropped(DROPPED)
            self._inbox.extend(self._frames.feed(data))
        frame = self._inbox.popleft()
        assert isinstance(frame, bytes), "no frame can be over the limit"
        return frame


def connect_socket(path: Path, hello: Object) -> BlockingSocket:
    """Connect and say `hello`, within `HELLO_TIMEOUT`.

    Raises `HelloTimeout` if time runs out, `Unavailable` if no daemon serves there, or the daemon's refusal.
    """
    connection = BlockingSocket(socket.socket(socket.AF_UNIX))
    try:
        connection.socket.settimeout(HELLO_TIMEOUT)
        _connect(connection.socket, path)
        connection.hello = _say_hello(connection, hello)
        connection.socket.settimeout(None)
    except BaseException as error:
        connection.close()
        if isinstance(error, TimeoutError):
            raise HelloTimeout(f"The daemon at {path} did not answer within {HELLO_TIMEOUT:g}s.") from error
        if isinstance(error, OSError):
            raise _no_daemon(path, error.strerror or error) from error
        if isinstance(error, (ConnectionDropped, RequestNotSent)):
            raise _no_daemon(path, "it is stopping") from error
        raise
    return connection


def _say_hello(connection: BlockingSocket, hello: Object) -> Object:
    """Says so if the daemon has outlived an upgrade."""
    try:
        answer: Object = connection.ask(raw_request("hello", hello))
    except InvalidRequest as refusal:
        if "unknown field" not in refusal.message:
            raise
        advice = _restart(connection.ask(raw_request("hello", {})))
        raise Conflict(f"The running daemon is too old for Warmline {__version__}. {advice}") from refusal
    version = answer.get("version", __version__)
    if version != __version__:
        mismatch = f"Warmline {__version__} is installed here, but the running daemon is {version}."
        _warn_once(f"{mismatch} {_restart(answer)}")
    return answer


def _restart(hello: Object) -> str:
    stop = ["warmline", "stop"]
    if "config" in hello:
        stop += ["-c", hello["config"]]
    return f"Run `{shlex.join(stop)}`, and the next client starts its own version."


@cache
def _warn_once(message: str) -> None:
    import logging

    logging.getLogger("warmline").warning(message)


def _connect(sock: socket.socket, path: Path) -> None:
    deadline = time.monotonic() + HELLO_TIMEOUT
    while True:
        try:
            return sock.connect(os.fspath(path))
        except BlockingIOError:  # The listener's queue is full.
            if time.monotonic() > deadline:
                raise TimeoutError from None
            time.sleep(0.005)


def _no_daemon(path: Path, cause: object) -> Unavailable:
    return Unavailable(f"No daemon answers at {path} ({cause}). Check the path, or run `warmline start`.")
