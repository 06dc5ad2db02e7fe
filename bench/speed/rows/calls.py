"""Single calls: to a stdio server, from the memo, and to a WebSocket server.

Calls go one at a time for a quarter of a second, on the blocking client, and then 64 in flight for as long,
on the async one. The peers' clients are async, and all run on uvloop. Each call carries 200 bytes that no
other has. For a cache hit the tool never answers the same twice, so an equal answer proves the hit.
"""

from contextlib import AsyncExitStack
from functools import partial
from itertools import product
from statistics import median

import msgpack
from websockets.asyncio.client import connect as open_websocket

import warmline
from bench.speed.lines import Target, compare
from bench.speed.measure import IN_FLIGHT, best, check, payload
from bench.speed.processes import daemon, free_port, program, proxy, proxy_command, serving, tool_server

OVER_HTTP, OVER_STDIO = "SDK client over HTTP", "SDK client over stdio"


async def call(bench):
    async with AsyncExitStack() as stack:
        service, blocking, client = await _clients(stack, bench, {"bench": tool_server()})
        contenders = {
            tool: bench.calling(
                echoing(asking(client), f"bench__{tool}"),
                blocking=echoing_blocking(blocking, f"bench__{tool}"),
                cpu=service.cpu,
            )
            for tool in ("echo", "read")
        }
        if bench.peers:
            from bench.speed.peers import sdk

            sessions = await _proxy_sessions(stack, cache=False)
            sessions["direct", ""] = await stack.enter_async_context(
                sdk.session(program("tool_server"), "legacy")
            )
            contenders |= {name: bench.calling(echoing(ask, "echo")) for name, ask in sessions.items()}
        figures = await bench.interleave(contenders)
    direct = best(figures, "direct")
    lines = latency_and_rate("One call", figures["echo"], "`mcp` SDK, direct", direct, 1.8, 8, headline=True)
    lines += latency_and_rate("One call that only reads", figures["read"], "`mcp` SDK, direct", direct)
    for way in (OVER_HTTP, OVER_STDIO):
        lines += latency_and_rate(
            "One call", figures["echo"], f"FastMCP proxy, {way}", best(figures, way), 24, 80
        )
    return lines


async def memo(bench):
    async with AsyncExitStack() as stack:
        service, blocking, client = await _clients(stack, bench, {"bench": tool_server()})
        args = {"text": payload()}
        first = blocking.call("bench__stamp", args).value
        contenders = {
            "ours": bench.calling(
                await _repeating(asking(client), "bench__stamp"),
                blocking=lambda: check(blocking.call("bench__stamp", args).value, first),
                cpu=service.cpu,
            )
        }
        if bench.peers:
            for name, ask in (await _proxy_sessions(stack, cache=True)).items():
                contenders[name] = bench.calling(await _repeating(ask, "stamp"))
        figures = await bench.interleave(contenders)
    lines = []
    for way in (OVER_HTTP, OVER_STDIO):
        lines += latency_and_rate(
            "A memo hit",
            figures["ours"],
            f"FastMCP cache, {way}",
            best(figures, way),
            35,
            100,
            headline=way == OVER_STDIO,
        )
    return lines


async def call_log(bench):
    """`calls: all` against `calls: off`. A write would drop the memo, so each has a daemon."""
    works = {"memo hits": "bench__stamp", "reads": "bench__read", "writes": "bench__echo"}
    async with AsyncExitStack() as stack:
        contenders = {}
        for (work, tool), mode in product(works.items(), ("all", "off")):
            service, _, client = await _clients(stack, bench, {"bench": tool_server()}, calls=mode)
            if work == "memo hits":
                each = await _repeating(asking(client), tool)
            else:
                each = echoing(asking(client), tool)
            contenders[work, mode] = bench.calling(each, cpu=service.cpu)
        figures = await bench.interleave(contenders)
    return [
        compare(
            f"With the call log: {work}, {IN_FLIGHT} in flight",
            "calls/s",
            "rate",
            figures[work, "all"],
            "`calls: off`",
            figures[work, "off"],
            Target(0.9),
        )
        for work in works
    ]


async def websocket(bench):
    async with AsyncExitStack() as stack:
        enter, kit_port, bare_port = stack.enter_async_context, free_port(), free_port()
        await enter(serving(program("kit_echo", kit_port), kit_port))
        service, blocking, client = await _clients(
            stack, bench, {"kit": {"url": f"ws://127.0.0.1:{kit_port}"}}
        )
        contenders = {
            "ours": bench.calling(
                echoing(asking(client), "kit__echo"),
                blocking=echoing_blocking(blocking, "kit__echo"),
                cpu=service.cpu,
            )
        }
        if bench.peers:
            await enter(serving(program("bare_echo", bare_port), bare_port))
            line = await enter(open_websocket(f"ws://127.0.0.1:{bare_port}", compression=None, proxy=None))
            contenders["bare"] = _bare_echo(bench, line)
        figures = await bench.interleave(contenders)
    work, ours, bare = "One call to a WebSocket server on the kit", figures["ours"], figures.get("bare")
    against = "`websockets` and msgpack echo, direct"
    return [
        compare(f"{work}, median", "µs", "median", ours, against, bare, Target(2.2, share=True)),
        compare(f"{work}, {IN_FLIGHT} in flight", "calls/s", "rate", ours),
    ]


def asking(client):
    """`ask(tool, text)` on Warmline's async client: the shape that every peer's client is given."""

    async def ask(tool, text):
        return (await client.call(tool, {"text": text})).value

    return ask


def echoing(ask, tool):
    async def echo():
        text = payload()
        check(await ask(tool, text), text)

    return echo


def echoing_blocking(client, tool):
    def echo():
        text = payload()
        check(client.call(tool, {"text": text}).value, text)

    return echo


async def _repeating(ask, tool):
    text = payload()
    first = await ask(tool, text)
    check(first[8:], text[8:])

    async def repeat():
        check(await ask(tool, text), first)

    return repeat


def _bare_echo(bench, line):
    async def ask(tool, text):
        await line.send(msgpack.packb({"tool": tool, "text": text}))
        return msgpack.unpackb(await line.recv())["text"]

    async def sample():
        return {"median": median(await bench.awaited_in_turn(echoing(ask, "echo")))}

    return sample


async def _clients(stack, bench, servers, **settings):
    service = await stack.enter_async_context(daemon(bench.folder, servers, **settings))
    blocking = stack.enter_context(warmline.connect(socket=service.address))
    return service, blocking, await stack.enter_async_context(warmline.aconnect(socket=service.address))


async def _proxy_sessions(stack, *, cache):
    """An SDK session with FastMCP's proxy for each transport and protocol era."""
    from bench.speed.peers import sdk

    service = await stack.enter_async_context(proxy(cache=cache))
    ways = {OVER_HTTP: service.address, OVER_STDIO: proxy_command("stdio", cache=cache)}
    return {
        (way, mode): await stack.enter_async_context(sdk.session(server, mode))
        for way, server in ways.items()
        for mode in sdk.MODES
    }


def latency_and_rate(work, ours, against, theirs, lower=None, more=None, *, headline=False):
    """Two lines, whose targets are to be `lower` and `more` times as good."""
    line = partial(compare, ours=ours, against=against, theirs=theirs, headline=headline)
    return [
        line(f"{work}, median", "µs", "median", target=lower and Target(lower)),
        line(f"{work}, {IN_FLIGHT} in flight", "calls/s", "rate", target=more and Target(more)),
    ]
