"""The call log in the store: for each namespace, a series of partitions that are dropped whole.

A daemon fills a segment of its own, so daemons never contend. Writes and other calls have separate segments
and separate halves of the size limit, so that no flood of reads pushes a write out. A segment has:

    head            a `SegmentHead`
    batch/N         a `CallBatch`
    session/DIGEST  for each session, and each owner, that has calls in it
    undo/CALL       once an undo of that call was asked for: a time before which its run cannot have expired
"""

from __future__ import annotations

import os
import time
from collections.abc import AsyncGenerator, Callable, Container, Iterator
from dataclasses import dataclass, field
from functools import partial
from math import inf
from typing import NamedTuple

import msgspec

from warmline.base import values
from warmline.base.pacing import Pacer
from warmline.config.settings import Settings
from warmline.dispatch.call_log.entries import CallBatch, CallEntry, CallGroup, call_id, read_batch
from warmline.store.base import (
    Commit,
    Partition,
    PartitionEntry,
    Store,
    StoredRecord,
    retry_on_conflict,
)

KIND = "calls"

_BATCH = "batch/"
_GROUP = "session/"
_UNDO = "undo/"
_MAX_BYTES = 1024 * 1024
_MAX_BATCHES = 256
_MAX_AGE = 3600.0
_MAX_OPEN = 4096
_RECORD_BYTES = 100
"""About what the store spends on a record, beside its value."""
_PAGE = 1000
_PORTION = 32


class SegmentHead(StoredRecord, tag="call-segment"):
    writes: bool
    first: int
    last: int
    """When its earliest and its latest call began."""
    size: int


class EncodedBatch(NamedTuple):
    namespace: str
    writes: bool
    data: bytes
    first: int
    last: int
    groups: set[CallGroup]


class FoundCall(NamedTuple):
    id: str
    entry: CallEntry
    segment: Partition
    undo_asked: bool


class _ReadBatch(NamedTuple):
    batch: CallBatch
    first: int
    last: int
    segment: Partition
    undone: Container[str]

    def calls(self) -> Iterator[FoundCall]:
        """This costs far more than decoding the batch did."""
        for stored in self.batch.entries:
            for entry in stored.each_call():
                call = call_id(entry.at, self.batch.daemon)
                yield FoundCall(call, entry, self.segment, _UNDO + call in self.undone)


@dataclass(slots=True)
class _OpenSegment:
    partition: Partition
    head: SegmentHead
    opened: float
    version: int = 0
    batches: int = 0
    groups: set[CallGroup] = field(default_factory=set)


_read_head = msgspec.json.Decoder(SegmentHead).decode


