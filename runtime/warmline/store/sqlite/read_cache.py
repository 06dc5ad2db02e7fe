"""Small records that were read lately, so that reading them again needs no thread. No I/O.

It is exact, since every change of the file is a commit of this process.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from warmline.store.base import Commit, Partition, Record

MAX_BYTES = 2 << 20
MAX_PARTITION_BYTES = 128 << 10
_OVERHEAD = 200
"""Roughly what the objects around one value take."""


@dataclass(slots=True)
class _Known:
    records: dict[str, Record | None] = field(default_factory=dict)
    scans: dict[str, dict[str, Record]] = field(default_factory=dict)
    """All the records with each prefix."""
    size: int = 0


@dataclass(slots=True, eq=False)
class Read:
    is_current: bool = True
    """No commit to its partition has ended since it began."""


class ReadCache:
    """It is told of each commit as that ends, and given only what a `Read` that is still current found."""

    def __init__(self) -> None:
        self._known: OrderedDict[Partition, _Known] = OrderedDict()
        self._size = 0
        self._reads: dict[Partition, set[Read]] = {}

    @contextmanager
    def reading(self, partition: Partition) -> Iterator[Read]:
        read = Read()
        reads = self._reads.setdefault(partition, set())
        reads.add(read)
        try:
            yield read
        finally:
            reads.remove(read)
            if not reads:
                del self._reads[partition]

    def get(self, partition: Partition, keys: Sequence[str]) -> list[Record | None] | None:
        """None unless all are known."""
        known = self._known.get(partition)
        if known is None or not all(map(known.records.__contains__, keys)):
            return None
        self._known.move_to_end(partition)
        return [known.records[key] for key in keys]

    def scan(self, partition: Partition, prefix: str) -> dict[str, Record] | None:
        known = self._known.get(partition)
        if known is None or prefix not in known.scans:
            return None
        self._known.move_to_end(partition)
        return dict(known.scans[prefix])

    def add_records(self, partition: Partition, records: Mapping[str, Record | None]) -> None:
        known = self._take(partition)
        for key, record in records.items():
            _set(known, key, record)
        self._keep(partition, known)

    def add_scan(self, partition: Partition, prefix: str, records: dict[str, Record]) -> None:
        size = _size_of_scan(prefix, records)
        if size > MAX_PARTITION_BYTES // 2:
            return
        known = self._take(partition)
        if prefix not in known.scans:
            known.scans[prefix] = dict(records)
            known.size += size
        self._keep(partition, known)

    def apply(self, commit: Commit, version: int) -> None:
        self._outdate_reads(commit.partition)
        if commit.partition not in self._known:
            return
        known = self._take(commit.partition)
        if commit.drop or commit.clear:
            return
        for key in known.records.keys() & commit.deletes:
            _set(known, key, None)
        for key in known.records.keys() & commit.puts.keys():
            _set(known, key, Record(commit.puts[key], version))
        for prefix in list(known.scans):
            if any(key.startswith(prefix) for key in (*commit.deletes, *commit.puts)):
                known.size -= _size_of_scan(prefix, known.scans.pop(prefix))
        self._keep(commit.partition, known)

    def forget(self, partition: Partition) -> None:
        self._outdate_reads(partition)
        self._take(partition)

    def _outdate_reads(self, partition: Partition) -> None:
        for read in self._reads.get(partition, ()):
            read.is_current = False

    def _take(self, partition: Partition) -> _Known:
        known = self._known.pop(partition, None)
        if known is None:
            return _Known(size=4 * _OVERHEAD + len(partition.namespace) + len(partition.name))
        self._size -= known.size
        return known

    def _keep(self, partition: Partition, known: _Known) -> None:
        if known.size > MAX_PARTITION_BYTES:
            return
        self._known[partition] = known
        self._size += known.size
        while self._size > MAX_BYTES:
            self._take(next(iter(self._known)))


def _set(known: _Known, key: str, record: Record | None) -> None:
    if key in known.records:
        known.size -= _size(key, known.records[key])
    known.records[key] = record
    known.size += _size(key, record)


def _size(key: str, record: Record | None) -> int:
    return _OVERHEAD + len(key) + (len(record.value) if record else 0)


def _size_of_scan(prefix: str, records: Mapping[str, Record]) -> int:
    return _size(prefix, None) + sum(_size(key, record) for key, record in records.items())
