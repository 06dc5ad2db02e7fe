"""Taking a server's requests for input to the caller whose call they belong to, and to nobody else.

A stateless server is told what each call's caller offers, and may ask 32 times in a call. One of the
handshake era is told once, for all callers, that forms and sampling are on offer. Equal calls that had
joined a call that asks each make their own.
"""

from __future__ import annotations

import asyncio
from dataclasses import dataclass, field
from itertools import count
from math import inf

from warmline.base.errors import InputRequired
from warmline.base.values import Json, Object
from warmline.mcp import input, protocol
from warmline.mcp.client import NO_INPUT
from warmline.rpc.peer import Id, Peer, RemoteError
from warmline.upstream.deadlines import Deadlines
from warmline.upstream.sending import Answered, BackendRequest, NeedsInput, Sent, Unknown

CANCELLED_FOR = 300.0
"""Seconds for which a cancelled call is taken to be running, unless it is answered. Few servers do that."""

_AMBIGUOUS = (
    "Its server had other calls in flight, and did not say which one was asking. Call it again, or give "
    "the server `concurrency: 1` or `isolate: session`."
)

_serials = count(1)


async def ask_caller(request: BackendRequest, requests: Object, roots: Object | None = None) -> Object:
    """The result of each request, under its key. Raises `InputRequired` if one cannot be had.

    The caller is not asked for `roots` that are known.
    """
    known = {key: roots for key, each in requests.items() if roots and input.feature_for(each) == "roots"}
    requests = {key: each for key, each in requests.items() if key not in known}
    if not requests:
        return known
    needed = set()
    for each in requests.values():
        feature = input.feature_for(each)
        if feature is None:
            raise input.not_given(request.label, "What it asked for is not elicitation, sampling or roots.")
        needed.add(feature)
    source = request.input
    if source is None or not needed <= source.accepts:
        missing = needed - source.accepts if source else needed
        raise input.not_offered(request.label, input.capabilities_of(frozenset(missing)))
    plain = {key: _without_meta(each) for key, each in requests.items()}
    return known | await source.ask(request.label, request.params.get("arguments") or {}, plain)


def _without_meta(request: Object) -> Object:
    """`_meta` belongs to the server's era and connection, and not to the caller's."""
    params = {name: value for name, value in request.get("params", {}).items() if name != "_meta"}
    return {"method": request["method"], "params": params}


@dataclass(slots=True)
class _Asking:
    """A call that has, or may have, asked for input."""

    open_requests: set[Id] = field(default_factory=set)
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    """A caller is asked one thing at a time."""
    refusal: InputRequired | None = None


class InputRouter:
    """For one connection of the handshake era, in which a server's request names no call.

    It belongs to the call on whose HTTP response it came. Failing that, it belongs to the only call that the
    server may be running, counting those that were given up on. Any other is refused.
    """

    def __init__(self, peer: Peer, deadlines: Deadlines) -> None:
        self._peer = peer
        self._deadlines = deadlines
        self._loop = asyncio.get_running_loop()
        self._calls: dict[Id, tuple[BackendRequest, asyncio.Future[Json]]] = {}
        self._abandoned: dict[Id, float] = {}
        """Until when each may be running."""
        self._asking: dict[Id, _Asking] = {}

    def begin(self, call_id: Id, request: BackendRequest, reply: asyncio.Future[Json]) -> None:
        self._calls[call_id] = (request, reply)

    def requests_behind(self, stream_of: Id | None) -> list[BackendRequest]:
        """Those that a message of the server may belong to. It came on the response to `stream_of`."""
        if stream_of is None:
            return [request for request, _ in self._calls.values()]
        if stream_of in self._calls:
            return [self._calls[stream_of][0]]
        return []

    def abandon(self, call_id: Id, *, cancelled: bool) -> None:
        """Nobody waits for the call any more, but the server may still be running it."""
        if call_id in self._calls:
            self._forget_lapsed()
            self._abandoned[call_id] = self._loop.time() + CANCELLED_FOR if cancelled else inf

    def on_late_reply(self, call_id: Id) -> None:
        self._calls.pop(call_id, None)
        self._abandoned.pop(call_id, None)

    def end_if_unasked(self, call_id: Id) -> bool:
        if call_id in self._asking:
            return False
        self._calls.pop(call_id, None)  # A second reply to it has taken it out already.
        return True

    def end(self, call_id: Id, request: BackendRequest, sent: Sent | None) -> Sent | None:
        """What the call comes to, if its requests for input change that."""
        self._calls.pop(call_id, None)
        asking = self._asking.pop(call_id, None)
        if asking is None:
            return None
        for request_id in asking.open_requests:
            self._peer.cancel(request_id)
        if isinstance(sent, (Answered, Unknown)):
            sent.asked = True
        if not isinstance(sent, Answered) or sent.error is None:
            return None
        if asking.refusal:
            return NeedsInput(asking.refusal)
        if NO_INPUT in f"{sent.error.message} {sent.result}":
            return NeedsInput(input.not_given(request.label, _AMBIGUOUS))
        return None

    def serve(self, method: str, params: Object, request_id: Id, stream_of: Id | None) -> Json:
        """A coroutine that gives the caller's answer. Raises `RemoteError` if there is no telling whose."""
        call_id = stream_of
        if call_id is None:
            call_id = self._only_call()
        if call_id is None or call_id not in self._calls:
            if stream_of is None:
                for candidate in self._calls:
                    self._asking.setdefault(candidate, _Asking())
            raise RemoteError.of(protocol.METHOD_NOT_FOUND, NO_INPUT)
        asking = self._asking.setdefault(call_id, _Asking())
        asking.open_requests.add(request_id)
        request, reply = self._calls[call_id]
        return self._ask(request, reply, asking, request_id, {"method": method, "params": params})

    async def _ask(
        self,
        request: BackendRequest,
        reply: asyncio.Future[Json],
        asking: _Asking,
        request_id: Id,
        wanted: Object,
    ) -> Json:
        key = f"input-{next(_serials)}"
        try:
            async with asking.turn:
                if reply.done():
                    raise RemoteError.of(protocol.METHOD_NOT_FOUND, NO_INPUT)
                with self._deadlines.paused(reply):
                    return (await ask_caller(request, {key: wanted}))[key]
        except InputRequired as refusal:
            asking.refusal = InputRequired(refusal.message, **refusal.data)
            raise RemoteError.of(protocol.METHOD_NOT_FOUND, NO_INPUT) from None
        finally:
            asking.open_requests.discard(request_id)

    def _only_call(self) -> Id | None:
        self._forget_lapsed()
        if len(self._calls) == 1 and not self._abandoned:
            return next(iter(self._calls))
        return None

    def _forget_lapsed(self) -> None:
        now = self._loop.time()
        self._abandoned = {call_id: until for call_id, until in self._abandoned.items() if until > now}
