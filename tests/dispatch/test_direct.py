"""Calls that go directly, held to the same promises as those that take the dispatcher's way.

With the call log off, no write waits for it, so every plain call goes directly. At the log level `debug` none
does, since each request must be logged.
"""

import json
import os
import re
import signal
import sys
from contextlib import ExitStack, closing
from itertools import product

import pytest

from tests.harness import ROOT, Daemon, Line, until
from tests.listeners.test_mcp_http import ADMIN, ENVELOPE, HELLO, Client, messages
from tests.shop import Shop
from tests.web import fetch

WAYS = {"direct": {"calls": "off"}, "dispatcher": {"calls": "off", "log": {"level": "debug"}}}
RULES = {"charge": {"deny": "value == 'no'"}, "refund": {"timeout": "200ms"}}


class Socket:
    """A door. `send` starts a call, and `end` gives its value, or the kind of its failure."""

    def __init__(self, daemon, stack):
        self.line = stack.enter_context(closing(Line(daemon.socket)))

    def send(self, tool, **args):
        return self.line.send("tools.call", tool=f"shop__{tool}", args=args)

    def cancel(self, request):
        self.line.cancel(request)

    def reply(self, request):
        while request not in self.line.replies:
            self.line.read()
        return self.line.replies.pop(request)

    def end(self, request):
        reply = self.reply(request)
        return reply["error"]["data"]["kind"] if "error" in reply else reply["result"]["value"]

    def call(self, tool, **args):
        return self.end(self.send(tool, **args))


class Stdio(Socket):
    def __init__(self, daemon, stack):
        super().__init__(daemon, stack)
        self.line.ask("mcp.attach")
        self.line.ask("initialize", **HELLO)

    def send(self, tool, **args):
        return self.line.send("tools/call", name=f"shop__{tool}", arguments=args)

    def cancel(self, request):
        self.line.write({"method": "notifications/cancelled", "params": {"requestId": request}})

    def end(self, request):
        result = self.reply(request)["result"]
        if result.get("isError"):
            return result.get("_meta", {}).get("warmline/error", "tool_error")
        return result["structuredContent"]["result"]


class HttpSession(Stdio):
    def __init__(self, daemon, stack):
        self.client = Client(daemon.lines[0].ask("status")["url"], stack).begin()
        self.posts = []

    def post(self, params):
        return self.client.send("tools/call", params, id=len(self.posts))

    def send(self, tool, **args):
        self.posts.append(self.post({"name": f"shop__{tool}", "arguments": args}))
        return len(self.posts) - 1

    def cancel(self, request):
        self.client.response(self.client.send("notifications/cancelled", {"requestId": request}))

    def reply(self, request):
        return messages(self.client.response(self.posts[request]))[-1]


class HttpStateless(HttpSession):
    def post(self, params):
        return self.client.send_stateless("tools/call", params)

    def cancel(self, request):
        self.posts[request].close()


def settings(shop, **more):
    return {
        "http": {"listen": "127.0.0.1:0", "tokens": [{"token": ADMIN, "admin": True}]},
        "servers": {"shop": shop.server(tools=RULES)},
        **more,
    }


@pytest.fixture(scope="module", params=WAYS)
def way(request):
    return request.param


@pytest.fixture(scope="module")
def shop(way, tmp_path_factory):
    return Shop(tmp_path_factory.mktemp(way))


@pytest.fixture(scope="module")
def running(way, shop):
    config = settings(shop, **WAYS[way])
    config["servers"]["suite"] = {
        "command": sys.executable,
        "args": ["-S", str(ROOT / "conformance/fixtures.py")],
    }
    with closing(Daemon(shop.folder, config, fork=True)) as daemon:
        daemon.start().ask("tools.list")
        yield daemon
    assert [entry for entry in daemon.log() if "exception" in entry] == []
    assert (shop.folder / "daemon.stderr").read_text() == ""


@pytest.fixture(params=[Socket, Stdio, HttpSession, HttpStateless])
def door(request, running, shop):
    """Afterwards, nothing may still count as in flight."""
    (shop.folder / "ledger.jsonl").unlink(missing_ok=True)
    (shop.folder / "go").unlink(missing_ok=True)
    with ExitStack() as stack:
        door = request.param(running, stack)
        door.call("pid")
        yield door
        shop.open("go")
        until(lambda: gauge(running, "requests_in_flight") == 0, "no request to be in flight")
    assert running.lines[0].ask("status")["servers"]["shop"]["in_flight"] == 0


def gauge(daemon, name):
    url = daemon.lines[0].ask("status")["url"]
    metrics = fetch(url, "/metrics", headers={"Authorization": f"Bearer {ADMIN}"})[2].decode()
    return float(re.search(rf"^warmline_{name} (\S+)", metrics, re.MULTILINE)[1])


def test_only_the_dispatchers_way_has_a_task_for_each_call(door, running, shop, way):
    before = gauge(running, "tasks")
    calls = [door.send(tool, value=n, gate="go") for n, tool in enumerate(["echo", "charge"] * 10)]
    shop.received(None, 21)
    assert gauge(running, "requests_in_flight") == 20
    assert (gauge(running, "tasks") - before < 10) == (way == "direct")
    shop.open("go")
    assert [door.end(call) for call in calls] == list(range(20))
    assert len({entry["key"] for entry in shop.calls("charge")}) == 10


def test_rule_holds(door, shop):
    assert door.call("charge", value="no") == "denied"
    assert door.call("charge", value="yes") == "yes"
    assert shop.values("charge") == ["yes"]


