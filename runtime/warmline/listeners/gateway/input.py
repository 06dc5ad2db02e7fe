"""Asking an MCP client for input, in either era, whichever era the server behind speaks.

A client of the handshake era gets requests while its own stays open. A stateless one gets a result that asks,
and its call is parked here until it repeats the request. The repeat answers it, and never starts it anew.

A `requestState` is good only for the same caller and request, at the daemon that gave it. That of an
approval works at any daemon. A call that needs a capability which the client lacks is error -32021.
"""

from __future__ import annotations

import asyncio
import secrets
from collections import Counter
from collections.abc import Callable, Coroutine
from types import CoroutineType
from typing import Any, TypeAlias

from msgspec.structs import replace

from warmline.base.errors import InputRequired, ToolError, WarmlineError
from warmline.base.values import Json, Object
from warmline.listeners.gateway.resources import GatewayClient
from warmline.mcp import input, protocol
from warmline.mcp.server import McpRequest
from warmline.rpc.peer import RemoteError

MAY_ASK = frozenset({"tools/call", "prompts/get", "resources/read"})
PARKED_FOR = 900.0
"""Seconds that a stateless client has to repeat its request."""
MAX_PARKED = 256
"""For each namespace."""

_APPROVAL = "approval."
"""Begins the state of a call that is unsent."""
_NOT_THE_CALL = ("_meta", "inputResponses", "requestState")

Serve: TypeAlias = Callable[[GatewayClient, McpRequest], Json]


class _LiveInput:
    """The `InputSource` of a client of the handshake era."""

    __slots__ = ("_ask_client", "_call_id", "accepts")

    def __init__(self, accepts: frozenset[str], request: McpRequest) -> None:
        self.accepts = accepts
        self._ask_client = request.ask
        self._call_id = request.id

    async def ask(self, tool: str, args: Object, requests: Object) -> Object:
        return {key: await self._ask_one(tool, request) for key, request in requests.items()}

    async def _ask_one(self, tool: str, request: Object) -> Json:
        params = request["params"]
        if params.get("mode") == "url":
            params = {"elicitationId": secrets.token_hex(8)} | params  # Only this era has one.
        if _is_approval(request):
            params = params | {"_meta": {protocol.UNSENT: self._call_id}}
        try:
            result = await self._ask_client(request["method"], params)
        except WarmlineError as error:
            raise input.not_given(tool, f"The client did not answer: {error.message[:1000]}") from error
        if not input.is_result(request, result):
            raise input.not_given(tool, f"The client's answer is not a result of {request['method']}.")
        return result


class _StatelessCall:
    """The `InputSource` of a stateless client, which lasts over all the requests that make up one call."""

    def __init__(self, accepts: frozenset[str], identity: object, request: McpRequest) -> None:
        self.accepts = accepts
        self.identity = identity
        self.wanted: Object = {}
        """The requests that the client has yet to answer."""
        self.task: asyncio.Task[Json]
        self._responses: Object = {}
        self._progress: Callable[[Object], None] | None = None
        self._refusal: str | None = None
        self._repeated = asyncio.Event()
        self._changed = asyncio.Event()
        self.take(request)

    def take(self, request: McpRequest) -> None:
        """Go on under this request, with the answers that it brings."""
        self._responses = dict(request.params.get("inputResponses", {}))
        self._progress = request.progress
        self.wanted = {}
        self._repeated.set()

    def start(self, work: Coroutine[Any, Any, Json]) -> None:
        self.task = asyncio.create_task(work)
        self.task.add_done_callback(self._on_done)

    def report(self, update: Object) -> None:
        if self._progress:
            self._progress(update)

    def refuse(self, why: str) -> None:
        """No answer will come."""
        self._refusal = why
        self.wanted = {}
        self._repeated.set()

    async def until_done_or_asking(self) -> None:
        while not (self.wanted or self.task.done()):
            self._changed.clear()
            await self._changed.wait()

    def detach(self) -> None:
        """The client's request has its result, so nothing more belongs to it."""
        self._progress = None

    async def ask(self, tool: str, args: Object, requests: Object) -> Object:
        answers: Object = {}
        while self._refusal is None:
            for key, request in requests.items():
                if key not in answers and input.is_result(request, self._responses.get(key)):
                    answers[key] = self._responses[key]
            self._responses = {}  # An answer is used once, even if the server asks again under its key.
            if len(answers) == len(requests):
                return answers
            self.wanted = {key: request for key, request in requests.items() if key not in answers}
            self._changed.set()
            self._repeated.clear()
            try:
                await self._repeated.wait()
            finally:
                self.wanted = {}
        raise input.not_given(tool, self._refusal)

    def _on_done(self, task: asyncio.Task[Json]) -> None:
        self._changed.set()
        if not task.cancelled():
            task.exception()  # The client may never come back for it.


