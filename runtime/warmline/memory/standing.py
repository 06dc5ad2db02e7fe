"""Whether a fact is the value that holds for its key, and all the values that the key has had."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Sequence

from warmline.base.values import Object
from warmline.memory import records
from warmline.memory.facts import Facts
from warmline.memory.records import SOURCES, Fact


async def with_standing(facts: Facts, namespace: str, listed: Sequence[Fact]) -> list[Object]:
    """Each fact described, with `standing`: `current`, `replaced`, `outranked` or `planned`."""
    by_key = {records.key_prefix(fact): fact for fact in listed if fact.key is not None}
    refs = await asyncio.gather(*(facts.current_ref(namespace, fact, SOURCES) for fact in by_key.values()))
    found = await facts.get(namespace, filter(None, refs))
    holders = {records.key_prefix(fact): fact for fact in found.values()}
    now = time.time()
    return [
        fact.describe() | {"standing": _standing(fact, holders.get(records.key_prefix(fact)), now)}
        for fact in listed
    ]


def _standing(fact: Fact, holder: Fact | None, now: float) -> str:
    if not fact.has_begun(now):
        return "planned"
    if fact.key is None or (holder and holder.id == fact.id):
        return "current"
    if holder and holder.source != fact.source and holder.at < fact.at:
        return "outranked"
    return "replaced"
