"""What every store offers.

A partition holds versioned records and append-only logs, and is the unit of atomicity, leasing and
erasure. It exists from its first commit until it is dropped. Any method raises `Unavailable`, with the
cause and the fix, when the store cannot be read or written.

Values, names and keys can be erased. These cannot, so put no text in them that must be: kinds, the names of
logs, a key up to its first slash, keys under `assembly/`, `question/` and `question-by/`, and the keys of
a partition whose name is empty.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, TypeVar

from msgspec import Struct

from warmline.base.errors import Conflict
from warmline.base.values import Object
from warmline.store import tags
from warmline.store.tags import Tag

T = TypeVar("T")


class StoredRecord(Struct, tag_field="record", omit_defaults=True):
    """The base of what is kept in a store. Each subclass gives itself a `tag`, which never changes.

    Fields are written by name, and a new one needs a default. A record with no tag still reads.
    """


class Partition(NamedTuple):
    kind: str
    namespace: str
    name: str


class Record(NamedTuple):
    value: bytes
    version: int
    """The number of the commit that wrote it."""


@dataclass(frozen=True, slots=True)
class PartitionEntry:
    """A partition in a listing, with its record named `head`, if it has one."""

    partition: Partition
    stamp: float
    head: Record | None
    cursor: str = field(default="", compare=False)
    """Its place in the listing, which holds even once it is dropped or stamped again."""


class PartitionSummary(NamedTuple):
    """What a copy of a partition needs beside its records and entries."""

    stamp: float
    leased: bool
    """Its lease was claimed and never released, whether or not the holder lives."""
    logs: dict[str, int]
    """The length of each log that has entries."""


class Commit(Struct):
    """Changes to one partition: all of them, if every check holds, or none."""

    partition: Partition
    puts: Mapping[str, bytes] = {}
    appends: Mapping[str, Sequence[bytes]] = {}
    deletes: Sequence[str] = ()
    """Records to remove. They go before `puts`."""
    drop: bool = False
    """Remove the whole partition, its lease too, and ignore the other changes."""
    clear: bool = False
    """Remove all the partition's records and logs first. Its lease stays."""
    versions: Mapping[str, int] = {}
    """Check: each record has this version. Zero means that it is absent."""
    lengths: Mapping[str, int] = {}
    """Check: each log has this many entries."""
    claim: bool = False
    """Check that nobody holds the lease, this process included, and take it. The fence is the result."""
    fence: int | None = None
    """Check: the lease that this fence came from is still held."""
    release: bool = False
    """With `fence`: give the lease up."""
    stamp: float | None = None
    """The time that orders the partition in listings. A new partition's default is now."""
    durable: bool = True
    """Wait until this commit and all before it would survive power loss or a failover, not only a crash."""
    notify: bool = False
    """Tell the subscribers."""
    about: Sequence[str] = ()
    """With `notify`: what to tell those who follow the partition."""

    @property
    def ends_lease(self) -> bool:
        return self.drop or (self.release and self.fence is not None)

    @property
    def head_to_tag(self) -> bytes | None:
        """The head whose tags the partition has after this commit. None if they stay as they are."""
        if self.partition.kind not in tags.FIELDS:
            return None
        if "head" in self.puts:
            return self.puts["head"]
        if self.clear or "head" in self.deletes:
            return b""
        return None


class CheckFailed(Conflict):
    """A record's version or a log's length is not what the commit expected."""


class Leased(Conflict):
    """A claim met a lease that is held, or a fence is no longer the lease's."""


async def retry_on_conflict(attempt: Callable[[], Awaitable[T]]) -> T:
    """Read, decide and commit, again and again until the commit's checks hold.

    It needs no bound, since each `CheckFailed` means that another writer has got through.
    """
    while True:
        try:
            return await attempt()
        except CheckFailed:
            continue


class Store(Protocol):
    shared: bool
    """Whether other daemons may use this store at the same time."""

    def commit(self, commit: Commit) -> Awaitable[int]:
        """Apply the commit, and give its number. Raises `CheckFailed` or `Leased`; a lease is judged first.

        Numbers are positive, and rise within a partition even across a drop. The commit is under way once
        this returns, and cancelling the wait does not stop it. Every later read sees it.
        """

    def holds(self, partition: Partition, fence: int) -> bool:
        """Whether that lease is certainly still this daemon's, right now. It does no I/O.

        False once its release is submitted, and on a shared store once its term has run out, even if nobody
        has claimed it. A commit that is applied under the fence starts a new term.
        """

    async def get(self, partition: Partition, keys: Sequence[str]) -> list[Record | None]:
        """Those records, as of one moment."""

    async def scan(
        self, partition: Partition, prefix: str = "", *, after: str | None = None, limit: int | None = None
    ) -> dict[str, Record]:
        """The records whose keys start with `prefix`, in the order of the keys' UTF-8 bytes.

        Where keys can be erased, the cost may grow with all that match up to the prefix's first slash.
        """

    async def read(
        self, partition: Partition, log: str, start: int = 0, stop: int | None = None
    ) -> list[bytes]:
        """A log's entries from `start` up to `stop`. The cost does not grow with the rest of the log."""

    async def length(self, partition: Partition, log: str) -> int:
        """The number of a log's entries, at a cost that does not grow with it."""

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
        """The partitions of a kind, latest stamp first; with `before`, only those stamped earlier.

        `tag` selects among a namespace's. `after` is the cursor of an entry to go on from, or else raises
        `InvalidRequest`. The cost follows `limit`, and not the number of partitions.
        """

    async def kinds(self) -> list[str]:
        """The kinds that have a partition, in no order. It may miss commits that are still under way."""

    def walk(self, kind: str) -> AsyncIterator[Partition]:
        """At least once, each partition of the kind that exists throughout, whatever else changes."""

    async def summary(self, partition: Partition) -> PartitionSummary | None:
        """None if the partition does not exist. The cost may grow with its size."""

    async def orphans(self, kind: str) -> list[Partition]:
        """The partitions whose lease was never released and whose holder is gone. They can be claimed."""

    def subscribe(self, listener: Callable[[Partition], None]) -> Callable[[], None]:
        """Hear, on the loop, of commits that notify, until the result is called. Notices are only hints."""

    def follow(self, partition: Partition, listener: Callable[[Sequence[str]], None]) -> Callable[[], None]:
        """As `subscribe`, for one partition, and with what the commits were `about`.

        Unless the store is shared, no notice is lost.
        """

    async def purge(self) -> None:
        """Leave no trace on disk of what was replaced, deleted or dropped, and free its space."""

    async def identity(self) -> str:
        """A name that stays the same, for every daemon, only while the store keeps all its durable commits.

        A store that was emptied, or filled from a backup, has another.
        """

    def durability(self) -> Object:
        """What `status` reports about this store."""

    async def close(self) -> None:
        """Finish the commits under way, then let go. Leases still held become orphans."""
