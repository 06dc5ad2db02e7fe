"""Which of the servers' notifications reach which client of the gateway.

A connection to a server is shared, and a notification does not say whom it is for. So none is passed on
to a client that did not ask for it, or whose grant does not cover its server.

- A change of tools goes to every client that listens, and one of prompts or resources to those whose grant
  covers the whole server. An update of a resource goes to those that subscribed to it on that server.
- A log message during a call goes to the callers in flight on that connection, from each one's level up. One
  that is no administrator gets it only if it is provably theirs: over Streamable HTTP, or with
  `isolate: session`. Any other log message goes to administrators of the handshake era.
- What an isolated server says reaches only its own session or project.
"""

from __future__ import annotations

import asyncio
from collections.abc import Hashable
from contextlib import suppress

from warmline.base import access
from warmline.base.errors import Overloaded, WarmlineError
from warmline.base.values import Object
from warmline.dispatch.registry import Registry
from warmline.dispatch.send import ask
from warmline.dispatch.upstream_server import UpstreamServer
from warmline.listeners.gateway.resources import GatewayClient, PromptsAndResources, text_param
from warmline.mcp import protocol
from warmline.mcp.logs import LEVELS
from warmline.mcp.server import McpRequest, McpServer
from warmline.rpc.peer import RemoteError

MAX_WATCHED = 1000
"""Resources that one client may subscribe to."""


class Notifications:
    def __init__(self, registry: Registry, resources: PromptsAndResources) -> None:
        self._registry = registry
        self._resources = resources

    def follow(self, client: GatewayClient, server: McpServer) -> None:
        """Have the server announce list changes and updates of watched resources, until its peer closes."""
        forwarder = _ChangeForwarder(self._registry, client, server)
        self._registry.listeners.add(forwarder.on_notification)
        self._registry.scoped_listeners.add(forwarder.on_scoped_notification)
        server.peer.closed.add_done_callback(lambda _: forwarder.stop())

    async def subscribe(self, client: GatewayClient, request: McpRequest) -> Object:
        uri = text_param(request.params, "uri")
        _check_room(client, uri)
        source, _ = await self._resources.ask_owner(client, uri, "resources/subscribe", request)
        _check_room(client, uri)  # Its other requests may have taken the room meanwhile.
        client.watched[uri] = source.name
        return {}

    def unsubscribe(self, client: GatewayClient, request: McpRequest) -> Object:
        """The server is not told, since others may watch the same resource on the same connection."""
        client.watched.pop(text_param(request.params, "uri"), None)
        return {}

    def set_level(self, client: GatewayClient, request: McpRequest) -> Object:
        level = request.params.get("level")
        if level not in LEVELS:
            raise RemoteError.of(protocol.INVALID_PARAMS, f"'level' must be one of {', '.join(LEVELS)}.")
        client.log_level = level
        for name, source in self._registry.sources.items():
            if client.caller.admin and client.only_server in (None, name):
                source.pool.ask_for_logs(str(level))
        return {}


class _ChangeForwarder:
    def __init__(self, registry: Registry, client: GatewayClient, server: McpServer) -> None:
        self._registry = registry
        self._guest = client
        self._server = server
        self._renewals: dict[str, asyncio.Task[None]] = {}

    def on_notification(self, source: str, method: str, params: Object) -> None:
        client = self._guest
        if client.only_server not in (None, source) or not access.may_be_notified(client.caller):
            return
        if method == protocol.RESOURCE_UPDATED:
            uri = params.get("uri")
            if isinstance(uri, str) and client.watched.get(uri) == source:
                self._server.announce_update(uri)
        elif method == protocol.LOG_MESSAGE:
            # It may be a late word about anyone's call.
            if client.caller.admin and client.caller.may_use_server(source):
                self._server.announce_log(client.log_level, params)
        elif method in protocol.LIST_CHANGES and (
            "/tools/" in method or client.caller.may_use_server(source)
        ):
            self._server.announce(method)
            if "/resources/" in method and source in client.watched.values() and source not in self._renewals:
                self._renewals[source] = asyncio.create_task(self._renew(self._registry.sources[source]))

    def on_scoped_notification(self, source: str, scope: Hashable, method: str, params: Object) -> None:
        server = self._registry.sources.get(source)
        if server and server.scope_of(self._guest.caller, self._guest.session) == scope:
            self.on_notification(source, method, params)

    def stop(self) -> None:
        self._registry.scoped_listeners.discard(self.on_scoped_notification)
        self._registry.listeners.discard(self.on_notification)
        for renewal in self._renewals.values():
            renewal.cancel()

    async def _renew(self, source: UpstreamServer) -> None:
        """A server that restarts has forgotten its subscriptions, and is announced as a change of list."""
        client = self._guest
        try:
            for uri in [uri for uri, name in client.watched.items() if name == source.name]:
                with suppress(WarmlineError):
                    await ask(source, "resources/subscribe", {"uri": uri}, client.caller, client.session)
        finally:
            del self._renewals[source.name]


def _check_room(client: GatewayClient, uri: str) -> None:
    if len(client.watched) >= MAX_WATCHED and uri not in client.watched:
        raise Overloaded(f"This client watches {MAX_WATCHED} resources. Unsubscribe from some.")
