"""Run Warmline and its peers side by side, and print each ratio beside its target."""

import argparse
import os
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import uvloop

from bench.speed import report
from bench.speed.measure import Bench
from bench.speed.processes import ROOT
from bench.speed.rows import assembly, calls, code, gateways, growth, neighbours, plans, start, task

ROWS = {
    row.__name__: row
    for row in (
        gateways.http,
        gateways.pauses,
        gateways.stdio,
        calls.call,
        calls.memo,
        calls.call_log,
        calls.websocket,
        plans.plans,
        code.code,
        assembly.assembly,
        task.task,
        start.start,
        neighbours.neighbours,
        growth.growth,
    )
}
QUIET_PEERS = {
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "FASTMCP_TELEMETRY_MODE": "off",
    "FASTMCP_LOG_LEVEL": "ERROR",
    "NO_PROXY": "127.0.0.1",
}


def parse():
    parser = argparse.ArgumentParser(prog="python -m bench.speed", description=__doc__)
    rows = f"one of {', '.join(ROWS)}; may be repeated"
    parser.add_argument("--only", action="append", choices=ROWS, metavar="ROW", help=rows)
    parser.add_argument("--quick", action="store_true", help="one round of tiny samples, to see that it runs")
    parser.add_argument("--no-peers", action="store_true", help="only Warmline, with the daemon's CPU time")
    parser.add_argument("--write", action="store_true", help="rewrite docs/performance.md and its chart")
    options = parser.parse_args()
    if options.write and (options.only or options.quick or options.no_peers):
        parser.error("--write records a whole run, so it goes with no other option")
    if not options.no_peers and not find_spec("fastmcp"):
        parser.error("the peers are not installed here: run `make bench`, or pass --no-peers")
    return options


def main():
    options = parse()
    os.environ.update(QUIET_PEERS)
    # With it, every process that starts would compile its modules again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    # The system's temporary folder may be in memory, where a commit costs nothing.
    scratch = ROOT / ".tools"
    scratch.mkdir(exist_ok=True)
    lines = []
    for name in dict.fromkeys(options.only or ROWS):
        started = time.perf_counter()
        with tempfile.TemporaryDirectory(prefix="bench-", dir=scratch) as folder:
            lines += uvloop.run(ROWS[name](Bench(Path(folder), not options.no_peers, options.quick)))
        print(f"{name}: {time.perf_counter() - started:.0f} s", file=sys.stderr)
    print(report.own_table(lines) if options.no_peers else report.table(lines))
    if options.write:
        report.write(lines, ROOT / "docs" / "performance.md")


if __name__ == "__main__":
    main()
