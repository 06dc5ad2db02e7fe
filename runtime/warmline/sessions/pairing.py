"""Which result answers which call."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from warmline.sessions.message import CallRef, Message, ToolResult

MAX_OPEN = 1000
"""Calls that may wait for a result. Past it the oldest is given up."""


class OpenCall(NamedTuple):
    message: int
    place: int
    id: str


def place(message: Message, index: int, waiting: list[OpenCall]) -> Message:
    """The message at its place in a history, with its results paired. Brings `waiting` up to date."""
    answers = [_claim(result.call_id, waiting) for result in message.results]
    waiting += [OpenCall(index, n, call.id) for n, call in enumerate(message.calls)]
    del waiting[:-MAX_OPEN]
    return placed(message, index, answers)


def placed(message: Message, index: int, answers: list[CallRef | None]) -> Message:
    """The message with a pairing that is already known."""
    refs = iter(answers)
    parts = (replace(p, answers=next(refs)) if isinstance(p, ToolResult) else p for p in message.parts)
    return replace(message, index=index, parts=tuple(parts))


def _claim(call_id: str, waiting: list[OpenCall]) -> CallRef | None:
    """Of the calls with that id, the first in the latest message."""
    call = max(
        (call for call in waiting if call.id == call_id), key=lambda c: (c.message, -c.place), default=None
    )
    if call is None:
        return None
    waiting.remove(call)
    return call.message, call.place
