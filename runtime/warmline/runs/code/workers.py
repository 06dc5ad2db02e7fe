"""The sandbox's worker processes. Nothing of it is loaded or started until code is first run.

A worker has an empty environment, and no way to reach files or the network.
"""

from __future__ import annotations

import asyncio
import importlib
import sys
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from subprocess import DEVNULL, PIPE, Popen
from typing import TYPE_CHECKING

import psutil

from warmline.base.errors import TooLarge, Unavailable
from warmline.config.settings import Limits

if TYPE_CHECKING:
    from pydantic_monty import AsyncMonty, AsyncMontySession, OSPolicy, ResourceLimits

PER_NAMESPACE = 16
"""Workers that one namespace may hold at once."""
CRASHES = 3
"""How many workers may die under one piece of code before the code is taken for the cause."""
OUT_OF_TIME = "The code used more processor time than limits.code.cpu."
_MAX_WORKERS = 256
_LONG_USE = 0.2
_NICENESS = 5
_A_DAY = 86400.0
_GUARD = "while read -r line; do held=$line; done; kill -9 $held"


class Workers:
    def __init__(self, limits: Callable[[], Limits]) -> None:
        self.limits = limits
        self._pool: AsyncMonty | None = None
        self._starting = asyncio.Lock()
        self._stack = AsyncExitStack()
        self._room: dict[str, asyncio.Semaphore] = {}
        self._users: Counter[str] = Counter()
        """Those that hold a worker or wait for one, by namespace."""
        self._guard = _Guard()

    def are_wanted(self, namespace: str) -> bool:
        """Whether some code is waiting for a worker that this namespace could give up."""
        return self._users[namespace] > PER_NAMESPACE or self._users.total() > _MAX_WORKERS

    @asynccontextmanager
    async def checkout(self, namespace: str, seed: str = "") -> AsyncIterator[AsyncMontySession]:
        """A worker with a new interpreter. Cancelling the code that runs in it kills it."""
        pool = await self.start()
        limits = self.limits()
        bounds: ResourceLimits = {
            "max_feed_duration_secs": limits.code.cpu,
            "max_memory": limits.code.memory,
            "max_suspensions": 1000 + 5 * limits.steps,
        }
        policy: OSPolicy = {"datetime": "call_host", "sleep": "call_host", "random_start": {"seed": seed}}
        async with self._turn(namespace), pool.checkout(limits=bounds, os_policy=policy) as session:
            use = _Use(session.worker_pid, limits.code.cpu, self._guard)
            try:
                yield session
            except Exception:
                if use.overran:
                    raise TooLarge(OUT_OF_TIME) from None
                raise
            finally:
                use.end()

    async def syntax_problem(self, namespace: str, source: str) -> tuple[int, str] | None:
        """The line that the sandbox cannot parse, and why. None of the code is run."""
        await self.start()
        from pydantic_monty import MontyCrashedError, MontyRuntimeError, MontySyntaxError

        for _ in range(CRASHES):
            try:
                async with self.checkout(namespace) as session:
                    await session.feed_start(f"return\n{source}")
            except (MontySyntaxError, MontyRuntimeError) as error:
                frames = error.traceback()
                line = frames[-1].line - 1 if frames else 1
                return max(line, 1), error.display("type-msg")
            except MontyCrashedError:
                continue
            return None
        return 1, "The sandbox crashed each time that it read this code."

    async def failed_imports(self, namespace: str, statements: Iterable[str]) -> dict[str, str]:
        """The import statements that the sandbox cannot run, and why. A crash ends the search."""
        await self.start()
        from pydantic_monty import MontyCrashedError, MontyRuntimeError, MontySyntaxError

        failed = {}
        with suppress(MontyCrashedError):
            async with self.checkout(namespace) as session:
                for statement in statements:
                    try:
                        await session.feed_run(statement)
                    except (MontySyntaxError, MontyRuntimeError) as error:
                        if isinstance(error.exception(), ImportError):
                            failed[statement] = error.display("type-msg")
        return failed

    async def close(self) -> None:
        """End the workers. A request that is still draining may start new ones, for a later `close`."""
        self._pool = None
        await self._stack.aclose()
        self._guard.close()

    async def start(self) -> AsyncMonty:
        """Load the sandbox, unless that is done. Raises `Unavailable`."""
        async with self._starting:
            if self._pool is None:
                try:
                    self._pool = await self._open_pool()
                except (ImportError, OSError, RuntimeError) as error:
                    raise Unavailable(
                        f"The sandbox cannot start: {error}. Reinstall the package pydantic-monty."
                    ) from error
            return self._pool

    async def _open_pool(self) -> AsyncMonty:
        await asyncio.to_thread(importlib.import_module, "pydantic_monty")
        from pydantic_monty import AsyncMonty

        pool = AsyncMonty(
            max_processes=_MAX_WORKERS,
            # Only Linux has this clock, by which a busy machine does not use up the code's time.
            execution_clock="cpu" if sys.platform == "linux" else "wall",
            request_timeout=_A_DAY,
            # Its own watch on that clock doubles the cost of each call. `_Use` keeps one instead.
            feed_duration_limit_grace=None,
            turn_duration_limit_grace=None,
        )
        return await self._stack.enter_async_context(pool)

    @asynccontextmanager
    async def _turn(self, namespace: str) -> AsyncIterator[None]:
        if namespace not in self._room:
            self._room[namespace] = asyncio.Semaphore(PER_NAMESPACE)
        self._users[namespace] += 1
        try:
            async with self._room[namespace]:
                yield
        finally:
            self._users[namespace] -= 1
            if not self._users[namespace]:
                del self._users[namespace], self._room[namespace]


