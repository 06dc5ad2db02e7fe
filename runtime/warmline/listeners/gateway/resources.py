"""The gateway's prompts, resources and completions. They are passed through and never memoized.

Prompts are named like tools. Resources keep their URIs, since results and other resources link to them.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from warmline.api import memory_resource
from warmline.base import access
from warmline.base.caller import Caller
from warmline.base.errors import WarmlineError
from warmline.base.values import Json, Object
from warmline.dispatch.check import needs_session
from warmline.dispatch.registry import Registry
from warmline.dispatch.send import ask
from warmline.dispatch.upstream_server import UpstreamServer
from warmline.listeners.gateway.lists import ServerLists
from warmline.listeners.gateway.roots import ClientRoots
from warmline.mcp import protocol
from warmline.mcp.logs import LEVELS, LogListener
from warmline.mcp.meta import passed_on
from warmline.mcp.server import McpRequest
from warmline.rpc.peer import RemoteError
from warmline.upstream.sending import Backend


@dataclass(slots=True, eq=False)
class GatewayClient:
    """One MCP client."""

    caller: Caller
    session: str | None = None
    only_server: str | None = None
    """The one server that it sees, under that server's own names."""
    log_level: str | None = None
    """The least severe of the servers' log messages that it wants, if it has said."""
    watched: dict[str, str] = field(default_factory=dict)
    """The server of each resource that it has subscribed to."""
    accepts: frozenset[str] = frozenset()
    """The input that it offered in its handshake."""
    roots: ClientRoots | None = None
    """Set if its roots say which workspace it is in."""

    def full_name(self, name: str) -> str:
        """Of a tool as this client knows it."""
        if self.only_server is None:
            return name
        return f"{self.only_server}__{name}"

    def log_listener(self, request: McpRequest) -> LogListener | None:
        """A stateless request gets log messages only if it asks."""
        if not request.stateless:
            return LogListener(request.notify, self.log_level)
        level = request.meta.get(protocol.LOG_LEVEL)
        if level is not None and level in LEVELS:
            return LogListener(request.notify, level)
        return None

    def __post_init__(self) -> None:
        self.use_session(self.session)

    def use_session(self, named: str | None) -> None:
        self.session = access.session_of(self.caller, named)


