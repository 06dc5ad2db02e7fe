"""A server on the official SDK 2.x over Streamable HTTP. It takes a port, and speaks both eras."""

import sys
from typing import Annotated

import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from pydantic import Field

server = MCPServer("sdk")


@server.tool()
async def greet(name: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Who"})], ctx: Context) -> str:
    await ctx.report_progress(1, 2)
    return f"{name} in {ctx.request_context.protocol_version}"


uvicorn.run(server.streamable_http_app(), host="127.0.0.1", port=int(sys.argv[1]), log_level="error")