class _Use:
    """Watches a worker that is held for long: an endless loop must neither slow the daemon nor outlive it."""

    def __init__(self, pid: int | None, cpu: float, guard: _Guard) -> None:
        self.overran = False
        """It was killed, since the sandbox did not stop by itself at its limit."""
        self._pid = pid
        self._cpu = cpu
        self._guard = guard
        self._loop = asyncio.get_running_loop()
        self._timer = self._loop.call_later(_LONG_USE, self._begin_watching)

    def end(self) -> None:
        self._timer.cancel()
        self._guard.remove(self._pid)

    def _begin_watching(self) -> None:
        if self._pid is None:
            return
        with suppress(OSError, psutil.Error):
            self._guard.add(self._pid)
            worker = psutil.Process(self._pid)
            # The sandbox does not count the time that it takes to talk to the daemon.
            self._check(worker, _cpu_seconds(worker) + 2 * self._cpu + 1)
            worker.nice(psutil.Process().nice() + _NICENESS)

    def _check(self, worker: psutil.Process, most: float) -> None:
        with suppress(psutil.Error):
            if _cpu_seconds(worker) > most:
                self.overran = True
                worker.kill()
            else:
                self._timer = self._loop.call_later(1, self._check, worker, most)


def _cpu_seconds(process: psutil.Process) -> float:
    times = process.cpu_times()
    return times.user + times.system


class _Guard:
    """A shell that kills the listed workers when the daemon dies. An idle worker ends by itself then."""

    def __init__(self) -> None:
        self._pids: set[int] = set()
        self._shell: Popen[bytes] | None = None

    def add(self, pid: int) -> None:
        if self._shell is None or self._shell.poll() is not None:
            self.close()
            self._shell = Popen(["/bin/sh", "-c", _GUARD], stdin=PIPE, stderr=DEVNULL, env={}, bufsize=0)
        self._pids.add(pid)
        self._send()

    def remove(self, pid: int | None) -> None:
        if pid in self._pids:
            self._pids.remove(pid)
            self._send()

    def close(self) -> None:
        if self._shell:
            self._shell.communicate()
            self._shell = None

    def _send(self) -> None:
        if self._shell and self._shell.stdin:
            with suppress(OSError):
                self._shell.stdin.write(" ".join(map(str, self._pids)).encode() + b"\n")
