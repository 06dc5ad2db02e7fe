"""Staying awake for an answer that is about to come.

Waking a core can cost as much as all else in a quick call, most of all in a virtual machine. So after a send
the loop keeps turning for a moment, but only for a peer whose last message came within that moment. A slow
tool, or an agent that waits for its model, causes no polling.

It never yields its core: on a busy machine that would give away a whole time slice.
"""

from __future__ import annotations

import asyncio
from time import perf_counter

MOMENT = 0.0003

enabled = False
"""Only the daemon turns this on. The loop of a client or a tool server is its user's."""


class Vigil:
    """For one peer."""

    __slots__ = ("_loop", "_polling", "_prompt", "_until")

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._until = 0.0
        self._prompt = self._polling = False

    def sent(self) -> None:
        self._until = perf_counter() + MOMENT
        if self._prompt and not self._polling:
            self._polling = True
            self._loop.call_soon(self._poll)

    def heard(self) -> None:
        if self._until:
            self._prompt, self._until = enabled and perf_counter() < self._until, 0.0

    def _poll(self) -> None:
        # A loop with a callback due looks at its sockets without sleeping.
        self._polling = perf_counter() < self._until
        if self._polling:
            self._loop.call_soon(self._poll)
