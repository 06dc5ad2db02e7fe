"""What one tool's calls have come to, and what a `ttl` would have made of them. No I/O; time is passed in."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter, OrderedDict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from warmline.base.values import Object

BOUNDS = (0.0002, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
"""The upper bounds of the latency buckets, in seconds."""
TTLS = {"5s": 5, "30s": 30, "5m": 300}
MAX_REMEMBERED = 256
"""Distinct calls of one tool whose answers are compared."""
MAX_GONE = 10_000
"""Tools that are no longer listed, and whose counts are kept."""
LEAST_REPEATS = 3
_ENOUGH = 0.8
"""A shorter ttl is advised if it saves this share of what the best one does."""


@dataclass(slots=True)
class _Trial:
    """One ttl, played out on the calls that were made without it."""

    hits: int = 0
    saved: float = 0
    stale: int = 0


class Usage:
    """`buckets` count what the server was sent. `hits` and `errors` count what callers were given."""

    __slots__ = ("_answers", "_trials", "buckets", "errors", "hits", "retries", "seconds")

    def __init__(self) -> None:
        self.hits = 0
        self.retries = 0
        self.seconds = 0.0
        self.buckets = [0] * (len(BOUNDS) + 1)
        self.errors: Counter[str] = Counter()
        self.reset_advice()

    def reset_advice(self) -> None:
        self._answers: OrderedDict[int, tuple[int, int, list[float]]] = OrderedDict()
        self._trials = {name: _Trial() for name in TTLS}

    def time(self, seconds: float) -> None:
        """An attempt went to the server, and took this long."""
        self.seconds += seconds
        self.buckets[bisect_left(BOUNDS, seconds)] += 1

    def compare(self, call: int, answer: int, writes: int, seconds: float, now: float) -> None:
        """A read with no ttl was answered. The first two are hashes; `writes` changes with each write."""
        earlier = self._answers.pop(call, None)
        if earlier is None or earlier[1] != writes:
            expiries = [now + ttl for ttl in TTLS.values()]
        else:
            expiries = earlier[2]
            self._play(expiries, answer == earlier[0], seconds, now)
        self._answers[call] = answer, writes, expiries
        if len(self._answers) > MAX_REMEMBERED:
            self._answers.popitem(last=False)

    def _play(self, expiries: list[float], same: bool, seconds: float, now: float) -> None:
        for at, (name, ttl) in enumerate(TTLS.items()):
            trial = self._trials[name]
            if now >= expiries[at]:
                expiries[at] = now + ttl
            elif same:
                trial.hits += 1
                trial.saved += seconds
            else:
                trial.stale += 1

    def advice(self) -> Object | None:
        """The ttl worth having, if one would have saved calls and never have given a wrong answer."""
        safe = {name: t for name, t in self._trials.items() if not t.stale and t.hits >= LEAST_REPEATS}
        best = max((trial.saved for trial in safe.values()), default=0)
        for name, trial in safe.items():
            if trial.saved >= best * _ENOUGH:
                return {"ttl": name, "repeats": trial.hits, "saved": trial.saved}
        return None

    def summary(self) -> Object:
        summary: Object = {
            "calls": sum(self.buckets),
            "retries": self.retries,
            "hits": self.hits,
            "errors": self.errors.total(),
            "error_kinds": dict(self.errors),
            "seconds": self.seconds,
        }
        if advice := self.advice():
            summary["advice"] = advice
        return summary


class ToolName(NamedTuple):
    server: str
    name: str
    own_name: str


class UsageTable:
    """Each tool's usage by its name, so that counts outlast a reload, a login and a new list of tools."""

    def __init__(self) -> None:
        self._usages: dict[ToolName, Usage] = {}
        self._gone: OrderedDict[ToolName, None] = OrderedDict()

    def of(self, name: ToolName) -> Usage:
        self._gone.pop(name, None)
        if name not in self._usages:
            self._usages[name] = Usage()
        return self._usages[name]

    def of_unlisted(self, server: str) -> Usage:
        """Shared by the names that the server has not listed. `server` is empty for those of no server."""
        name = "(unlisted)"
        if server:
            name = f"{server}__{name}"
        return self.of(ToolName(server, name, "(unlisted)"))

    def retire(self, names: Iterable[ToolName]) -> None:
        """Their advice goes, since it was for the rules and the server that they had."""
        for name in names:
            self.of(name).reset_advice()
            self._gone[name] = None
        while len(self._gone) > MAX_GONE:
            del self._usages[self._gone.popitem(last=False)[0]]

    def used(self) -> Iterator[tuple[ToolName, Usage]]:
        for name, usage in self._usages.items():
            if usage.hits or usage.errors or any(usage.buckets):
                yield name, usage
