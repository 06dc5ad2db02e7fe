"""One end of a JSON-RPC conversation. It sends requests and serves them, over any channel."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable
from dataclasses import replace
from types import CoroutineType
from typing import Protocol, TypeAlias

from warmline.base.errors import (
    Cancelled,
    Internal,
    InvalidRequest,
    TooLarge,
    Unavailable,
    UnknownMethod,
    WarmlineError,
)
from warmline.base.values import Json, Object
from warmline.rpc.codec import Codec, Envelope
from warmline.rpc.framing import EDGE, Oversized

Id: TypeAlias = int | str

_log = logging.getLogger("warmline.rpc")


class RemoteError(WarmlineError):
    """A JSON-RPC error object: one that the other end sent, or one to send exactly as it is."""

    def __init__(self, error: Object) -> None:
        super().__init__(str(error.get("message", "")))
        self.error = error

    @classmethod
    def of(cls, code: int, message: str, data: Json = None) -> RemoteError:
        return cls({"code": code, "message": message} | ({} if data is None else {"data": data}))

    def to_wire(self) -> Object:
        return self.error


class Lost(Unavailable):
    """The request was handed to the channel, which ended before a reply. It may have been carried out."""


class UnreadableReply(WarmlineError):
    """A reply came, but `cause` kept it from being read."""

    def __init__(self, cause: WarmlineError, *, failed: bool | None, data: bytes = b"") -> None:
        super().__init__(cause.message)
        self.cause = cause
        self.failed = failed
        """Whether it reported a failure. None if there is no telling."""
        self.raw = data


class Channel(Protocol):
    """What carries a peer's messages.

    It calls `Peer.attach` first, and then `Peer.receive`, `Peer.reject` and at the end `Peer.lose`. A request
    that it could not carry, while it stays open for others, goes to `Peer.fail`.
    """

    def send(self, message: Object) -> None:
        """Queue a message. If this raises `WarmlineError`, nothing was sent."""

    def close(self) -> None:
        """Send what is queued, then end."""

    def served(self) -> None:
        """A request that took time has been answered, so there is room for another."""


class Underway:
    """A request that is being served without a task, until `Peer.finish` or `Peer.serve_in_task`."""

    __slots__ = ()

    def hand_over(self) -> None:
        """Call `Peer.serve_in_task` now."""
        raise NotImplementedError


class Handler:
    """What a peer does with what it receives. The defaults serve nothing."""

    answers_cancelled = True
    """MCP sends no reply to a cancelled request; Warmline's own protocol does."""

    def on_request(self, method: str, params: Object, request_id: Id) -> Json:
        """Return the result, a coroutine that does, or an `Underway`. Only the coroutine costs a task."""
        raise UnknownMethod(f"Method not found: {method}")

    def on_notification(self, method: str, params: Object) -> None:
        """Must not block."""

    def on_garbage(self, error: WarmlineError, head: bytes) -> bool:
        """Something arrived that belongs to no request. Return whether to answer it with the error."""
        return True

    def on_late_reply(self, request_id: Id) -> None:
        """A reply came to a request whose first future was given up on, and which is not expected anew."""

    def on_eof(self) -> None:
        """The other end will send no more. It has left, or it only waits for its answers."""

    def on_close(self) -> None:
        """The channel has ended. Requests being served go on, so that no write is cut short."""


