"""What it costs to begin: the time to a first answer, idle memory, and imports.

The time is from launch, with an empty state folder, to the answer of one tool call. Memory is resident memory
shortly after, without the tool server. Imports are timed inside a new process. `import warmline` is lazy, so
another line counts all that a first request needs.
"""

import asyncio
import subprocess
import sys
from time import perf_counter

import warmline
from bench.speed.lines import Target, compare
from bench.speed.processes import daemon, free_port, proxy, tool_server
from bench.speed.raw_clients import HANDSHAKE, http_client
from bench.speed.rows.calls import echoing, echoing_blocking

_SETTLE = 0.3
"""Seconds from the first answer to the reading of memory."""


async def start(bench):
    servers = {"bench": tool_server()}
    async with daemon(bench.folder, servers) as service:
        contenders = {
            "socket": _starting(lambda: daemon(bench.folder, servers), _ask_socket, "bench__echo"),
            "http": _starting(
                lambda: daemon(bench.folder, servers, port=free_port()), _ask_http, "bench__echo"
            ),
            "import": _importing("import warmline"),
            "connect": _importing(f"import warmline; warmline.connect(socket={service.address!r}).status()"),
        }
        if bench.peers:
            contenders |= {"proxy": _starting(proxy, _ask_http, "echo"), "mcp": _importing("import mcp")}
        figures = await bench.interleave(contenders)
    lines, other = [], figures.get("proxy")
    for work, unit, figure, bound in (
        ("Start to first answer", "ms", "time", 0.25),
        ("Idle memory", "MB", "memory", 0.6),
    ):
        target = Target(bound, share=True)
        lines.append(compare(work, unit, figure, figures["socket"], "FastMCP proxy", other, target))
        lines.append(
            compare(
                f"{work}, with HTTP on",
                unit,
                figure,
                figures["http"],
                "FastMCP proxy",
                other,
                target,
                headline=True,
            )
        )
    tenth = Target(0.1, share=True)
    for name, work in (
        ("import", "`import warmline`"),
        ("connect", "The import, `connect()` and one request"),
    ):
        lines.append(compare(work, "ms", "time", figures[name], "`import mcp`", figures.get("mcp"), tenth))
    return lines


def _starting(launch, ask, tool):
    async def sample():
        async with launch() as service:
            await ask(service, tool)
            seconds = perf_counter() - service.started
            await asyncio.sleep(_SETTLE)
            return {"time": seconds, "memory": service.memory()}

    return sample


async def _ask_socket(service, tool):
    with warmline.connect(socket=service.address) as client:
        echoing_blocking(client, tool)()


async def _ask_http(service, tool):
    async with http_client(service.address, HANDSHAKE) as client:
        await echoing(client.call, tool)()


def _importing(code):
    """Timed inside a new process, so the interpreter's own start is left out on both sides."""
    script = f"from time import perf_counter as now; started = now(); {code}; print(now() - started)"

    async def sample():
        return {"time": float(subprocess.check_output([sys.executable, "-c", script]))}

    return sample
