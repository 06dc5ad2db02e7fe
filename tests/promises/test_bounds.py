"""Past each of the manual's other bounds, a daemon under a cap does as the manual says, and serves on."""

import json
import re
import resource
import subprocess
import sys
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import psutil
import pytest

from tests.harness import ROOT, SERVERS, Failure, Line, alive, until
from tests.promises.caps import ENDLESS, MB, cap, workers
from tests.redis_servers import RedisServer
from tests.web import fetch

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux can limit another process")

HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
# Python imports this as it starts. It lowers the bounds that are too costly to reach, and have no setting.
LOWERING = """
import functools, sys
if "warmline.daemon" in sys.orig_argv:
    from warmline.listeners.gateway import sessions
    from warmline.store.redis import writer
    from warmline.store.sqlite import store
    sessions.McpSessions = functools.partial(sessions.McpSessions, 3)
    store.MAX_VALUE_BYTES = writer.MAX_COMMIT_BYTES = 2**20
"""
TESTED = set()


def shows(row):
    TESTED.add(row)
    return lambda test: test


def start(running):
    line = running.start()
    cap(running.process.pid)
    return line


@pytest.fixture
def capped(daemon, shop, tmp_path):
    """`capped(**settings)` gives a daemon that has started, and a connection to it."""

    def make(lowered=False, **settings):
        env = None
        if lowered:
            (tmp_path / "sitecustomize.py").write_text(LOWERING)
            env = {"PYTHONPATH": str(tmp_path)}
        running = daemon({"servers": {"shop": shop.server()}, "drain": 0} | settings, env=env)
        return running, start(running)

    return make


def test_every_bound_has_a_test():
    section = (ROOT / "docs/limits.md").read_text().partition("## Other bounds")[2].partition("\n## ")[0]
    _, *rows = re.findall(r"^\| (.+?) \|", section, re.MULTILINE)
    assert set(rows) == TESTED


@shows("Connections")
def test_connections_take_most_of_the_descriptors(capped):
    running, line = capped()
    resource.prlimit(running.process.pid, resource.RLIMIT_NOFILE, (128, 128))
    with pytest.raises(Failure, match="overloaded"):
        for _ in range(128):
            running.connect()
    assert len(running.lines) > 64
    assert line.ask("status")


