"""The gateway over Streamable HTTP, in both eras. Each request that needs one gets its own MCP server."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

from warmline.base.caller import Caller
from warmline.base.errors import InvalidRequest, NotFound, Overloaded, TooLarge, WarmlineError
from warmline.base.values import Json, Object
from warmline.config.settings import Limits
from warmline.dispatch.tool import RegisteredTool
from warmline.listeners.gateway.direct_post import DirectPost
from warmline.listeners.gateway.resources import GatewayClient
from warmline.listeners.gateway.response import OpenResponses, ResponseChannel, takes_events
from warmline.listeners.gateway.server import Gateway
from warmline.listeners.gateway.sessions import McpSessions
from warmline.listeners.http_exchange import Exchange, Waiting, decode_body
from warmline.mcp import headers, protocol
from warmline.mcp.server import McpServer, check_envelope
from warmline.rpc.peer import Id, Peer, as_numbered

_OUR_SESSION = "warmline-session"
_SESSION = headers.SESSION.lower()
_VERSION = headers.VERSION.lower()
_HANDSHAKE_HEADERS = frozenset({None, *protocol.HANDSHAKE_VERSIONS})
_STATUS: dict[type[WarmlineError], int] = {NotFound: 404, TooLarge: 413, Overloaded: 503}


def is_mcp_path(path: str) -> bool:
    return path == "/mcp" or path.startswith("/mcp/")


class McpEndpoint:
    def __init__(self, gateway: Gateway, limits: Callable[[], Limits]) -> None:
        self._gateway = gateway
        self._limits = limits
        self._sessions = McpSessions()
        self._streams: set[Peer] = set()
        self._responses = OpenResponses()

    def close(self) -> None:
        """End the streams that would never end by themselves. Requests in flight are still answered."""
        for peer in self._streams:
            peer.close()

    def handle(self, exchange: Exchange, caller: Caller) -> Waiting:
        """`caller` is `at_gateway`."""
        only_server = exchange.path[len("/mcp/") :].rstrip("/") or None
        try:
            if only_server:
                self._gateway.check_server(caller, only_server)
            if exchange.method != "POST":
                self._manage_session(exchange, caller, only_server)
            elif not _is_json(exchange.headers.get("content-type", "")):
                exchange.refuse(415, InvalidRequest("Send Content-Type: application/json."))
            elif exchange.body is None:
                return self._read_then_post(exchange, caller, only_server)
            else:
                return self._post(exchange, decode_body(exchange.body, self._limits()), caller, only_server)
        except WarmlineError as error:
            _refuse(exchange, error)
        return None

    async def _read_then_post(self, exchange: Exchange, caller: Caller, only_server: str | None) -> None:
        try:
            message = await exchange.read_message(self._limits())
        except WarmlineError as error:
            _refuse(exchange, error)
            return
        if waiting := self._post(exchange, message, caller, only_server):
            await waiting

    def _post(self, exchange: Exchange, message: Json, caller: Caller, only_server: str | None) -> Waiting:
        try:
            _check_shape(message)
            meta = _meta(message)
            # A revision that we do not know is refused as stateless, in a form that says which we do.
            if exchange.headers.get(_VERSION) not in _HANDSHAKE_HEADERS or protocol.VERSION in meta:
                client = GatewayClient(caller, exchange.headers.get(_OUR_SESSION), only_server)
                return self._post_stateless(exchange, message, meta, client)
            self._post_in_session(exchange, message, meta, caller, only_server)
        except WarmlineError as error:
            _refuse(exchange, error, message)
        return None

    def _post_stateless(
        self, exchange: Exchange, message: Object, meta: Object, client: GatewayClient
    ) -> Waiting:
        if not _is_request(message):
            exchange.respond(202, {})
            return None
        check_envelope(meta)
        tool = None
        if message["method"] == "tools/call":
            tool = self._gateway.known_tool(client, message["params"].get("name"))
            if tool is None:
                return self._find_tool_then_serve(exchange, message, client)
        self._serve_stateless(exchange, message, client, tool)
        return None

    async def _find_tool_then_serve(self, exchange: Exchange, message: Object, client: GatewayClient) -> None:
        tool = await self._gateway.find_tool(client, message["params"].get("name"))
        try:
            self._serve_stateless(exchange, message, client, tool)
        except WarmlineError as error:
            _refuse(exchange, error, message)

    def _serve_stateless(
        self, exchange: Exchange, message: Object, client: GatewayClient, tool: RegisteredTool | None
    ) -> None:
        mirrored = tool.mirrored_args if tool else ()
        headers.check(exchange.header_lines, message["method"], message["params"], mirrored)
        meta = message["params"]["_meta"]
        if tool and meta[protocol.VERSION] == protocol.STATELESS_VERSION:
            post = DirectPost(self._gateway, self._responses, exchange, client, None, True, message["id"])
            if post.start(message["params"], meta):
                return
        if message["method"] == "subscriptions/listen":
            server = self._follow(exchange, client)
        else:
            server = self._gateway.open(client)
        ResponseChannel(exchange, server.peer, self._responses, stateless=True).serve(message)

    def _post_in_session(
        self, exchange: Exchange, message: Object, meta: Object, caller: Caller, only_server: str | None
    ) -> None:
        """A request that names no session is served too. It only cannot be cancelled."""
        name = exchange.headers.get(_OUR_SESSION)
        session = None
        response_headers = None
        if message.get("method") == "initialize" and _is_request(message):
            capabilities = (message.get("params") or {}).get("capabilities")
            session = self._sessions.begin(caller, only_server, name, capabilities)
            response_headers = {headers.SESSION: session.id}
        elif session_id := exchange.headers.get(_SESSION):
            session = self._sessions.find(session_id, caller, only_server, name)
        if not _is_request(message):
            if session and message.get("method") == "notifications/cancelled":
                session.cancel((message.get("params") or {}).get("requestId"))
            elif session and "method" not in message:
                session.deliver(message)
            exchange.respond(202, {})
            return
        client = session.client if session else GatewayClient(caller, name, only_server)
        if message["method"] == "tools/call":
            post = DirectPost(self._gateway, self._responses, exchange, client, session, False, message["id"])
            if post.start(message.get("params") or {}, meta):
                return
        peer = self._gateway.open(client).peer
        ResponseChannel(exchange, peer, self._responses, session=session, headers=response_headers).serve(
            message
        )

    def _manage_session(self, exchange: Exchange, caller: Caller, only_server: str | None) -> None:
        session_id = exchange.headers.get(_SESSION)
        if exchange.method not in ("GET", "DELETE") or not session_id:
            error = InvalidRequest(f"POST an MCP request here. GET and DELETE need an {headers.SESSION}.")
            exchange.refuse(405, error, headers={"Allow": "GET, POST, DELETE" if session_id else "POST"})
            return
        session = self._sessions.find(session_id, caller, only_server, exchange.headers.get(_OUR_SESSION))
        if exchange.method == "DELETE":
            self._sessions.end(session)
            exchange.respond(200, {})
            return
        # A second stream replaces the first, whose client may have lost it without our knowing.
        server = self._follow(exchange, session.client)
        server.resume()
        ResponseChannel(exchange, server.peer, self._responses, session=session).stream()

    def _follow(self, exchange: Exchange, client: GatewayClient) -> McpServer:
        """A server that announces changes."""
        if not takes_events(exchange):
            raise InvalidRequest("This is answered with events. Send Accept: text/event-stream.")
        if len(self._streams) >= self._limits().in_flight:
            raise Overloaded(
                f"{len(self._streams):,} streams are open. Close some, or raise limits.in_flight."
            )
        server = self._gateway.open(client)
        self._gateway.follow(client, server)
        self._streams.add(server.peer)
        server.peer.closed.add_done_callback(lambda _: self._streams.discard(server.peer))
        return server


@lru_cache(maxsize=16)
def _is_json(content_type: str) -> bool:
    media_type, _, _ = content_type.partition(";")
    return media_type.strip().lower() == "application/json"


def _check_shape(message: Json) -> None:
    if type(message) is not dict:
        raise InvalidRequest("POST one JSON-RPC object; batches are not served.")
    if "id" in message and type(message["id"]) is not int:
        if type(message["id"]) is float:
            message["id"] = as_numbered(message["id"])
        if _id_of(message) is None and "error" not in message:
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


def _refuse(exchange: Exchange, error: WarmlineError, message: Json = None) -> None:
    exchange.refuse(_STATUS.get(type(error), 400), error, _id_of(message))
