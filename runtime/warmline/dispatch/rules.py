"""A tool's `deny` and `ask` rules, as conditions on a call's arguments. No I/O."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from warmline.base.errors import BadReference
from warmline.base.paths import Path
from warmline.base.values import Object
from warmline.config.settings import WRITES, When


@dataclass(frozen=True)
class Condition:
    always: bool = False
    paths: tuple[str, ...] = ()

    def holds(self, args: Object) -> bool:
        """Only `false` lets a call pass, so that a missing or mistyped argument does not slip through."""
        try:
            for path in self._parsed:
                if path.search(args) is not False:
                    return True
        except BadReference:
            return True
        return self.always

    @cached_property
    def _parsed(self) -> list[Path]:
        return [Path.parse(path) for path in self.paths]


def condition_of(rules: Iterable[When | None], writes: bool) -> Condition | None:
    """What holds when any of the rules does, for a tool that writes or does not. None if that is never."""
    paths = []
    for rule in rules:
        if rule is True or (rule == WRITES and writes):
            return Condition(always=True)
        if isinstance(rule, str) and rule != WRITES:
            paths.append(rule)
    return Condition(paths=tuple(paths)) if paths else None
