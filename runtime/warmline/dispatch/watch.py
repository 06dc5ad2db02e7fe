"""Noticing changes under a server's `watch` paths.

The state folder and git's lock files do not count.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from pathlib import Path

import structlog

from warmline.base.processes import run_module
from warmline.base.tasks import Tasks
from warmline.dispatch import watcher

_RESTART = 2.0

_log = structlog.get_logger()


class FileWatch:
    """Keeps a watcher's process for one path. It calls `changed`, also once that is first listening."""

    def __init__(self, path: Path, state_dir: Path, changed: Callable[[], None]) -> None:
        self._path = path.resolve()
        self._state_dir = state_dir.resolve()
        self._changed = changed
        self._tasks = Tasks()
        self._complained = False

    def start(self) -> None:
        self._tasks.spawn(self._keep_running())

    async def close(self) -> None:
        self._tasks.cancel()
        await self._tasks.wait()

    async def _keep_running(self) -> None:
        while True:
            try:
                await self._listen()
            except OSError as error:
                self._complain(str(error))
            await asyncio.sleep(_RESTART)

    async def _listen(self) -> None:
        async with run_module(watcher.__name__, str(self._path), str(self._state_dir)) as process:
            assert process.stdout
            async for line in process.stdout:
                if problem := line.strip():
                    self._complain(problem.decode())
                else:
                    self._changed()
        self._complain(f"its process ended with status {process.returncode}")

    def _complain(self, problem: str) -> None:
        if not self._complained:
            _log.warning("cannot watch; only ttl applies", path=str(self._path), error=problem)
        self._complained = True