def test_failure_is_passed_on_and_a_write_is_not_repeated(door, shop):
    assert door.call("fail") == "tool_error"
    assert door.call("charge", value=1, hang_up=True) == "outcome_unknown"
    assert door.call("charge", value=2) == 2
    assert shop.values("charge") == [1, 2]


def test_lost_reply_is_asked_for_again_where_that_is_safe(door, shop):
    pid = door.call("pid")
    calls = [door.send(tool, value=tool, gate="go") for tool in ("echo", "upsert")]
    shop.received("echo")
    shop.received("upsert")
    os.kill(pid, signal.SIGKILL)
    shop.received("upsert", 2)
    shop.open("go")
    assert [door.end(call) for call in calls] == ["echo", "upsert"]
    first, second = shop.calls("upsert")
    assert first["key"] == second["key"]


def test_write_that_times_out_is_unknown_and_left_to_finish(door, shop):
    assert door.call("refund", gate="go") == "outcome_unknown"
    assert (len(shop.calls("refund")), shop.calls("(cancelled)")) == (1, [])


def test_cancellation_reaches_the_server(door, shop):
    call = door.send("echo", gate="go")
    shop.received("echo")
    door.cancel(call)
    shop.received("(cancelled)")


def test_no_read_is_memoized_during_a_write_and_reads_are_again_after_it(door, shop):
    door.call("put", value="before")
    write = door.send("put", value="after", gate="go")
    shop.received("put", 2)
    assert [door.call("get"), door.call("get")] == ["before", "before"]
    shop.open("go")
    door.end(write)
    assert door.call("put", value="refused", fail_while=".") == "tool_error"
    assert [door.call("get"), door.call("get")] == ["after", "after"]
    assert len(shop.calls("get")) == 3


def test_large_result_arrives_whole(door):
    value = [{"n": n} for n in range(20_000)]
    assert door.call("echo", value=value) == value
    assert door.call("echo", value="é" * 3_000_000) == "é" * 3_000_000


@pytest.mark.parametrize("meta", [{}, ENVELOPE], ids=["handshake", "stateless"])
def test_progress_comes_before_the_result(running, meta):
    params = {"name": "suite__test_tool_with_progress", "_meta": meta | {"progressToken": "p"}}
    with ExitStack() as stack:
        client = Client(running.lines[0].ask("status")["url"], stack)
        post = (
            client.send_stateless("tools/call", params) if meta else client.send("tools/call", params, id=1)
        )
        *updates, reply = messages(client.response(post))
    assert [update["params"]["progress"] for update in updates] == [0, 50, 100]
    assert reply["result"].get("resultType") == ("complete" if meta else None)


@pytest.mark.parametrize("tool", ["echo", "write_echo"])
def test_reply_that_comes_twice_ends_the_call_once(serve, quirky, way, tool):
    line = serve(WAYS[way], quirky=quirky.server())
    line.ask("tools.list")
    line.socket.settimeout(10)
    assert line.value(f"quirky__{tool}", value=1, twice=True) == 1
    assert line.ask("status")["servers"]["quirky"]["in_flight"] == 0
    assert line.replies == {}


def send_together(line, calls):
    """In one write to the socket. Returns once all are answered."""
    requests = [
        {"id": f"r{n}", "method": "tools.call", "params": {"tool": tool, "args": args}}
        for n, (tool, args) in enumerate(calls)
    ]
    line.socket.sendall("".join(json.dumps(request) + "\n" for request in requests).encode())
    while len(line.replies) < len(requests):
        line.read()
    line.replies.clear()


def test_read_does_not_overtake_the_write_before_it(daemon, tmp_path):
    """The write waits for the log, and so takes the dispatcher's way."""
    shop = Shop(tmp_path)
    line = daemon(settings(shop)).start()
    line.ask("tools.list")
    send_together(line, [("shop__put", {"value": 1}), ("shop__echo", {})])
    assert [call["tool"] for call in shop.calls()] == ["put", "echo"]


def test_each_call_of_a_burst_is_logged_once_with_how_it_ended(daemon, tmp_path):
    """Past its first writes, the log lets a burst go directly."""
    shop = Shop(tmp_path)
    line = daemon(settings(shop)).start()
    line.ask("tools.list")
    failing = {n for n in range(120) if n % 3 == 0}
    for tool, numbers in product(("charge", "echo"), (range(60), range(60, 120))):
        calls = [(f"shop__{tool}", {"value": n, "fail_after_gate": n in failing}) for n in numbers]
        send_together(line, calls)
    calls = line.ask("calls.list", limit=1000)["calls"]
    assert sorted((call["tool"], call["args"]["value"], call["status"]) for call in calls) == [
        (f"shop__{tool}", n, "tool_error" if n in failing else "succeeded")
        for tool in ("charge", "echo")
        for n in range(120)
    ]
    usage = {tool["name"]: tool for tool in line.ask("tools.usage")["tools"]}
    assert usage["shop__charge"]["calls"] == usage["shop__echo"]["calls"] == 120


def test_limit_on_requests_and_a_stop_count_direct_calls(daemon, tmp_path):
    shop = Shop(tmp_path)
    running = daemon(settings(shop, calls="off", limits={"in_flight": 2}))
    line = running.start()
    line.ask("tools.list")
    calls = [line.send("tools.call", tool="shop__charge", args={"value": n, "gate": "go"}) for n in range(3)]
    assert line.failure(calls.pop()).kind == "overloaded"
    shop.received("charge", 2)
    running.process.send_signal(signal.SIGTERM)
    until(lambda: line.refused("tools.call", tool="shop__charge").kind == "unavailable", "the drain")
    shop.open("go")
    assert [line.result(call)["value"] for call in calls] == sorted(shop.values("charge")) == [0, 1]
    assert running.process.wait(30) == 0
