"""A small server on the kit."""

import os
import sys
import time

from warmline_tools import Server

server = Server("kit")


@server.tool(effect="pure")
def count_words(texts: list[str]) -> int:
    """Count the words of all the texts."""
    print("counting")
    return sum(len(text.split()) for text in texts)


@server.tool(effect="read")
def about(gate: str = ".") -> dict:
    """Describe this process, once the file `gate` exists."""
    while not os.path.exists(gate):
        time.sleep(0.005)
    return {"pid": os.getpid(), "args": sys.argv[1:], "colour": os.environ.get("COLOUR")}


@server.tool()
def crash() -> None:
    """Exit in the middle of a call."""
    print("the disk is on fire", file=sys.stderr, flush=True)
    os._exit(3)
