"""Every door, with every carrier, with every way that a send can end. The tool counts its own effects."""

import os
import random
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from tests.chaos.agents import NO_TRACING
from tests.harness import SERVERS, Daemon, until
from tests.promises.doors import DOORS, TOKEN, gateway, run_tools
from tests.servers.launch import listening

pytestmark = pytest.mark.slow

SEED = int(os.environ.get("SEED", 1))
LISTENING = {
    "text": ("mcp", "ws"),
    "binary": ("mcp.msgpack", "ws"),
    "session": ("session", "http"),
    "stateless": ("stateless", "http"),
    "sse": ("sse", "http"),
}
# Each ending, with what the caller must be told, and how often the write must have taken effect.
KIT = {
    "success": ("succeeded", 1),
    "large success": ("succeeded", 1),
    "tool error": ("tool_error", 1),
    "large failure": ("tool_error", 1),
    "bad arguments": ("invalid_args", 0),
    "says unknown": ("outcome_unknown", 1),
    "hang up": ("outcome_unknown", 1),
    "silence": ("outcome_unknown", 1),
    "late": ("outcome_unknown", 1),
}
STREAM = KIT | {
    "no result": ("succeeded", 1),
    "odd content": ("succeeded", 1),
    "large unknown": ("outcome_unknown", 1),
    "protocol error": ("tool_error", 1),
    "input": ("input_required", 1),
    "proxy gave up": ("outcome_unknown", 1),
}
HTTP = STREAM | {
    "busy": ("succeeded", 1),
    "forbidden": ("unavailable", 0),
    **{f"acts, then {status}": ("outcome_unknown", 1) for status in (400, 404, 424, 500)},
}
SESSION = HTTP | {"expired": ("succeeded", 1), "acts and expires": ("outcome_unknown", 1)}
ENDINGS = {
    "kit": KIT,
    "stdio": STREAM,
    "text": STREAM,
    "binary": STREAM,
    "stateless": HTTP,
    "session": SESSION,
    "sse": SESSION,
    "openapi": KIT | {"busy": ("succeeded", 1), "unauthorized": ("unavailable", 0)},
}


@pytest.fixture
def running(tmp_path, monkeypatch):
    for name, value in NO_TRACING.items():
        monkeypatch.setenv(name, value)
    script = str(SERVERS / "endings.py")
    servers = {
        "kit": {"python": str(SERVERS / "kit_endings.py")},
        "stdio": {"command": sys.executable, "args": ["-S", script, "stdio"]},
    }
    with ExitStack() as stack:
        for name, (carrier, scheme) in LISTENING.items():
            port = stack.enter_context(listening([sys.executable, script, carrier], tmp_path))
            servers[name] = {"url": f"{scheme}://127.0.0.1:{port}/"}
        servers["sse"]["transport"] = "sse"
        port = stack.enter_context(listening([sys.executable, script, "openapi"], tmp_path))
        servers["openapi"] = {"openapi": f"http://127.0.0.1:{port}/"}
        for server in servers.values():
            server["tools"] = {"pay_in_haste": {"timeout": "200ms"}, "pay_in_less_haste": {"timeout": "5s"}}
        http = {"listen": "127.0.0.1:0", "tokens": [{"token": TOKEN}]}
        config = {"servers": servers, "http": http, "limits": {"message": "64KB"}}
        daemon = stack.enter_context(closing(Daemon(tmp_path, config, fork=True)))
        daemon.url = daemon.start().ask("status")["url"]
        yield daemon
    assert [line for line in daemon.log() if "exception" in line] == []


def tools_for(ending):
    """A `timeout` says that recording the write took all its time. The next tool is then tried.

    The count of all effects shows that such a write was really not sent.
    """
    if ending in ("silence", "late"):
        return ["pay_in_haste", "pay_in_less_haste"]
    return ["pay"]


def cross(daemon, carrier):
    """What each door told its caller at first and on a retry, by the name of each write."""
    line, heard = daemon.connect(), {}
    routes = [(door, ending) for door in DOORS for ending in ENDINGS[carrier]]
    random.Random(f"{SEED} {carrier}").shuffle(routes)
    for door, ending in routes:
        for tool in tools_for(ending):
            name = f"{carrier} {tool} by {door.__name__}: {ending}"
            if tool != "pay":
                line.call(f"{carrier}__ready")  # Or its short timeout could go by while the server restarts.
            args = {"id": 17 if ending == "bad arguments" else name, "ending": ending}
            if carrier == "openapi":
                args = {"body": args}
            ask = door(daemon, line, f"{carrier}__{tool}", args, name)
            first = ask()
            if first != "timeout":
                break
        heard[name] = first, ask()
        if ending == "late":
            (daemon.folder / name).touch()
            if door not in (gateway, run_tools):  # Those have given their only answer.
                until(lambda ask=ask: ask() == "succeeded", f"the late reply of {name} to count")
    return heard


@pytest.mark.timeout(300)
def test_no_route_repeats_a_write_or_misreports_one(running):
    with ThreadPoolExecutor(len(ENDINGS)) as threads:
        crossed = list(threads.map(lambda carrier: cross(running, carrier), ENDINGS))
    effects = Counter((running.folder / "effects").read_text().splitlines())
    wrong = {}
    for carrier, heard in zip(ENDINGS, crossed, strict=True):
        for name, kinds in heard.items():
            kind, count = ENDINGS[carrier][name.partition(": ")[2]]
            if (kinds, effects[name]) != ((kind, kind), count):
                wrong[name] = kinds, effects[name]
    assert wrong == {}
    assert len(effects) == len(DOORS) * sum(count for each in ENDINGS.values() for _, count in each.values())
