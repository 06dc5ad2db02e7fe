"""Memoized results, and the rules that keep a stale one from being served. No I/O; time is passed in."""

from __future__ import annotations

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import Generic, TypeVar

from warmline.base.values import Object
from warmline.dispatch.effects import Reach
from warmline.dispatch.tool import RegisteredTool

R = TypeVar("R")
F = TypeVar("F")

_OVERHEAD = 900
"""Bytes that an entry costs beside its result."""


@dataclass(slots=True)
class _Entry(Generic[R]):
    result: R
    size: int
    expires: float


@dataclass(slots=True)
class _ToolEntries(Generic[F]):
    """One tool's entries, and its calls in flight that may become entries."""

    keys: dict[Hashable, None] = field(default_factory=dict)
    """In the order of storing, which is that of expiry but for calls that overlapped."""
    calls: dict[Hashable, F] = field(default_factory=dict)


class Memo(Generic[R, F]):
    """A size-bounded LRU of results `R`, and a register of calls in flight `F` that equal calls may join.

    A call can be joined, and its result stored, only while it is registered. A write unregisters the
    calls that it reaches when it starts and ends, and none is registered in between.
    """

    def __init__(self, max_size: int) -> None:
        self.max_size = max_size
        self.hits = self.misses = 0
        self.writes_begun: dict[str, int] = defaultdict(int)
        self._size = 0
        self._entries: OrderedDict[tuple[RegisteredTool, Hashable], _Entry[R]] = OrderedDict()
        self._by_tool: dict[RegisteredTool, _ToolEntries[F]] = {}
        self._epochs: dict[str, Hashable] = {}
        self._writes: dict[Reach, int] = {}

    def statistics(self) -> Object:
        return {"hits": self.hits, "misses": self.misses, "size": self._size, "entries": len(self._entries)}

    def get(self, tool: RegisteredTool, key: Hashable, now: float) -> R | None:
        place = (tool, key)
        entry = self._entries.get(place)
        if entry is None:
            return None
        if entry.expires <= now:
            self._evict(tool, key)
            return None
        self._entries.move_to_end(place)
        self.hits += 1
        tool.usage.hits += 1
        return entry.result

    def join(self, tool: RegisteredTool, key: Hashable) -> F | None:
        """An equal call in flight. It is no hit until it has succeeded."""
        held = self._by_tool.get(tool)
        return held.calls.get(key) if held else None

    def start(self, tool: RegisteredTool, key: Hashable, call: F) -> None:
        """A call is about to be sent. It supersedes any entry or call of the same key."""
        self.misses += 1
        if not any(_reaches(write, tool) for write in self._writes):
            self._evict(tool, key)
            self._by_tool.setdefault(tool, _ToolEntries()).calls[key] = call

    def abandon(self, tool: RegisteredTool, key: Hashable, call: F) -> bool:
        """Unregister the call, and say whether it was still registered."""
        held = self._by_tool.get(tool)
        if held is None or held.calls.get(key) is not call:
            return False
        del held.calls[key]
        self._tidy(tool)
        return True

    def store(
        self, tool: RegisteredTool, key: Hashable, call: F, result: R, size: int, started: float
    ) -> None:
        """Store a call's result. Its life counts from its start, since it may be that old."""
        size += _OVERHEAD
        if self.abandon(tool, key, call) and size <= self.max_size:
            self._by_tool.setdefault(tool, _ToolEntries()).keys[key] = None
            self._entries[tool, key] = _Entry(result, size, started + tool.policy.lifetime)
            self._size += size
            self.resize(self.max_size)

    def expire(self, now: float) -> None:
        """Free the room of expired entries, at a cost that follows their number."""
        expired = []
        for tool, held in self._by_tool.items():
            for key in held.keys:
                if self._entries[tool, key].expires > now:
                    break
                expired.append((tool, key))
        for tool, key in expired:
            self._evict(tool, key)

    def resize(self, max_size: int) -> None:
        self.max_size = max_size
        while self._size > max_size:
            self._evict(*next(iter(self._entries)))

    def begin_write(self, reach: Reach) -> None:
        self._writes[reach] = self._writes.get(reach, 0) + 1
        self.writes_begun[reach.group] += 1
        if self._by_tool:
            self.invalidate(reach)

    def end_write(self, reach: Reach) -> None:
        if others := self._writes.pop(reach) - 1:
            self._writes[reach] = others
        if self._by_tool:
            self.invalidate(reach)

    def enter_epoch(self, tool: RegisteredTool, marks: Hashable) -> None:
        """Free the room of entries that were filed under other marks, and can never be found again."""
        if self._epochs.get(tool.full_name, marks) != marks:
            self.drop(lambda other: other is tool)
        self._epochs[tool.full_name] = marks

    def invalidate(self, reach: Reach) -> None:
        self.drop(partial(_reaches, reach))

    def drop(self, chosen: Callable[[RegisteredTool], bool]) -> int:
        """Forget the entries and calls of those tools. Returns the number of entries."""
        dropped = 0
        for tool in [tool for tool in self._by_tool if chosen(tool)]:
            for key in self._by_tool.pop(tool).keys:
                self._size -= self._entries.pop((tool, key)).size
                dropped += 1
        return dropped

    def _evict(self, tool: RegisteredTool, key: Hashable) -> None:
        entry = self._entries.pop((tool, key), None)
        if entry:
            self._size -= entry.size
            del self._by_tool[tool].keys[key]
            self._tidy(tool)

    def _tidy(self, tool: RegisteredTool) -> None:
        held = self._by_tool[tool]
        if not (held.keys or held.calls):
            del self._by_tool[tool]


def _reaches(write: Reach, tool: RegisteredTool) -> bool:
    own = tool.policy.reach
    return tool.policy.effect == "read" and own is not None and write.covers(own.group, tool.full_name)
