"""The leases that this daemon holds, and their renewal."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from contextlib import suppress

from warmline.errors import Unavailable
from warmline.store.base import Partition
from warmline.store.redis import scripts
from warmline.store.redis.layout import join, split
from warmline.store.redis.nodes import Nodes, together

_PER_SCRIPT = 500
_RENEWALS_PER_TERM = 4


class Leases:
    def __init__(self, nodes: Nodes, seconds: float) -> None:
        self.term = round(seconds * 1000)
        """In milliseconds."""
        self.held: dict[Partition, int] = {}
        """The fence of each lease to renew."""
        self._nodes = nodes

    def forget(self, partition: Partition, fence: int | None) -> None:
        if self.held.get(partition) == fence:
            self.held.pop(partition, None)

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
        return [each for members in found for each in map(split, members) if each not in self.held]

    async def _extend(self, term: int) -> None:
        if not self.held:
            return
        with suppress(Unavailable):
            layout, groups = await self._nodes.layout(), defaultdict(list)
            for partition, fence in self.held.items():
                groups[layout.shard(partition).leases(partition.kind)].append((partition, fence))
            await together(
                self._renew(keys, group[start : start + _PER_SCRIPT], term)
                for keys, group in groups.items()
                for start in range(0, len(group), _PER_SCRIPT)
            )

    async def _renew(self, keys: tuple[str, str], held: list[tuple[Partition, int]], term: int) -> None:
        claims = scripts.pack([(join(*partition), str(fence)) for partition, fence in held])
        for position in await self._nodes.run(scripts.RENEW, keys, term, claims):
            self.forget(*held[position])