class ClientInputs:
    def __init__(self) -> None:
        self._parked: dict[str, tuple[_StatelessCall, str, asyncio.TimerHandle]] = {}
        """By `requestState`, which is random and good for one use: the call, its namespace, its expiry."""
        self._counts: Counter[str] = Counter()
        self._tasks: set[asyncio.Task[Json]] = set()

    def serve(self, method: str, serve: Serve, client: GatewayClient, request: McpRequest) -> Json:
        """As `serve(client, request)`, with the request's `input` set if the client can be asked."""
        if not may_be_parked(request):
            return serve(client, with_live_input(client, request))
        accepts = input.features_of(request.meta.get(protocol.CLIENT_CAPABILITIES))
        if not isinstance(request.params.get("inputResponses", {}), dict):
            raise RemoteError.of(protocol.INVALID_PARAMS, "'inputResponses' must be an object.")
        params = {name: value for name, value in request.params.items() if name not in _NOT_THE_CALL}
        # The workspace is left out, since the call's own request for roots may change it.
        identity = (client.caller.in_workspace(None), client.session, client.only_server, method, params)
        namespace = client.caller.namespace
        state = request.params.get("requestState")
        if state is not None and not self._is_lost_approval(state):
            return self._resume(self._claim(state, identity), namespace, request)
        call = _StatelessCall(accepts, identity, request)
        progress = call.report if request.progress else None
        result = serve(client, replace(request, params=params, input=call, progress=progress))
        if type(result) is not CoroutineType:
            return result
        return self._begin(call, namespace, result)

    def close(self) -> None:
        """Cancel the calls that are parked. For a daemon that is stopping."""
        for state in list(self._parked):
            self._unpark(state).task.cancel()

    async def _begin(self, call: _StatelessCall, namespace: str, work: Coroutine[Any, Any, Json]) -> Json:
        call.start(work)
        self._tasks.add(call.task)
        call.task.add_done_callback(self._tasks.discard)
        return await self._next_result(call, namespace)

    async def _resume(self, call: _StatelessCall, namespace: str, request: McpRequest) -> Json:
        call.take(request)
        return await self._next_result(call, namespace)

    async def _next_result(self, call: _StatelessCall, namespace: str) -> Json:
        try:
            await call.until_done_or_asking()
        except asyncio.CancelledError:
            call.refuse("Its caller has left.")
            call.task.cancel()
            return await call.task
        if call.wanted and self._counts[namespace] >= MAX_PARKED:
            call.refuse(f"{MAX_PARKED} calls are waiting for input already. Answer some, and call again.")
        if not call.wanted:
            return await call.task
        call.detach()
        state = secrets.token_urlsafe(24)
        if all(map(_is_approval, call.wanted.values())):
            state = _APPROVAL + state
        expiry = asyncio.get_running_loop().call_later(PARKED_FOR, self._expire, state)
        self._parked[state] = (call, namespace, expiry)
        self._counts[namespace] += 1
        return {"resultType": "input_required", "inputRequests": call.wanted, "requestState": state}

    def _is_lost_approval(self, state: Json) -> bool:
        """As after a restart. Its question is in the store, so the call can begin again with its answer."""
        return isinstance(state, str) and state.startswith(_APPROVAL) and state not in self._parked

    def _claim(self, state: Json, identity: object) -> _StatelessCall:
        parked = self._parked.get(state) if isinstance(state, str) else None
        if parked is None or parked[0].identity != identity:
            raise RemoteError.of(
                protocol.INVALID_PARAMS,
                "This 'requestState' is used, has expired, or is not for this request, so nothing was sent. "
                "The call that it came from may have taken effect. Check before you make that call anew.",
            )
        return self._unpark(state)

    def _expire(self, state: str) -> None:
        self._unpark(state).refuse("The client did not answer in time.")

    def _unpark(self, state: str) -> _StatelessCall:
        call, namespace, expiry = self._parked.pop(state)
        expiry.cancel()
        self._counts[namespace] -= 1
        if not self._counts[namespace]:
            del self._counts[namespace]
        return call


def may_be_parked(request: McpRequest) -> bool:
    """Whether it is of a stateless client that can be asked for input, or has been."""
    if not request.stateless:
        return False
    if "inputResponses" in request.params or "requestState" in request.params:
        return True
    return bool(input.features_of(request.meta.get(protocol.CLIENT_CAPABILITIES)))


def with_live_input(client: GatewayClient, request: McpRequest) -> McpRequest:
    if request.stateless or not client.accepts:
        return request
    return replace(request, input=_LiveInput(client.accepts, request))


def _is_approval(request: Object) -> bool:
    match request:
        case {"params": {"_meta": {protocol.UNSENT: _}}}:
            return True
    return False


def check_capabilities(error: WarmlineError | None, request: McpRequest) -> None:
    """Raises the errors that a client acts on itself: to declare a capability, or to open an address."""
    if isinstance(error, ToolError) and "elicitations" in error.data and not request.stateless:
        raise RemoteError.of(protocol.VISIT_URL, error.message, {"elicitations": error.data["elicitations"]})
    if request.stateless and isinstance(error, InputRequired) and "needs" in error.data:
        data = {"requiredCapabilities": error.data["needs"], "kind": error.kind}
        raise RemoteError.of(protocol.MISSING_CAPABILITY, error.message, data)
