"""One HTTP response as the channel of an MCP server: plain JSON if it can be, events if it must."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping
from typing import Protocol

from warmline.base.errors import Unavailable, WarmlineError
from warmline.base.values import Object, is_heavy
from warmline.listeners.gateway.sessions import McpSession
from warmline.listeners.http_exchange import JSON_TYPE, Exchange, error_body
from warmline.mcp import protocol
from warmline.rpc.codec import JSON, encode_in_pieces
from warmline.rpc.peer import Id, Peer, Underway

KEEP_ALIVE = 15.0
"""Seconds of silence within which a comment is sent, so that no proxy takes the response for dead."""
MAX_BACKLOG = 4 * 1024 * 1024
"""Bytes that may wait for a client that does not read. Further notifications are dropped."""

_TICKS = 5
"""In each `KEEP_ALIVE`."""
_ALIVE = b": alive\n\n"
_EVENT_HEADERS = {
    "Content-Type": "text/event-stream",
    "Cache-Control": "no-cache, no-transform",
    "X-Accel-Buffering": "no",
}
_STATELESS_STATUS = {
    protocol.METHOD_NOT_FOUND: 404,
    protocol.MISSING_CAPABILITY: 400,
    protocol.UNSUPPORTED_VERSION: 400,
}
_ENDED = Unavailable("The HTTP response has ended.")


class OpenResponse(Protocol):
    def tick(self) -> None: ...


class OpenResponses:
    """Keeps responses alive, with one timer for all.

    It also owns the tasks that serve them: the loop holds tasks weakly, and a client may leave.
    """

    def __init__(self) -> None:
        self._channels: set[OpenResponse] = set()
        self._ticking = False

    def add(self, channel: OpenResponse) -> None:
        self._channels.add(channel)
        if not self._ticking:
            self._schedule()

    def discard(self, channel: OpenResponse) -> None:
        self._channels.discard(channel)

    def _schedule(self) -> None:
        self._ticking = bool(self._channels)
        if self._ticking:
            asyncio.get_running_loop().call_later(KEEP_ALIVE / _TICKS, self._tick)

    def _tick(self) -> None:
        self._schedule()
        for channel in list(self._channels):
            channel.tick()


class ResponseChannel:
    """Writes what `peer` sends, up to its first reply, as the response to one request.

    However that ends, the peer is closed. If the client leaves, a request of the stateless era is cancelled,
    and one of the handshake era goes on.
    """

    __slots__ = (
        "_encoding",
        "_ended",
        "_exchange",
        "_headers",
        "_open",
        "_peer",
        "_request_id",
        "_session",
        "_silent_ticks",
        "_stateless",
        "_streaming",
    )

    def __init__(
        self,
        exchange: Exchange,
        peer: Peer,
        open_responses: OpenResponses,
        *,
        stateless: bool = False,
        session: McpSession | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self._exchange = exchange
        self._peer = peer
        self._open = open_responses
        self._stateless = stateless
        self._session = session
        self._headers = headers
        self._request_id: Id | None = None
        self._streaming = False
        self._encoding = False
        self._ended = False
        self._silent_ticks = 0
        peer.attach(self)
        exchange.on_disconnect = self.abandon
        open_responses.add(self)

    def serve(self, request: Object) -> None:
        self._take(request["id"])
        self._peer.receive(request)

    def adopt(self, request_id: Id, sent: Underway) -> None:
        """As `serve`, for a request that was begun without a peer."""
        self._take(request_id)
        self._peer.serving[request_id] = sent

    def _take(self, request_id: Id) -> None:
        self._request_id = request_id
        if self._session:
            self._session.requests[request_id] = self._peer

    def stream(self) -> None:
        """Events from now until `close`, as the session's stream. An earlier one ends."""
        assert self._session
        if self._session.stream:
            self._session.stream.close()
        self._session.stream = self._peer
        self._write(_ALIVE)

    def send(self, message: Object) -> None:
        if "method" not in message:
            self._answer(message)
        elif takes_events(self._exchange) and self._exchange.backlog() < MAX_BACKLOG:
            self._write(_event(JSON.encode(message)))
        elif "id" in message:
            raise Unavailable("It takes no events on this response, so it cannot be asked.")

    def close(self) -> None:
        self._begin()
        self._exchange.end(b"")
        self.abandon()

    def served(self) -> None:
        """A cancelled request gets no reply, and its response must end all the same."""
        if not self._encoding:
            self.close()

    def tick(self) -> None:
        self._silent_ticks += 1
        if self._silent_ticks >= _TICKS and not self._ended and takes_events(self._exchange):
            self._write(_ALIVE)

    def _answer(self, message: Object) -> None:
        if is_heavy(message.get("result")):
            self._encoding = True
            work = asyncio.get_running_loop().run_in_executor(None, encode_in_pieces, JSON, message)
            work.add_done_callback(lambda _: self._reply(message, work.result))
        else:
            self._reply(message, None)

    def _reply(self, message: Object, encoded: Callable[[], bytes] | None) -> None:
        try:
            reply = encoded() if encoded else JSON.encode(message)
        except WarmlineError as error:
            reply = error_body(error, message["id"])
        if self._streaming:
            self._exchange.end(_event(reply))
        else:
            status = 200
            if self._stateless and "error" in message:
                status = _STATELESS_STATUS.get(message["error"].get("code"), 200)
            self._exchange.respond(
                status, {**JSON_TYPE, **self._headers} if self._headers else JSON_TYPE, reply
            )
        self._peer.lose(_ENDED)
        self._release()

    def _begin(self) -> None:
        if not self._streaming:
            self._streaming = True
            self._exchange.begin({**_EVENT_HEADERS, **(self._headers or {})})

    def _write(self, data: bytes) -> None:
        self._begin()
        self._silent_ticks = 0
        self._exchange.write(data)

    def abandon(self) -> None:
        """The response has ended with no reply."""
        self._ended = True
        self._exchange.on_disconnect = None
        self._peer.lose(_ENDED)
        if self._stateless:
            self._peer.cancel(self._request_id)
        if task := self._peer.task_of(self._request_id):
            task.add_done_callback(lambda _: self._release())
        else:
            self._release()

    def _release(self) -> None:
        self._ended = True
        self._open.discard(self)
        if self._session:
            self._session.forget(self._request_id, self._peer)


def takes_events(exchange: Exchange) -> bool:
    accepted = exchange.headers.get("accept", "*/*")
    return "text/event-stream" in accepted or "*/*" in accepted or "text/*" in accepted


def _event(data: bytes) -> bytes:
    return b"event: message\ndata: %b\n\n" % data
