"""The sessions of MCP clients that speak the handshake era over HTTP.

An `Mcp-Session-Id` is valid for one grant and path. It survives a restart of the daemon; its log level and
subscriptions do not. A second GET stream replaces the first, and no stream is replayed after a break.
"""

from __future__ import annotations

import secrets
from collections import OrderedDict
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Protocol

from warmline.base.caller import Caller
from warmline.base.errors import NotFound, Overloaded
from warmline.base.values import Json, Object
from warmline.listeners.gateway.resources import GatewayClient
from warmline.mcp.input import FEATURES, features_of
from warmline.rpc.peer import Id, Peer, as_numbered

MAX_SESSIONS = 10_000
"""How many sessions are remembered, and how many that have been ended."""

_NONCE = 32


class Serving(Protocol):
    """A `Peer`, or what stands in for one."""

    def cancel(self, request_id: object) -> None: ...

    def receive(self, message: Json) -> None: ...


@dataclass(slots=True, eq=False)
class McpSession:
    id: str
    client: GatewayClient
    requests: dict[Id, Serving] = field(default_factory=dict)
    """Who serves each request in flight, because its cancellation comes in another POST."""
    stream: Peer | None = None

    def forget(self, request_id: Id | None, peer: Serving) -> None:
        """The peer has served its request, or was the stream. A later one may have taken its place."""
        if request_id is not None and self.requests.get(request_id) is peer:
            del self.requests[request_id]
        if self.stream is peer:
            self.stream = None

    def deliver(self, reply: Object) -> None:
        """The client's answer to a request for input. Only the peer that asked knows its id."""
        for peer in list(self.requests.values()):
            peer.receive(reply)

    def cancel(self, request_id: object) -> None:
        for spelling in (request_id, as_numbered(request_id)):
            if isinstance(spelling, (int, str)) and spelling in self.requests:
                self.requests[spelling].cancel(spelling)
                return


class McpSessions:
    """An id says what input its client offers, and has a digest of whom it was issued to. So it outlives
    this table and the daemon.

    An id is no credential: every request is authenticated anew. Making one up only starts a session of
    one's own.
    """

    def __init__(self, limit: int = MAX_SESSIONS) -> None:
        self._limit = limit
        self._known: OrderedDict[str, McpSession] = OrderedDict()
        self._ended: OrderedDict[str, None] = OrderedDict()

    def begin(
        self, caller: Caller, only_server: str | None, name: str | None, capabilities: Json = None
    ) -> McpSession:
        """`name` is Warmline's session for the client's calls. The default is the new id."""
        offered = features_of(capabilities)
        flags = "".join("1" if feature in offered else "0" for feature in FEATURES)
        nonce = flags + secrets.token_hex(_NONCE)[: _NONCE - len(flags)]
        return self._add(_session_id(nonce, caller, only_server), caller, only_server, name)

    def find(self, session_id: str, caller: Caller, only_server: str | None, name: str | None) -> McpSession:
        """Raises `NotFound` unless the id was issued to this caller at this path, and has not ended."""
        session = self._known.get(session_id)
        if session and (session.client.caller, session.client.only_server) == (caller, only_server):
            self._known.move_to_end(session_id)
            if name:
                session.client.use_session(name)
            return session
        ours = session_id.isascii() and session_id == _session_id(session_id[:_NONCE], caller, only_server)
        if session or not ours or session_id in self._ended:
            raise NotFound("There is no such MCP session. Send 'initialize' without Mcp-Session-Id.")
        return self._add(session_id, caller, only_server, name)

    def end(self, session: McpSession) -> None:
        """Close its stream and cancel its requests."""
        del self._known[session.id]
        self._ended[session.id] = None
        if len(self._ended) > self._limit:
            self._ended.popitem(last=False)
        if session.stream:
            session.stream.close()
        for request_id in session.requests:
            session.cancel(request_id)

    def _add(self, session_id: str, caller: Caller, only_server: str | None, name: str | None) -> McpSession:
        if len(self._known) >= self._limit:
            idle = next((each for each in self._known.values() if not (each.stream or each.requests)), None)
            if idle is None:
                raise Overloaded(f"{self._limit} MCP sessions are busy. Close some, or try again later.")
            del self._known[idle.id]
        session = McpSession(session_id, GatewayClient(caller, name or f"mcp-{session_id}", only_server))
        flags = zip(FEATURES, session_id, strict=False)
        session.client.accepts = frozenset(feature for feature, flag in flags if flag == "1")
        self._known[session_id] = session
        return session


def _session_id(nonce: str, caller: Caller, only_server: str | None) -> str:
    whom = ascii((nonce, caller.namespace, caller.tools, caller.admin, only_server))
    whom += caller.handoff or ""
    if caller.owner is not None:
        whom += ascii(caller.owner)
    return nonce + blake2b(whom.encode(), digest_size=12).hexdigest()
