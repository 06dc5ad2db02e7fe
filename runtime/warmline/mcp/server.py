"""The server's side of an MCP conversation, in whichever era the client speaks."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Awaitable, Callable, Container
from contextlib import suppress
from types import CoroutineType

from msgspec import Struct

from warmline.base.errors import Unavailable, WarmlineError
from warmline.base.values import Json, Object
from warmline.mcp import protocol, roots
from warmline.mcp.input import InputSource
from warmline.mcp.logs import LogListener
from warmline.rpc.peer import Handler, Id, Peer, RemoteError, Underway

_CACHEABLE = frozenset(
    {
        "server/discover",
        "tools/list",
        "prompts/list",
        "resources/list",
        "resources/templates/list",
        "resources/read",
    }
)
_HANDSHAKE_ONLY = frozenset({"logging/setLevel", "resources/subscribe", "resources/unsubscribe"})
_LEFT = "It has closed the connection."
_URIS = "resourceSubscriptions"


class McpRequest(Struct, frozen=True):
    """One request from an MCP client."""

    params: Object
    meta: Object
    stateless: bool
    progress: Callable[[Object], None] | None
    """Sends `{progress, total?, message?}`. None when the client did not ask for progress."""
    notify: Callable[[str, Object], None]
    """Sends any other notification that belongs to this request."""
    ask: Callable[[str, Object], Awaitable[Json]]
    """Sends a request that belongs to this one, and gives its result. Only the handshake era has them."""
    id: Id
    input: InputSource | None = None


class McpServer(Handler):
    """Serves the handshake, discovery, ping, cancellation and subscriptions. A subclass serves `methods`."""

    answers_cancelled = False
    on_roots_changed: Callable[[], None] | None = None
    on_stdio_offered: Callable[[], None] | None = None

    def __init__(self, info: Object, capabilities: Object, methods: Container[str]) -> None:
        self.peer = Peer(self)
        self._asked: set[str] = set()
        self._may_have_left = False
        self._info = info
        self._capabilities = capabilities
        self._methods = methods
        self._initialized = False
        self._subscriptions: dict[Id, Object] = {}

    def serve(self, method: str, request: McpRequest) -> Json:
        """As `on_request`, in the shape of the handshake era. What is `Underway` must `complete` itself."""
        raise NotImplementedError

    def on_initialize(self, capabilities: Json) -> None:
        """A client of the handshake era has said what it offers."""

    def find_instructions(self) -> str | Awaitable[str]:
        """Is asked at each handshake."""
        return ""

    def resume(self) -> None:
        """Take the handshake as made. Over HTTP it came in another request."""
        self._initialized = True

    def announce(self, change: str) -> None:
        """Send one of `protocol.LIST_CHANGES`, if the client listens for it."""
        if self._initialized:
            self.peer.notify(change, {})
        for request_id, wanted in self._subscriptions.items():
            if wanted.get(protocol.LIST_CHANGES[change]):
                self.peer.notify(change, {"_meta": {protocol.SUBSCRIPTION: request_id}})

    def announce_log(self, level: str | None, params: Object) -> None:
        """Pass on a message that belongs to no request. Only the handshake era has those."""
        if self._initialized:
            LogListener(self.peer.notify, level).hear(params)

    def announce_update(self, uri: str) -> None:
        """Say that a resource has changed. Call it only for one that `resources/subscribe` accepted."""
        if self._initialized:
            self.peer.notify(protocol.RESOURCE_UPDATED, {"uri": uri})
        for request_id, wanted in self._subscriptions.items():
            if uri in wanted.get(_URIS, ()):
                params = {"uri": uri, "_meta": {protocol.SUBSCRIPTION: request_id}}
                self.peer.notify(protocol.RESOURCE_UPDATED, params)

    def on_request(self, method: str, params: Object, request_id: Id) -> Json:
        meta = params.get("_meta")
        meta = meta if isinstance(meta, dict) else {}
        if protocol.VERSION in meta or method == "server/discover":
            return self._serve_stateless(method, params, meta, request_id)
        if method == "initialize":
            return self._initialize(params)
        if method == "ping":
            return {}
        return self._serve(method, params, meta, False, request_id)

    def on_notification(self, method: str, params: Object) -> None:
        if method == "notifications/cancelled":
            self.peer.cancel(params.get("requestId"))
        elif method == roots.LIST_CHANGED and self.on_roots_changed:
            self.on_roots_changed()
        elif method == protocol.LEND_STDIO and self.on_stdio_offered:
            self.on_stdio_offered()

    def on_eof(self) -> None:
        self._may_have_left = True
        for request_id in self._asked:
            self.peer.fail(request_id, Unavailable(_LEFT))

    def on_close(self) -> None:
        for request_id in self._subscriptions:
            self.peer.cancel(request_id)

    async def ask(self, method: str, params: Object) -> Json:
        """Send the client a request, and give its result."""
        if self._may_have_left:
            raise Unavailable(_LEFT)
        # An answer may come in another HTTP request, or after a restart, and must fit no other question.
        request_id = os.urandom(12).hex()
        reply = self.peer.request_as(request_id, method, params)
        self._asked.add(request_id)
        try:
            return await reply
        except asyncio.CancelledError:
            self.peer.notify("notifications/cancelled", {"requestId": request_id})
            raise
        finally:
            self._asked.discard(request_id)
            self.peer.forget(request_id)

    def _initialize(self, params: Object) -> Json:
        self.on_initialize(params.get("capabilities"))
        asked = params.get("protocolVersion")
        version = asked if asked in protocol.HANDSHAKE_VERSIONS else protocol.HANDSHAKE_VERSIONS[-1]
        return self._introduce({"protocolVersion": version, "serverInfo": self._info})

    def _introduce(self, head: Object) -> Json:
        """The result of a handshake or of discovery, or a coroutine that gives it."""
        instructions = self.find_instructions()
        if isinstance(instructions, str):
            return self._introduction(head, instructions)
        return self._introduce_later(head, instructions)

    async def _introduce_later(self, head: Object, instructions: Awaitable[str]) -> Object:
        return self._introduction(head, await instructions)

    def _introduction(self, head: Object, instructions: str) -> Object:
        if "protocolVersion" in head:
            self._initialized = True  # No notification may come before this result.
        result = head | {"capabilities": self._capabilities}
        if instructions:
            result["instructions"] = instructions
        return result

    def _serve(self, method: str, params: Object, meta: Object, stateless: bool, id: Id) -> Json:
        if method not in self._methods:
            raise _no_method(method)
        progress = progress_reporter(meta, self.peer.notify) if meta else None
        return self.serve(
            method, McpRequest(params, meta, stateless, progress, self.peer.notify, self.ask, id)
        )

    def _serve_stateless(self, method: str, params: Object, meta: Object, request_id: Id) -> Json:
        check_envelope(meta)
        _check_version(meta)
        if method == "server/discover":
            result: Json = self._introduce({"supportedVersions": [protocol.STATELESS_VERSION]})
        elif method == "subscriptions/listen":
            return self._listen(params, request_id)
        elif method in _HANDSHAKE_ONLY:
            raise _no_method(method)
        else:
            result = self._serve(method, params, meta, True, request_id)
        if type(result) is CoroutineType:
            return complete_later(method, result, self._info)
        if isinstance(result, Underway):
            return result
        return complete(method, result, self._info)

    async def _listen(self, params: Object, request_id: Id) -> None:
        asked = params.get("notifications")
        if not isinstance(asked, dict):
            raise RemoteError.of(protocol.INVALID_PARAMS, "'notifications' must be an object.")
        granted: Object = {flag: True for flag in protocol.LIST_CHANGES.values() if asked.get(flag)}
        if isinstance(asked.get(_URIS), list) and "resources/subscribe" in self._methods:
            granted[_URIS] = [
                uri for uri in asked[_URIS] if await self._grants("resources/subscribe", uri, request_id)
            ]
        acknowledgement = {"notifications": granted, "_meta": {protocol.SUBSCRIPTION: request_id}}
        self.peer.notify(protocol.ACKNOWLEDGED, acknowledgement)
        self._subscriptions[request_id] = granted
        try:
            await asyncio.wait([self.peer.closed])
        finally:
            del self._subscriptions[request_id]
            for uri in granted.get(_URIS, ()):
                if not any(uri in other.get(_URIS, ()) for other in self._subscriptions.values()):
                    await self._grants("resources/unsubscribe", uri, request_id)

    async def _grants(self, method: str, uri: Json, request_id: Id) -> bool:
        """Do for a subscription what a client of the handshake era would ask for itself."""
        with suppress(WarmlineError):
            result = self._serve(method, {"uri": uri}, {}, True, request_id)
            if type(result) is CoroutineType:
                await result
            return True
        return False


def progress_reporter(meta: Object, notify: Callable[[str, Object], None]) -> Callable[[Object], None] | None:
    token = meta.get("progressToken")
    if token is None:
        return None
    return lambda update: notify("notifications/progress", update | {"progressToken": token})


def complete(method: str, result: Object, info: Object) -> Object:
    """With what a result of the stateless era must say. `info` names the server."""
    completed = type(result)(resultType="complete")  # One that is `Light` stays so.
    completed |= result
    if method in _CACHEABLE and "inputRequests" not in result:
        completed |= {"ttlMs": result.get("ttlMs", 0), "cacheScope": "private"}
    completed["_meta"] = (result.get("_meta") or {}) | {protocol.SERVER_INFO: info}
    return completed


async def complete_later(method: str, work: Awaitable[Object], info: Object) -> Object:
    return complete(method, await work, info)


def _no_method(method: str) -> RemoteError:
    return RemoteError.of(protocol.METHOD_NOT_FOUND, f"Method not found: {method[:200]}")


def check_envelope(meta: Object) -> None:
    """Raises `RemoteError` unless `_meta` has what each request of the stateless era must carry."""
    version = meta.get(protocol.VERSION)
    if not isinstance(version, str) or not isinstance(meta.get(protocol.CLIENT_CAPABILITIES), dict):
        needed = f"'{protocol.VERSION}' and '{protocol.CLIENT_CAPABILITIES}'"
        raise RemoteError.of(protocol.INVALID_PARAMS, f"params._meta must carry {needed}.")


def _check_version(meta: Object) -> None:
    """Raises `RemoteError` unless the envelope names the stateless revision."""
    version = meta[protocol.VERSION]
    if version != protocol.STATELESS_VERSION:
        data = {"requested": version, "supported": [protocol.STATELESS_VERSION]}
        raise RemoteError.of(protocol.UNSUPPORTED_VERSION, f"Unsupported protocol version {version}.", data)
