"""Small calls while another client gives the daemon heavy work.

A small call is due every millisecond. Those that fall due during a slow one count with the time that they
would have waited, so a stall shows in full.
"""

import select
import subprocess
import sys
from statistics import median
from time import perf_counter

import warmline
from bench.speed.lines import compare
from bench.speed.measure import check
from bench.speed.processes import configure, program, running, serving, tool_server
from bench.speed.rows.calls import echoing_blocking
from warmline.base.locate import locate

_JOBS = {"text": "a 20 MB text", "records": "20 MB of JSON records", "compaction": "a compaction"}
_LOADS = {
    "doubling_path": "a path that doubles 40 times",
    "repeated_text": "a `$text` of 1 GB",
    "slow_pattern": "a slow pattern on 40 KB",
    "slow_selects": "18 slow selects",
    "pages": "pages of 300,000 rows",
    "full_memo": "an overflowing memo",
    "shared_arguments": "300 writes of 100 KB",
    "hidden_state": "assemblies over 5,000 keys",
    "outgrown_windows": "32 assemblies over their budgets",
    "erasure": "erasure in a 40 MB store",
    "many_runs": "listings of 40,000 runs",
    "many_connections": "1,100 new connections",
    "abandoned_greps": "8 abandoned greps",
    "endless_query": "an endless SQL query",
    "big_watch": "a watch on 40,000 folders",
}
"""By their functions in `programs/loads.py`."""
_INTERVAL = 0.001


async def neighbours(bench):
    # The large results have a server to themselves, or they would hold up its pipe whatever the daemon did.
    config = configure(bench.folder, _servers(), memo={"max_size": "32MB"})
    (config.parent / "files").mkdir()
    loads = list(_LOADS)[:1] if bench.quick else _LOADS
    async with serving(
        [sys.executable, "-m", "warmline.daemon", str(config)], locate(config).socket
    ) as service:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        with (
            warmline.connect(socket=service.address) as client,
            running(program("neighbour", service.address, config.parent), **pipes) as neighbour,
        ):
            call = echoing_blocking(client, "bench__echo")
            figures = await bench.interleave(
                {job: _beside(call, neighbour, job) for job in ("nothing", *_JOBS)}
            )
            # Each load leaves the store larger, so these come after the others.
            figures |= await bench.interleave({job: _beside(call, neighbour, job) for job in loads})
    alone = figures["nothing"]
    shown = [(job, figure) for job in _JOBS for figure in ("median", "p99")]
    shown += [(job, "p99") for job in loads]
    names = _JOBS | _LOADS
    return [
        compare(
            f"Small calls beside {names[job]}, {figure}",
            "ms",
            figure,
            figures[job],
            "Alone",
            alone,
            share=True,
        )
        for job, figure in shown
    ]


def _servers():
    command, *args = program("load_server")
    rules = {name: {"effect": "read"} for name in ("large_*", "text", "rows")}
    rules["memoized_rows"] = {"effect": "read", "ttl": "1s"}
    return {
        "bench": tool_server(),
        "large": {"command": command, "args": args, "tools": rules},
        "files": {"python": "warmline_tools.files", "args": ["files"]},
        "sql": {"python": "warmline_tools.sql", "args": ["app.db"]},
    }


def _beside(call, neighbour, job):
    async def sample():
        neighbour.stdin.write(f"{job}\n".encode())
        check(neighbour.stdout.readline(), b"ready\n")
        neighbour.stdin.write(b"go\n")
        times = sorted(_paced(call, until=neighbour.stdout))
        check(neighbour.stdout.readline(), b"done\n")
        return {"median": median(times), "p99": times[int(len(times) * 0.99)]}

    return sample


def _paced(call, until):
    """Yield the latency of a call due at each interval, until the pipe can be read.

    The calls that fell due during a slow one count too, each with the time that it would have waited.
    Otherwise a stall would be one slow call among hundreds, however long it was.
    """
    while True:
        started = perf_counter()
        call()
        seconds = perf_counter() - started
        yield from (seconds - late * _INTERVAL for late in range(max(1, int(seconds / _INTERVAL))))
        if select.select([until], [], [], max(0, _INTERVAL - seconds))[0]:
            return
