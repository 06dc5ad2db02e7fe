"""Threads that compute for long do so one at a time.

They share one interpreter, so they lose little by it. But the loop has to win the interpreter back after
each system call, and with every thread that competes for it, that takes longer.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from time import monotonic, thread_time
from typing import TypeVar

T = TypeVar("T")

FREE_SECONDS = 0.002
"""The processor time that a job may use before it needs a turn, so that short work never waits."""
SLICE_SECONDS = 0.02
"""The processor time of a turn. Handing one over costs about a millisecond."""
LAPSE_SECONDS = 0.2
"""How long the next in line waits for a thread that does not give way."""


class _ThreadTurn:
    def __init__(self) -> None:
        self.begun = threading.Event()
        self.ended = threading.Event()


class _TurnLine:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last: _ThreadTurn | None = None

    def wait(self) -> _ThreadTurn:
        turn = _ThreadTurn()
        with self._lock:
            ahead, self._last = self._last, turn
        if ahead:
            ahead.begun.wait()
            ahead.ended.wait(LAPSE_SECONDS)
        turn.begun.set()
        return turn


class _ThreadClock(threading.local):
    look_at = math.inf
    """The slice cannot end sooner than this. The wall's clock is far cheaper to read than the processor's."""
    slice_ends = 0.0
    turn: _ThreadTurn | None = None

    def begin_slice(self, seconds: float) -> None:
        self.slice_ends = thread_time() + seconds
        self.look_at = monotonic() + seconds

    def end_turn(self) -> None:
        if self.turn:
            self.turn.ended.set()
            self.turn = None


_line = _TurnLine()
_clock = _ThreadClock()


def taking_turns(work: Callable[[], T]) -> T:
    """Do the work in this thread, which may then wait wherever the work calls `give_way`."""
    _clock.begin_slice(FREE_SECONDS)
    try:
        return work()
    finally:
        _clock.look_at = math.inf
        _clock.end_turn()


def give_way() -> None:
    """For the inner steps of long work. Outside `taking_turns` it does nothing."""
    if monotonic() < _clock.look_at:
        return
    left = _clock.slice_ends - thread_time()
    if left > 0:
        _clock.look_at = monotonic() + left
        return
    _clock.end_turn()
    _clock.turn = _line.wait()
    _clock.begin_slice(SLICE_SECONDS)
