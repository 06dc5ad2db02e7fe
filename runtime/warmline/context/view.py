"""The view: a history as a model sees it, and the layout that decides it. No I/O.

A layout is stored, and stays the same between compactions, as does its text.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Literal

from msgspec import Raw, Struct, field, structs

from warmline.base.values import Object
from warmline.context.turns import index_of, loop_opener, unanswered
from warmline.sessions import measure
from warmline.sessions.formats.prefixes import is_signed_part
from warmline.sessions.message import Message, Part, Text, ToolResult
from warmline.store.base import StoredRecord

NO_NOTES = Raw(b"[]")


class MilestoneSummary(Struct, frozen=True, omit_defaults=True):
    """A finished stretch of the history, from `start` up to `end`, and what stands in for it."""

    start: int
    end: int
    summary: str
    by: str = "extractive"
    notes: Raw = NO_NOTES
    """What the extractive summariser needs to shorten it later without the originals. JSON, and bounded.

    It stays undecoded because each assembly reads the layout, and only a compaction needs this.
    """


class HistoryLayout(Struct, frozen=True, omit_defaults=True):
    upto: int = 0
    """Messages before this are shown only through `milestones`, unless they are `kept`."""
    kept: tuple[int, ...] = ()
    milestones: tuple[MilestoneSummary, ...] = ()
    previews: dict[str, str] = field(default_factory=dict)
    """The text shown in place of a part of a message, by `INDEX:PART`."""
    thinking_from: int = 0
    """Messages before this are shown without their signed thinking, since what stood before it changed."""


class ViewRecord(StoredRecord, tag="view"):
    """All that decides how a session is shown."""

    layout: HistoryLayout = field(default_factory=HistoryLayout)
    cuts: dict[str, str] = field(default_factory=dict)
    """What `sessions.prune` selected, by `INDEX:PART`."""


@dataclass(frozen=True)
class ViewMessage:
    """One message of the view. Its `tokens` include a placeholder for each call that has no result."""

    message: Message
    form: Literal["verbatim", "preview", "summary"]
    tokens: int
    milestone: MilestoneSummary | None = None
    """For a summary, what it stands for."""

    @cached_property
    def without_thinking(self) -> ViewMessage:
        message = without_signed_thinking(self.message)
        return replace(self, message=message, tokens=self.tokens - self.message.tokens + message.tokens)

    @cached_property
    def manifest_entry(self) -> Object:
        """Later assemblies share it, so it may not be changed."""
        if self.milestone:
            return manifest_entry("prompt", "summary", self.milestone.by, self.tokens, lifetime="compaction")
        message = self.message
        writer = "tool" if message.results else message.role
        entry = manifest_entry("prompt", f"message {message.index}", writer, self.tokens)
        if message.edited:
            entry["reason"] = "it is shown in part, with a handle"
        return entry


def manifest_entry(tier: str, element: str, writer: str, tokens: int, lifetime: str = "session") -> Object:
    return {
        "tier": tier,
        "element": element,
        "writer": writer,
        "lifetime": lifetime,
        "tokens": tokens,
        "included": True,
    }


def part_key(index: int, part: int) -> str:
    """Where `HistoryLayout.previews` and `ViewRecord.cuts` hold the text for a part of a message."""
    return f"{index}:{part}"


def split_part_key(key: str) -> tuple[int, int]:
    index, _, part = key.partition(":")
    return int(index), int(part)


def arrange(layout: HistoryLayout, messages: Sequence[Message]) -> list[ViewMessage]:
    """The view of the layout's kept messages and all from `layout.upto` on. Other messages are ignored.

    A further message adds one at the end of the view and changes no earlier one.
    """
    kept = set(layout.kept)
    shown = [m for m in messages if index_of(m) >= layout.upto or m.index in kept]
    waiting = unanswered(shown)
    previewed = {split_part_key(key)[0] for key in layout.previews}
    # User text inside a tool loop would start a new turn, and that one would not open with thinking.
    opener = loop_opener([m for m in shown if m.index in kept])
    latest = layout.upto if opener is None else index_of(opener)

    placed: list[tuple[int, ViewMessage]] = []
    for milestone in layout.milestones:
        if milestone.summary:
            summary = _as_message(milestone.summary)
            at = min(milestone.end, latest)
            placed.append((at, ViewMessage(summary, "summary", summary.tokens, milestone)))
    for message in without_stale_thinking(layout, shown):
        at = index_of(message)
        placeholders = measure.PLACEHOLDER_TOKENS * waiting[at]
        if at in previewed:
            shortened = with_previews(message, layout.previews)
            placed.append((at, ViewMessage(shortened, "preview", shortened.tokens + placeholders)))
        else:
            placed.append((at, ViewMessage(message, "verbatim", message.tokens + placeholders)))
    placed.sort(key=lambda pair: pair[0])
    return [each for _, each in placed]


class ViewMemo:
    """Gives what `arrange` gives, but arranges only the messages that were added since the last time."""

    def __init__(self) -> None:
        self._layout: HistoryLayout | None = None
        self._messages: list[Message] = []
        self._shown: list[ViewMessage] = []

    def arrange(self, layout: HistoryLayout, messages: list[Message]) -> list[ViewMessage]:
        known = len(self._messages)
        added = messages[known:]
        if layout == self._layout and messages[:known] == self._messages and _only_extend(layout, added):
            self._shown = self._shown + arrange(structs.replace(layout, milestones=()), added)
        else:
            self._shown = arrange(layout, messages)
        self._layout = layout
        self._messages = messages
        return self._shown


def _only_extend(layout: HistoryLayout, added: Sequence[Message]) -> bool:
    """Whether they follow all the milestones, and replace no earlier message's placeholder."""
    if not added:
        return True
    first = index_of(added[0])
    callers = (result.answers.message for message in added for result in message.results if result.answers)
    return first >= layout.upto and all(caller >= first for caller in callers)


def without_stale_thinking(layout: HistoryLayout, messages: Sequence[Message]) -> list[Message]:
    return [without_signed_thinking(m) if index_of(m) < layout.thinking_from else m for m in messages]


def without_signed_thinking(message: Message) -> Message:
    parts = tuple(part for part in message.parts if not is_signed_part(part))
    if len(parts) == len(message.parts):
        return message
    return replace(message, parts=parts, tokens=min(message.tokens, measure.count(parts)))


@lru_cache(maxsize=128)
def _as_message(summary: str) -> Message:
    """Counting a long summary's tokens takes as long as all the rest of a view."""
    return measure.text_message("user", summary)


def tokens(shown: Sequence[ViewMessage]) -> int:
    return sum([each.tokens for each in shown])


def size(layout: HistoryLayout, messages: Sequence[Message]) -> int:
    """The tokens of the view."""
    return tokens(arrange(layout, messages))


def with_previews(message: Message, previews: Mapping[str, str]) -> Message:
    parts = list(message.parts)
    for n, part in enumerate(message.parts):
        text = previews.get(part_key(index_of(message), n))
        if text is not None:
            parts[n] = with_text(part, text)
    return measure.with_parts(message, parts)


def with_text(part: Part, text: str) -> Part:
    """The part that shows `text` in place of this one. A result still answers its call."""
    if isinstance(part, ToolResult):
        return replace(part, content=(Text(text),), raw=None)
    return Text(text)
