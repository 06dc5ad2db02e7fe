"""The loop's side of the store: it hands work to the two threads and never touches the file."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace

from warmline.base.errors import TooLarge, Unavailable
from warmline.base.values import Object
from warmline.store.base import Commit, Partition, PartitionEntry, PartitionSummary, Record
from warmline.store.sqlite import queries
from warmline.store.sqlite.database import Database
from warmline.store.sqlite.read_cache import ReadCache
from warmline.store.sqlite.writer import Job, SqliteWriter
from warmline.store.subscribers import Subscribers
from warmline.store.tags import Tag

T = TypeVar("T")

# SQLite's limit for a whole row is 10**9 bytes.
MAX_VALUE_BYTES = 900_000_000
_WALK_PAGE = 500


class SqliteStore:
    """A `Store` in one file. A lease taken by an earlier opening is an orphan.

    A read waits only for the commits, submitted before it, to the partitions that it asks about.
    """

    shared = False

    def __init__(self, database: Database, reader: ThreadPoolExecutor) -> None:
        self._loop = asyncio.get_running_loop()
        self._database = database
        self._reader = reader
        self._writer = SqliteWriter(
            database, lambda jobs: self._loop.call_soon_threadsafe(self._settle, jobs)
        )
        self._waiters: dict[Job, list[asyncio.Future[int]]] = {}
        self._latest: dict[Partition | str, Job] = {}  # The last unfinished commit, by partition and by kind.
        self._fences: dict[Partition, int] = {}
        self._cache = ReadCache()
        self._subscribers = Subscribers()
        self._purging = asyncio.Lock()
        self._closing: asyncio.Future[None] | None = None

    @classmethod
    async def open(cls, path: Path) -> SqliteStore:
        """Open the store, creating or migrating it as needed. No other process may be using it.

        Raises `Unavailable`, and changes nothing, if the file is damaged, foreign or from a newer release.
        """
        reader = ThreadPoolExecutor(1, "warmline-store-reader")
        opening = reader.submit(Database.open, path)
        try:
            store = cls(await asyncio.wrap_future(opening), reader)
        except BaseException:
            reader.submit(lambda: opening.result().close())  # A cancelled opening may yet succeed.
            reader.shutdown(wait=False)
            raise
        store._writer.start()
        return store

    def commit(self, commit: Commit) -> asyncio.Future[int]:
        largest = max(map(len, chain(commit.puts.values(), *commit.appends.values())), default=0)
        if largest > MAX_VALUE_BYTES and not commit.drop:
            return self._refuse(
                TooLarge(f"A value of {largest} bytes is over the store's {MAX_VALUE_BYTES}. Split it.")
            )
        return self._submit(Job(_snapshot(commit)))

    def holds(self, partition: Partition, fence: int) -> bool:
        if self._closing or self._fences.get(partition) != fence:
            return False
        if partition not in self._latest:
            return True
        under_way = (job.work for job in self._waiters if isinstance(job.work, Commit))
        return not any(commit.partition == partition and commit.ends_lease for commit in under_way)

    async def get(self, partition: Partition, keys: Sequence[str]) -> list[Record | None]:
        keys = tuple(keys)
        await self._after_commits(partition)
        if (found := self._cache.get(partition, keys)) is not None:
            return await _after_a_turn(found)
        with self._cache.reading(partition) as read:
            found = await self._in_reader(queries.get, partition, keys)
        if read.is_current and partition not in self._latest:
            self._cache.add_records(partition, dict(zip(keys, found, strict=True)))
        return found

    async def scan(
        self, partition: Partition, prefix: str = "", *, after: str | None = None, limit: int | None = None
    ) -> dict[str, Record]:
        if after is not None or limit is not None:
            return await self._query(queries.scan, partition, prefix, after, limit)
        await self._after_commits(partition)
        if (found := self._cache.scan(partition, prefix)) is not None:
            return await _after_a_turn(found)
        with self._cache.reading(partition) as read:
            found = await self._in_reader(queries.scan, partition, prefix, None, None)
        if read.is_current and partition not in self._latest:
            self._cache.add_scan(partition, prefix, found)
        return found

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
        return await self._query(queries.partitions, kind, namespace, tag, before, after, limit)

    async def kinds(self) -> list[str]:
        if self._closing:
            raise self._closed()
        return await self._in_reader(queries.kinds)

    async def walk(self, kind: str) -> AsyncIterator[Partition]:
        last = None
        while page := await self._query(queries.following, kind, last, _WALK_PAGE):
            for last in page:
                yield last

    async def summary(self, partition: Partition) -> PartitionSummary | None:
        return await self._query(queries.summary, partition)

    async def orphans(self, kind: str) -> list[Partition]:
        return await self._query(queries.orphans, kind, self._database.opened_at)

    def subscribe(self, listener: Callable[[Partition], None]) -> Callable[[], None]:
        return self._subscribers.add(listener)

    def follow(self, partition: Partition, listener: Callable[[Sequence[str]], None]) -> Callable[[], None]:
        return self._subscribers.follow(partition, listener)

    async def purge(self) -> None:
        """The cost follows what was deleted. It works in slices, between which commits run."""
        async with self._purging:
            slices = self._database.purge()
            while await self._submit(Job(lambda: next(slices, False))):
                pass

    async def identity(self) -> str:
        return self._database.identity

    def durability(self) -> Object:
        return {"store": "sqlite", "path": str(self._database.path), "synchronous": "full"}

    async def close(self) -> None:
        if self._closing is None:
            self._closing = self._loop.run_in_executor(self._reader, self._shut_down)
            self._reader.shutdown(wait=False)
        await asyncio.shield(self._closing)

    def _shut_down(self) -> None:
        self._writer.stop()
        self._database.close()

    def _closed(self) -> Unavailable:
        return Unavailable(f"The store {self._database.path} is closed. Start the daemon again.")

    def _refuse(self, error: Exception) -> asyncio.Future[int]:
        future: asyncio.Future[int] = self._loop.create_future()
        future.set_exception(error)
        return future

    def _submit(self, job: Job) -> asyncio.Future[int]:
        if self._closing:
            return self._refuse(self._closed())
        future: asyncio.Future[int] = self._loop.create_future()
        self._waiters[job] = [future]
        if isinstance(job.work, Commit):
            self._latest[job.work.partition] = self._latest[job.work.partition.kind] = job
        self._writer.submit(job)
        return future

    def _settle(self, jobs: list[Job]) -> None:
        for job in jobs:
            for future in self._waiters.pop(job):
                if future.done():
                    continue
                if isinstance(job.outcome, Exception):
                    future.set_exception(job.outcome)
                else:
                    future.set_result(job.outcome)
            if isinstance(job.work, Commit):
                self._finish(job, job.work)

    def _finish(self, job: Job, commit: Commit) -> None:
        for scope in (commit.partition, commit.partition.kind):
            if self._latest.get(scope) is job:
                del self._latest[scope]
        if isinstance(job.outcome, Exception):
            self._cache.forget(commit.partition)  # A fault may have come after the change.
            return
        self._cache.apply(commit, job.outcome)
        if commit.ends_lease:
            self._fences.pop(commit.partition, None)
        elif commit.claim:
            self._fences[commit.partition] = job.outcome
        if commit.notify:
            self._subscribers.notify(commit.partition, commit.about)

    async def _query(self, query: Callable[..., T], scope: Partition | str, *args: Any) -> T:
        await self._after_commits(scope)
        return await self._in_reader(query, scope, *args)

    async def _after_commits(self, scope: Partition | str) -> None:
        if job := self._latest.get(scope):
            finished = self._loop.create_future()
            self._waiters[job].append(finished)
            await asyncio.gather(finished, return_exceptions=True)
        if self._closing:
            raise self._closed()

    def _in_reader(self, query: Callable[..., T], *args: Any) -> asyncio.Future[T]:
        return self._loop.run_in_executor(self._reader, self._database.query, query, *args)


async def _after_a_turn(found: T) -> T:
    """Every read lets other tasks run, or a loop of reads could starve them."""
    await asyncio.sleep(0)
    return found


def _snapshot(commit: Commit) -> Commit:
    """The caller may reuse its lists and dicts while the commit waits."""
    return replace(
        commit,
        puts=dict(commit.puts),
        appends={log: tuple(values) for log, values in commit.appends.items()},
        deletes=tuple(commit.deletes),
        about=tuple(commit.about),
        versions=dict(commit.versions),
        lengths=dict(commit.lengths),
    )
