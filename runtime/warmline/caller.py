"""Who is asking."""

from __future__ import annotations

from contextvars import ContextVar
from dataclasses import dataclass

from warmline.values import matches

request_number: ContextVar[int] = ContextVar("request_number", default=0)
"""Ties log lines to the request that caused them. Zero is the daemon's own work."""


@dataclass(frozen=True, slots=True)
class Caller:
    """A namespace and what may be done in it. The defaults describe whoever can open the socket."""

    namespace: str = "default"
    tools: tuple[str, ...] | None = None
    """Globs of full tool names, or None for every tool."""
    admin: bool = True
    owner: bool = True
    """Came through the socket, so may launch programs as the daemon's user."""

    def may_use(self, full_name: str) -> bool:
        return self.tools is None or matches(full_name, self.tools)
