"""One HTTP request and its response, whichever server carries them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Mapping
from typing import Any, TypeAlias

from warmline.base.errors import TooLarge, WarmlineError
from warmline.base.values import Json
from warmline.config.settings import Limits
from warmline.rpc.codec import JSON
from warmline.rpc.peer import Id

JSON_TYPE = {"Content-Type": "application/json"}
IDLE_TIMEOUT = 3630.0
"""Seconds that a connection may go without a request. A proxy, which waits an hour, closes first."""

Waiting: TypeAlias = Coroutine[Any, Any, None] | None
"""What a handler returns: None, or a coroutine if it has to wait. That is cancelled if the client leaves."""


class Exchange(ABC):
    """The response is one `respond`, or `begin`, any `write`s and `end`. It may outlast the handler.

    None of them waits or raises, even once the client has left.
    """

    __slots__ = ("body", "headers", "method", "on_disconnect", "path")

    def __init__(self, method: str, path: str, headers: Mapping[str, str], body: bytes | None) -> None:
        self.method = method
        self.path = path
        self.headers = headers
        """Look names up in lower case."""
        self.body = body
        """Set if it is small and has all arrived. Otherwise use `read_message`."""
        self.on_disconnect: Callable[[], None] | None = None
        """Is called if the client leaves before the response has ended."""

    @abstractmethod
    def header_lines(self, name: str) -> list[str]:
        """Each line of a header, which may be repeated."""

    @abstractmethod
    async def read_message(self, limits: Limits) -> Json:
        """Raises `TooLarge` without reading past the limit, or `InvalidRequest`."""

    @abstractmethod
    def respond(self, status: int, headers: Mapping[str, str], body: bytes = b"") -> None: ...

    @abstractmethod
    def begin(self, headers: Mapping[str, str]) -> None:
        """Start a response of status 200 whose length is not known."""

    @abstractmethod
    def write(self, data: bytes) -> None: ...

    @abstractmethod
    def end(self, data: bytes) -> None: ...

    @abstractmethod
    def backlog(self) -> int:
        """Bytes that have been written and still wait for the client."""

    def refuse(
        self,
        status: int,
        error: WarmlineError,
        request_id: Id | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self.respond(status, {**JSON_TYPE, **(headers or {})}, error_body(error, request_id))


def error_body(error: WarmlineError, request_id: Id | None = None) -> bytes:
    return JSON.encode({"jsonrpc": "2.0", "id": request_id, "error": error.to_wire()})


def check_size(size: int, limits: Limits) -> None:
    if size > limits.message:
        raise TooLarge(
            f"The body is over {limits.message:,} bytes. Make it smaller, or raise limits.message."
        )


def decode_body(body: bytes, limits: Limits) -> Json:
    """Raises `TooLarge` or `InvalidRequest`."""
    check_size(len(body), limits)
    return JSON.decode(body, limits.depth)
