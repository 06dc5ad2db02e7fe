"""Keeps `matcher` processes warm, and hands searches to them."""

from __future__ import annotations

import atexit
import marshal
import select
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from math import inf
from threading import BoundedSemaphore
from time import monotonic
from typing import NotRequired, TypedDict

from warmline.base.errors import ToolError
from warmline_tools.context import Context
from warmline_tools.files import matcher

MAX_QUICK = 8
MAX_SLOW = 24
"""Searches that run at once. One that is still running after `_QUICK_SECONDS` counts as slow."""
_QUICK_SECONDS = 0.25
_CHECK_SECONDS = 0.05
_CANCELLED = "The search was cancelled."


class Match(TypedDict):
    """A matching line. `clipped`: `text` is part of a long line. `truncated`: later matches were left out."""

    path: str
    line: int
    text: str
    clipped: NotRequired[bool]
    truncated: NotRequired[bool]


class Searches:
    """Safe from any thread. A process starts when first needed, and ends when its stdin closes."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._idle: list[subprocess.Popen[bytes]] = []
        self._quick = BoundedSemaphore(MAX_QUICK)
        self._slow = BoundedSemaphore(MAX_SLOW)
        atexit.register(self._close)

    def run(
        self, context: Context, pattern: str, ignore_case: bool, files: dict[str, str], limit: int
    ) -> list[Match]:
        """The first `limit` matches. Raises `ToolError` for a bad pattern, a timeout or a cancellation."""
        request = marshal.dumps((pattern, ignore_case, files, limit, self._timeout))
        with ExitStack() as slot:
            slot.enter_context(_holding(self._quick, context))
            process = self._take()
            _send(process, request)
            if not _answers_within(process, _QUICK_SECONDS, context):
                # It makes way, so that no number of slow searches keeps a quick one waiting for long.
                if not self._slow.acquire(blocking=False):
                    _kill(process)
                    raise ToolError(f"{MAX_SLOW} slow searches are running. Narrow 'glob', or try later.")
                slot.close()
                slot.callback(self._slow.release)
                _answers_within(process, inf, context)
            reply = _receive(process)
            if reply is None:
                raise self._failure(_end(process))
            if len(self._idle) < MAX_QUICK:
                self._idle.append(process)
            else:
                _end(process)
        answer: list[Match] | str = marshal.loads(reply)
        if isinstance(answer, str):
            raise ToolError(f"The pattern is not a regular expression: {answer}. Escape with a backslash.")
        return answer

    def _take(self) -> subprocess.Popen[bytes]:
        with suppress(IndexError):
            while (process := self._idle.pop()).poll() is not None:
                _end(process)
            return process
        command = [sys.executable, "-I", "-S", matcher.__file__]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def _failure(self, status: int) -> ToolError:
        if status != -signal.SIGALRM:
            return ToolError(f"The search ended with status {status}. The server's log may say why.")
        return ToolError(
            f"The search was stopped after {self._timeout:g}s. "
            "Narrow 'glob', or simplify the pattern: nested repeats such as (a+)+ can take for ever."
        )

    def _close(self) -> None:
        while self._idle:
            _end(self._idle.pop())


@contextmanager
def _holding(slots: BoundedSemaphore, context: Context) -> Iterator[None]:
    while not slots.acquire(timeout=_CHECK_SECONDS):
        if context.cancelled:
            raise ToolError(_CANCELLED)
    try:
        yield
    finally:
        slots.release()


def _send(process: subprocess.Popen[bytes], request: bytes) -> None:
    assert process.stdin
    with suppress(BrokenPipeError):  # `_receive` finds that it has died.
        process.stdin.write(len(request).to_bytes(8) + request)
        process.stdin.flush()


def _answers_within(process: subprocess.Popen[bytes], seconds: float, context: Context) -> bool:
    """Whether it answers or dies by then. If the caller gives up, this ends it and raises `ToolError`."""
    assert process.stdout
    output = select.poll()
    output.register(process.stdout, select.POLLIN)
    deadline = monotonic() + seconds
    while not output.poll(_CHECK_SECONDS * 1000):
        if context.cancelled:
            _kill(process)
            raise ToolError(_CANCELLED)
        if monotonic() > deadline:
            return False
    return True


def _receive(process: subprocess.Popen[bytes]) -> bytes | None:
    """None if the process died."""
    assert process.stdout
    size = int.from_bytes(process.stdout.read(8))
    reply = process.stdout.read(size)
    if size == 0 or len(reply) < size:
        return None
    return reply


def _kill(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    _end(process)


def _end(process: subprocess.Popen[bytes]) -> int:
    process.communicate()
    return process.returncode
