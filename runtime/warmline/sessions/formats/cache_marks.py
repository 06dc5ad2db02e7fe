"""Where a request for Claude asks for its prefix to be cached.

A prefix is stored only at a mark, and found only from a mark at most 20 blocks after it. So marks go where
the next request will still be the same, and near where the last one put its own.

In order of priority: at the end, before any transient text; at the end of the last request, if that is too
far back to be found; before new state and memory; after the system prompt. Ours last as long as a later mark
of the caller's.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from warmline.base.formats import Format
from warmline.base.values import Object
from warmline.sessions.formats.prefixes import blocks_of, count_shorter, has_signed_thinking
from warmline.sessions.formats.writer import Rendered
from warmline.sessions.message import Message, Opaque

SMALLEST_TOKENS = 1024
"""A shorter prefix is not cached."""
_SMALLEST_BYTES = 3 * SMALLEST_TOKENS
_MOST = 3
"""The providers take four. One is left for a caller that turns on automatic caching, or marks its tools."""
_MARKED_ROLES = ("prompt", "user")
_SAFE_DISTANCE = 15
"""In blocks. The limit is 20, and the last request's mark may be a few blocks before its end."""


class _Place(NamedTuple):
    """A block of the request."""

    role: str
    content: list[Object]
    position: int
    cacheable: bool
    """Whether the request up to the end of its message is long enough."""

    @property
    def block(self) -> Object:
        return self.content[self.position]


def are_supported(format: Format, messages: Iterable[Message]) -> bool:
    """Bedrock refuses marks for a model that has no cache, so there the session must show that it has one."""
    if format == "anthropic":
        return True
    for message in messages:
        if has_signed_thinking(message, format):
            return True
        if any(isinstance(part, Opaque) and part.kind == "cachePoint" for part in message.parts):
            return True
    return False


def add(request: Rendered, format: Format, tools: Sequence[Object], lasting: str, transient: str) -> Rendered:
    """The request with marks, beside the caller's own.

    It ends with the text `lasting`, which the next request may drop, and `transient`, which it will.
    """
    request, places = _as_blocks(request, tools)
    marks = [_marks_in(place.block) for place in places]
    room = max(_MOST - sum(map(len, marks)), 0)
    wanted = [at for at in dict.fromkeys(_wanted(places, lasting, transient)) if not _is_marked(places, at)]
    for at in sorted(wanted[:room], reverse=True):
        # A mark may not last shorter than a later one.
        later = next((mark for found in marks[at:] for mark in found), None)
        _, content, position, _ = places[at]
        if format == "bedrock":
            content.insert(position + 1, {"cachePoint": later or {"type": "default"}})
        else:
            content[position] = content[position] | {"cache_control": later or {"type": "ephemeral"}}
    return request


def _as_blocks(request: Rendered, tools: Sequence[Object]) -> tuple[Rendered, list[_Place]]:
    """A copy, and its blocks but for those that no mark depends on.

    Whatever could ever take a mark is a list, so that its shape never changes.
    """
    too_short = count_shorter(tools, request.system, request.messages, _SMALLEST_BYTES)
    whole = [{"role": "prompt", "content": request.system}, *request.messages]
    for at, message in enumerate(whole[too_short:], too_short):
        if isinstance(message["content"], str) and message["role"] in _MARKED_ROLES:
            whole[at] = message | {"content": blocks_of(message["content"])}
    places = []
    for at in sorted({0, 1, *range(_earliest_mark(whole, request.plain), len(whole))}):
        message = whole[at]
        content = list(blocks_of(message["content"]))
        cacheable = at >= too_short and message["role"] in _MARKED_ROLES
        if cacheable and content:
            whole[at] = message | {"content": content}
        places += [_Place(message["role"], content, n, cacheable) for n in range(len(content))]
    return replace(request, system=whole[0]["content"], messages=whole[1:]), places


def _earliest_mark(whole: Sequence[Object], plain: int) -> int:
    """The user's turn before the last reply up to `plain`. Between the first message and it goes no mark."""
    at = plain
    for role in ("assistant", "user"):
        while at and whole[at]["role"] != role:
            at -= 1
    return at


def _wanted(places: Sequence[_Place], lasting: str, transient: str) -> Iterator[int]:
    """The places to mark, the most useful first."""
    end = _start_of(places, transient, len(places))
    yield from _last_before(places, end)
    before_tail = _last_before(places, _start_of(places, lasting, end))
    for at in before_tail:
        reply = _start_of_last_reply(places[:at])
        if end - reply > _SAFE_DISTANCE:
            yield from _last_before(places, reply)
    yield from before_tail
    # The tools and the system prompt outlast a compaction, and other sessions have them too.
    prompt_blocks = sum(place.role == "prompt" for place in places)
    yield from _last_before(places, prompt_blocks or 1)


def _start_of_last_reply(places: Sequence[_Place]) -> int:
    starts = (at for at, place in enumerate(places) if place.role == "assistant" and place.position == 0)
    return max(starts, default=0)


def _start_of(places: Sequence[_Place], text: str, end: int) -> int:
    """The place of the last block before `end` that holds the text, or `end` if there is no text."""
    if text:
        for at in reversed(range(end)):
            if places[at].block.get("text") == text:
                return at
    return end


def _last_before(places: Sequence[_Place], end: int) -> list[int]:
    """The last place before `end` that can take a mark, if there is one."""
    for at in reversed(range(end)):
        place = places[at]
        # Bedrock refuses a mark after most documents, and wants a turn's results together.
        before_result = any("toolResult" in block for block in place.content[place.position + 1 :])
        if place.cacheable and "document" not in place.block and not before_result:
            return [at]
    return []


def _is_marked(places: Sequence[_Place], at: int) -> bool:
    if any("cachePoint" in place.block for place in places[at : at + 2]):
        return True
    return "cache_control" in places[at].block


def _marks_in(block: Object) -> list[Object]:
    marks = []
    if block.get("type") == "tool_result":
        marks = [mark for inner in blocks_of(block.get("content")) for mark in _marks_in(inner)]
    return marks + [block[key] for key in ("cache_control", "cachePoint") if key in block]
