"""Warmline as one MCP server, in front of all the others."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial
from types import CoroutineType
from typing import TypeAlias

from warmline.api.request_handler import RequestHandler
from warmline.base import access
from warmline.base.access import Scope
from warmline.base.caller import CALL_BY_NAME, SEARCH_TOOLS, Caller
from warmline.base.errors import NotFound, WarmlineError
from warmline.base.values import Json, Object
from warmline.config.settings import Settings
from warmline.dispatch.direct import DirectCalls
from warmline.dispatch.dispatcher import Dispatcher
from warmline.dispatch.questions import Questions
from warmline.dispatch.tool import RegisteredTool
from warmline.listeners.gateway.calls import INFO, ToolCalls
from warmline.listeners.gateway.input import MAY_ASK, ClientInputs
from warmline.listeners.gateway.instructions import instructions_of
from warmline.listeners.gateway.notifications import Notifications
from warmline.listeners.gateway.resources import GatewayClient, PromptsAndResources
from warmline.listeners.gateway.roots import ClientRoots
from warmline.listeners.gateway.tools import definition_of
from warmline.mcp.input import features_of
from warmline.mcp.server import McpRequest, McpServer
from warmline.upstream.sending import Backend

Serve: TypeAlias = Callable[[GatewayClient, McpRequest], Json]

_CAPABILITIES: Object = {
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
    "logging": {},
    "completions": {},
}


class Gateway:
    def __init__(
        self,
        requests: RequestHandler,
        dispatcher: Dispatcher,
        direct: DirectCalls,
        own_backend: Backend,
        settings: Callable[[], Settings],
        questions: Questions,
    ) -> None:
        self.inputs = ClientInputs()
        self._requests = requests
        self.calls = ToolCalls(requests, dispatcher, direct, questions)
        self._owners = dispatcher.owners
        self._registry = registry = dispatcher.registry
        self._settings = settings
        resources = PromptsAndResources(registry, own_backend)
        self._notifications = Notifications(registry, resources)
        self.methods: dict[str, tuple[Serve, Scope]] = {
            "tools/list": (self._list_tools, Scope.GRANT),
            "tools/call": (self.calls.serve, Scope.CALLS),
            "prompts/list": (resources.list_prompts, Scope.CALLS),
            "prompts/get": (resources.get_prompt, Scope.CALLS),
            "resources/list": (resources.list_resources, Scope.CALLS),
            "resources/templates/list": (resources.list_templates, Scope.CALLS),
            "resources/read": (resources.read_resource, Scope.CALLS),
            "completion/complete": (resources.complete, Scope.CALLS),
            "resources/subscribe": (self._notifications.subscribe, Scope.CALLS),
            "resources/unsubscribe": (self._notifications.unsubscribe, Scope.GRANT),
            "logging/setLevel": (self._notifications.set_level, Scope.GRANT),
        }

    def open(self, client: GatewayClient) -> McpServer:
        """A server for one client, or for one of its requests. Attach a channel to its `peer`."""
        return _GatewayServer(self, client)

    def follow(self, client: GatewayClient, server: McpServer) -> None:
        """Have the server announce the changes that its client may see, until its peer closes."""
        self._notifications.follow(client, server)

    def check_server(self, caller: Caller, only_server: str | None) -> None:
        """Raises `NotFound` for a server that is not there, if the caller would be allowed to see it."""
        if (
            only_server is not None
            and only_server not in self._registry.sources
            and caller.may_use_server(only_server)
        ):
            raise NotFound(f"There is no server '{only_server[:200]}'. `warmline status` lists them.")

    def known_tool(self, client: GatewayClient, name: Json) -> RegisteredTool | None:
        """None unless it is known without waiting."""
        try:
            return self._registry.known(client.full_name(str(name)), client.caller)
        except WarmlineError:
            return None

    async def find_tool(self, client: GatewayClient, name: Json) -> RegisteredTool | None:
        """None for a tool that cannot be called. The call itself says why."""
        try:
            return await self._registry.find(client.full_name(str(name)), client.caller, patient=False)
        except WarmlineError:
            return None

    def serve(self, client: GatewayClient, name: str, request: McpRequest) -> Json:
        return self._requests.admit(self._serve, client, name, request)

    def _serve(self, client: GatewayClient, name: str, request: McpRequest) -> Json:
        serve, scope = self.methods[name]
        caller = client.caller
        access.check_caller(name, scope, caller)
        if caller.ticket and scope in access.WITH_SESSION:
            access.check_session(scope, caller, client.session)
        # The dispatcher does this for a tool call, and logs a refusal.
        session = client.session
        in_session = name != "tools/call" and scope in access.WITH_SESSION
        if in_session and session and not self._owners.known_caller(caller, session):
            return self._check_owner_then_serve(name, client, session, request)
        return self._serve_checked(name, serve, client, request)

    async def _check_owner_then_serve(
        self, name: str, client: GatewayClient, session: str, request: McpRequest
    ) -> Json:
        await self._owners.caller_in(client.caller, session)
        serve, _ = self.methods[name]
        result = self._serve_checked(name, serve, client, request)
        if isinstance(result, CoroutineType):
            return await result
        return result

    def _serve_checked(self, name: str, serve: Serve, client: GatewayClient, request: McpRequest) -> Json:
        if client.roots and (request.stateless or client.roots.must_ask(client.accepts, request)):
            serve = partial(self._serve_in_workspace, name, serve, client.roots)
        if name in MAY_ASK:
            return self.inputs.serve(name, serve, client, request)
        return serve(client, request)

    def _serve_in_workspace(
        self, name: str, serve: Serve, roots: ClientRoots, client: GatewayClient, request: McpRequest
    ) -> Json:
        if roots.must_ask(client.accepts, request) and self._goes_by_workspace(name, client, request):
            return self._ask_for_roots_then_serve(name, serve, roots, client, request)
        return serve(client, request)

    def _goes_by_workspace(self, name: str, client: GatewayClient, request: McpRequest) -> bool:
        tool = client.full_name(str(request.params.get("name")))
        if name == "tools/call" and tool != SEARCH_TOOLS:
            return self._registry.goes_by_workspace(tool)
        return self._registry.has_workspaces()

    async def _ask_for_roots_then_serve(
        self, name: str, serve: Serve, roots: ClientRoots, client: GatewayClient, request: McpRequest
    ) -> Json:
        try:
            client.caller = client.caller.in_workspace(await roots.ask(request))
        except WarmlineError:
            if name != "tools/list":  # The other servers' tools must still be listed.
                raise
        result = serve(client, request)
        if isinstance(result, CoroutineType):
            return await result
        return result

    def find_instructions(self, client: GatewayClient) -> str | Awaitable[str]:
        if all(source.listed for source in self._registry.sources_of(client.only_server)):
            return self._instructions(client)
        return self._wait_for_instructions(client)

    async def _wait_for_instructions(self, client: GatewayClient) -> str:
        caller = client.caller
        if client.roots and "roots" in client.accepts:
            caller = caller.in_workspace(None)  # Nothing is launched before the client has said where.
        await self._registry.described(caller, client.only_server)
        return self._instructions(client)

    def _instructions(self, client: GatewayClient) -> str:
        sources = self._registry.sources_of(client.only_server)
        alone = client.only_server is not None
        return instructions_of(sources, client.caller, alone=alone, search=self._exposes_search(client))

    def _exposes_search(self, client: GatewayClient) -> bool:
        return client.only_server is None and self._settings().gateway.expose == "search"

    async def _list_tools(self, client: GatewayClient, request: McpRequest) -> Object:
        if self._exposes_search(client):
            tools = [
                tool
                for tool in self._registry.own
                if client.caller.may_call(tool.full_name) and not tool.is_denied
            ]
        else:
            # Every tool is listed, and a client's own rules go by its name. `warmline__call` would hide it.
            tools = [
                tool
                for tool in await self._registry.tools(client.caller, client.only_server)
                if client.only_server in (None, tool.server) and tool.full_name != CALL_BY_NAME
            ]
        return {
            "tools": [
                definition_of(tool, client.only_server is not None, request.stateless) for tool in tools
            ]
        }


class _GatewayServer(McpServer):
    def __init__(self, gateway: Gateway, client: GatewayClient) -> None:
        super().__init__(INFO, _CAPABILITIES, gateway.methods)
        self._gateway = gateway
        self._client = client

    def on_initialize(self, capabilities: Json) -> None:
        self._client.accepts = features_of(capabilities)

    def find_instructions(self) -> str | Awaitable[str]:
        return self._gateway.find_instructions(self._client)

    def serve(self, method: str, request: McpRequest) -> Json:
        gateway = self._gateway
        if method == "tools/call" and (sent := gateway.calls.send_directly(self._client, request, self.peer)):
            return sent
        return gateway.serve(self._client, method, request)
