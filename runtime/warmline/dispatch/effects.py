"""What each effect allows, and how a tool's policy is settled. This table exists only here."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from math import inf
from urllib.parse import urlsplit

from msgspec import Struct, structs

from warmline.base.values import matches
from warmline.config.settings import Effect, Retry, Rule, Server, UndoSpec
from warmline.dispatch.rules import Condition, condition_of

DEFAULT_TIMEOUT = 60.0
LAUNCHED = "launched"
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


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


class Reach(Struct, frozen=True, cache_hash=True):
    """The memoized reads that a write drops: those of its group of servers, and as the globs say."""

    group: str
    invalidates: tuple[str, ...] = ()
    keeps: tuple[str, ...] = ()

    def covers(self, group: str, full_name: str) -> bool:
        reached = group == self.group or matches(full_name, self.invalidates)
        return reached and not matches(full_name, self.keeps)


def group_of(server: Server) -> str:
    """What it shares with the servers that may see its writes: this machine, or its URL's origin."""
    address = server.url or server.base_url or server.document_url
    if address is None:
        return LAUNCHED
    url = urlsplit(address)
    host = (url.hostname or "").rstrip(".")
    if host in _LOOPBACK:
        host = _LOOPBACK[0]
    default_port = 443 if url.scheme in ("https", "wss") else 80
    return f"{host}:{url.port or default_port}"


@dataclass(frozen=True, slots=True)
class Policy:
    effect: Effect
    reach: Reach | None
    """None for Warmline's own tools, which are never memoized and drop nothing themselves."""
    lifetime: float = 0
    """Seconds for which a result is memoized. Zero also means that equal calls are not merged."""
    timeout: float = DEFAULT_TIMEOUT
    retry: Retry = field(default_factory=Retry)
    undo: UndoSpec | None = None
    cache_version: str | None = None
    isolated: bool = False
    """Each session has the server, and its results, to itself."""
    per_workspace: bool = False
    """Each workspace has the server, and its results, to itself."""
    sees_caller: bool = False
    """It is told each call's namespace and session, so each session has its results to itself."""
    deny: Condition | None = None
    ask: Condition | None = None
    traits: Traits = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "traits", TRAITS[self.effect])


def matching(rules: Mapping[str, Rule], *names: str) -> list[Rule]:
    """The rules whose glob matches any of a tool's names."""
    return [rule for glob, rule in rules.items() if any(matches(name, (glob,)) for name in names)]


def merged(rules: Iterable[Rule]) -> Rule:
    """A later rule wins, key by key."""
    keys = {}
    for rule in rules:
        keys.update({key: value for key, value in structs.asdict(rule).items() if value is not None})
    return Rule(**keys)


def policy_of(server: Server, declared: Rule, configured: Rule) -> Policy:
    """The policy of one tool. The config wins over what the server has declared.

    A server can add an `ask`, which only `ask: false` takes away. It has no say in `deny`.
    """
    rule = merged([declared, configured])
    asks = [configured.ask] if configured.ask is False else [configured.ask, declared.ask]
    effect = rule.effect or "write"
    return Policy(
        effect=effect,
        reach=Reach(
            group_of(server), server.invalidates + (rule.invalidates or ()), server.keeps + (rule.keeps or ())
        ),
        lifetime=_lifetime(effect, rule.ttl),
        timeout=rule.timeout or DEFAULT_TIMEOUT,
        retry=rule.retry or Retry(),
        undo=rule.undo,
        cache_version=rule.cache_version if effect == "pure" else None,
        isolated=server.isolate == "session",
        per_workspace=server.isolate == "workspace",
        deny=condition_of([configured.deny], TRAITS[effect].writes),
        ask=condition_of(asks, TRAITS[effect].writes),
    )


def _lifetime(effect: Effect, ttl: float | None) -> float:
    if TRAITS[effect].writes:
        return 0
    if ttl is not None:
        return ttl
    return inf if effect == "pure" else 0
