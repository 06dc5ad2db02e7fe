"""Servers' log messages, and whom they go to. No I/O."""

from __future__ import annotations

from collections.abc import Callable

from msgspec import Struct

from warmline.base.values import Object
from warmline.mcp import protocol

LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")


class LogListener(Struct, frozen=True):
    """A client that takes a server's log messages."""

    notify: Callable[[str, Object], None]
    level: str | None
    """The least severe that it wants. None for whatever the server sends unasked."""

    def hear(self, params: Object) -> None:
        if params.get("level") in LEVELS[LEVELS.index(self.level or "debug") :]:
            self.notify(protocol.LOG_MESSAGE, params)
