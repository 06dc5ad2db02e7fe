"""An MCP client over Streamable HTTP that does as little as it can, so that the server is what is timed."""

import asyncio
import json
import re
from contextlib import asynccontextmanager
from itertools import count

from bench.speed.measure import check
from bench.speed.processes import TOKEN

HANDSHAKE, STATELESS = REVISIONS = ("2025-11-25", "2026-07-28")
_CLIENT = {"name": "bench", "version": "1"}
_META = {
    "io.modelcontextprotocol/protocolVersion": STATELESS,
    "io.modelcontextprotocol/clientCapabilities": {},
}
_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
_SESSION = re.compile(rb"mcp-session-id: *(\S+)", re.IGNORECASE)


class RawClient:
    """Keeps its connections alive, and opens one more whenever all are busy."""

    def __init__(self, address, revision):
        self._address, self._revision, self._idle, self._ids = address, revision, [], count(1)
        self._head = (
            f"POST /mcp HTTP/1.1\r\nHost: {address[0]}:{address[1]}\r\nAuthorization: Bearer {TOKEN}\r\n"
            "Content-Type: application/json\r\nAccept: application/json, text/event-stream\r\n"
            f"MCP-Protocol-Version: {revision}\r\n"
        )

    async def initialize(self):
        params = {"protocolVersion": self._revision, "capabilities": {}, "clientInfo": _CLIENT}
        head, _ = await self._post({"id": 0, "method": "initialize", "params": params})
        if session := _SESSION.search(head):
            self._head += f"Mcp-Session-Id: {session[1].decode()}\r\n"
        await self._post({"method": "notifications/initialized"})

    async def call(self, tool, text):
        params, headers = {"name": tool, "arguments": {"text": text}}, ""
        if self._revision == STATELESS:
            params["_meta"], headers = _META, f"Mcp-Method: tools/call\r\nMcp-Name: {tool}\r\n"
        _, body = await self._post({"id": next(self._ids), "method": "tools/call", "params": params}, headers)
        return json.loads(body)["result"]["content"][0]["text"]

    def close(self):
        for _, writer in self._idle:
            writer.close()

    async def _post(self, message, headers=""):
        reader, writer = self._idle.pop() if self._idle else await asyncio.open_connection(*self._address)
        body = json.dumps({"jsonrpc": "2.0", **message})
        writer.write(f"{self._head}{headers}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        head = await reader.readuntil(b"\r\n\r\n")
        check(head[:10], b"HTTP/1.1 2")
        reply = await reader.readexactly(int(_LENGTH.search(head)[1]))
        self._idle.append((reader, writer))
        return head, reply


@asynccontextmanager
async def raw_client(address, revision):
    client = RawClient(address, revision)
    try:
        if revision == HANDSHAKE:
            await client.initialize()
        yield client
    finally:
        client.close()
