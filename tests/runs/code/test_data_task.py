"""The official MCP client has a data task done as code, through an approval and a kill of the daemon."""

import json
import sys

import pytest
from mcp import Client, StdioServerParameters

from bench.speed.programs import sales

pytestmark = pytest.mark.slow


async def test_official_client_gets_the_true_sum(daemon, tmp_path):
    server = {"python": sales.__file__, "cwd": str(tmp_path), "tools": {"report": {"ask": True}}}
    running = daemon({"servers": {"sales": server}, "gateway": {"expose": "search"}})
    line = running.start()
    relay = StdioServerParameters(
        command=sys.executable, args=["-m", "warmline", "mcp", "-c", str(running.config)]
    )
    async with Client(relay, mode="legacy") as client:
        found = await client.call_tool("warmline__search_tools", {"query": "page of orders", "limit": 1})
        signature = json.loads(found.content[0].text)["tools"][0]["signature"]
        assert signature.startswith('await sales__orders(page: int) -> {"items": list[dict]')

        held = await client.call_tool("warmline__run_code", {"code": sales.CODE})
        [question] = line.ask("questions.list")["questions"]
        assert held.is_error and question["question"] in held.content[0].text
        assert question["args"] == {"text": f"total: {sales.NORTH}"}

        running.kill()
        line = running.start()
        assert not (tmp_path / "report.txt").exists()
        line.ask("questions.answer", question=question["question"], action="accept")
        done = await client.call_tool("warmline__run_code", {"code": sales.CODE})

    assert json.loads(done.content[0].text) == {
        "run": question["run"],
        "status": "succeeded",
        "output": sales.NORTH,
    }
    assert (tmp_path / "report.txt").read_text() == f"total: {sales.NORTH}\n"
