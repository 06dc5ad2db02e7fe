"""A server whose state is its process's own."""

import itertools
import os

from warmline_tools import Server

server = Server("counter")
counts = itertools.count(1)


@server.tool()
def count() -> int:
    return next(counts)


@server.tool(effect="pure")
def pid() -> int:
    return os.getpid()
