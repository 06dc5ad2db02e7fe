"""FastMCP's proxy in front of a stdio server.

fastmcp_proxy.py PORT|stdio cache|plain COMMAND...
"""

import sys

import uvloop
from fastmcp import Client
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy


async def main(where, caching, command, *args):
    # Given a connected client, the proxy keeps that one session. Otherwise it makes one for each request.
    async with Client(StdioTransport(command, list(args)), mode="legacy") as upstream:
        proxy = create_proxy(upstream)
        if caching == "cache":
            from fastmcp.server.middleware.caching import ResponseCachingMiddleware

            proxy.add_middleware(ResponseCachingMiddleware())
        if where == "stdio":
            await proxy.run_stdio_async(show_banner=False, log_level="ERROR")
            return
        await proxy.run_http_async(
            show_banner=False,
            host="127.0.0.1",
            port=int(where),
            log_level="error",
            json_response=True,
            uvicorn_config={"access_log": False, "http": "httptools", "timeout_keep_alive": 600},
        )


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
