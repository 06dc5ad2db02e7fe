"""Worker processes, for work whose cost a caller chooses: a path, a pattern, a large page or compaction.

A thread would not do. It shares the interpreter, which a library may hold for seconds, and cannot be stopped.
Work is tried in the daemon first, and raises `TooSlow` there if it may outlast a few milliseconds.

A worker may use 1GB plus 16 times `limits.message`, and is killed if its request is cancelled.
"""

from __future__ import annotations

import asyncio
import pickle
import signal
import subprocess
import sys
from collections.abc import Awaitable, Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from warmline.base import worker
from warmline.base.errors import Overloaded, TooLarge, from_wire
from warmline.base.values import Json

T = TypeVar("T")

PER_NAMESPACE = 2
MOST = 32
_MOST_IDLE = 4
_IDLE_SECONDS = 120
_NO_TIME_LIMIT = 0


class TooSlow(TooLarge):
    """The work may outlast a few milliseconds, so it is for a worker."""

    def __init__(self) -> None:
        super().__init__("This is too much to check here. Send less, or call the tool by its own name.")


@dataclass(frozen=True, slots=True)
class Reused:
    """A first argument that a worker keeps for its next job, so that it is loaded and sent once."""

    key: Hashable
    load: Callable[[], Awaitable[Json | bytes]]
    """Bytes are JSON, which the worker decodes."""


class _WorkerProcess:
    """A process, and the thread that talks to it. That lets go of the interpreter for each 64 KB."""

    def __init__(self) -> None:
        self.kept: Hashable = None
        self.idle_timer: asyncio.TimerHandle | None = None
        self._thread = ThreadPoolExecutor(1, "warmline-worker")
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {worker.__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    @property
    def is_alive(self) -> bool:
        return self._child.poll() is None

    async def do(self, job: worker.WorkerJob) -> worker.Reply:
        return await asyncio.wrap_future(self._thread.submit(self._exchange, job))

    def end(self) -> None:
        self._child.kill()
        self._thread.submit(self._reap)
        self._thread.shutdown(wait=False)

    def _exchange(self, job: worker.WorkerJob) -> worker.Reply:
        assert self._child.stdin
        assert self._child.stdout
        try:
            pickle.dump(job, self._child.stdin, pickle.HIGHEST_PROTOCOL)
            self._child.stdin.flush()
            reply: worker.Reply = pickle.load(self._child.stdout)
        except RecursionError as error:
            raise TooLarge("A value is nested too deeply. Flatten it.") from error
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            self._child.kill()
            if self._child.wait() == -signal.SIGPROF:
                raise TooLarge(
                    f"A path, pattern or schema took over {job.seconds:g} s on this value. "
                    "Simplify it, use a smaller value, or raise limits.work."
                ) from error
            raise TooLarge(
                "A path, pattern or schema ran out of memory on this value, or its process was killed. "
                "Simplify it, or use a smaller value."
            ) from error
        return reply

    def _reap(self) -> None:
        with suppress(OSError), self._child:
            pass


class WorkerPool:
    """A namespace's jobs wait only for its own. Processes start on demand, and end when idle."""

    def __init__(self) -> None:
        self.seconds = 10.0
        """The processor time that a job may take."""
        self.largest = 64 * 2**20
        """The bytes of JSON that a path or a template may build."""
        self._idle: list[_WorkerProcess] = []
        self._busy: set[_WorkerProcess] = set()
        self._turns: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    async def run(self, namespace: str, function: Callable[..., T], /, *args: Any) -> T:
        """`function(*args)`, which must be picklable and do no I/O. Cancelling this kills its process.

        Raises what the function does, `TooLarge` past its time or memory, and `Overloaded`.
        """
        async with self._turns.setdefault(namespace, asyncio.Semaphore(PER_NAMESPACE)):
            return await self._run(function, args, self.seconds)

    async def run_to_end(self, function: Callable[[], T]) -> T:
        """As `run`, for the daemon's own work, which always ends. The caller bounds how many run at once.

        It has no time limit and takes no namespace's turn. If no worker can do it, a thread does.
        """
        try:
            return await self._run(function, (), _NO_TIME_LIMIT)
        except (Overloaded, TooLarge):
            return await asyncio.to_thread(function)

    def close(self) -> None:
        for process in list(self._idle):
            self._retire(process)

    async def _run(self, function: Callable[..., T], args: tuple[Any, ...], seconds: float) -> T:
        reused = args[0] if args and isinstance(args[0], Reused) else None
        process = self._take(reused)
        try:
            job = worker.WorkerJob(function, args, seconds, self.largest)
            if reused:
                job.args = args[1:]
                job.uses_kept = True
                if process.kept != reused.key:
                    job.keep = (await reused.load(),)
                    process.kept = reused.key
            reply = await process.do(job)
        except BaseException:
            process.end()
            raise
        finally:
            self._busy.discard(process)
        self._rest(process)
        if reply.error:
            process.kept = None  # It may have failed before it had the value.
            raise from_wire(reply.error)
        result: T = reply.result
        return result

    def _take(self, reused: Reused | None) -> _WorkerProcess:
        for dead in [each for each in self._idle if not each.is_alive]:
            self._retire(dead)
        if self._idle:
            process = self._idle[-1]
            if reused:
                process = next((each for each in self._idle if each.kept == reused.key), self._idle[0])
            self._wake(process)
        elif len(self._busy) >= MOST:
            raise Overloaded(f"{MOST} slow paths and schemas are being worked on. Try again.")
        else:
            try:
                process = _WorkerProcess()
            except OSError as error:
                raise Overloaded(f"A worker process cannot start: {error}. Try again.") from error
        self._busy.add(process)
        return process

    def _rest(self, process: _WorkerProcess) -> None:
        process.idle_timer = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._retire, process)
        self._idle.append(process)
        if len(self._idle) > _MOST_IDLE:
            self._retire(self._idle[0])

    def _wake(self, process: _WorkerProcess) -> None:
        assert process.idle_timer
        process.idle_timer.cancel()
        self._idle.remove(process)

    def _retire(self, process: _WorkerProcess) -> None:
        self._wake(process)
        process.end()


pool = WorkerPool()
"""One for the process, as the loop's pool of threads is. The daemon sets its limits."""
