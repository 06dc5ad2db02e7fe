"""The table, for a terminal and for the docs."""

import os
import platform
import re
import sqlite3
import subprocess
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import psutil

from bench.speed.chart import chart
from bench.speed.lines import rounded

BEGIN, END = "<!-- begin: written by make bench -->", "<!-- end -->"
_PACKAGES = ("warmline", "mcp", "fastmcp", "langgraph", "langgraph-checkpoint-sqlite", "dbos", "websockets")


def table(lines):
    """For the terminal: every line, with its target."""
    rows = []
    for line in lines:
        row = [line.work, line.show(line.ours)]
        if line.theirs is not None:
            row += [line.against, line.show(line.theirs), line.show_ratio()]
            if line.target:
                row += [line.show_target(), "yes" if line.reached else "**no**"]
        rows.append(row)
    return _markdown(["Work", "Warmline", "Against", "Its figure", "Ratio", "Target", "Reached"], rows)


def own_table(lines):
    """Each of Warmline's figures once, with the daemon's CPU time for one call or one whole plan."""
    rows = {}
    for line in lines:
        cpu = "" if line.cpu is None else f"{rounded(line.cpu * 1e6)} µs"
        other = [] if line.theirs is None else [f"{line.against}: {line.show(line.theirs)}"]
        rows.setdefault(line.work, [line.work, line.show(line.ours), cpu, *other])
    return _markdown(["Work", "Warmline", "Daemon CPU", "Against"], rows.values())


def write(lines, page):
    """Replace the marked block of the page, and the chart beside it."""
    before, begun, rest = page.read_text().partition(BEGIN)
    _, ended, after = rest.partition(END)
    if not (begun and ended):
        raise SystemExit(f"{page} has lost its markers. Put back {BEGIN} and {END}.")
    picture = page.with_suffix(".svg")
    headlines = [line for line in lines if line.headline]
    picture.write_text(chart(headlines))
    parts = [
        before + BEGIN,
        f"![How many times better Warmline does than each peer]({picture.name})",
        _manual_table(headlines),
        "<details><summary>The run's other figures</summary>",
        _manual_table([line for line in lines if not line.headline]),
        "</details>",
        hardware(),
        END + after,
    ]
    page.write_text("\n\n".join(parts))


def _manual_table(lines):
    rows = []
    for line in lines:
        row = [line.work, line.show(line.ours)]
        if line.theirs is not None:
            row += [line.against, line.show(line.theirs), line.show_ratio()]
        rows.append(row)
    return _markdown(["Work", "Warmline", "Against", "Its figure", "Ratio"], rows)


def hardware():
    memory = psutil.virtual_memory().total / 2**30
    packages = ", ".join(f"{name} {version(name)}" for name in _PACKAGES)
    node = subprocess.check_output(["node", "--version"], text=True).strip()
    return (
        f"Hardware: {_processor()}, {os.cpu_count()} cores, {memory:.0f} GB, {platform.system()} "
        f"{platform.machine()}.\nSoftware: Python {platform.python_version()}, "
        f"SQLite {sqlite3.sqlite_version}, Node {node.removeprefix('v')}, {packages}."
    )


def _processor():
    with suppress(OSError):
        if named := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return named[1]
    return platform.processor() or "an unnamed processor"


def _markdown(header, rows):
    rows = [header, *(row + [""] * (len(header) - len(row)) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)
