"""A call as every door hands it to the dispatcher, and what comes back."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from itertools import count

from warmline.caller import Caller
from warmline.config.settings import Retry
from warmline.dispatch.tool import Tool
from warmline.errors import ToolError
from warmline.mcp import results
from warmline.values import Object

_NONCE, _serials = os.urandom(10).hex(), count()


def new_key() -> str:
    """A key for a write, which no other write of any daemon has."""
    return f"{_NONCE}{next(_serials):012x}"


@dataclass(slots=True, eq=False)
class Call:
    caller: Caller
    tool: str
    args: Object
    session: str | None = None
    timeout: float | None = None
    retry: Retry | None = None
    fresh: bool = False
    key: str | None = None
    """What a write carries as `warmline/key`. One is made up if none is given."""
    progress: Callable[[Object], None] | None = None
    before_write: Callable[[Call, Tool], Awaitable[None]] | None = None
    """Awaited once, with a connection in hand, just before a write is first sent. It may raise to stop it."""
    attempts: int = 0
    """Counted by the dispatcher, so that it is known after a failure too."""

    @property
    def scope(self) -> tuple[str, str] | None:
        """Its session, told apart from those of the same name in other namespaces."""
        return None if self.session is None else (self.caller.namespace, self.session)


class Result:
    """A successful `tools/call` result. It may be shared through the memo, so nobody changes it."""

    __slots__ = ("content", "raw", "value", "warning")

    def __init__(self, raw: Object, warning: Object | None = None) -> None:
        self.raw = raw
        self.value, self.content = results.unpack(raw)
        self.warning = warning
        """Why the value of a write that succeeded is missing."""


@dataclass(slots=True)
class Outcome:
    result: Result
    cached: bool = False
    reset: bool = False
    """The session's connection was replaced, so the server may have lost its state."""


class ToolFailed(ToolError):
    """A result with `isError`, kept whole."""

    def __init__(self, tool: Tool, raw: Object) -> None:
        text = results.text_of(raw) or "it gave no reason"
        extra = {"value": raw["structuredContent"]} if raw.get("structuredContent") is not None else {}
        super().__init__(f"{tool.name} failed: {text[:4000]}", tool=tool.name, **extra)
        self.raw = raw
