"""A POST whose tool call goes directly. Making it a server, a peer and a channel would cost a sixth of it."""

from __future__ import annotations

from collections.abc import Awaitable

from msgspec import Struct

from warmline.base.errors import WarmlineError
from warmline.base.values import Json, Object, is_heavy
from warmline.listeners.gateway.resources import GatewayClient
from warmline.listeners.gateway.response import OpenResponses, ResponseChannel
from warmline.listeners.gateway.server import Gateway
from warmline.listeners.gateway.sessions import McpSession
from warmline.listeners.http_exchange import JSON_TYPE, Exchange
from warmline.mcp.server import McpRequest, McpServer, progress_reporter
from warmline.rpc.codec import JSON
from warmline.rpc.peer import Id, Underway


class DirectPost(Struct, eq=False):
    """It stands in for all three, and writes a small reply. For anything else it makes them after all."""

    gateway: Gateway
    open_responses: OpenResponses
    exchange: Exchange
    client: GatewayClient
    session: McpSession | None
    stateless: bool
    id: Id
    sent: Underway | None = None
    """Set for as long as it stands in."""
    opened: tuple[McpServer, ResponseChannel] | None = None

    def start(self, params: Object, meta: Object) -> bool:
        """False if nothing was done."""
        progress = progress_reporter(meta, self.notify) if meta else None
        request = McpRequest(params, meta, self.stateless, progress, self.notify, self.ask, self.id)
        self.sent = self.gateway.calls.send_directly(self.client, request, self)
        if self.sent is None:
            return False
        self.exchange.on_disconnect = self.abandon
        self.open_responses.add(self)
        if self.session:
            self.session.requests[self.id] = self
        return True

    def finish(self, request_id: Id, result: Json) -> None:
        if self.opened or is_heavy(result):
            self._open()[0].peer.finish(request_id, result)
            return
        try:
            reply = JSON.encode({"jsonrpc": "2.0", "id": request_id, "result": result})
        except WarmlineError:
            self._open()[0].peer.finish(request_id, result)
            return
        self.exchange.respond(200, JSON_TYPE, reply)
        self.sent = None
        self.open_responses.discard(self)
        if self.session:
            self.session.forget(request_id, self)

    def serve_in_task(self, request_id: Id, work: Awaitable[Json]) -> None:
        self._open()[0].peer.serve_in_task(request_id, work)

    def notify(self, method: str, params: Object) -> None:
        if self.sent or self.opened:
            self._open()[0].peer.notify(method, params)

    def ask(self, method: str, params: Object) -> Awaitable[Json]:
        return self._open()[0].ask(method, params)

    def cancel(self, request_id: object) -> None:
        self._open()[0].peer.cancel(request_id)

    def receive(self, message: Json) -> None:
        """It has asked nothing, so no answer is its own."""

    def tick(self) -> None:
        self._open()[1].tick()

    def abandon(self) -> None:
        self._open()[1].abandon()

    def _open(self) -> tuple[McpServer, ResponseChannel]:
        if self.opened is None:
            assert self.sent
            server = self.gateway.open(self.client)
            channel = ResponseChannel(
                self.exchange,
                server.peer,
                self.open_responses,
                stateless=self.stateless,
                session=self.session,
            )
            channel.adopt(self.id, self.sent)
            self.open_responses.discard(self)
            self.opened = server, channel
            self.sent = None
        return self.opened
