"""The official SDK's client, with its session open and its tools listed."""

import os
from contextlib import asynccontextmanager

from mcp import Client, StdioServerParameters

MODES = ("legacy", "auto")
"""The handshake, and the stateless revision where the server has it."""


@asynccontextmanager
async def session(server, mode):
    """Gives `ask(tool, text)`. `server` is a command, or the address of an HTTP server."""
    if isinstance(server, tuple):
        server = f"http://{server[0]}:{server[1]}/mcp"
    else:
        server = StdioServerParameters(command=server[0], args=server[1:], env=dict(os.environ))
    async with Client(server, mode=mode, validate_tool_results=False) as client:
        await client.list_tools()

        async def ask(tool, text):
            return (await client.call_tool(tool, {"text": text})).content[0].text

        yield ask
