"""What a tool can know about the call that it is serving."""

from __future__ import annotations

from collections.abc import Callable
from math import isfinite

from warmline.base.errors import ToolError
from warmline.base.values import Object

_UNVERIFIED = (
    "This server has no token, so it cannot trust who a call says it is from. Start it with "
    "WARMLINE_TOOLS_TOKEN, and give the daemon that token in the server's `headers`."
)


class Context:
    """Passed to a parameter that is hinted `Context`. `Context()` serves for calling a tool directly.

    Only the daemon says who is calling, and only to tools that take a `Context`. An MCP client that names no
    session gets one that starts with `mcp-`. A key names one call in the whole namespace.
    """

    __slots__ = ("_namespace", "_owner", "_report", "_session", "cancelled", "key")

    def __init__(
        self,
        key: str | None = None,
        report: Callable[[Object], None] | None = None,
        *,
        namespace: str | None = None,
        session: str | None = None,
        owner: str | None = None,
    ) -> None:
        self.key = key
        """On a call that writes: a string that is the same on every attempt."""
        self.cancelled = False
        """Whether the caller has given up. A thread cannot be stopped, so a long sync tool should look."""
        self._report = report
        self._namespace = namespace
        self._session = session
        self._owner = owner

    @property
    def namespace(self) -> str | None:
        """The caller's namespace, as the daemon has established it. None if no daemon made the call."""
        return self._namespace

    @property
    def session(self) -> str | None:
        """The session in that namespace for which the call is made, if there is one."""
        return self._session

    @property
    def owner(self) -> str | None:
        """The person in that namespace on whose behalf the call is made, if there is one."""
        return self._owner

    def progress(self, done: float, total: float | None = None, message: str | None = None) -> None:
        """Tell the caller how far the work is, if it asked. Safe from any thread; never blocks."""
        if not isfinite(done) or not isfinite(total or 0):
            raise ValueError(f"Progress must be in finite numbers, not {done} of {total}.")
        if self._report is None:
            return
        update: Object = {"progress": done}
        if total is not None:
            update["total"] = total
        if message is not None:
            update["message"] = message
        self._report(update)


class UnverifiedContext(Context):
    """Of a call that says who made it, on a port where anyone could say so."""

    __slots__ = ()

    @property
    def namespace(self) -> str | None:
        raise ToolError(_UNVERIFIED)

    @property
    def session(self) -> str | None:
        raise ToolError(_UNVERIFIED)

    @property
    def owner(self) -> str | None:
        raise ToolError(_UNVERIFIED)
