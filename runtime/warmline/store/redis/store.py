"""The parts of the Redis store, put together."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any, TypeVar

from warmline.base.tasks import Tasks
from warmline.base.values import Object
from warmline.config.store_url import parse_store_url
from warmline.store.base import Commit, Partition, PartitionEntry, PartitionSummary, Record
from warmline.store.redis import faults, identity, inventory, queries
from warmline.store.redis.durability import Durability
from warmline.store.redis.leases import Leases
from warmline.store.redis.link import tls_context
from warmline.store.redis.nodes import Nodes
from warmline.store.redis.notices import Notices
from warmline.store.redis.tagging import Tagging
from warmline.store.redis.writer import RedisWriter
from warmline.store.tags import Tag

T = TypeVar("T")


class RedisStore:
    """A `Store` that daemons share. Every commit is as durable as Redis is set up to make it.

    Where the primary has a replica, a `durable` commit also waits for one. Reads see it before that.

    A commit that raises `Unavailable` was not applied, unless the error's data has `uncertain`: then it was
    applied once or not at all. A lease is renewed until its holder releases it, or tries to and cannot. One
    that has run out stays good until somebody claims it.
    """

    shared = True

    def __init__(self, nodes: Nodes, lease: float) -> None:
        self._nodes = nodes
        self._leases = Leases(nodes, lease)
        self._notices = Notices(nodes)
        self._durability = Durability(nodes)
        self._writer = RedisWriter(nodes, self._leases, self._notices)
        self._tagging = Tagging(nodes, self._writer)
        self._background = Tasks()
        self._closing: asyncio.Task[None] | None = None

    @classmethod
    async def open(cls, url: str, *, lease: float) -> RedisStore:
        """Open the store, even if Redis is down: it is used as soon as it answers.

        Raises `Unavailable`, and changes nothing, for a wrong password or certificate, or a newer format.
        """
        address = parse_store_url(url)
        tls = await asyncio.to_thread(tls_context, address) if address.tls else None
        store = cls(Nodes(address, tls), lease)
        try:
            await store._start()
        except BaseException:
            await store.close()
            raise
        return store

    def commit(self, commit: Commit) -> asyncio.Future[int]:
        return self._writer.submit(commit)

    def holds(self, partition: Partition, fence: int) -> bool:
        if self._closing or self._writer.is_ending_lease(partition):
            return False
        return self._leases.holds(partition, fence)

    async def get(self, partition: Partition, keys: Sequence[str]) -> list[Record | None]:
        return await self._query(queries.get, partition, tuple(keys))

    async def scan(
        self, partition: Partition, prefix: str = "", *, after: str | None = None, limit: int | None = None
    ) -> dict[str, Record]:
        return await self._query(queries.scan, partition, prefix, after, limit)

    async def read(
        self, partition: Partition, log: str, start: int = 0, stop: int | None = None
    ) -> list[bytes]:
        return await self._query(queries.read, partition, log, start, stop)

    async def length(self, partition: Partition, log: str) -> int:
        return await self._query(queries.length, partition, log)

    async def partitions(
        self,
        kind: str,
        namespace: str | None = None,
        *,
        tag: Tag | None = None,
        before: float | None = None,
        after: str | None = None,
        limit: int,
    ) -> list[PartitionEntry]:
        if tag:
            await self._query(lambda _, kind: self._tagging.complete(kind), kind)
        return await self._query(queries.partitions, kind, namespace, tag, before, after, limit)

    async def kinds(self) -> list[str]:
        return await inventory.kinds(self._nodes)

    async def walk(self, kind: str) -> AsyncIterator[Partition]:
        await self._writer.caught_up(kind)
        async for partition in inventory.walk(self._nodes, kind):
            yield partition

    async def summary(self, partition: Partition) -> PartitionSummary | None:
        return await self._query(inventory.summary, partition)

    async def orphans(self, kind: str) -> list[Partition]:
        return await self._query(lambda _, kind: self._leases.orphans(kind), kind)

    def subscribe(self, listener: Callable[[Partition], None]) -> Callable[[], None]:
        return self._notices.subscribers.add(listener)

    def follow(self, partition: Partition, listener: Callable[[Sequence[str]], None]) -> Callable[[], None]:
        return self._notices.subscribers.follow(partition, listener)

    async def purge(self) -> None:
        """Redis frees what is dropped by itself. Its files keep a trace until it next rewrites them."""

    async def identity(self) -> str:
        try:
            return await identity.identify(self._nodes, self._durability)
        except faults.ReplyLost:
            return await identity.identify(self._nodes, self._durability)

    def durability(self) -> Object:
        return self._durability.report()

    async def close(self) -> None:
        self._closing = self._closing or asyncio.create_task(self._shut_down())
        await asyncio.shield(self._closing)

    async def _start(self) -> None:
        failure = await self._durability.refresh()
        if isinstance(failure, faults.Refused):
            raise failure
        for loop in (self._leases.keep, self._notices.listen, self._durability.watch):
            self._background.spawn(loop())
        if not failure:
            await self._notices.tried.wait()

    async def _shut_down(self) -> None:
        await self._writer.close()
        self._background.cancel()
        await self._background.wait()
        await self._leases.abandon()
        await self._nodes.close()

    async def _query(self, query: Callable[..., Awaitable[T]], scope: Partition | str, *args: Any) -> T:
        await self._writer.caught_up(scope)
        try:
            return await query(self._nodes, scope, *args)
        except faults.ReplyLost:
            # A firewall or proxy may have dropped an idle connection, and reading twice does no harm.
            return await query(self._nodes, scope, *args)