class Peer:
    """Matches replies to requests, and owns the tasks that serve the other end's requests."""

    def __init__(self, handler: Handler) -> None:
        self.handler = handler
        self.serving: dict[Id, asyncio.Task[None] | Underway] = {}
        self._loop = asyncio.get_running_loop()
        self.closed: asyncio.Future[WarmlineError] = self._loop.create_future()
        """Resolves with the reason when the channel ends. Wait with `asyncio.wait`: never cancel it."""
        self._channel: Channel | None = None
        self._pending: dict[Id, asyncio.Future[Json]] = {}
        self._missed: dict[Id, asyncio.Future[Json]] = {}
        """Replies that came just after their futures were given up on, before `forget` or `expect`."""
        self._last_id = 0

    @property
    def is_quiet(self) -> bool:
        """No request is under way, but for the one whose message is being sent."""
        return len(self.serving) <= 1 and not self._pending

    def attach(self, channel: Channel) -> None:
        self._channel = channel

    def close(self) -> None:
        if self._channel:
            self._channel.close()

    def request(self, method: str, params: Object) -> tuple[int, asyncio.Future[Json]]:
        """Send a request. If this raises, nothing was sent.

        The future fails with `RemoteError`, `UnreadableReply` or `Lost`. Whoever cancels it calls `forget`.
        """
        if self._channel is None:
            raise Unavailable(self.closed.result().message if self.closed.done() else "Not connected yet.")
        self._last_id = request_id = self._last_id + 1
        self._channel.send({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params})
        self._pending[request_id] = reply = self._loop.create_future()
        return request_id, reply

    async def call(self, method: str, params: Object) -> Json:
        """Send a request and wait for its result."""
        request_id, reply = self.request(method, params)
        try:
            return await reply
        finally:
            self.forget(request_id)

    def request_as(self, request_id: str, method: str, params: Object) -> asyncio.Future[Json]:
        """As `request`, for one whose reply must not be taken for that of another peer's request."""
        if self._channel is None:
            raise Unavailable("The connection has closed.")
        self._channel.send({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params})
        self._pending[request_id] = reply = self._loop.create_future()
        return reply

    def forget(self, request_id: Id) -> None:
        self._pending.pop(request_id, None)
        if missed := self._missed.pop(request_id, None):
            missed.exception()

    def expect(self, request_id: Id) -> asyncio.Future[Json] | None:
        """Wait anew for a reply whose first future was given up on. None if it never can come."""
        if request_id in self._missed:
            return self._missed.pop(request_id)
        if request_id not in self._pending:
            return None
        self._pending[request_id] = reply = self._loop.create_future()
        return reply

    def notify(self, method: str, params: Object) -> None:
        """Send a notification, unless the channel has ended."""
        if self._channel:
            self._channel.send({"jsonrpc": "2.0", "method": method, "params": params})

    def cancel(self, request_id: object) -> None:
        """Cancel a request of the other end's, if it is still being served."""
        if not isinstance(request_id, (int, float, str)):
            return
        if task := self.task_of(request_id) or self.task_of(as_numbered(request_id)):
            # A task cancelled before its first step would never run, and so never answer.
            self._loop.call_soon(task.cancel)

    def task_of(self, request_id: Json) -> asyncio.Task[None] | None:
        """The task that serves a request of the other end's. One that is `Underway` gets a task."""
        work = self.serving.get(request_id)
        if isinstance(work, Underway):
            work.hand_over()
            return self.task_of(request_id)
        return work

    def serve_in_task(self, request_id: Id, work: Awaitable[Json]) -> None:
        self.serving[request_id] = self._loop.create_task(self._serve(request_id, work))

    def finish(self, request_id: Id, result: Json) -> None:
        """Answer a request that is `Underway`."""
        del self.serving[request_id]
        if channel := self._channel:
            channel.send({"jsonrpc": "2.0", "id": request_id, "result": result})
            if self._channel:
                channel.served()

    def receive(self, message: Json) -> None:
        if type(message) is not dict:
            self.reject(InvalidRequest("A message must be one JSON-RPC object; batches are not served."))
            return
        request_id = message.get("id")
        if type(request_id) is not int and request_id is not None and type(request_id) is not str:
            request_id = as_numbered(request_id)
            if type(request_id) is not int:
                self.reject(InvalidRequest("'id' must be an integer or a string."))
                return
        if "method" in message:
            self._on_call(message["method"], message.get("params"), request_id)
        elif "error" in message and message.get("result") is None and isinstance(message["error"], dict):
            self.fail(request_id, RemoteError(message["error"]))
        elif "result" in message:
            if reply := self._awaiting(request_id):
                reply.set_result(message["result"])
        else:
            error = InvalidRequest("A message needs 'method', 'result' or 'error'.")
            envelope = Envelope(request_id, is_request=request_id not in self._pending)
            self.reject(error, envelope, repr(message)[:1024].encode())

    def reject(self, error: WarmlineError, envelope: Envelope | None = None, head: bytes = b"") -> None:
        """A message could not be read. Fail only the call that it belongs to."""
        if envelope is None or envelope.id is None:
            if self.handler.on_garbage(error, head):
                self._answer(None, "error", error.to_wire())
        elif envelope.is_request:
            self._answer(envelope.id, "error", error.to_wire())
        else:
            self.fail(envelope.id, UnreadableReply(error, failed=envelope.failed, data=envelope.data))

    def reject_unreadable(self, error: WarmlineError, codec: Codec, message: bytes | Oversized) -> None:
        """As `reject`, with what the codec can still tell of the message."""
        envelope = codec.salvage(message)
        head = message.head if isinstance(message, Oversized) else message
        if not isinstance(error, TooLarge):
            envelope = replace(envelope, data=head)
        self.reject(error, envelope, head[:EDGE])

    def fail(self, request_id: Id | None, error: WarmlineError) -> None:
        """End one of our requests with an error."""
        if reply := self._awaiting(request_id):
            reply.set_exception(error)

    def lose(self, reason: WarmlineError) -> None:
        """The channel has ended: every request still waiting fails with `Lost`."""
        if self.closed.done():
            return
        self._channel = None
        self.closed.set_result(reason)
        pending = self._pending
        self._pending = {}
        for reply in pending.values():
            if not reply.done():
                reply.set_exception(Lost(reason.message))
        # A handler holds its peer too. Parting them frees both now, not at some later collection.
        handler = self.handler
        self.handler = Handler()
        handler.on_close()

    def _awaiting(self, request_id: Id | None) -> asyncio.Future[Json] | None:
        """The future that takes the reply to one of our requests."""
        if request_id is None:
            return None
        reply = self._pending.pop(request_id, None)
        if reply is None:
            if (numbered := as_numbered(request_id)) != request_id:
                return self._awaiting(numbered)
            self.handler.on_late_reply(request_id)
        elif reply.done():
            self.handler.on_late_reply(request_id)
            self._missed[request_id] = reply = self._loop.create_future()
        return reply

    def _on_call(self, method: Json, params: Json, request_id: Id | None) -> None:
        try:
            if type(method) is not str or not (params is None or type(params) is dict):
                raise InvalidRequest("'method' must be a string and 'params' an object of named parameters.")
            if request_id is None:
                self.handler.on_notification(method, params or {})
                return
            if request_id in self.serving:
                raise InvalidRequest(f"Request {request_id!r} is still in flight. Give each its own id.")
            result = self.handler.on_request(method, params or {}, request_id)
        except Exception as error:
            refusal = _as_wire(error)
            if request_id is not None:
                self._answer(request_id, "error", refusal)
            return
        if isinstance(result, Underway):
            self.serving[request_id] = result
        elif type(result) is CoroutineType:
            self.serve_in_task(request_id, result)
        else:
            self._answer(request_id, "result", result)

    async def _serve(self, request_id: Id, work: Awaitable[Json]) -> None:
        try:
            self._answer(request_id, "result", await work)
        except Exception as error:
            task = self.task_of(request_id)
            if self.handler.answers_cancelled or not (task and task.cancelling()):
                self._answer(request_id, "error", _as_wire(error))
        except asyncio.CancelledError:
            if self.handler.answers_cancelled:
                self._answer(request_id, "error", Cancelled("The request was cancelled.").to_wire())
            raise
        finally:
            del self.serving[request_id]
            if self._channel:
                self._channel.served()

    def _answer(self, request_id: Id | None, field: str, body: Json) -> None:
        if self._channel:
            self._channel.send({"jsonrpc": "2.0", "id": request_id, field: body})


def as_numbered(echoed: Json) -> Json:
    """7 for "7" or 7.0, as some programs echo an id and the official SDKs read it. Anything else as it is."""
    if type(echoed) is float and echoed.is_integer():
        return int(echoed)
    if type(echoed) is str and len(echoed) < 20 and echoed.isascii() and echoed.isdigit():
        return int(echoed)
    return echoed


def _as_wire(error: Exception) -> Object:
    if isinstance(error, WarmlineError):
        return error.to_wire()
    _log.error("request failed unexpectedly", exc_info=error)
    return Internal(f"Unexpected {type(error).__name__}. This is a bug; the log has the details.").to_wire()
