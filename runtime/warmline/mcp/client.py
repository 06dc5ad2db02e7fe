"""The client's side of an MCP conversation, in whichever era the server speaks."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Callable
from contextlib import suppress

from warmline.base import values
from warmline.base.errors import Overloaded, TooLarge, Unavailable, WarmlineError
from warmline.base.values import Json, Object
from warmline.base.version import __version__
from warmline.mcp import input, protocol
from warmline.mcp.results import meta_of
from warmline.mcp.subscription import ListenRequest
from warmline.rpc.peer import Handler, Id, Lost, Peer, RemoteError, UnreadableReply, as_numbered

MAX_PAGES = 1000
MAX_WATCHED = 10_000
"""Resources on one connection of the stateless era."""
NO_INPUT = "Warmline has nobody to ask for this input."
"""The answer to a request for elicitation or sampling that no caller answers."""

_CAPABILITIES: Object = {"elicitation": {}, "sampling": {}}
"""A handshake is made once for all callers. Roots are left out, since they would bind the server for all."""
_DISCOVERY = 5.0
"""Seconds after which a server that ignores `server/discover` is taken for an older one."""
_RESULT_KEYS = (b'"result"', b"\xa6result")  # In JSON and in msgpack.
_INFO = {"name": "warmline", "version": __version__}
OFFER = {
    "protocolVersion": protocol.HANDSHAKE_VERSIONS[-1],
    "capabilities": _CAPABILITIES,
    "clientInfo": _INFO,
}
"""The parameters of `initialize`."""
_ENVELOPE = {
    protocol.VERSION: protocol.STATELESS_VERSION,
    protocol.CLIENT_CAPABILITIES: {},
    protocol.CLIENT_INFO: _INFO,
}


class HandshakeRefused(Unavailable):
    """The server answered, but took up neither era."""


class McpClient(Handler):
    """Negotiates an era, then shapes requests for it. Attach a channel to `peer` first."""

    def __init__(
        self, on_event: Callable[[str, Object], None], on_stray_output: Callable[[WarmlineError, bytes], None]
    ) -> None:
        self.peer = Peer(self)
        self.version = ""
        self.stateless = False
        self.capabilities: Object = {}
        self.roots: Object | None = None
        """The answer to `roots/list`, on a connection that one workspace has to itself."""
        self.gave_roots = False
        self.serve_input: Callable[[str, Object, Id], Json] = _refuse_input
        """As `on_request`, for elicitation and sampling."""
        self.note_late_reply: Callable[[Id], None] = lambda _: None
        self._loop = asyncio.get_running_loop()
        self.instructions = ""
        self.fresh_for: dict[str, float | None] = {}
        """By method, the seconds for which the server said that its last list holds."""
        self._log_level: str | None = None
        self._subscriptions: list[ListenRequest] = []
        self._watched: list[str] = []
        self._watching: ListenRequest | None = None
        self._watch_turn = asyncio.Lock()
        self._on_event = on_event
        self._on_stray_output = on_stray_output
        self._listeners: dict[int, Callable[[Object], None]] = {}
        self._last_token = 0

    async def open(self, *, stateless_first: bool = False) -> None:
        """Agree on a revision, or raise `HandshakeRefused`.

        On a stream `initialize` goes first: some older servers exit or hang on any other first message,
        while a stateless server just refuses it. Over HTTP a refusal costs only its own request.
        """
        if stateless_first:
            with suppress(WarmlineError, TimeoutError):
                async with asyncio.timeout(_DISCOVERY):
                    return await self._discover()
        try:
            await self._initialize()
        except RemoteError as refusal:
            try:
                await self._discover()
            except (RemoteError, UnreadableReply, Lost):
                raise HandshakeRefused(f"it refused the MCP handshake ({refusal.message})") from refusal

    def request(
        self, method: str, params: Object, source: input.InputSource | None = None
    ) -> tuple[int, asyncio.Future[Json]]:
        """As `Peer.request`, with what the era requires added."""
        if self.stateless:
            meta = params.get("_meta", {}) | _ENVELOPE
            if source:
                meta[protocol.CLIENT_CAPABILITIES] = input.capabilities_of(source.accepts)
            if self.roots:
                meta[protocol.CLIENT_CAPABILITIES] = meta[protocol.CLIENT_CAPABILITIES] | {"roots": {}}
            params = params | {"_meta": meta}
        return self.peer.request(method, params)

    async def call(self, method: str, params: Object) -> Json:
        """Send a request and wait. Cancelling this cancels it on the server."""
        request_id, reply = self.request(method, params)
        try:
            return await reply
        except asyncio.CancelledError:
            self.peer.forget(request_id)
            self.cancel(request_id)
            raise

    def cancel(self, request_id: Id) -> None:
        with suppress(WarmlineError):
            self.peer.notify("notifications/cancelled", {"requestId": request_id})

    def probe(self) -> asyncio.Future[Json]:
        """A future that is done once the server has answered, even with an error."""
        try:
            reply = self.request("server/discover" if self.stateless else "ping", {})[1]
        except WarmlineError:
            return self._loop.create_future()
        reply.add_done_callback(lambda done: done.cancelled() or done.exception())
        return reply

    def harmless_request(self) -> Object:
        """One that does nothing, and that a server refuses if it has forgotten the handshake."""
        if self.stateless:
            return {"method": "server/discover", "params": {"_meta": _ENVELOPE}}
        # Many answer a ping even before the handshake.
        return {"method": "tools/list" if "tools" in self.capabilities else "ping", "params": {}}

    async def list_all(self, method: str) -> list[Object]:
        """Each item of a paged list once, even if the cursor repeats or never ends."""
        field, key = protocol.LISTS[method]
        items: dict[str, Object] = {}
        params: Object = {}
        cursors: set[str] = set()
        pages_with_nothing_new = 0
        lifetimes = []
        for _ in range(MAX_PAGES):
            try:
                page = await self.call(method, params)
            except UnreadableReply as error:
                page = _read_leniently(error)
            if not isinstance(page, dict) or not isinstance(page.get(field), list):
                raise Unavailable(f"its answer to {method} has no '{field}' list")
            if type(page.get("ttlMs")) in (int, float):
                lifetimes.append(min(page["ttlMs"], 2**40) / 1000)
            known = len(items)
            for item in page[field]:
                if isinstance(item, dict) and isinstance(item.get(key), str):
                    items.setdefault(item[key], item)
            pages_with_nothing_new = pages_with_nothing_new + 1 if len(items) == known else 0
            cursor = page.get("nextCursor")
            if not isinstance(cursor, str) or cursor in cursors or pages_with_nothing_new == 5:
                break
            cursors.add(cursor)
            params = {"cursor": cursor}
        self.fresh_for[method] = min(lifetimes, default=None)
        return list(items.values())

    def with_logs(self, params: Object, level: str | None) -> Object:
        """The parameters of a request whose log messages are wanted. None is whatever the server sends."""
        if self.stateless:
            return params | {"_meta": params.get("_meta", {}) | {protocol.LOG_LEVEL: level or "debug"}}
        if level:
            self.ask_for_logs(level)
        return params

    def ask_for_logs(self, level: str) -> None:
        """The level is that of all who share the connection. So it only ever falls, from `info` down."""
        level = "debug" if "debug" in (level, self._log_level) else "info"
        if level != self._log_level and "logging" in self.capabilities and not self.stateless:
            self._log_level = level
            with suppress(WarmlineError):
                _, reply = self.request("logging/setLevel", {"level": level})
                reply.add_done_callback(asyncio.Future.exception)

    async def watch(self, uri: str) -> None:
        """What `resources/subscribe` does, for the stateless era. Raises `RemoteError` if it is refused.

        One subscription has all the URIs. It ends only once a wider one is acknowledged, so none is missed.
        """
        async with self._watch_turn:
            if uri in self._watched:
                return
            if len(self._watched) >= MAX_WATCHED:
                raise Overloaded(f"{MAX_WATCHED:,} resources of this server are watched already.")
            wider = self._subscribe({"resourceSubscriptions": [*self._watched, uri]})
            unneeded: ListenRequest | None = wider
            try:
                granted = (await wider.granted).get("resourceSubscriptions")
                if not isinstance(granted, list) or uri not in granted:
                    message = f"The server sends no updates of '{uri[:500]}'."
                    raise RemoteError.of(protocol.INVALID_PARAMS, message)
                self._watched.append(uri)
                unneeded = self._watching
                self._watching = wider
            finally:
                if unneeded:
                    self._subscriptions.remove(unneeded)
                    unneeded.close()

    def follow_progress(self, listener: Callable[[Object], None]) -> int:
        """The `progressToken` whose notifications go to `listener`, until `unfollow_progress`."""
        self._last_token += 1
        self._listeners[self._last_token] = listener
        return self._last_token

    def unfollow_progress(self, token: int) -> None:
        self._listeners.pop(token, None)

    def assume_changes(self) -> None:
        """Notifications may have been missed, so act as if every list that can change had."""
        for kind in self.changing_lists():
            self._on_event(f"notifications/{kind}/list_changed", {})

    def on_close(self) -> None:
        for subscription in self._subscriptions:
            subscription.close()

    def on_request(self, method: str, params: Object, request_id: Id) -> Json:
        if method == "ping":
            return {}
        if method == "roots/list":
            self.gave_roots = True
            return self.roots or {"roots": []}
        if method in (input.ELICIT, input.SAMPLE):
            return self.serve_input(method, params, request_id)
        raise RemoteError.of(protocol.METHOD_NOT_FOUND, f"Warmline does not serve {method}.")

    def on_notification(self, method: str, params: Object) -> None:
        if method == "notifications/cancelled":
            self.peer.cancel(params.get("requestId"))
        elif method == protocol.ACKNOWLEDGED:
            request_id = as_numbered(meta_of(params).get(protocol.SUBSCRIPTION))
            for subscription in self._subscriptions:
                if subscription.request_id == request_id:
                    subscription.acknowledge(params.get("notifications"))
        elif method != "notifications/progress":
            self._on_event(method, params)
        elif isinstance(token := as_numbered(params.get("progressToken")), int) and token in self._listeners:
            self._listeners[token]({k: params[k] for k in ("progress", "total", "message") if k in params})

    def on_late_reply(self, request_id: Id) -> None:
        self.note_late_reply(request_id)

    def on_garbage(self, error: WarmlineError, head: bytes) -> bool:
        self._on_stray_output(error, head)
        if isinstance(error, TooLarge) and any(key in head for key in _RESULT_KEYS):
            # Some call's reply is gone and there is no telling whose. Better to end them than to hang.
            self.peer.lose(error)
        return False

    async def _initialize(self) -> None:
        offer = OFFER
        if self.roots:
            offer = OFFER | {"capabilities": _CAPABILITIES | {"roots": {}}}
        answer = await self.peer.call("initialize", offer)
        version = None
        if isinstance(answer, dict):
            version = answer.get("protocolVersion")
        if version not in protocol.HANDSHAKE_VERSIONS:
            raise RemoteError.of(protocol.UNSUPPORTED_VERSION, f"it offers revision {version!r:.40}")
        self._adopt(version, answer)
        self.peer.notify("notifications/initialized", {})

    async def _discover(self) -> None:
        try:
            answer = await self.peer.call("server/discover", {"_meta": _ENVELOPE})
        except RemoteError as refusal:
            # A refusal names the revisions to try again with.
            if not _supports_stateless(refusal):
                raise
            answer = await self.peer.call("server/discover", {"_meta": _ENVELOPE})
        versions = None
        if isinstance(answer, dict):
            versions = answer.get("supportedVersions")
        if not isinstance(versions, list) or protocol.STATELESS_VERSION not in versions:
            raise RemoteError.of(protocol.UNSUPPORTED_VERSION, f"it offers revisions {versions!r:.80}")
        self._adopt(protocol.STATELESS_VERSION, answer)
        if kinds := self.changing_lists():
            self._subscribe({f"{kind}ListChanged": True for kind in kinds})

    def changing_lists(self) -> list[str]:
        """The kinds of list whose changes the server announces."""
        offers = {kind: self.capabilities.get(kind) for kind in ("tools", "prompts", "resources")}
        return [
            kind for kind, offer in offers.items() if isinstance(offer, dict) and offer.get("listChanged")
        ]

    def _subscribe(self, wanted: Object) -> ListenRequest:
        subscription = ListenRequest(self, wanted, self.assume_changes)
        subscription.open()
        self._subscriptions.append(subscription)
        return subscription

    def _adopt(self, version: str, answer: Object) -> None:
        self.version = version
        self.stateless = version == protocol.STATELESS_VERSION
        capabilities = answer.get("capabilities")
        self.capabilities = capabilities if isinstance(capabilities, dict) else {}
        if isinstance(answer.get("instructions"), str):
            self.instructions = answer["instructions"]


def _refuse_input(method: str, params: Object, request_id: Id) -> Json:
    raise RemoteError.of(protocol.METHOD_NOT_FOUND, NO_INPUT)


def _supports_stateless(refusal: RemoteError) -> bool:
    data = refusal.error.get("data")
    supported = data.get("supported") if isinstance(data, dict) else None
    return isinstance(supported, list) and protocol.STATELESS_VERSION in supported


def _read_leniently(error: UnreadableReply) -> Json:
    """A list with null for NaN and Infinity, and `?` for lone surrogates: one tool must not cost them all."""
    try:
        lenient = json.loads(error.raw, parse_constant=lambda _: None)["result"]
        return values.decode(json.dumps(lenient, ensure_ascii=False).encode(errors="replace"))
    except (ValueError, KeyError, TypeError, RecursionError):
        raise error from None
