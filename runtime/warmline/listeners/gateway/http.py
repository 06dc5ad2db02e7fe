"""The gateway over Streamable HTTP, in both eras. Each request gets an MCP server of its own."""

from __future__ import annotations

import asyncio
from collections.abc import Callable

from aiohttp import web

from warmline.base.caller import Caller
from warmline.base.errors import InvalidRequest, NotFound, Overloaded, TooLarge, WarmlineError
from warmline.base.values import Json, Object
from warmline.config.settings import Limits
from warmline.listeners.gateway.resources import GatewayClient
from warmline.listeners.gateway.response import ResponseChannel
from warmline.listeners.gateway.server import Gateway
from warmline.listeners.gateway.sessions import McpSession, McpSessions
from warmline.listeners.http_body import read_message
from warmline.mcp import headers, protocol
from warmline.mcp.server import McpServer, check_envelope
from warmline.rpc.codec import JSON
from warmline.rpc.peer import Id, Peer, as_numbered

_OUR_SESSION = "Warmline-Session"
_STATUS: dict[type[WarmlineError], int] = {NotFound: 404, TooLarge: 413, Overloaded: 503}


class McpEndpoint:
    def __init__(self, gateway: Gateway, limits: Callable[[], Limits]) -> None:
        self._gateway = gateway
        self._limits = limits
        self._sessions = McpSessions()
        self._streams: set[Peer] = set()
        self._serving: set[asyncio.Task[None]] = set()
        """The loop holds tasks weakly, and one whose client has gone has no other owner."""

    def close(self) -> None:
        """End the streams that would never end by themselves. Requests in flight are still answered."""
        for peer in self._streams:
            peer.close()

    async def handle(
        self, request: web.BaseRequest, caller: Caller, only_server: str | None
    ) -> web.StreamResponse:
        """Cancelling this cancels a request of the stateless era. One of the handshake era goes on."""
        caller = caller.at_gateway()
        message: Json = None
        try:
            self._gateway.check_server(caller, only_server)
            if request.method != "POST":
                return await self._manage_session(request, caller, only_server)
            if request.content_type != "application/json":
                return _error_response(InvalidRequest("Send Content-Type: application/json."), status=415)
            message = await read_message(request, self._limits())
            _check_shape(message)
            if _is_stateless(request, message):
                client = GatewayClient(caller, request.headers.get(_OUR_SESSION), only_server)
                return await self._post_stateless(request, message, client)
            return await self._post_in_session(request, message, caller, only_server)
        except WarmlineError as error:
            return _error_response(error, message)

    async def _post_stateless(
        self, request: web.BaseRequest, message: Object, client: GatewayClient
    ) -> web.StreamResponse:
        if not _is_request(message):
            return web.Response(status=202)
        check_envelope(_meta(message))
        method = message["method"]
        params = message["params"]
        schema = None
        if method == "tools/call":
            schema = await self._gateway.input_schema(client, params.get("name"))
        headers.check(request.headers.items(), method, params, schema)
        server = self._gateway.open(client)
        channel = ResponseChannel(server.peer, stateless=True, streams=_takes_events(request))
        try:
            if method == "subscriptions/listen":
                self._follow(request, client, server)
            self._deliver(message, server.peer)
            return await channel.respond(request, {})
        finally:
            server.peer.cancel(message["id"])

    async def _post_in_session(
        self, request: web.BaseRequest, message: Object, caller: Caller, only_server: str | None
    ) -> web.StreamResponse:
        """A request that names no session is served too. It only cannot be cancelled."""
        name = request.headers.get(_OUR_SESSION)
        session = None
        response_headers = {}
        if message.get("method") == "initialize" and _is_request(message):
            capabilities = (message.get("params") or {}).get("capabilities")
            session = self._sessions.begin(caller, only_server, name, capabilities)
            response_headers[headers.SESSION] = session.id
        elif session_id := request.headers.get(headers.SESSION):
            session = self._sessions.find(session_id, caller, only_server, name)
        if not _is_request(message):
            if session and message.get("method") == "notifications/cancelled":
                session.cancel((message.get("params") or {}).get("requestId"))
            elif session and "method" not in message:
                session.deliver(message)
            return web.Response(status=202)
        client = session.client if session else GatewayClient(caller, name, only_server)
        peer = self._gateway.open(client).peer
        channel = ResponseChannel(peer, stateless=False, streams=_takes_events(request))
        task = self._deliver(message, peer)
        if task and session:
            session.track(message["id"], peer, task)
        return await channel.respond(request, response_headers)

    async def _manage_session(
        self, request: web.BaseRequest, caller: Caller, only_server: str | None
    ) -> web.StreamResponse:
        session_id = request.headers.get(headers.SESSION)
        if request.method not in ("GET", "DELETE") or not session_id:
            error = InvalidRequest(f"POST an MCP request here. GET and DELETE need an {headers.SESSION}.")
            response = _error_response(error, status=405)
            response.headers["Allow"] = "GET, POST, DELETE" if session_id else "POST"
            return response
        session = self._sessions.find(session_id, caller, only_server, request.headers.get(_OUR_SESSION))
        if request.method == "GET":
            return await self._stream(request, session)
        self._sessions.end(session)
        return web.Response()

    async def _stream(self, request: web.BaseRequest, session: McpSession) -> web.StreamResponse:
        """A second stream replaces the first, whose client may have lost it without our knowing."""
        server = self._gateway.open(session.client)
        server.resume()
        channel = ResponseChannel(server.peer, stateless=False, streams=True)
        self._follow(request, session.client, server)
        if session.stream:
            session.stream.close()
        session.stream = server.peer
        try:
            return await channel.stream(request, {})
        finally:
            if session.stream is server.peer:
                session.stream = None

    def _follow(self, request: web.BaseRequest, client: GatewayClient, server: McpServer) -> None:
        if not _takes_events(request):
            raise InvalidRequest("This is answered with events. Send Accept: text/event-stream.")
        if len(self._streams) >= self._limits().in_flight:
            raise Overloaded(
                f"{len(self._streams):,} streams are open. Close some, or raise limits.in_flight."
            )
        self._gateway.follow(client, server)
        self._streams.add(server.peer)
        server.peer.closed.add_done_callback(lambda _: self._streams.discard(server.peer))

    def _deliver(self, message: Object, peer: Peer) -> asyncio.Task[None] | None:
        """The task that serves the request, unless it was answered at once."""
        peer.receive(message)
        task = peer.serving.get(message["id"])
        if task:
            self._serving.add(task)
            task.add_done_callback(self._serving.discard)
        return task


