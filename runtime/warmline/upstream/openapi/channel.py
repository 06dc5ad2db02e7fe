"""A service as an MCP server inside the daemon, so that it has a pool, deadlines and late replies as any."""

from __future__ import annotations

import asyncio
import ssl
from collections.abc import Hashable

import structlog
from yarl import URL

from warmline.base import values
from warmline.base.errors import BadFile, InvalidArgs, Unavailable, WarmlineError
from warmline.base.redaction import Secrets
from warmline.base.tasks import Tasks, run_in_thread_if
from warmline.base.values import Object
from warmline.config.settings import Limits, Server
from warmline.mcp import protocol
from warmline.rpc.peer import Id, Lost, Peer, RemoteError, UnreadableReply
from warmline.upstream.openapi.addresses import locate_operations, origin_of
from warmline.upstream.openapi.loading import load_operations
from warmline.upstream.openapi.operation import HttpOperation
from warmline.upstream.openapi.origin import ServiceWeb
from warmline.upstream.openapi.requests import HttpRequest, build_request
from warmline.upstream.openapi.responses import result_of
from warmline.upstream.retry import Down
from warmline.upstream.web import basic_login

_HANDSHAKE = {"protocolVersion": protocol.HANDSHAKE_VERSIONS[-1], "capabilities": {"tools": {}}}

_log = structlog.get_logger()


class UnsendableArguments(Down):
    kind = InvalidArgs.kind
    code = InvalidArgs.code


class ServiceChannel:
    """The `Channel` to a service. A call fails with `Undelivered` only if it provably was not acted on."""

    def __init__(
        self, peer: Peer, name: str, server: Server, limits: Limits, secrets: Secrets, setting: str
    ) -> None:
        self.notes: list[str] = []
        """A sentence for each operation that was left out."""
        self._peer = peer
        self._name = name
        self._server = server
        self._limits = limits
        self._secrets = secrets
        self._setting = setting
        self._configured = {name.lower(): value for name, value in server.headers.items()}
        self._operations: dict[str, HttpOperation] = {}
        self._bases: dict[str, URL] = {}
        self._webs: dict[Hashable, ServiceWeb] = {}
        self._tasks = Tasks()
        self._calls: dict[Id, asyncio.Task[None]] = {}

    async def open(self, tls: ssl.SSLContext | None) -> None:
        """Read the document. Raises `Unavailable` with a clause. The service itself is not called."""
        try:
            operations = await load_operations(self._server, tls)
            self._bases, notes = await asyncio.to_thread(locate_operations, operations, self._server)
        except BadFile as error:
            raise Unavailable(error.message) from error
        self._operations = {name: operations.by_name[name] for name in self._bases}
        for base in set(self._bases.values()):
            self._secrets.add([basic_login(base)])
            if origin_of(base) not in self._webs:
                self._webs[origin_of(base)] = ServiceWeb(base, self._server, tls)
        self.notes = [self._secrets.hide(f"Server '{self._name}': {note}") for note in notes]
        for note in self.notes:
            _log.warning("operation left out", server=self._name, error=note)
        self._peer.attach(self)

    def send(self, message: Object) -> None:
        if message.get("method") == "notifications/cancelled":
            self.abandon(message["params"]["requestId"])
        elif "id" in message:
            request_id = message["id"]
            task = self._tasks.spawn(self._serve(request_id, message["method"], message["params"]))
            self._calls[request_id] = task
            task.add_done_callback(lambda _: self._calls.pop(request_id))

    def abandon(self, request_id: Id) -> None:
        """Hang up on a request whose reply nobody wants any more."""
        if request_id in self._calls:
            self._calls[request_id].cancel()

    def served(self) -> None:
        return  # Nothing here waits for room.

    def close(self) -> None:
        self._tasks.cancel()

    async def end(self) -> None:
        self.close()
        await self._tasks.wait()
        for web in self._webs.values():
            await web.close()

    async def _serve(self, request_id: Id, method: str, params: Object) -> None:
        try:
            self._peer.receive({"id": request_id, "result": await self._answer(method, params)})
        except WarmlineError as error:
            self._peer.fail(request_id, error)
        except Exception as error:
            _log.error("call failed unexpectedly", server=self._name, exc_info=error)
            self._peer.fail(request_id, Lost(f"Unexpected {type(error).__name__}. The log has the details."))

    async def _answer(self, method: str, params: Object) -> Object:
        if method == "tools/call":
            return await self._call(params)
        if method == "tools/list":
            return {"tools": [operation.tool for operation in self._operations.values()]}
        if method == "initialize":
            return _HANDSHAKE
        if method == "ping":
            return {}
        raise RemoteError.of(protocol.METHOD_NOT_FOUND, f"An OpenAPI service does not serve {method}.")

    async def _call(self, params: Object) -> Object:
        key = params.get("_meta", {}).get(protocol.KEY)
        request = await self._request(params["name"], params["arguments"], key)
        web = self._webs[origin_of(request.url)]
        try:
            async with web.request(*request) as response:
                return await result_of(response, key is not None, self._limits, self._secrets)
        except UnreadableReply:
            raise
        except WarmlineError as error:
            raise self._explained(error) from error

    async def _request(self, name: str, args: Object, key: str | None) -> HttpRequest:
        if name not in self._operations:
            raise Down(f"The document of server '{self._name}' no longer has {name}. List the tools again.")
        operation = self._operations[name]
        cookie = self._configured.get("cookie")
        try:
            request = await run_in_thread_if(
                values.is_large(args), build_request, operation, self._bases[name], args, key, cookie
            )
        except InvalidArgs as error:
            raise UnsendableArguments(f"Bad arguments for {self._name}__{name}: {error.message}.") from error
        if "accept" in self._configured:
            del request.headers["Accept"]
        return request

    def _explained(self, error: WarmlineError) -> WarmlineError:
        advice = dict(error.data)
        fix = advice.pop("fix", "Check the service, and")
        message = f"Server '{self._name}' failed: {error.message.rstrip('.')}. {fix} {self._setting}."
        return type(error)(self._secrets.hide(message), server=self._name, **advice)
