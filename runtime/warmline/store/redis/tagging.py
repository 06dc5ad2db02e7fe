"""Indexing the partitions that an earlier format stored without their tags."""

from __future__ import annotations

import asyncio
from contextlib import suppress

from warmline.store import tags
from warmline.store.base import CheckFailed, Commit, Partition
from warmline.store.redis import inventory
from warmline.store.redis.layout import TAGS, VALUE, VERSION
from warmline.store.redis.nodes import Nodes, together
from warmline.store.redis.writer import RedisWriter

_AT_ONCE = 200


class Tagging:
    """It is done once for each kind, when first needed. Daemons may do it together, or be cut short."""

    def __init__(self, nodes: Nodes, writer: RedisWriter) -> None:
        self._nodes = nodes
        self._writer = writer
        self._complete: set[str] = set()
        self._working = asyncio.Lock()

    async def complete(self, kind: str) -> None:
        async with self._working:
            if kind in self._complete:
                return
            marks = [shard.all_tagged(kind) for shard in (await self._nodes.layout()).shards]
            if not all(await together(self._nodes.call("GET", mark) for mark in marks)):
                await self._tag_all(kind)
                await together(self._nodes.call("SET", mark, 1) for mark in marks)
            self._complete.add(kind)

    async def _tag_all(self, kind: str) -> None:
        batch = []
        async for partition in inventory.walk(self._nodes, kind):
            batch.append(partition)
            if len(batch) == _AT_ONCE:
                await together(map(self._tag, batch))
                batch = []
        await together(map(self._tag, batch))

    async def _tag(self, partition: Partition) -> None:
        data = (await self._nodes.layout()).shard(partition).data(partition)
        tagged, head, version = await self._nodes.call(
            "HMGET", data, TAGS, VALUE + b"head", VERSION + b"head"
        )
        if tagged is not None or head is None or not tags.of_head(partition.kind, head):
            return
        with suppress(CheckFailed):  # Whoever has changed the head has tagged it too.
            commit = Commit(partition, {"head": head}, versions={"head": int(version)}, durable=False)
            await self._writer.submit(commit)
