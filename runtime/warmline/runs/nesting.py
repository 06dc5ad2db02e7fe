"""Runs that are steps of other runs.

An inner run has the outer one's grant, session and owner, and its step gets the whole value. If it does not
succeed, its step is `failed` only if it left no write behind. Otherwise the step is `unknown`, so that a
resume cannot repeat those writes. Cancelling or rolling back the outer run reaches it.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Protocol

from warmline.base.caller import Caller

MAX_DEPTH = 4

depth: ContextVar[int] = ContextVar("depth", default=0)
"""How many runs the current call is inside. Each step sets it for its own task."""


def is_step() -> bool:
    """Whether the current call's value goes to a run, and not to a model."""
    return depth.get() > 0


class InnerRuns(Protocol):
    """What a run needs of the runs that its steps have started."""

    def stop_inner(self, caller: Caller, run_id: str) -> None:
        """Have it cancelled, without waiting for that."""

    async def undo_inner(
        self, caller: Caller, run_id: str, on_begun: Callable[[], Awaitable[None]] | None
    ) -> str | None:
        """Roll it back, or with no `on_begun` only follow the rollback that it is in.

        Gives the question that it waits for, or None once all is undone. Raises if something stands.
        """
