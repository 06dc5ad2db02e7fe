"""The deadlines of one connection's requests, on one timer. Most replies come in time, and then cost none."""

from __future__ import annotations

import asyncio
from math import inf

from warmline.errors import Timeout
from warmline.values import Json


class Deadlines:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._replies: dict[asyncio.Future[Json], float] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._next = inf

    def add(self, reply: asyncio.Future[Json], deadline: float) -> None:
        """Fail the reply with `Timeout` at that time on the loop's clock, unless it is removed first."""
        self._replies[reply] = deadline
        if deadline < self._next:
            self._arm(deadline)

    def remove(self, reply: asyncio.Future[Json]) -> None:
        del self._replies[reply]

    def close(self) -> None:
        self._arm(inf)

    def _arm(self, when: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._next, self._timer = when, None if when == inf else self._loop.call_at(when, self._expire)

    def _expire(self) -> None:
        now = max(self._loop.time(), self._next)
        for reply, deadline in self._replies.items():
            if deadline <= now and not reply.done():
                reply.set_exception(Timeout("No reply came in time."))
        self._arm(min((deadline for deadline in self._replies.values() if deadline > now), default=inf))
