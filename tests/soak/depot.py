"""A server whose cells are files of lines, so that what really happened can be read past the daemon."""

import os
import time
from pathlib import Path

from warmline_tools import Server

server = Server("depot")


def lines(cell, folder=Path()):
    path = folder / f"cell-{cell}"
    return path.read_text().split("\n")[:-1] if path.exists() else []


@server.tool(effect="pure")
def rows(seed: int) -> list[dict]:
    """Records that depend on the seed alone."""
    return table(seed)


def table(seed):
    return [{"id": n, "seed": seed, "note": f"row {n} of table {seed}"} for n in range(40)]


@server.tool(effect="read", ttl="1h")
def count(cell: int) -> int:
    """How many lines a cell has."""
    found = len(lines(cell))
    time.sleep(0.005)  # So that a write can overlap the read.
    return found


@server.tool(effect="write")
def put(cell: int, line: str) -> str:
    """Add a line to a cell."""
    time.sleep(0.01)  # So that a kill can fall on either side of the effect.
    descriptor = os.open(f"cell-{cell}", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(descriptor, f"{line}\n".encode())
    os.close(descriptor)
    time.sleep(0.01)
    return line


@server.tool(effect="read")
def refuse() -> None:
    """Always fails."""
    raise ValueError("refused")
