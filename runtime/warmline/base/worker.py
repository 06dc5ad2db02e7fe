"""What a process of `workers.py` runs: jobs from its stdin, one at a time, until the daemon is gone."""

from __future__ import annotations

import os
import pickle
import resource
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from warmline.base import values
from warmline.base.errors import Internal, TooLarge, WarmlineError

_LEAST_MEMORY = 2**30
_DECODED = 16
"""How many times its size as JSON a value may take in memory."""

largest = 0
"""In a worker, the bytes of JSON that its job may build. 0 in the daemon, where slow work is refused."""


@dataclass(slots=True)
class WorkerJob:
    function: Callable[..., Any]
    args: tuple[Any, ...]
    seconds: float
    largest: int
    keep: tuple[Any] | None = None
    """Replaces the value that the worker keeps."""
    uses_kept: bool = False
    """That value goes before `args`."""


@dataclass(slots=True)
class Reply:
    result: Any = None
    error: dict[str, Any] | None = None


def is_current() -> bool:
    """Whether this process is a worker."""
    return largest > 0


def serve() -> None:
    global largest
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever a library prints must not pass for a reply.
    os.nice(5)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    kept = None
    while True:
        try:
            job: WorkerJob = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        largest = job.largest
        _limit_memory(_LEAST_MEMORY + _DECODED * largest)
        # The signal ends the process even inside a library's own code, and even if the daemon has died.
        signal.setitimer(signal.ITIMER_PROF, job.seconds)
        try:
            if job.keep:
                [kept] = job.keep
                if isinstance(kept, bytes):
                    kept = values.decode(kept)
            if job.uses_kept:
                job.args = (kept, *job.args)
            reply = Reply(job.function(*job.args))
        except Exception as error:
            reply = Reply(error=_explain(error).to_wire())
        signal.setitimer(signal.ITIMER_PROF, 0)
        pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()
        del job, reply


def _limit_memory(most: int) -> None:
    # Refused where the daemon's own cap is lower, which then holds, and by macOS.
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_AS, (most, resource.getrlimit(resource.RLIMIT_AS)[1]))


def _explain(error: Exception) -> WarmlineError:
    if isinstance(error, WarmlineError):
        return error
    if isinstance(error, MemoryError):
        return TooLarge("A path or schema ran out of memory on this value. Simplify it.")
    return Internal(f"An unexpected fault in a worker: {error!r:.200}")
