"""What has ended that the code has not been told of yet."""

from __future__ import annotations

import asyncio
import time
from contextlib import suppress

from warmline.runs.script import Observation


class Inbox:
    def __init__(self, steps: list[str]) -> None:
        self.steps = steps
        """In the order in which they ended."""
        self.sleeps: dict[int, float] = {}
        """When each of the code's unfinished sleeps ends."""
        self._wanted = 1
        self._changed = asyncio.Event()

    def add(self, step: str) -> None:
        self.steps.append(step)
        if len(self.steps) >= self._wanted:
            self._changed.set()

    def interrupt(self) -> None:
        self._changed.set()

    def has_news(self) -> bool:
        return bool(self.steps) or self._next_wake() <= time.time()

    async def wait(self, seconds: float, steps: int = 1) -> None:
        """Return once that many steps or any sleep have ended, after `seconds`, or when interrupted."""
        if len(self.steps) >= steps:
            return
        self._wanted = steps
        self._changed.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(min(seconds, self._next_wake() - time.time())):
                await self._changed.wait()

    def take(self) -> Observation:
        now = time.time()
        woken = sorted((wake, number) for number, wake in self.sleeps.items() if wake <= now)
        news = Observation(steps=tuple(self.steps), sleeps=tuple(number for _, number in woken))
        self.steps = []
        return news

    def _next_wake(self) -> float:
        return min(self.sleeps.values(), default=float("inf"))
