"""Long work that needs the daemon's own state, and so cannot go to a worker, done a slice at a time."""

from __future__ import annotations

import asyncio
import time

_SLICE_SECONDS = 0.002


class Pacer:
    """However many tasks share it, a pause follows each slice, in which the loop serves others."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._slice_ends = 0.0

    def begin(self) -> None:
        """Work that fits one slice never pauses."""
        if not self._turn.locked():
            self._slice_ends = time.monotonic() + _SLICE_SECONDS

    async def pause_if_due(self) -> None:
        if time.monotonic() < self._slice_ends:
            return
        async with self._turn:
            await asyncio.sleep(_SLICE_SECONDS / 2)
        self._slice_ends = time.monotonic() + _SLICE_SECONDS