class PromptsAndResources:
    """A caller sees those of a server only if its grant covers the whole server."""

    def __init__(self, registry: Registry, own_backend: Backend) -> None:
        self._registry = registry
        self._own_backend = own_backend
        self._lists = ServerLists(registry)

    async def list_prompts(self, client: GatewayClient, request: McpRequest) -> Object:
        prompts = []
        for source, prompt in await self._list_from_each(client, "prompts", "prompts/list"):
            if not client.only_server:
                prompt = prompt | {"name": f"{source.name}__{prompt['name']}"}
            prompts.append(prompt)
        return {"prompts": prompts}

    async def get_prompt(self, client: GatewayClient, request: McpRequest) -> Json:
        source, name = await self._find_prompt(client, text_param(request.params, "name"))
        return await _relay(source, "prompts/get", request.params | {"name": name}, client, request)

    async def list_resources(self, client: GatewayClient, request: McpRequest) -> Object:
        return {"resources": await self._list_by_uri(client, "resources/list")}

    async def list_templates(self, client: GatewayClient, request: McpRequest) -> Object:
        found = await self._list_by_uri(client, "resources/templates/list")
        if memory_resource.is_offered(client.caller, client.only_server):
            found.append(memory_resource.TEMPLATE)
        return {"resourceTemplates": found}

    async def read_resource(self, client: GatewayClient, request: McpRequest) -> Json:
        uri = text_param(request.params, "uri")
        if memory_resource.owns(uri, client.caller, client.only_server):
            try:
                return await ask(self._own_backend, "resources/read", {"uri": uri}, client.caller, None)
            except RemoteError:
                raise _no_resource(uri, request) from None
        _, result = await self.ask_owner(client, uri, "resources/read", request)
        return result

    async def complete(self, client: GatewayClient, request: McpRequest) -> Json:
        ref = request.params.get("ref")
        if not isinstance(ref, dict):
            raise RemoteError.of(protocol.INVALID_PARAMS, "'ref' must be an object.")
        if memory_resource.owns(str(ref.get("uri")), client.caller, client.only_server):
            return {"completion": {"values": []}}
        try:
            if ref.get("type") != "ref/prompt":
                _, result = await self.ask_owner(
                    client, text_param(ref, "uri"), "completion/complete", request
                )
                return result
            source, name = await self._find_prompt(client, text_param(ref, "name"))
            return await _relay(
                source, "completion/complete", request.params | {"ref": ref | {"name": name}}, client, request
            )
        except RemoteError as error:
            if error.error.get("code") != protocol.METHOD_NOT_FOUND:
                raise
            return {"completion": {"values": []}}

    async def _servers_with(
        self, client: GatewayClient, capability: str, only: str | None = None
    ) -> list[UpstreamServer]:
        if only is None:
            only = client.only_server
        await self._registry.settled(client.caller, only)
        return [
            source
            for source in self._registry.sources_of(only)
            if client.caller.may_use_server(source.name) and capability in source.capabilities
        ]

    async def _list_from_each(
        self, client: GatewayClient, capability: str, method: str
    ) -> list[tuple[UpstreamServer, Object]]:
        sources = await self._servers_with(client, capability)
        alone = client.only_server is not None
        return await self._lists.of_each(sources, method, client.caller, client.session, alone=alone)

    async def _list_by_uri(self, client: GatewayClient, method: str) -> list[Object]:
        _, key = protocol.LISTS[method]
        found: dict[str, Object] = {}
        for _, item in await self._list_from_each(client, "resources", method):
            found.setdefault(item[key], {"name": item[key]} | item)
        return list(found.values())

    async def _find_prompt(self, client: GatewayClient, name: str) -> tuple[UpstreamServer, str]:
        if client.only_server:
            server = client.only_server
            own = name
        else:
            server, _, own = name.partition("__")
        if sources := await self._servers_with(client, "prompts", server):
            return sources[0], own
        raise RemoteError.of(protocol.INVALID_PARAMS, f"There is no prompt '{name[:200]}'.")

    async def ask_owner(
        self, client: GatewayClient, uri: str, method: str, request: McpRequest
    ) -> tuple[UpstreamServer, Json]:
        """Ask the server that serves the URI. If there is no telling which, ask each in turn."""
        sources = await self._servers_with(client, "resources")
        failure: WarmlineError | None = None
        for source in await self._lists.serving(uri, sources, client.caller, client.session):
            try:
                return source, await _relay(source, method, request.params, client, request)
            except WarmlineError as error:
                failure = failure or error
        is_missing = isinstance(failure, RemoteError) and failure.error.get("code") == protocol.NO_RESOURCE
        if failure and not is_missing:
            raise failure
        raise _no_resource(uri, request)


def _no_resource(uri: str, request: McpRequest) -> RemoteError:
    code = protocol.INVALID_PARAMS if request.stateless else protocol.NO_RESOURCE
    return RemoteError.of(code, f"There is no resource '{uri[:500]}'.", {"uri": uri})


async def _relay(
    source: UpstreamServer,
    method: str,
    params: Object,
    client: GatewayClient,
    request: McpRequest,
) -> Json:
    plain = {key: value for key, value in params.items() if key != "_meta"}
    if meta := passed_on(request.meta):
        plain["_meta"] = meta
    if source.server.isolate == "session" and client.session is None:
        raise needs_session(source.name)
    log = client.log_listener(request)
    return await ask(
        source, method, plain, client.caller, client.session, request.input, request.progress, log
    )


def text_param(params: Object, name: str) -> str:
    value = params.get(name)
    if not isinstance(value, str):
        raise RemoteError.of(protocol.INVALID_PARAMS, f"'{name}' must be a string.")
    return value
