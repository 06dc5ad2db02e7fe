"""The gateway's `tools/call`: from an MCP request to a `Call`, and from its outcome to a result."""

from __future__ import annotations

from collections.abc import Awaitable

from warmline.api.request_handler import RequestHandler
from warmline.base import tracing, values
from warmline.base.caller import Caller
from warmline.base.errors import Cancelled, UnknownTool
from warmline.base.values import Json, Object
from warmline.base.version import __version__
from warmline.base.workers import TooSlow
from warmline.dispatch.call import Call, Outcome
from warmline.dispatch.direct import DirectCalls, Replier
from warmline.dispatch.dispatcher import Dispatcher
from warmline.dispatch.questions import Questions
from warmline.dispatch.tool import RegisteredTool
from warmline.listeners.gateway.input import check_capabilities, may_be_parked, with_live_input
from warmline.listeners.gateway.questions import ask_through, can_be_asked
from warmline.listeners.gateway.resources import GatewayClient, text_param
from warmline.listeners.gateway.tools import fits_in_worker, result_of
from warmline.mcp import protocol
from warmline.mcp.meta import passed_on
from warmline.mcp.server import McpRequest, complete, complete_later
from warmline.rpc.peer import RemoteError, Underway

INFO = {"name": "warmline", "version": __version__}


class ToolCalls:
    """It is the `Door` of those that go directly."""

    def __init__(
        self, requests: RequestHandler, dispatcher: Dispatcher, direct: DirectCalls, questions: Questions
    ) -> None:
        self._requests = requests
        self._dispatcher = dispatcher
        self._direct = direct
        self._registry = dispatcher.registry
        self._questions = questions

    def serve(self, client: GatewayClient, request: McpRequest) -> Json:
        if tracing.active:
            tracing.adopt(request.meta.get("traceparent"), request.meta.get("tracestate"))
        name = text_param(request.params, "name")
        args = request.params.get("arguments") or {}
        if not isinstance(args, dict):
            raise RemoteError.of(protocol.INVALID_PARAMS, "'arguments' must be an object.")
        call = _call_of(client, request, client.full_name(name), args)
        outcome = self._dispatcher.begin(call)
        if isinstance(outcome, Outcome):
            return self._result(call.tool, outcome, request)
        return self._finish(call, outcome, request)

    def send_directly(self, client: GatewayClient, request: McpRequest, peer: Replier) -> Underway | None:
        """None if nothing was done, and the request is for `serve`."""
        name = request.params.get("name")
        args = request.params.get("arguments") or {}
        if type(name) is not str or type(args) is not dict:
            return None
        if client.only_server is not None:
            name = client.full_name(name)
        tool = self._direct.tool_for(name, client.caller)
        if tool is None or (request.stateless and may_be_parked(request)):
            return None
        if client.accepts:
            request = with_live_input(client, request)
        return self._direct.send(_call_of(client, request, name, args), tool, self, request, peer, request.id)

    def result_at_once(self, asked: McpRequest, tool: RegisteredTool, success: Outcome) -> Object:
        result = result_of(success, tool, asked.stateless)
        return complete("tools/call", result, INFO) if asked.stateless else result

    def result_later(self, asked: McpRequest, call: Call, outcome: Awaitable[Outcome]) -> Awaitable[Object]:
        result = self._requests.follow("tools/call", self._finish(call, outcome, asked))
        return complete_later("tools/call", result, INFO) if asked.stateless else result

    async def _finish(self, call: Call, outcome: Awaitable[Outcome], request: McpRequest) -> Object:
        ended = await outcome
        if ended.waits_for and can_be_asked(call):
            ended = await ask_through(self._dispatcher, self._questions, call, ended, request.stateless)
        if isinstance(ended.sent.error, Cancelled):
            raise ended.sent.error  # MCP sends no reply to a request that was cancelled.
        try:
            return self._result(call.tool, ended, request)
        except TooSlow:
            known = self._registry.last_known(call.tool)
            fits = await fits_in_worker(ended, known, call.caller.namespace)
            return result_of(ended, known, request.stateless, fits)

    def _result(self, tool: str, outcome: Outcome, request: McpRequest) -> Object:
        if error := outcome.sent.error:
            self._requests.record_failure("tools/call", error)
            check_capabilities(error, request)
            if isinstance(error, UnknownTool):
                raise RemoteError.of(protocol.INVALID_PARAMS, error.message, {"kind": error.kind})
        return result_of(outcome, self._registry.last_known(tool), request.stateless)


def _call_of(client: GatewayClient, request: McpRequest, tool: str, args: Object) -> Call:
    meta = request.meta
    return Call(
        client.caller,
        tool,
        args,
        client.session,
        progress=request.progress,
        upstream_key=_upstream_key(client.caller, meta) if meta else None,
        via="gateway",
        input=request.input,
        meta=passed_on(meta) if meta else None,
        log=client.log_listener(request),
    )


def _upstream_key(caller: Caller, meta: Object) -> str | None:
    """A Warmline in front of this one gives each attempt the same key, and so must we."""
    key = meta.get(protocol.KEY)
    if not isinstance(key, str):
        return None
    identity = [caller.namespace, caller.handoff, key]
    if caller.owner is not None:
        identity.append(caller.owner)
    return values.digest(identity)
