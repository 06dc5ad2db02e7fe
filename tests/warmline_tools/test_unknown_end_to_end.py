"""What a kit write's doubt becomes in a daemon, and in the official client behind the gateway."""

import sys

import pytest
from mcp import Client, StdioServerParameters

from tests.harness import Daemon, until
from tests.warmline_tools.test_unknown import ENVIRONMENT, PAYMENTS, bank  # noqa: F401

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    rules = {"post_read": {"effect": "write"}}
    server = {"python": str(PAYMENTS), "env": ENVIRONMENT, "tools": rules}
    daemon = Daemon(tmp_path_factory.mktemp("payments"), {"servers": {"pay": server}}, fork=True)
    daemon.start()
    yield daemon
    daemon.close()


@pytest.mark.parametrize("tool", ["pay__post", "pay__post_read"])
def test_post_that_landed_is_sent_by_no_resume_and_no_repeat_of_its_key(running, bank, tool):  # noqa: F811
    wl = running.connect()
    bank.payments.clear()
    args = {"client": "urllib", "url": f"{bank.url}/stall", "timeout": 0.2}
    report = wl.run({"steps": {"pay": {"tool": tool, "args": args}}})
    assert (report["status"], report["steps"]["pay"]["status"]) == ("needs_attention", "unknown")
    message = report["steps"]["pay"]["error"]["message"]
    assert message.count("may or may not have taken effect") == 1
    assert "timed out" in message
    assert wl.ask("runs.resume", run=report["run"])["status"] == "needs_attention"
    for _ in range(2):
        assert wl.refused("tools.call", tool=tool, args=args, key=tool).kind == "outcome_unknown"
    until(lambda: len(bank.payments) >= 2, "both payments")
    assert bank.payments == ["stall", "stall"]


@pytest.mark.parametrize("tool", ["pay__receipt", "pay__total"])
async def test_official_client_sees_a_success_whatever_the_write_returned(running, tool):
    relay = ["-m", "warmline", "mcp", "-c", str(running.config)]
    async with Client(StdioServerParameters(command=sys.executable, args=relay)) as client:
        assert not (await client.call_tool(tool, {})).is_error