@shows("Busy MCP sessions; resources that one watches")
def test_mcp_session_is_refused_while_all_are_busy(capped):
    _, line = capped(lowered=True, http={"listen": "127.0.0.1:0", "auth": "none"})
    url = line.ask("status")["url"]
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}

    def begin():
        return fetch(
            url, "/mcp", {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": HELLO}, headers
        )

    with ExitStack() as streams:
        for _ in range(3):
            stream = streams.enter_context(closing(HTTPConnection(urlsplit(url).netloc, timeout=30)))
            stream.request("GET", "/mcp", headers=headers | {"Mcp-Session-Id": begin()[1]["Mcp-Session-Id"]})
            assert streams.enter_context(stream.getresponse()).status == 200
        assert json.loads(begin()[2])["error"]["data"]["kind"] == "overloaded"
    until(lambda: begin()[0] == 200, "room for a session")


@shows("Busy MCP sessions; resources that one watches")
def test_client_watches_a_thousand_resources(capped):
    notes = {"command": sys.executable, "args": ["-S", str(SERVERS / "notes.py")]}
    running, _ = capped(servers={"notes": notes})
    with closing(Line(running.socket)) as client:
        client.ask("mcp.attach")
        client.ask("initialize", **HELLO)
        for number in range(990):
            client.ask("resources/subscribe", uri=f"notes://{number}")
        together = [client.send("resources/subscribe", uri=f"notes://late-{number}") for number in range(30)]
        while len(client.replies) < len(together):
            client.read()
        assert sum("result" in reply for reply in client.replies.values()) == 10
        assert client.refused("resources/subscribe", uri="notes://more").kind == "overloaded"
        client.ask("resources/unsubscribe", uri="notes://0")
        client.ask("resources/subscribe", uri="notes://more")


@pytest.mark.slow
@shows("Slow paths and schema checks at once")
def test_slow_paths_wait_in_their_namespace_and_are_refused_when_all_workers_are_busy(capped):
    running, _ = capped(limits={"work": "1h"})
    lines = [running.connect(namespace=f"n{number}") for number in range(17)]
    handles = {line: line.call("shop__echo", {"value": [1]}, select="[0]")["handle"] for line in lines}
    late = lines.pop()
    requests = [
        (line, line.send("results.get", handle=handles[line], path=ENDLESS))
        for line in lines
        for _ in range(3)
    ]

    def stopped_workers():
        """Stopped, so that they do not take the machine."""
        found = workers(running)
        for pid in found:
            psutil.Process(pid).suspend()
        return len(found) >= 32 and found

    busy = until(stopped_workers, "every worker")
    try:
        assert late.refused("results.get", handle=handles[late], path=ENDLESS).kind == "overloaded"
        assert len(workers(running)) == 32
    finally:
        for line, request in reversed(requests):
            line.cancel(request)
    assert {line.failure(request).kind for line, request in requests} == {"cancelled"}
    until(lambda: not any(map(alive, busy)), "the workers to end")


@shows("Code running at once")
def test_code_past_the_sixteenth_waits_its_turn(capped, shop):
    running, line = capped()
    code = "await shop__upsert(value=inputs['n'], gate='go')"
    runs = [line.run_code(code, inputs={"n": n}, wait=False)["run"] for n in range(18)]
    shop.received("upsert", 18)
    children = psutil.Process(running.process.pid).children()
    assert 0 < sum(alive(child.pid) and child.name() == "monty" for child in children) <= 16
    shop.open("go")
    assert [line.ask("runs.get", run=run, wait=True)["output"] for run in runs] == list(range(18))


@shows("Code's sleeps; its recursion")
def test_code_fails_if_it_sleeps_too_long_or_goes_too_deep(capped):
    _, line = capped()
    recursing = "def down(n):\n    return n and down(n - 1)\ndown({})".format
    for code, cause in {"await asyncio.sleep(3601)": "3,600", recursing(1001): "recursion"}.items():
        report = line.run_code(code)
        assert report["status"] == "failed"
        assert cause in report["error"]["message"]
    assert line.run_code(recursing(990))["output"] == 0


@shows("The memo")
def test_memo_drops_the_least_recently_used(capped):
    _, line = capped(memo={"max_size": "1MB"})

    def is_cached(number):
        return line.call("shop__big", {"size": 100_000 + number})["cached"]

    is_cached(0)
    for number in range(1, 30):
        is_cached(number)
        assert is_cached(0)
    assert line.ask("status")["memo"]["size"] <= MB
    assert [is_cached(29), is_cached(1)] == [True, False]


@shows("The [call log](calls.md)")
@pytest.mark.parametrize(("tool", "least"), [("shop__echo", 8), ("shop__charge", 4)], ids=["reads", "writes"])
def test_call_log_drops_the_oldest_past_half_its_size(capped, tool, least):
    """A write that takes a while is stored twice: as it begins, and as it ends."""
    _, line = capped(limits={"calls": "128KB"})
    for number in range(60):
        line.call(tool, {"value": number, "padding": "x" * 4000})
    kept = [call["args"]["value"] for call in line.ask("calls.list")["calls"]]
    assert least <= len(kept) <= 16
    assert sorted(kept) == list(range(60 - len(kept), 60))


@shows("Recoveries of a run")
def test_run_needs_attention_after_its_last_recovery(capped, shop):
    running, line = capped(limits={"recoveries": 1})
    line.run({"steps": {"a": {"tool": "shop__upsert", "args": {"gate": "never"}}}}, run="r", wait=False)
    for tries in (1, 2):
        shop.received("upsert", tries)
        running.kill()
        line = start(running)
    assert line.ask("runs.get", run="r", wait=True)["status"] == "needs_attention"


@pytest.fixture(params=["sqlite", "redis"])
def store(request, tmp_path):
    if request.param == "sqlite":
        yield {}
        return
    with RedisServer(tmp_path) as server:
        yield {"store": server.url}


@shows("A stored value")
def test_value_that_the_store_cannot_hold_is_refused(capped, store, shop):
    _, line = capped(lowered=True, **store)
    text = "x" * 2 * MB
    requests = {
        "state.set": {"key": "k", "value": text},
        "sessions.append": {"session": "s", "messages": [{"role": "user", "content": text}]},
        "runs.start": {"plan": {"steps": {"a": {"tool": "shop__charge", "args": {"value": text}}}}},
    }
    for method, params in requests.items():
        assert line.refused(method, **params).kind == "too_large"
    assert shop.calls() == []
    assert line.ask("state.set", key="k", value=1) == {"version": 1}


@shows("A stored value")
def test_result_that_the_store_cannot_hold_stalls_neither_its_run_nor_its_key(capped, store, shop):
    _, line = capped(lowered=True, servers={"shop": shop.server(tools={"big": {"effect": "write"}})}, **store)
    args = {"size": 2 * MB}
    assert len(line.call("shop__big", args, key="once")["value"]) == 2 * MB
    again = line.call("shop__big", args, key="once")
    assert (again["value"], again["warning"]["kind"]) == (None, "too_large")
    plan = {"steps": {"a": {"tool": "shop__big", "args": args}}, "output": {"$from": "a"}}
    report = line.run(plan)
    assert (report["status"], len(report["output"])) == ("succeeded", 2 * MB)
    stored = line.ask("runs.get", run=report["run"])
    assert (stored["status"], stored["steps"]["a"]["warning"]["kind"]) == ("succeeded", "too_large")
    assert len(shop.calls("big")) == 2


def write_long(path, opening, size):
    """The rest is a hole, which takes no room on the disk."""
    with path.open("w") as file:
        file.write(opening)
        file.truncate(size)


@shows("A config file; a plan file")
@pytest.mark.parametrize("size", [MB + 1, 1024 * MB])
def test_long_config_is_not_read_and_the_old_one_holds(capped, size):
    running, line = capped()
    write_long(running.config, "servers: {}\n", size)
    assert "1,048,576 bytes" in line.refused("reload").message
    assert line.value("shop__echo", value=1) == 1


@shows("A config file; a plan file")
@pytest.mark.parametrize(
    ("opening", "size", "limit"),
    [("steps:", 16 * MB + 1, "16MB"), ('{"steps":', 1024 * MB, "67,108,864 bytes")],
    ids=["yaml", "json"],
)
def test_long_plan_is_not_read(tmp_path, opening, size, limit):
    write_long(tmp_path / "plan", opening, size)
    command = [sys.executable, "-m", "warmline", "run", "plan"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        cap(process.pid)
        assert limit in process.stderr.read()
    assert process.returncode != 0
