"""A server on the official SDK 2.x that logs, announces and reads `_meta`. It takes a port, or uses stdio."""

import sys
import warnings

import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from mcp_types import ToolAnnotations

warnings.simplefilter("ignore")
server = MCPServer("talkative", instructions="Look before you leap.", log_level="ERROR")
calls = []


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
async def look(ctx: Context) -> dict[str, object]:
    calls.append(None)
    meta = ctx.request_context.params.get("_meta", {})
    return {"call": len(calls), "meta": {k: v for k, v in meta.items() if "modelcontextprotocol" not in k}}


@server.tool()
async def chatter(ctx: Context) -> str:
    await ctx.debug("quiet")
    await ctx.error("loud")
    return ctx.request_context.protocol_version


@server.tool()
async def touch(uri: str, ctx: Context) -> None:
    await ctx.notify_resource_updated(uri)


@server.resource("note://{name}")
def note(name: str) -> str:
    return f"The note {name}"


if sys.argv[1:]:
    uvicorn.run(server.streamable_http_app(), host="127.0.0.1", port=int(sys.argv[1]), log_level="error")
else:
    server.run()