class Segments:
    """Methods raise `Unavailable` if the store does."""

    def __init__(self, store: Store, settings: Callable[[], Settings]) -> None:
        self._store = store
        self._settings = settings
        self._pacer = Pacer()
        self._open: dict[tuple[str, bool], _OpenSegment] = {}

    def segment_size(self) -> int:
        """A segment is full at this size, and a batch should be no larger."""
        return min(_MAX_BYTES, self._settings().limits.calls // 16)

    async def append(self, batch: EncodedBatch) -> None:
        """One at a time. A failed batch may be stored all the same, so readers pass over copies."""
        await retry_on_conflict(partial(self._append, batch))

    async def newest_first(
        self,
        namespace: str,
        since: int = 0,
        group: CallGroup | None = None,
        until: float = inf,
        wanted: Callable[[bytes], bool] | None = None,
    ) -> AsyncGenerator[list[FoundCall], None]:
        """Each call once, in small portions, between which other clients are served.

        The other parameters only spare it segments with no such call, and batches that are not `wanted`.
        """
        segments = []
        for entry in await self._list(namespace):
            head = entry.head and _read_head(entry.head.value)
            if head and entry.stamp * 1e9 >= since and head.first <= until:
                segments.append((head.last, entry.partition))
        segments.sort()
        self._pacer.begin()
        batches: list[_ReadBatch] = []
        held: dict[str, FoundCall] = {}
        while segments or batches:
            if batches and (not segments or batches[-1].last >= segments[-1][0]):
                await self._merge(held, batches.pop())
            else:
                _, partition = segments.pop()
                if group is None or await self._has_group(partition, values.digest(group)):
                    batches += [
                        batch for batch in await self._read(partition, wanted) if batch.first <= until
                    ]
                    batches.sort(key=lambda batch: batch.last)
            # They overlap, so a call must wait until none that is left can have a later one.
            left = max(segments[-1][0] if segments else -1, batches[-1].last if batches else -1)
            ready = sorted((call for call, found in held.items() if found.entry.at > left), reverse=True)
            for start in range(0, len(ready), _PORTION):
                await self._pacer.pause_if_due()
                yield [held.pop(call) for call in ready[start : start + _PORTION]]

    async def find(self, namespace: str, call: str, at: int) -> FoundCall | None:
        self._pacer.begin()
        held: dict[str, FoundCall] = {}
        for entry in await self._list(namespace):
            head = entry.head and _read_head(entry.head.value)
            if head and head.first <= at <= head.last:
                for batch in await self._read(entry.partition):
                    if batch.first <= at <= batch.last:
                        await self._merge(held, batch)
        return held.get(call)

    async def claim_undo(self, found: FoundCall, until: float) -> float | None:
        """Record, durably, that an undo is asked for. Gives the `until` of the first that was.

        None if the call has left the log.
        """
        key = _UNDO + found.id

        async def attempt() -> float | None:
            head, earlier = await self._store.get(found.segment, ["head", key])
            if earlier:
                return float(values.decode(earlier.value))
            if head is None:
                return None
            versions = {"head": head.version, key: 0}
            await self._store.commit(Commit(found.segment, {key: values.encode(until)}, versions=versions))
            return until

        return await retry_on_conflict(attempt)

    async def erase(self, namespace: str, digest: str, is_erased: Callable[[CallEntry], bool]) -> bool:
        """Take entries out of the segments that have the group with that digest. Whether there were any."""
        erased = False
        for entry in await self._list(namespace):
            if await self._has_group(entry.partition, digest):
                erased |= await retry_on_conflict(partial(self._erase, entry.partition, is_erased))
        return erased

    async def expire(self, entry: PartitionEntry) -> bool:
        await self._store.commit(Commit(entry.partition, drop=True, durable=False))
        return True

    async def _append(self, batch: EncodedBatch) -> None:
        lane = (batch.namespace, batch.writes)
        # It is put back only after a success, so a segment that was dropped or is in doubt gets no more.
        segment = self._open.pop(lane, None)
        if segment is None or self._is_full(segment):
            await self._make_room(batch)
            partition = Partition(KIND, batch.namespace, os.urandom(8).hex())
            segment = _OpenSegment(partition, SegmentHead(batch.writes, batch.first, 0, 0), time.monotonic())
        new_groups = batch.groups - segment.groups
        head = segment.head
        head.first = min(head.first, batch.first)
        head.last = max(head.last, batch.last)
        head.size += len(batch.data) + _RECORD_BYTES * (1 + len(new_groups))
        puts = {_GROUP + values.digest(group): b"" for group in new_groups}
        puts[f"{_BATCH}{segment.batches}"] = batch.data
        puts["head"] = values.encode(head)
        stamp = max(time.time(), head.last / 1e9)
        commit = Commit(
            segment.partition, puts, versions={"head": segment.version}, stamp=stamp, durable=False
        )
        segment.version = await self._store.commit(commit)
        segment.batches += 1
        segment.groups |= new_groups
        self._open[lane] = segment
        if len(self._open) > _MAX_OPEN:
            del self._open[next(iter(self._open))]

    def _is_full(self, segment: _OpenSegment) -> bool:
        """Small beside the limit and the retention, since it is kept for as long as its last call is."""
        too_old = time.monotonic() - segment.opened > min(_MAX_AGE, self._settings().retention.calls / 10)
        return too_old or segment.batches >= _MAX_BATCHES or segment.head.size >= self.segment_size()

    async def _make_room(self, batch: EncodedBatch) -> None:
        room = self._settings().limits.calls // 2 - max(2 * self.segment_size(), len(batch.data))
        for entry in await self._list(batch.namespace):
            head = entry.head and _read_head(entry.head.value)
            if head and head.writes == batch.writes:
                room -= head.size
                if room < 0:
                    await self.expire(entry)

    async def _list(self, namespace: str) -> list[PartitionEntry]:
        """The last added to first. In one query, since pages would shift as segments are stamped."""
        limit = _PAGE
        while len(entries := await self._store.partitions(KIND, namespace, limit=limit)) == limit:
            limit *= 4
        return entries

    async def _has_group(self, partition: Partition, digest: str) -> bool:
        return await self._store.get(partition, [_GROUP + digest]) != [None]

    async def _merge(self, held: dict[str, FoundCall], batch: _ReadBatch) -> None:
        for count, found in enumerate(batch.calls()):
            if count % _PORTION == 0:
                await self._pacer.pause_if_due()
            known = held.get(found.id)
            if known is None or known.entry.in_flight or found.undo_asked:
                held[found.id] = found

    async def _read(
        self, partition: Partition, wanted: Callable[[bytes], bool] | None = None
    ) -> list[_ReadBatch]:
        undone = await self._store.scan(partition, _UNDO)
        found = []
        for record in (await self._store.scan(partition, _BATCH)).values():
            await self._pacer.pause_if_due()
            if wanted and not wanted(record.value):
                continue
            batch = read_batch(record.value)
            if times := [at for entry in batch.entries for at in entry.times()]:
                found.append(_ReadBatch(batch, min(times), max(times), partition, undone))
        return found

    async def _erase(self, partition: Partition, is_erased: Callable[[CallEntry], bool]) -> bool:
        puts = {}
        versions = {}
        for key, record in (await self._store.scan(partition, _BATCH)).items():
            data = without(record.value, is_erased)
            if data != record.value:
                puts[key] = data
                versions[key] = record.version
        if puts:
            await self._store.commit(Commit(partition, puts, versions=versions))
        return bool(puts)


def without(data: bytes, is_erased: Callable[[CallEntry], bool]) -> bytes:
    """An encoded batch, less some of its entries."""
    batch = read_batch(data)
    batch.entries = [entry for entry in batch.entries if not is_erased(entry)]
    return values.encode(batch)
