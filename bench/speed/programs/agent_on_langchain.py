"""An agent that does the task with langchain-mcp-adapters: agent_on_langchain.py JOB

By default the adapters start a server for each call. The calls go together, as a tool node sends them.
"""

import asyncio
import json
import sys
from pathlib import Path

from langchain_mcp_adapters.client import MultiServerMCPClient


async def main(job):
    servers = {name: server | {"transport": "stdio"} for name, server in job["servers"].items()}
    tools = {tool.name: tool for tool in await MultiServerMCPClient(servers).get_tools()}
    results = await asyncio.gather(*(tools[tool].ainvoke(args) for _, tool, args in job["calls"]))
    print(json.dumps([blocks[0]["text"] for blocks in results]), flush=True)


if __name__ == "__main__":
    asyncio.run(main(json.loads(Path(sys.argv[1]).read_text())))
