"""What both of MCP's HTTP transports share: each message is a POST of its own, and can fail alone.

A session has provably expired if a request gets 400, 401, 403 or 404 and a `tools/list` in that session is
then refused too: after 400 or 404 in the very same words, and not by a proxy's error page. After any other
failure a refused `tools/list` may show that the server restarted. It then gets a new handshake, but the
write is not sent again.
"""

from __future__ import annotations

import asyncio
import re
from abc import ABC, abstractmethod
from contextlib import AbstractAsyncContextManager, suppress
from itertools import count
from typing import NamedTuple

from aiohttp import ClientResponse

from warmline.base.errors import TooLarge, Unavailable, WarmlineError
from warmline.base.tasks import Tasks, run_in_thread_if
from warmline.base.values import LARGE, Json, Object
from warmline.config.settings import Limits
from warmline.mcp import protocol
from warmline.mcp.sse import EventStream
from warmline.rpc.codec import JSON
from warmline.rpc.framing import Oversized
from warmline.rpc.peer import Id, Lost, Peer, RemoteError, as_numbered
from warmline.upstream.replies import ErrorStatus
from warmline.upstream.retry import Undelivered
from warmline.upstream.web import Unreachable, Web, failure_of, read_error_body

GRACE = 5.0
"""Seconds that requests in flight get to hear their own fate, once the session is known to be over."""
_LINGER = 1.0
"""Seconds that a response gets to end after its reply, which lets its socket be used again."""
_HANDSHAKES = ("initialize", "server/discover")
_ABOUT_THE_REQUEST = (-32601, -32602, -32603)
PROBE_TIMEOUT = 5.0
_LONGEST_REFUSAL = 16_384
_QUOTED = 500
_NOT_ABOUT_THE_SESSION = (407, 413, 429)
_NAMES_SESSION = re.compile(r"session|initiali[sz]", re.IGNORECASE)

_probe_ids = count(10**9)


class Expired(Undelivered):
    """The server no longer knows the session, so it did nothing."""


class Refusal(NamedTuple):
    """A response that is no result, without the request's id, so that two can be compared."""

    status: int
    """0 if the server hung up."""
    code: int | None
    """Of its JSON-RPC error, if it has one."""
    text: str

    @classmethod
    def of(cls, status: int, body: bytes) -> Refusal:
        if error := _error_in(body):
            return cls(status, error["code"], str(error.get("message", "")))
        return cls(status, None, body.decode(errors="replace").strip())

    @property
    def may_mean_expiry(self) -> bool:
        return self.status in (400, 404) and self.code not in _ABOUT_THE_REQUEST

    @property
    def is_about_session(self) -> bool:
        """If not, the server may only be out of order for a while, and still have the session."""
        return self.may_mean_expiry or _NAMES_SESSION.search(self.text) is not None

    @property
    def is_from_mcp(self) -> bool:
        """False for a proxy's error page, which says the same of all requests while its server is away."""
        return self.code is not None or not self.text or "session" in self.text.lower()


