"""One client's connection, whatever carries it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from warmline.api.direct import DirectDoor
from warmline.api.method import ClientConnection
from warmline.api.request_handler import RequestHandler
from warmline.base.caller import Caller
from warmline.base.errors import WarmlineError
from warmline.base.values import Json, Object
from warmline.listeners.gateway.resources import GatewayClient
from warmline.listeners.gateway.roots import ClientRoots
from warmline.listeners.gateway.server import Gateway
from warmline.rpc.peer import Handler, Id, Peer

MAX_GARBAGE = 100
"""Unreadable messages after which a client is taken not to speak the protocol, and is dropped."""


class ClientHandler(Handler):
    def __init__(
        self,
        requests: RequestHandler,
        caller: Caller,
        gateway: Gateway | None = None,
        via: str = "socket",
        *,
        two_way: bool = True,
        direct: DirectDoor | None = None,
    ) -> None:
        """With a `gateway`, the client may switch to MCP. Only if it is `two_way` can it be sent requests."""
        self.peer = Peer(self)
        self.on_stdio_offered: Callable[[], None] | None = None
        self._requests = requests
        self._client = ClientConnection(caller, self.peer.notify, via=via)
        if two_way:
            self._client.ask = self.peer.call
        if gateway:
            self._client.become_mcp = partial(self._become_mcp, gateway)
        self._direct = direct
        self._garbage = 0

    def on_request(self, method: str, params: Object, request_id: Id) -> Json:
        direct = self._direct if method == "tools.call" else None
        if direct and (sent := direct.call(self._client, params, self.peer, request_id)):
            return sent
        self._client.request_id = request_id
        return self._requests.invoke(self._client, method, params)

    def on_notification(self, method: str, params: Object) -> None:
        if method == "cancel":
            self.peer.cancel(params.get("id"))

    def on_garbage(self, error: WarmlineError, head: bytes) -> bool:
        self._garbage += 1
        if self._garbage > MAX_GARBAGE:
            self.peer.close()
        return self._garbage <= MAX_GARBAGE

    def on_eof(self) -> None:
        self._client.end_waits()

    def on_close(self) -> None:
        self._client.close()

    def _become_mcp(
        self, gateway: Gateway, session: str | None, only_server: str | None, follow_roots: bool
    ) -> None:
        client = GatewayClient(self._client.caller, session, only_server)
        server = gateway.open(client)
        server.on_stdio_offered = self.on_stdio_offered
        if follow_roots:
            client.roots = ClientRoots(client.caller.workspace)
            server.on_roots_changed = client.roots.note_change
        self._client.close()
        server.peer = self.peer
        self.peer.handler = server
        gateway.follow(client, server)
