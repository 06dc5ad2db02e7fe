"""MCP clients that do as little as they can, so that the gateway is what is timed."""

import asyncio
import re
import socket
import subprocess
from contextlib import asynccontextmanager
from itertools import count

import httptools
from msgspec.json import decode, encode

from bench.speed.measure import WrongAnswer
from bench.speed.processes import TOKEN

HANDSHAKE, STATELESS = REVISIONS = ("2025-11-25", "2026-07-28")
_INITIALIZE = {
    "jsonrpc": "2.0",
    "id": 0,
    "method": "initialize",
    "params": {
        "protocolVersion": HANDSHAKE,
        "capabilities": {},
        "clientInfo": {"name": "bench", "version": "1"},
    },
}
_INITIALIZED = {"jsonrpc": "2.0", "method": "notifications/initialized"}
_META = {
    "io.modelcontextprotocol/protocolVersion": STATELESS,
    "io.modelcontextprotocol/clientCapabilities": {},
}
_EVENT = re.compile(rb"^data: ?(\{.*\})\r?\n", re.MULTILINE)


class _Connection(asyncio.Protocol):
    """A reply counts as soon as its event has come, even if the response has yet to end."""

    def __init__(self, idle):
        self.session = None
        self._idle = idle
        self._parser = httptools.HttpResponseParser(self)
        self._reply = None
        self._body = b""
        self._complete = False

    def connection_made(self, transport):
        self.transport = transport
        self._socket = transport.get_extra_info("socket")

    def connection_lost(self, error):
        if self in self._idle:
            self._idle.remove(self)
        if self._reply and not self._reply.done():
            self._reply.set_exception(WrongAnswer("The connection closed."))

    def post(self, request):
        self._reply = asyncio.get_running_loop().create_future()
        self._body = b""
        self._complete = False
        self.transport.write(request)
        return self._reply

    def data_received(self, data):
        self._parser.feed_data(data)
        if self._complete:
            return
        if not self._reply.done() and (event := _EVENT.search(self._body)):
            self._reply.set_result(event[1])
        # A server that writes in pieces without TCP_NODELAY would wait 40 ms for each acknowledgement.
        if hasattr(socket, "TCP_QUICKACK"):
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)

    def on_header(self, name, value):
        if name.lower() == b"mcp-session-id":
            self.session = value

    def on_body(self, data):
        self._body += data

    def on_message_complete(self):
        self._complete = True
        self._idle.append(self)
        if self._reply.done():
            return
        if not self._body.startswith(b"{") and (event := _EVENT.search(self._body)):
            self._body = event[1]
        self._reply.set_result(self._body)


class HttpClient:
    """Keeps its connections alive, and opens one more whenever all are busy."""

    def __init__(self, address, revision):
        self._address = address
        self._revision = revision
        self._connections = []
        self._idle = []
        self._ids = count(1)
        self._head = (
            f"POST /mcp HTTP/1.1\r\nHost: {address[0]}:{address[1]}\r\nAuthorization: Bearer {TOKEN}\r\n"
            "Content-Type: application/json\r\nAccept: application/json, text/event-stream\r\n"
            f"MCP-Protocol-Version: {revision}\r\n"
        ).encode()

    async def initialize(self):
        await self._post(_INITIALIZE)
        if session := self._connections[0].session:
            self._head += b"Mcp-Session-Id: %b\r\n" % session
        await self._post(_INITIALIZED)

    async def call(self, tool, text):
        return await self.call_with(tool, {"text": text})

    async def call_with(self, tool, arguments):
        request = _call(next(self._ids), tool, arguments)
        headers = b""
        if self._revision == STATELESS:
            request["params"]["_meta"] = _META
            headers = b"Mcp-Method: tools/call\r\nMcp-Name: %b\r\n" % tool.encode()
        return _text_of(decode(await self._post(request, headers)))

    def close(self):
        for connection in self._connections:
            connection.transport.close()

    async def _post(self, message, headers=b""):
        connection = self._idle.pop() if self._idle else await self._connect()
        body = encode(message)
        return await connection.post(
            b"%b%bContent-Length: %d\r\n\r\n%b" % (self._head, headers, len(body), body)
        )

    async def _connect(self):
        loop = asyncio.get_running_loop()
        _, connection = await loop.create_connection(lambda: _Connection(self._idle), *self._address)
        self._connections.append(connection)
        return connection


class StdioClient(asyncio.SubprocessProtocol):
    """Speaks the handshake era to a child process."""

    def __init__(self):
        self.exited = asyncio.Event()
        self._replies = {}
        self._ids = count(1)
        self._rest = b""

    def connection_made(self, transport):
        self._stdin = transport.get_pipe_transport(0)

    def pipe_data_received(self, descriptor, data):
        *lines, self._rest = (self._rest + data).split(b"\n")
        for message in map(decode, lines):
            if "id" in message:
                self._replies.pop(message["id"]).set_result(message)

    def process_exited(self):
        self.exited.set()
        for reply in self._replies.values():
            reply.set_exception(WrongAnswer("The process exited."))

    async def initialize(self):
        await self._request(_INITIALIZE)
        self._stdin.write(encode(_INITIALIZED) + b"\n")

    async def call(self, tool, text):
        return _text_of(await self._request(_call(next(self._ids), tool, {"text": text})))

    def _request(self, message):
        self._replies[message["id"]] = reply = asyncio.get_running_loop().create_future()
        self._stdin.write(encode(message) + b"\n")
        return reply


@asynccontextmanager
async def http_client(address, revision):
    client = HttpClient(address, revision)
    try:
        if revision == HANDSHAKE:
            await client.initialize()
        yield client
    finally:
        client.close()


@asynccontextmanager
async def stdio_client(command):
    loop = asyncio.get_running_loop()
    process, client = await loop.subprocess_exec(StdioClient, *command, stderr=subprocess.DEVNULL)
    try:
        await client.initialize()
        yield client
        process.get_pipe_transport(0).close()
        await asyncio.wait_for(client.exited.wait(), 10)
    finally:
        process.close()


def _call(request_id, tool, arguments):
    params = {"name": tool, "arguments": arguments}
    return {"jsonrpc": "2.0", "id": request_id, "method": "tools/call", "params": params}


def _text_of(reply):
    if "result" not in reply:
        raise WrongAnswer(f"Expected a result, but got {reply!r:.300}.")
    return reply["result"]["content"][0]["text"]
