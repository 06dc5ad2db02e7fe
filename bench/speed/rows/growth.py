"""What ten times the servers, tools and clients cost. Each is varied alone, from one small set-up.

Calls go round all the tools. Each client is a connection with one call in flight, and all are in one process.
"""

from contextlib import AsyncExitStack
from itertools import cycle
from statistics import median
from time import perf_counter

import warmline
from bench.speed.lines import compare
from bench.speed.measure import check, payload
from bench.speed.processes import daemon, tool_server

_SERVERS, _TOOLS, _CLIENTS = 2, 200, 20
_FIGURES = {
    "median": ("µs", "one call"),
    "rate": ("calls/s", "all clients calling"),
    "memory": ("MB", "memory"),
    "list": ("ms", "listing the tools"),
}


async def growth(bench):
    setups = {
        "small": (_SERVERS, _TOOLS, _CLIENTS),
        f"{_SERVERS * 10} servers": (_SERVERS * 10, _TOOLS, _CLIENTS),
        f"{_TOOLS * 10:,} tools": (_SERVERS, _TOOLS * 10, _CLIENTS),
        f"{_CLIENTS * 10} clients": (_SERVERS, _TOOLS, _CLIENTS * 10),
    }
    async with AsyncExitStack() as stack:
        figures = await bench.interleave(
            {name: await _loaded(stack, bench, *size) for name, size in setups.items()}
        )
    small, against = figures.pop("small"), f"{_SERVERS} servers, {_TOOLS} tools, {_CLIENTS} clients"
    return [
        compare(f"With {name}, {what}", unit, figure, found, against, small, share=True)
        for name, found in figures.items()
        for figure, (unit, what) in _FIGURES.items()
    ]


async def _loaded(stack, bench, servers, tools, clients):
    """A contender whose calls go round all the tools, and so round all the servers."""
    config = {f"s{n}": tool_server(tools // servers) for n in range(servers)}
    service = await stack.enter_async_context(daemon(bench.folder, config))
    blocking = stack.enter_context(warmline.connect(socket=service.address))
    others = [
        await stack.enter_async_context(warmline.aconnect(socket=service.address)) for _ in range(clients)
    ]
    names = [f"{server}__spare_{n}" for n in range(tools // servers) for server in config]
    turns = cycle(names)

    def call():
        text = payload()
        check(blocking.call(next(turns), {"text": text}).value, text)

    def calling(client):
        async def call():
            text = payload()
            check((await client.call(next(turns), {"text": text})).value, text)

        return call

    async def sample():
        started = perf_counter()
        listed, listing = blocking.tools(), perf_counter() - started
        check(set(names) - {tool.name for tool in listed}, set())
        times, spent = bench.in_turn(call), service.cpu()
        calls, seconds = await bench.together(map(calling, others))
        load = {"rate": calls / seconds, "rate cpu": (service.cpu() - spent) / calls}
        return load | {"median": median(times), "memory": service.memory(), "list": listing}

    # A tool's first call compiles its validator, and that is not what is measured here.
    for _ in names:
        call()
    return sample
