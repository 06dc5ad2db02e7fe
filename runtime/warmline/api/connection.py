"""Methods about the connection itself: who is calling, in which namespace, and in which protocol."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

from warmline.api.method import ClientConnection, Name, Params
from warmline.api.tokens import NOBODY, Authenticator
from warmline.base.errors import Denied, NotFound, Unavailable, did_you_mean
from warmline.base.values import Json, Object
from warmline.base.version import __version__
from warmline.base.workspace import workspace_at
from warmline.config.settings import Config
from warmline.dispatch.call_log.segments import KIND as CALLS
from warmline.dispatch.question_records import KIND as QUESTIONS
from warmline.dispatch.registry import Registry
from warmline.handoff.records import read_ticket
from warmline.memory.records import KIND as MEMORY
from warmline.runs.run import KIND as RUN
from warmline.sessions.identity import KIND as SESSION
from warmline.sessions.state import KIND as STATE
from warmline.store.base import Store

_RECENT = 1000
"""The partitions of each kind that are looked at for namespaces."""


class Hello(Params):
    namespace: Name | None = None
    token: str | None = None
    workspace: str | None = None


class AttachMcp(Params):
    namespace: Name | None = None
    session: Name | None = None
    server: Name | None = None
    owner: Name | None = None
    workspace: str | None = None
    follow_roots: bool = False


class ConnectionHandlers:
    def __init__(
        self,
        authenticator: Authenticator,
        store: Store,
        registry: Registry,
        config: Callable[[], Config],
        instance: str,
        resend_rules: Object,
    ) -> None:
        self._authenticator = authenticator
        self._store = store
        self._registry = registry
        self._config = config
        self._instance = instance
        self._resend_rules = resend_rules

    def hello(self, client: ClientConnection, params: Hello) -> Json:
        """Choose the connection's namespace, which is otherwise `default`, or take on a token or a ticket.

        `instance` names the daemon's process. `store` names its store, and is absent while that cannot be
        reached. Go by `store` and `resend` to [send a request again](#sending-again).
        `durable` is always true. Only the socket may name a [`workspace`](projects.md).
        """
        workspace = client.caller.workspace
        if params.workspace is not None:
            if not client.caller.on_socket:
                raise Denied("Only the socket may name a workspace. Leave `workspace` out.")
            workspace = workspace_at(params.workspace)
        if params.token is None:
            client.caller = client.caller.within(params.namespace).in_workspace(workspace)
            return self._greet(client)
        if read_ticket(params.token) is None:
            caller = self._authenticator.identify_token(params.token)
            client.confine(caller.within(params.namespace).in_workspace(workspace))
            return self._greet(client)
        # Requests sent right behind this one must not run with the wider grant while the ticket is looked up.
        client.confine(NOBODY)
        return self._identify_and_greet(client, params.token, params.namespace)

    async def list_namespaces(self, client: ClientConnection, params: Params) -> Object:
        """The caller's namespace and, if it may choose, those in recent use."""
        found = {client.caller.namespace}
        if not client.caller.confined:
            for kind in (RUN, SESSION, STATE, MEMORY, QUESTIONS, CALLS):
                entries = await self._store.partitions(kind, limit=_RECENT)
                found.update(entry.partition.namespace for entry in entries)
        return {"namespaces": sorted(found)}

    def attach_mcp(self, client: ClientConnection, params: AttachMcp) -> Object:
        """Speak MCP on this connection from the next message on, as `warmline mcp` does.

        With `follow_roots`, the MCP client's roots take the place of `workspace`.
        """
        assert client.become_mcp
        servers = self._registry.sources
        if params.server is not None and params.server not in servers:
            raise NotFound(f"There is no server '{params.server}'.{did_you_mean(params.server, servers)}")
        caller = client.caller
        if params.workspace is not None:
            caller = caller.in_workspace(workspace_at(params.workspace))
        client.caller = caller.within(params.namespace).at_gateway(params.owner)
        client.become_mcp(params.session, params.server, params.follow_roots)
        return {"takes_stdio": True}

    async def _identify_and_greet(
        self, client: ClientConnection, token: str, namespace: str | None
    ) -> Object:
        caller = await self._authenticator.identify(token)
        client.caller = caller.within(namespace)
        return await self._greet(client)

    async def _greet(self, client: ClientConnection) -> Object:
        caller = client.caller
        answer = {
            "version": __version__,
            "namespace": caller.namespace,
            "instance": self._instance,
            "durable": True,
            "resend": self._resend_rules,
        }
        with suppress(Unavailable):
            answer["store"] = await self._store.identity()
        if caller.admin:
            answer["config"] = str(self._config().path)
        return answer
