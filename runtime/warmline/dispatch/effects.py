"""What each effect allows, and how a tool's policy is settled. This table exists only here."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from msgspec import structs

from warmline.config.settings import Effect, Retry, Rule, Server, Undo
from warmline.values import matches

DEFAULT_TIMEOUT = 60.0


@dataclass(frozen=True, slots=True)
class Traits:
    writes: bool
    """It drops memoized reads, carries a key, and is never memoized."""
    repeatable: bool
    """It may be sent again after a lost reply or a crash."""


TRAITS: dict[Effect, Traits] = {
    "pure": Traits(writes=False, repeatable=True),
    "read": Traits(writes=False, repeatable=True),
    "idempotent": Traits(writes=True, repeatable=True),
    "write": Traits(writes=True, repeatable=False),
}


class Reach(NamedTuple):
    """The memoized reads that a write drops."""

    server: str
    invalidates: tuple[str, ...] = ()
    keeps: tuple[str, ...] = ()

    def covers(self, server: str, full_name: str) -> bool:
        reached = server == self.server or matches(full_name, self.invalidates)
        return reached and not matches(full_name, self.keeps)


@dataclass(frozen=True, slots=True)
class Policy:
    effect: Effect
    reach: Reach
    lifetime: float = 0
    """Seconds for which a result is memoized. Zero also means that equal calls are not merged."""
    timeout: float = DEFAULT_TIMEOUT
    retry: Retry = field(default_factory=Retry)
    undo: Undo | None = None
    cache_version: str | None = None

    @property
    def traits(self) -> Traits:
        return TRAITS[self.effect]


def settle(server_name: str, server: Server, tool: str, declared: Iterable[Rule]) -> Policy:
    """The policy of one tool. `declared` is what the server says, weakest first; the config wins."""
    configured = (rule for glob, rule in server.tools.items() if matches(tool, (glob,)))
    keys = {}
    for rule in (*declared, *configured):
        keys.update({key: value for key, value in structs.asdict(rule).items() if value is not None})
    rule = Rule(**keys)
    effect = rule.effect or "write"
    return Policy(
        effect=effect,
        reach=Reach(
            server_name, server.invalidates + (rule.invalidates or ()), server.keeps + (rule.keeps or ())
        ),
        lifetime=0 if TRAITS[effect].writes else rule.ttl if rule.ttl is not None else _default_life(effect),
        timeout=rule.timeout or DEFAULT_TIMEOUT,
        retry=rule.retry or Retry(),
        undo=rule.undo,
        cache_version=rule.cache_version if effect == "pure" else None,
    )


def _default_life(effect: Effect) -> float:
    return inf if effect == "pure" else 0