class PostingChannel(ABC):
    """A request ends with `Undelivered` only if it provably was not acted on.

    Errors' messages are clauses about the server, which the connection makes into sentences.
    """

    def __init__(self, peer: Peer, web: Web, limits: Limits) -> None:
        self.retired: WarmlineError | None = None
        """Why it takes no more requests. It ends when those in flight have."""
        self.stream_of: Id | None = None
        """The request on whose response the latest message came, if it came on one."""
        self._peer = peer
        self._web = web
        self._limits = limits
        self._loop = asyncio.get_running_loop()
        self._tasks = Tasks()
        self._unanswered: dict[Id, asyncio.Task[None]] = {}
        self._calls: set[asyncio.Task[None]] = set()
        self._initialized: asyncio.Task[None] | None = None
        self._expiry: Refusal | None = None
        """How the server refuses this session, once it is known to."""
        self._checking: asyncio.Task[Refusal | None] | None = None

    @abstractmethod
    async def _post(self, message: Object, body: bytes) -> None:
        """Send one message, and deliver whatever comes back in the response."""

    @abstractmethod
    def _begin_post(self, message: Object, body: bytes) -> AbstractAsyncContextManager[ClientResponse]:
        """Send one message, and give the response unread."""

    def _harmless_request(self) -> Object:
        return {"method": "tools/list", "params": {}}

    async def _takes_new_session(self) -> bool:
        """Whether a handshake would succeed now. False if that cannot be tried beside this session."""
        return False

    async def _send_initialized(self, message: Object, body: bytes) -> None:
        await self._exchange(message, body, None)

    def send(self, message: Object) -> None:
        body = JSON.encode(message)
        method = message.get("method")
        if len(body) > self._limits.message:
            raise self._too_large()
        if method == "notifications/initialized":
            # POSTs can overtake each other, and a server may refuse what comes before this one.
            self._initialized = self._tasks.spawn(self._send_initialized(message, body))
        elif method is None or "id" not in message:
            self._tasks.spawn(self._exchange(message, body, None))
        elif self.retired:
            raise Undelivered(self.retired.message)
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
        if self._initialized and not self._initialized.done():
            await asyncio.wait([self._initialized])
        await self._exchange(message, body, message["id"])

    async def _exchange(self, message: Object, body: bytes, request_id: Id | None) -> None:
        try:
            await self._post(message, body)
        except WarmlineError as error:
            if message.get("method") not in _HANDSHAKES and not isinstance(error, RemoteError):
                self._retire_if_gone(error)
                if type(error) is Lost:
                    self._check_session()
            if request_id is not None and request_id in self._unanswered:
                del self._unanswered[request_id]
                self._peer.fail(request_id, error)

    def _retire_if_gone(self, error: WarmlineError) -> None:
        """A server that cannot be reached is taken for gone, unless it is still serving other calls."""
        alone = self._calls <= {asyncio.current_task()}
        if isinstance(error, Expired) or (isinstance(error, Unreachable) and alone):
            self._retire(error)

    def _retire(self, reason: WarmlineError) -> None:
        if self.retired is None:
            self.retired = Unavailable(reason.message)
            self._tasks.spawn(self._drain(self.retired))

    async def _drain(self, reason: WarmlineError) -> None:
        # Ending at once would make unknown outcomes of writes that are about to be refused unread.
        if self._calls:
            await asyncio.wait(self._calls, timeout=GRACE)
        self._peer.lose(reason)

    async def _refusal(self, response: ClientResponse, message: Object, *, in_session: bool) -> WarmlineError:
        failure = failure_of(response)
        body = await read_error_body(response)
        refusal = Refusal.of(response.status, body)
        expiry = None
        if message.get("method") not in _HANDSHAKES and response.status not in _NOT_ABOUT_THE_SESSION:
            expiry = await asyncio.shield(self._check_session())
        if response.status in (401, 403, 407, 413, 429):
            if _is_write(message) and (error := _error_in(body, message["id"])):
                # It comes from what read the request, and not from what guards that.
                return ErrorStatus(error)
            return Expired(_lapsed(expiry)) if expiry else failure
        if expiry:
            # Any other status may also be that of a proxy whose server acted, and then went away.
            if in_session and refusal == expiry and refusal.may_mean_expiry and refusal.is_from_mcp:
                return Expired(_lapsed(expiry))
            return Lost(_quoting(failure, refusal))
        if not isinstance(failure, Lost):
            if error := _error_in(body):
                return ErrorStatus(error)
            if message.get("method") in _HANDSHAKES:
                # A refused handshake is the cue to try the other era, and then the other transport.
                return RemoteError.of(-32000, f"HTTP {response.status}")
        return type(failure)(_quoting(failure, refusal), **failure.data)

    def _check_session(self) -> asyncio.Task[Refusal | None]:
        """Retire the channel if the server no longer takes its session, and give how it says so.

        A failure alone proves nothing, since a tool may pass on that of a service behind it. So a request
        that does nothing is tried too. Failures that come together share one check.
        """
        if self._checking is None or self._checking.done():
            self._checking = self._tasks.spawn(self._find_expiry())
        return self._checking

    async def _find_expiry(self) -> Refusal | None:
        if self._expiry:
            return self._expiry
        refusal = await self._probe()
        if refusal and not refusal.is_about_session:
            # Giving up a session loses its state. So it must be refused while a new one is not.
            refusal = await self._probe() if await self._takes_new_session() else None
        if refusal:
            self._expiry = refusal
            self._retire(Unavailable(_lapsed(refusal)))
        return refusal

    async def _probe(self) -> Refusal | None:
        """How the server now refuses a harmless request. None if it does not, or cannot be asked."""
        probe = {"jsonrpc": "2.0", "id": next(_probe_ids), **self._harmless_request()}
        try:
            async with (
                asyncio.timeout(PROBE_TIMEOUT),
                self._begin_post(probe, JSON.encode(probe)) as response,
            ):
                return await self._refusal_in(response)
        except Lost:
            return Refusal(0, None, "")
        except (WarmlineError, TimeoutError):
            return None

    async def _refusal_in(self, response: ClientResponse) -> Refusal | None:
        """None if the response has a result, or says nothing of the session."""
        if response.status in _NOT_ABOUT_THE_SESSION or response.status == 202:
            return None
        if is_event_stream(response):
            body = await _first_reply(response, self._limits.message)
        else:
            body = await read_error_body(response)
        if response.status < 300 and (len(body) > _LONGEST_REFUSAL or _is_result(body)):
            return None
        refusal = Refusal.of(response.status, body)
        return None if refusal.code == protocol.METHOD_NOT_FOUND and not refusal.is_about_session else refusal

    async def _read_events(
        self, response: ClientResponse, stream: EventStream, request_id: Id | None = None
    ) -> None:
        stream.restart()
        async for chunk in response.content.iter_any():
            for event in stream.feed(chunk):
                if event.kind == "message":
                    await self._deliver(event.data, request_id)

    async def _deliver(self, data: bytes | Oversized, request_id: Id | None = None) -> None:
        if isinstance(data, Oversized):
            self._reject(self._too_large(), data)
            return
        try:
            message = await run_in_thread_if(len(data) > LARGE, JSON.decode, data, self._limits.depth)
        except WarmlineError as error:
            # Text that stops short is a broken response, and says nothing of how the call ended.
            if data.rstrip().endswith(b"}"):
                self._reject(error, data)
            return
        if type(message) is dict and "error" in message and request_id is not None:
            await self._on_error_reply(Refusal.of(200, data))
        self.stream_of = request_id
        for each in message if isinstance(message, list) else [message]:
            self._receive(each)

    async def _on_error_reply(self, refusal: Refusal) -> None:
        """Some servers refuse a session with HTTP 200. Only an error that reads so waits for the check."""
        if refusal.code is None or self._initialized is None:
            return
        if refusal.is_about_session:
            if await asyncio.shield(self._check_session()):
                raise Lost(f"it no longer knows our session: {refusal.text[:_QUOTED]}")
        elif refusal.code not in (protocol.METHOD_NOT_FOUND, protocol.NO_RESOURCE):
            self._check_session()

    def _receive(self, message: Json) -> None:
        if isinstance(message, dict) and "method" not in message:
            if "result" not in message and not isinstance(message.get("error"), dict):
                return
            self._answered(message.get("id"))
        self._peer.receive(message)

    def _reject(self, error: WarmlineError, message: bytes | Oversized) -> None:
        envelope = JSON.salvage(message)
        if not envelope.is_request:
            self._answered(envelope.id)
        self._peer.reject_unreadable(error, JSON, message)

    def _answered(self, request_id: Json) -> None:
        task = None
        request_id = as_numbered(request_id)
        if isinstance(request_id, int):
            task = self._unanswered.pop(request_id, None)
        if task:
            self._calls.discard(task)
            timer = self._loop.call_later(_LINGER, task.cancel)
            task.add_done_callback(lambda _: timer.cancel())

    def _too_large(self) -> TooLarge:
        limit = self._limits.message
        return TooLarge(f"A message is over {limit:,} bytes. Make it smaller, or raise limits.message.")


