"""What several dialects need for their rules that span a whole request."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from copy import copy

from warmline.base.values import Object
from warmline.sessions.formats.dialect import Turn
from warmline.sessions.message import Message

MAX_CACHE_MARKS = 4
CACHE_MARKS = ("cache_control", "cachePoint")


class LegalNames:
    """Makes names legal. What it gives depends only on what it was asked before, so prompt caches hold."""

    def __init__(self, characters: str, longest: int) -> None:
        self._illegal = re.compile(f"[^{characters}]")
        self._longest = longest
        self._uses: dict[str, int] = {}

    def copy(self) -> LegalNames:
        other = copy(self)
        other._uses = dict(self._uses)
        return other

    def legal(self, name: str) -> str:
        return self._illegal.sub("_", name[: self._longest]) or "_"

    def unique(self, name: str) -> str:
        """A legal name that was not given before: the same one, if possible."""
        base = self.legal(name)
        name = base
        while name in self._uses:
            self._uses[base] += 1
            suffix = f"-{self._uses[base]}"
            name = base[: self._longest - len(suffix)] + suffix
        self._uses[name] = 1
        return name


def is_thinking(block: Object) -> bool:
    return block.get("type") in ("thinking", "redacted_thinking") or "reasoningContent" in block


def is_cache_point(block: Object) -> bool:
    return "cachePoint" in block


def has_field(message: Message, names: Sequence[str]) -> bool:
    """Whether one of its blocks came with such a field."""
    blocks = (part.raw for part in message.all_parts if isinstance(part.raw, dict))
    return any(block.get(name) is not None for block in blocks for name in names)


def all_blocks(turns: list[Turn]) -> Iterator[Object]:
    """Every block, those inside results too."""
    for turn in turns:
        for result in turn.results:
            content = result.get("toolResult", result).get("content")
            if isinstance(content, list):
                yield from content
            yield result
        yield from turn.blocks
