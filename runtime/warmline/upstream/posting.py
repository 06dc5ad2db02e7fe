"""What both of MCP's HTTP transports share: each message is a POST of its own, and can fail alone."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import replace

from aiohttp import ClientResponse

from warmline.config.settings import Limits
from warmline.effort import Tasks, aside
from warmline.errors import TooLarge, Unavailable, WarmlineError
from warmline.mcp.sse import EventStream
from warmline.rpc.codec import JSON
from warmline.rpc.framing import EDGE, Oversized
from warmline.rpc.peer import Id, Lost, Peer, RemoteError
from warmline.upstream.web import Unreachable, Web, failure_of, read_excuse
from warmline.values import LARGE, Json, Object

GRACE = 5.0
"""Seconds that requests in flight get to hear their own fate, once the session is known to be over."""
_LINGER = 1.0
"""Seconds that a response gets to end after its reply, which lets its socket be used again."""
_HANDSHAKES = ("initialize", "server/discover")
_ABOUT_THE_REQUEST = (-32601, -32602, -32603)


class Expired(Unavailable):
    """The server no longer knows the session, so it did nothing."""


class PostingChannel(ABC):
    """A request ends with `Unavailable` only if it provably was not acted on, and otherwise with `Lost`.

    Their messages are clauses about the server, which the connection makes into sentences.
    """

    def __init__(self, peer: Peer, web: Web, limits: Limits) -> None:
        self.spent: WarmlineError | None = None
        """Why it takes no more requests. It ends when those in flight have."""
        self._peer = peer
        self._web = web
        self._limits = limits
        self._loop = asyncio.get_running_loop()
        self._tasks = Tasks()
        self._unanswered: dict[Id, asyncio.Task[None]] = {}
        self._calls: set[asyncio.Task[None]] = set()
        self._greeting: asyncio.Task[None] | None = None

    @abstractmethod
    async def _post(self, message: Object, body: bytes) -> None:
        """Send one message, and deliver whatever comes back in the response."""

    async def _greet(self, message: Object, body: bytes) -> None:
        await self._exchange(message, body, None)

    def send(self, message: Object) -> None:
        body, method = JSON.encode(message), message.get("method")
        if len(body) > self._limits.message:
            raise self._too_large()
        if method == "notifications/initialized":
            # POSTs can overtake each other, and a server may refuse what comes before this one.
            self._greeting = self._tasks.spawn(self._greet(message, body))
        elif method is None or "id" not in message:
            self._tasks.spawn(self._exchange(message, body, None))
        elif self.spent:
            raise Unavailable(self.spent.message)
        else:
            task = self._tasks.spawn(self._request(message, body))
            self._unanswered[message["id"]] = task
            if method != "subscriptions/listen":
                self._calls.add(task)
                task.add_done_callback(self._calls.discard)
        if method == "notifications/cancelled":
            self.abandon(message["params"]["requestId"])

    def abandon(self, request_id: Id) -> None:
        """Hang up on a request whose reply nobody wants any more."""
        if task := self._unanswered.pop(request_id, None):
            task.cancel()

    def served(self) -> None:
        return  # Nothing here waits for room.

    def close(self) -> None:
        self._tasks.cancel()

    async def end(self) -> None:
        """Leave nothing running, here or on the server."""
        self.close()
        await self._tasks.wait()

    async def _request(self, message: Object, body: bytes) -> None:
        if self._greeting and not self._greeting.done():
            await asyncio.wait([self._greeting])
        await self._exchange(message, body, message["id"])

    async def _exchange(self, message: Object, body: bytes, request_id: Id | None) -> None:
        try:
            await self._post(message, body)
        except WarmlineError as error:
            if message.get("method") not in _HANDSHAKES and not isinstance(error, RemoteError):
                self._judge(error)
            if request_id is not None and request_id in self._unanswered:
                del self._unanswered[request_id]
                self._peer.fail(request_id, error)

    def _judge(self, error: WarmlineError) -> None:
        """A server that cannot be reached is taken for gone, unless it is still serving other calls."""
        alone = self._calls <= {asyncio.current_task()}
        if isinstance(error, Expired) or (isinstance(error, Unreachable) and alone):
            self._retire(error)

    def _retire(self, reason: WarmlineError) -> None:
        if self.spent is None:
            self.spent = Unavailable(reason.message)
            self._tasks.spawn(self._drain(self.spent))

    async def _drain(self, reason: WarmlineError) -> None:
        # Ending at once would make unknown outcomes of writes that are about to be refused unread.
        if self._calls:
            await asyncio.wait(self._calls, timeout=GRACE)
        self._peer.lose(reason)

    async def _refusal(
        self, response: ClientResponse, method: str | None, *, in_session: bool
    ) -> WarmlineError:
        failure, status = failure_of(response), response.status
        if status in (401, 403, 407, 413, 429) or isinstance(failure, Lost):
            return failure
        error = _error_in(await read_excuse(response))
        if in_session and status in (400, 404) and error.get("code") not in _ABOUT_THE_REQUEST:
            return Expired(f"it no longer knows our session (HTTP {status})")
        if error:
            return RemoteError(error)
        # A refused handshake is the cue to try the other era, and then the other transport.
        return RemoteError.of(-32000, f"HTTP {status}") if method in _HANDSHAKES else failure

    async def _read_events(self, response: ClientResponse, stream: EventStream) -> None:
        stream.restart()
        async for chunk in response.content.iter_any():
            for event in stream.feed(chunk):
                if event.kind == "message":
                    await self._deliver(event.data)

    async def _deliver(self, data: bytes | Oversized) -> None:
        if isinstance(data, Oversized):
            self._reject(self._too_large(), data.head, data.tail)
            return
        try:
            message = await aside(len(data) > LARGE, JSON.decode, data, self._limits.depth)
        except WarmlineError as error:
            # Text that stops short is a broken response, and says nothing of how the call ended.
            if data.rstrip().endswith(b"}"):
                self._reject(error, data, data)
            return
        for each in message if isinstance(message, list) else [message]:
            self._receive(each)

    def _receive(self, message: Json) -> None:
        if isinstance(message, dict) and "method" not in message:
            if "result" not in message and not isinstance(message.get("error"), dict):
                return
            self._answered(message.get("id"))
        self._peer.receive(message)

    def _reject(self, error: WarmlineError, head: bytes, tail: bytes) -> None:
        envelope = JSON.salvage(head, tail)
        if not envelope.is_request:
            self._answered(envelope.id)
        whole = b"" if isinstance(error, TooLarge) else head
        self._peer.reject(error, replace(envelope, data=whole), head[:EDGE])

    def _answered(self, request_id: Json) -> None:
        task = self._unanswered.pop(request_id, None) if isinstance(request_id, (int, str)) else None
        if task:
            self._calls.discard(task)
            timer = self._loop.call_later(_LINGER, task.cancel)
            task.add_done_callback(lambda _: timer.cancel())

    def _too_large(self) -> TooLarge:
        limit = self._limits.message
        return TooLarge(f"A message is over {limit:,} bytes. Make it smaller, or raise limits.message.")


def is_event_stream(response: ClientResponse) -> bool:
    return response.status == 200 and response.content_type == "text/event-stream"


def _error_in(body: bytes) -> Object:
    with suppress(WarmlineError):
        message = JSON.decode(body, 50)
        error = message.get("error") if isinstance(message, dict) else None
        if isinstance(error, dict) and isinstance(error.get("code"), int):
            return error
    return {}
