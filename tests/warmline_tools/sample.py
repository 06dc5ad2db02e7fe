"""The server that the kit's tests call."""

from __future__ import annotations

import asyncio
import enum
import sys
import threading
import time
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict

from msgspec import Meta

from warmline_tools import Content, Context, Image, Server, ToolError

server = Server("sample")
everyone = threading.Barrier(64)
loop = []
loop.append(loop)
UNSENDABLE = {
    "nan": [float("nan")],
    "key": {1: "one"},
    "surrogate": "\ud800",
    "nested surrogate": {"a": ["\ud800"]},
    "bytes": b"x",
    "object": object(),
    "cycle": loop,
}


class Color(enum.Enum):
    RED = "red"


@dataclass
class Point:
    x: int
    color: Color = Color.RED


class Span(TypedDict):
    start: date


@server.tool(effect="pure")
def add(a: int, b: int = 1) -> int:
    """Add two numbers.

    Args:
        a: The first,
            on two lines.
        b (int): The second.
    """
    return a + b


@server.tool(effect="read")
async def echo(value):
    return value


@server.tool
def either(value: Any) -> dict[str, int] | str | None:
    return value


@server.tool
def typed(
    point: Point, span: Span, path: Path, size: Annotated[int, Meta(ge=1)] = 1, mode: Literal["a", "b"] = "a"
) -> Point:
    assert isinstance(span["start"], date) and isinstance(path, Path) and point.color is Color.RED
    return Point(point.x + size)


def unsendable(kind: str):
    return UNSENDABLE[kind]


for effect in ("read", "idempotent", "write"):
    server.tool(unsendable, name=f"unsendable_{effect}", effect=effect)


@server.tool
def fail(how: str) -> str:
    raise {"bug": KeyError("k"), "meant": ToolError("No such user."), "exit": SystemExit(3)}[how]


@server.tool
async def fail_async(how: str) -> str:
    if how == "cancelled":
        raise asyncio.CancelledError
    return fail(how)


@server.tool
def meet() -> int:
    return everyone.wait(20)


@server.tool
def count(context: Context) -> str | None:
    context.progress(1, 2, "half")
    context.progress(2)
    return context.key


@server.tool
async def count_async(context: Context) -> str | None:
    return count(context)


@server.tool
def hold(until: Path, context: Context) -> str:
    context.progress(0)
    while not (until.exists() or context.cancelled):
        time.sleep(0.005)
    until.with_suffix(".done").touch()
    return "cancelled" if context.cancelled else "released"


@server.tool
def picture() -> Content:
    return Content("A dot.", Image(b"\x89PNG"))


@server.tool
def grow(name: str) -> None:
    server.tool(lambda: "new", name=name)


@server.tool
def about() -> dict[str, Any]:
    print("printed")
    return {"argv": sys.argv, "modules": sorted(sys.modules)}


if __name__ == "__main__":
    raise AssertionError("the main block ran")