def is_event_stream(response: ClientResponse) -> bool:
    return response.status == 200 and response.content_type == "text/event-stream"


async def _first_reply(response: ClientResponse, limit: int) -> bytes:
    stream = EventStream(limit)
    async for chunk in response.content.iter_any():
        for event in stream.feed(chunk):
            data = event.data.head if isinstance(event.data, Oversized) else event.data
            if len(data) > _LONGEST_REFUSAL or _is_result(data) or _error_in(data):
                return data
    return b""


def _is_result(body: bytes) -> bool:
    return b'"result"' in body and not _error_in(body)


def _lapsed(expiry: Refusal) -> str:
    if expiry.status:
        return f"it no longer knows our session (HTTP {expiry.status})"
    return "it no longer knows our session"


def _quoting(failure: WarmlineError, refusal: Refusal) -> str:
    words = " ".join(refusal.text.split())[:_QUOTED]
    if words:
        return f"{failure.message}: {words}"
    return failure.message


def _is_write(message: Object) -> bool:
    return protocol.KEY in message.get("params", {}).get("_meta", {})


def _error_in(body: bytes, request_id: Id | None = None) -> Object:
    """The JSON-RPC error in a refusal's body; with `request_id`, only one that answers that request."""
    with suppress(WarmlineError):
        message = JSON.decode(body, 50)
        error = message.get("error") if isinstance(message, dict) else None
        if (
            isinstance(error, dict)
            and isinstance(error.get("code"), int)
            and request_id in (None, as_numbered(message.get("id")))
        ):
            return error
    return {}
