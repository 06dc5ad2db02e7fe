"""The leases that this daemon holds, and their renewal.

A lease lasts by Redis's clock. One that has run out is good until another daemon claims it, and from then on
Redis refuses the former holder's commits.
"""

from __future__ import annotations

import asyncio
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass

from warmline.base import clock
from warmline.base.errors import Unavailable
from warmline.store.base import Partition
from warmline.store.redis import scripts
from warmline.store.redis.layout import join, split
from warmline.store.redis.nodes import Nodes, together

_PER_SCRIPT = 500
_RENEWALS_PER_TERM = 4


@dataclass(slots=True)
class _Lease:
    fence: int
    renewed: float
    """When the last command that started a term was sent. Redis counts the term from a later moment."""


class Leases:
    def __init__(self, nodes: Nodes, seconds: float) -> None:
        self.term = round(seconds * 1000)
        """In milliseconds."""
        self._held: dict[Partition, _Lease] = {}
        self._nodes = nodes

    def fence(self, partition: Partition) -> int:
        """That of the lease that is being renewed, or zero."""
        lease = self._held.get(partition)
        return lease.fence if lease else 0

    def holds(self, partition: Partition, fence: int) -> bool:
        lease = self._held.get(partition)
        if lease is None or lease.fence != fence:
            return False
        return clock.now() < lease.renewed + self.term / 1000

    def hold(self, partition: Partition, fence: int, sent: float) -> None:
        """Renew this lease from now on. A command sent at that time has started a term of it."""
        if self.fence(partition) == fence:
            sent = max(sent, self._held[partition].renewed)
        self._held[partition] = _Lease(fence, sent)

    def forget(self, partition: Partition, fence: int | None) -> None:
        if self.fence(partition) == fence:
            self._held.pop(partition, None)

    async def keep(self) -> None:
        """Runs until cancelled."""
        while True:
            await asyncio.sleep(self.term / 1000 / _RENEWALS_PER_TERM)
            await self._extend(self.term)

    async def abandon(self) -> None:
        """Let others take over now. If Redis cannot be told, they do when the term ends."""
        await self._extend(0)

    async def orphans(self, kind: str) -> list[Partition]:
        shards = (await self._nodes.layout()).shards
        found = await together(self._nodes.run(scripts.ORPHANS, shard.leases(kind)[:1]) for shard in shards)
        # Our own run out during an outage, but their holder is not gone.
        return [each for members in found for each in map(split, members) if each not in self._held]

    async def _extend(self, term: int) -> None:
        if not self._held:
            return
        with suppress(Unavailable):
            layout = await self._nodes.layout()
            groups = defaultdict(list)
            for partition, lease in self._held.items():
                groups[layout.shard(partition).leases(partition.kind)].append((partition, lease.fence))
            await together(
                self._renew(keys, group[start : start + _PER_SCRIPT], term)
                for keys, group in groups.items()
                for start in range(0, len(group), _PER_SCRIPT)
            )

    async def _renew(self, keys: tuple[str, str], held: list[tuple[Partition, int]], term: int) -> None:
        claims = scripts.pack([(join(*partition), str(fence)) for partition, fence in held])
        sent = clock.now()
        for position in await self._nodes.run(scripts.RENEW, keys, term, claims):
            self.forget(*held[position])
        for partition, fence in held:
            if self.fence(partition) == fence:
                self.hold(partition, fence, sent)
