"""A server on the official SDK's own WebSocket transport (mcp 1.x). Prints its loopback port."""

import hashlib
import socket

import uvicorn
from mcp.server.fastmcp import FastMCP
from mcp.server.websocket import websocket_server
from mcp.types import ToolAnnotations

app = FastMCP("digests")


@app.tool(annotations=ToolAnnotations(readOnlyHint=True))
def sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


async def asgi(scope, receive, send):
    server = app._mcp_server
    async with websocket_server(scope, receive, send) as streams:
        await server.run(*streams, server.create_initialization_options())


listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
uvicorn.Server(uvicorn.Config(asgi, lifespan="off", log_level="error")).run([listener])
