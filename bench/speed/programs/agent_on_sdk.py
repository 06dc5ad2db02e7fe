"""An agent that does the task with the official SDK: agent_on_sdk.py JOB

It opens each server once, both at the same time, and sends all of a server's calls together.
"""

import asyncio
import json
import sys
from pathlib import Path

from mcp import Client, StdioServerParameters


async def main(job):
    answers = {}

    async def use(name, server):
        calls = {n: call[1:] for n, call in enumerate(job["calls"]) if call[0] == name}
        async with Client(
            StdioServerParameters(**server), mode="legacy", validate_tool_results=False
        ) as client:
            results = await asyncio.gather(*(client.call_tool(*call) for call in calls.values()))
            answers.update(zip(calls, (result.content[0].text for result in results), strict=True))
            if len(answers) == len(job["calls"]):
                print(json.dumps([answers[n] for n in sorted(answers)]), flush=True)

    await asyncio.gather(*(use(*entry) for entry in job["servers"].items()))


if __name__ == "__main__":
    asyncio.run(main(json.loads(Path(sys.argv[1]).read_text())))
