"""Warmline's gateway beside other gateways, over HTTP and over stdio, with one raw client for all.

Over HTTP each gateway is timed in the better of the two protocol eras. The client acknowledges each piece of
a response at once, which spares mcp-compressor a 40 ms wait. mcp-proxy has no event store.
"""

import asyncio
import subprocess
import sys
from contextlib import AsyncExitStack
from functools import partial
from statistics import median
from time import perf_counter

from bench.speed.lines import compare
from bench.speed.measure import best
from bench.speed.processes import (
    ROOT,
    configure,
    daemon_on,
    free_port,
    program,
    proxy,
    serving,
    tool_server,
)
from bench.speed.raw_clients import HANDSHAKE, REVISIONS, http_client, stdio_client
from bench.speed.rows.calls import echoing, latency_and_rate

_RUST = ROOT / ".tools/rust-gateway/bin/mcp-compressor"
_RUST_NAME = "mcp-compressor (Rust)"
_PAUSE = 0.1
_NODE = ROOT / ".tools/node-gateway/node_modules/.bin/mcp-proxy"


async def http(bench):
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        port = free_port()
        sides = {"ours": (await enter(daemon_on(_config(bench, port), port)), _ask_warmline)}
        if bench.peers:
            sides["rust"] = (await enter(_rust_gateway()), _ask_through_wrapper)
            sides["node"] = (await enter(_node_gateway()), _ask_by_name)
            sides["fastmcp"] = (await enter(proxy()), _ask_by_name)
        contenders = {}
        for side, (service, ask) in sides.items():
            for revision in REVISIONS:
                client = await enter(http_client(service.address, revision))
                echo = echoing(partial(ask, client), "echo")
                contenders[side, revision] = bench.calling(echo, cpu=service.cpu)
        figures = await bench.interleave(contenders)
    pair = partial(latency_and_rate, "`/mcp`", best(figures, "ours"), headline=True)
    return [
        *pair(_RUST_NAME, best(figures, "rust"), 1.2, 1.3),
        *pair("mcp-proxy (Node)", best(figures, "node"), 4, 8),
        *pair("FastMCP proxy", best(figures, "fastmcp"), 6, 20),
    ]


async def pauses(bench):
    """As an agent calls: seldom enough for the cores to sleep, and for each write to wait for the log."""
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        port = free_port()
        service = await enter(daemon_on(_config(bench, port), port))
        ours = partial(_ask_warmline, await enter(http_client(service.address, HANDSHAKE)))
        calls = {"write": echoing(ours, "echo"), "read": echoing(ours, "read")}
        if bench.peers:
            rust = await enter(http_client((await enter(_rust_gateway())).address, HANDSHAKE))
            calls["rust"] = echoing(partial(_ask_through_wrapper, rust), "echo")
        figures = await bench.interleave({name: _spaced(bench, call) for name, call in calls.items()})
    return [
        compare(
            f"`/mcp`, a {kind} every {_PAUSE * 1000:.0f} ms, median",
            "µs",
            "median",
            figures[kind],
            _RUST_NAME,
            figures.get("rust"),
        )
        for kind in ("read", "write")
    ]


def _spaced(bench, call):
    async def sample():
        times = []
        for _ in range(2 if bench.quick else 15):
            await asyncio.sleep(_PAUSE)
            started = perf_counter()
            await call()
            times.append(perf_counter() - started)
        return {"median": median(times)}

    return sample


async def stdio(bench):
    config = _config(bench)
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        service = await enter(daemon_on(config))
        ours = await enter(stdio_client([sys.executable, "-m", "warmline", "mcp", "--config", str(config)]))
        contenders = {"ours": bench.calling(echoing(ours.call, "bench__echo"), cpu=service.cpu)}
        if bench.peers:
            bare = await enter(stdio_client(program("bare_relay", *program("tool_server"))))
            contenders["bare"] = bench.calling(echoing(bare.call, "echo"))
        figures = await bench.interleave(contenders)
    against = "A relay that only copies bytes"
    return latency_and_rate(
        "`warmline mcp`", figures["ours"], against, figures.get("bare"), 0.75, 0.55, headline=True
    )


def _config(bench, port=None):
    """Each call's arguments are validated, held against a rule, and logged."""
    server = tool_server()
    server["tools"] = server["tools"] | {"echo": {"deny": "text == 'forbidden'"}}
    return configure(bench.folder, {"bench": server}, port=port, calls="all")


def _rust_gateway():
    port = free_port()
    options = ["--transport", "streamable-http", "--port", str(port), "--server-name", "bench"]
    # It draws a banner there.
    return serving([str(_RUST), *options, "--", *program("tool_server")], port, stderr=subprocess.DEVNULL)


def _node_gateway():
    port = free_port()
    options = ["--host", "127.0.0.1", "--port", str(port), "--server", "stream", "--no-eventStore"]
    return serving([str(_NODE), *options, "--", *program("tool_server")], port)


def _ask_warmline(client, tool, text):
    return client.call_with(f"bench__{tool}", {"text": text})


def _ask_by_name(client, tool, text):
    return client.call_with(tool, {"text": text})


def _ask_through_wrapper(client, tool, text):
    """The Rust gateway serves every tool of a server through one of its own."""
    return client.call_with("bench_invoke_tool", {"tool_name": tool, "tool_input": {"text": text}})