def _check_shape(message: Json) -> None:
    if type(message) is not dict:
        raise InvalidRequest("POST one JSON-RPC object; batches are not served.")
    if type(message.get("id")) is float:
        message["id"] = as_numbered(message["id"])
    if "id" in message and _id_of(message) is None and "error" not in message:
        raise InvalidRequest("'id' must be an integer or a string.")
    if "method" not in message and ("result" in message or "error" in message):
        return
    if type(message.get("method")) is not str or type(message.get("params") or {}) is not dict:
        raise InvalidRequest("'method' must be a string and 'params' an object of named parameters.")


def _id_of(message: Json) -> Id | None:
    if type(message) is not dict or type(message.get("id")) not in (int, str):
        return None
    request_id: Id = message["id"]
    return request_id


def _is_request(message: Object) -> bool:
    return "method" in message and message.get("id") is not None


def _meta(message: Object) -> Object:
    params = message.get("params")
    if type(params) is not dict or type(params.get("_meta")) is not dict:
        return {}
    meta: Object = params["_meta"]
    return meta


def _is_stateless(request: web.BaseRequest, message: Object) -> bool:
    """A revision that we do not know is refused there, in a form that says which we do."""
    version = request.headers.get(headers.VERSION)
    if version is not None and version not in protocol.HANDSHAKE_VERSIONS:
        return True
    return protocol.VERSION in _meta(message)


def _takes_events(request: web.BaseRequest) -> bool:
    accepted = request.headers.get("Accept", "*/*")
    return "text/event-stream" in accepted or "*/*" in accepted or "text/*" in accepted


def _error_response(error: WarmlineError, message: Json = None, status: int | None = None) -> web.Response:
    body = JSON.encode({"jsonrpc": "2.0", "id": _id_of(message), "error": error.to_wire()})
    status = status or _STATUS.get(type(error), 400)
    return web.Response(status=status, body=body, content_type="application/json")
