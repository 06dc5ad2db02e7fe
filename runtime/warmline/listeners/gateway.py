"""Warmline as one MCP server, in front of all the others."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial

from warmline import tracing
from warmline.api.desk import Desk
from warmline.caller import Caller
from warmline.config.settings import Limits
from warmline.dispatch.call import Call, Outcome, ToolFailed
from warmline.dispatch.tool import Tool
from warmline.errors import NotFound, UnknownTool, WarmlineError
from warmline.listeners.gateway_documents import Documents, Guest, text_param
from warmline.listeners.gateway_notices import Notices
from warmline.mcp import protocol, results
from warmline.mcp.server import McpServer, Request
from warmline.rpc.peer import RemoteError
from warmline.values import Json, Object
from warmline.version import __version__

_INFO = {"name": "warmline", "version": __version__}
_CAPABILITIES: Object = {
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
    "logging": {},
    "completions": {},
}
_SEARCH_FIRST = (
    "Many more tools are available than are listed. Find them with warmline__search_tools, and use them "
    "with warmline__call, or several at once with warmline__run_plan."
)


class Gateway:
    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._dispatcher = desk.services.dispatcher
        self._registry = self._dispatcher.registry
        documents = Documents(self._registry, desk.services.memory.facts)
        self._notices = Notices(self._registry, documents)
        self._methods: dict[str, Callable[[Guest, Request], Json]] = {
            "tools/list": self._list_tools,
            "tools/call": self._call_tool,
            "prompts/list": documents.list_prompts,
            "prompts/get": documents.get_prompt,
            "resources/list": documents.list_resources,
            "resources/templates/list": documents.list_templates,
            "resources/read": documents.read_resource,
            "completion/complete": documents.complete,
            "resources/subscribe": self._notices.subscribe,
            "resources/unsubscribe": self._notices.unsubscribe,
            "logging/setLevel": self._notices.set_level,
        }

    @property
    def limits(self) -> Limits:
        return self._desk.services.config.settings.limits

    def open(self, guest: Guest) -> McpServer:
        """A server for one client, or for one of its requests. Attach a channel to its `peer`."""

        def methods(name: str) -> Callable[[Request], Json] | None:
            serve = self._methods.get(name)
            return partial(self._desk.attend, name, serve, guest) if serve else None

        return McpServer(_INFO, _CAPABILITIES, methods, _SEARCH_FIRST if self._searches(guest) else None)

    def follow(self, guest: Guest, server: McpServer) -> None:
        """Have the server announce the changes that its client may see, until its peer closes."""
        self._notices.follow(guest, server)

    def check_server(self, caller: Caller, only: str | None) -> None:
        """Raises `NotFound` for a server that is not there, if the caller would be allowed to see it."""
        if only is not None and only not in self._registry.sources and caller.may_use_server(only):
            raise NotFound(f"There is no server '{only[:200]}'. `warmline status` lists them.")

    async def input_schema(self, guest: Guest, name: Json) -> Object | None:
        """None for a tool that cannot be called. The call itself says why."""
        try:
            full_name = _full_name(guest, str(name))
            tool = self._registry.known(full_name, guest.caller)
            return (tool or await self._registry.find(full_name, guest.caller, patient=False)).input_schema
        except WarmlineError:
            return None

    def _searches(self, guest: Guest) -> bool:
        return guest.only is None and self._desk.services.config.settings.gateway.expose == "search"

    async def _list_tools(self, guest: Guest, request: Request) -> Object:
        if self._searches(guest):
            tools = [tool for tool in self._registry.own if guest.caller.may_call(tool.full_name)]
        else:
            tools = [
                tool for tool in await self._registry.tools(guest.caller) if guest.only in (None, tool.server)
            ]
        return {"tools": [_definition(tool, guest, request.stateless) for tool in tools]}

    def _call_tool(self, guest: Guest, request: Request) -> Json:
        if tracing.active:
            tracing.adopt(request.meta.get("traceparent"), request.meta.get("tracestate"))
        name, args = text_param(request.params, "name"), request.params.get("arguments") or {}
        if not isinstance(args, dict):
            raise RemoteError.of(protocol.INVALID_PARAMS, "'arguments' must be an object.")
        tool = _full_name(guest, name)
        try:
            outcome = self._dispatcher.begin(
                Call(guest.caller, tool, args, guest.session, progress=request.progress)
            )
        except WarmlineError as error:
            return self._failure(error, request)
        return (
            _success(outcome, request)
            if isinstance(outcome, Outcome)
            else self._finish_call(guest, tool, outcome, request)
        )

    async def _finish_call(
        self, guest: Guest, tool: str, outcome: Awaitable[Outcome], request: Request
    ) -> Object:
        try:
            with self._notices.relaying_log(guest, request, tool):
                return _success(await outcome, request)
        except WarmlineError as error:
            return self._failure(error, request)

    def _failure(self, error: WarmlineError, request: Request) -> Object:
        """A model reads results and not protocol errors, so all that it could act on is a result."""
        self._desk.note("tools/call", error)
        if isinstance(error, ToolFailed):
            return _for_era(error.raw, request.stateless)
        if isinstance(error, UnknownTool):
            raise RemoteError.of(protocol.INVALID_PARAMS, error.message, {"kind": error.kind})
        return results.from_failure(error.brief()["message"]) | {"_meta": {protocol.ERROR_KIND: error.kind}}


def _full_name(guest: Guest, name: str) -> str:
    return name if guest.only is None else f"{guest.only}__{name}"


def _success(outcome: Outcome, request: Request) -> Object:
    result = outcome.result
    notes = [f"The call succeeded. {result.warning['message']}"] if result.warning else []
    raw = results.from_value(notes[0]) if notes else results.with_text(result.raw)
    if getattr(outcome, "reset", False):
        raw = raw | {"_meta": (raw.get("_meta") or {}) | {protocol.RESET: True}}
    return _for_era(raw, request.stateless)


def _for_era(raw: Object, stateless: bool) -> Object:
    """Unchanged, but for what the older era cannot hold."""
    if stateless or isinstance(raw.get("structuredContent", {}), dict):
        return raw
    return {key: value for key, value in results.with_text(raw).items() if key != "structuredContent"}


def _definition(tool: Tool, guest: Guest, stateless: bool) -> Object:
    definition = tool.definition | {"name": tool.name if guest.only is None else tool.own_name}
    # A strict client refuses a whole list over one tool whose schema is not of an object.
    definition["inputSchema"] = tool.input_schema | {"type": "object"}
    definition.pop("execution", None)
    output = definition.get("outputSchema")
    if not isinstance(output, dict) or not (stateless or output.get("type") == "object"):
        definition.pop("outputSchema", None)
    if isinstance(meta := definition.get("_meta"), dict):
        # A Warmline in front of this one must not memoize on top, where our writes could not reach.
        definition["_meta"] = {key: value for key, value in meta.items() if key != protocol.POLICY}
    return {key: value for key, value in definition.items() if value is not None}
