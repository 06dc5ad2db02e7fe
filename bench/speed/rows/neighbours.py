"""Small calls while another client gives the daemon heavy work."""

import select
import subprocess
from statistics import median
from time import perf_counter

import warmline
from bench.speed.lines import compare
from bench.speed.measure import check
from bench.speed.processes import daemon, program, running, tool_server
from bench.speed.rows.calls import echoing_blocking

_JOBS = {"text": "a 20 MB text", "records": "20 MB of JSON records", "compaction": "a compaction"}
_INTERVAL = 0.001


async def neighbours(bench):
    # The large results have a server to themselves, or they would hold up its pipe whatever the daemon did.
    async with daemon(bench.folder, {"bench": tool_server(), "large": tool_server()}) as service:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        with (
            warmline.connect(socket=service.address) as client,
            running(program("neighbour", service.address), **pipes) as neighbour,
        ):
            call = echoing_blocking(client, "bench__echo")
            figures = await bench.interleave(
                {job: _beside(call, neighbour, job) for job in ("nothing", *_JOBS)}
            )
    alone = figures["nothing"]
    return [
        compare(
            f"Small calls beside {what}, {figure}", "ms", figure, figures[job], "Alone", alone, share=True
        )
        for job, what in _JOBS.items()
        for figure in ("median", "p99")
    ]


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
