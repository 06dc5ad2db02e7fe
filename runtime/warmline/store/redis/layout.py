"""Where everything lies in Redis.

Partitions are dealt into shards. A shard is one hash slot, and holds its partitions together with their
listings, leases and commit counter, so that one script changes them all or none.
"""

from __future__ import annotations

from typing import NamedTuple
from urllib.parse import quote, unquote
from zlib import crc32

from warmline.store.base import Partition

FORMAT = 3
"""Format 1 has records that lack a tag or are arrays, which are read as they are. Formats 1 and 2 do not
index partitions by their tags: see `tagging.py`."""
CLUSTER_SHARDS = 64
"""Enough to spread over a cluster's primaries, and few enough that a listing can ask them all."""

# A partition's hash has these fields, and a log's entries as `e<position>:<log>`. The scripts agree.
STAMP = b"s"
VALUE = b"r"
VERSION = b"v"
LENGTH = b"n"
TAGS = b"t"


class Shard(NamedTuple):
    stem: str

    def counter(self) -> str:
        """The last commit number. It outlives drops."""
        return f"{self.stem}:counter"

    def identity(self) -> str:
        """A random mark, made once."""
        return f"{self.stem}:identity"

    def replicated(self) -> str:
        """It exists while the shard's primary has a replica, and for a while after it is lost."""
        return f"{self.stem}:replicated"

    def receipts(self, writer: str) -> str:
        """A hash, which expires, of what became of a daemon's latest commits."""
        return f"{self.stem}:receipts:{writer}"

    def data(self, partition: Partition) -> str:
        return f"{self.stem}:data:{join(*partition)}"

    def order(self, partition: Partition) -> str:
        """The keys of a partition's records, sorted."""
        return f"{self.stem}:order:{join(*partition)}"

    def listing(self, kind: str, namespace: str | None = None) -> str:
        """Partitions by stamp."""
        if namespace is None:
            return f"{self.stem}:listing:{join(kind)}"
        return f"{self.stem}:listing:{join(kind, namespace)}"

    def tagged(self, kind: str, namespace: str) -> str:
        """Sorted as text: a tag, a space, the stamp as a big-endian double, and the partition."""
        return f"{self.stem}:tagged:{join(kind, namespace)}"

    def all_tagged(self, kind: str) -> str:
        """It exists once no partition of the kind is missing from `tagged`."""
        return f"{self.stem}:all-tagged:{join(kind)}"

    def leases(self, kind: str) -> tuple[str, str]:
        """Leased partitions by the time at which each lease ends, and a hash of their fences."""
        return f"{self.stem}:leases:{join(kind)}", f"{self.stem}:fences:{join(kind)}"


class Layout:
    def __init__(self, prefix: str, shards: int) -> None:
        self.shards = [Shard(f"{prefix}:{{{number}}}") for number in range(shards)]

    def shard(self, partition: Partition) -> Shard:
        return self.shards[crc32(b"\0".join(map(encode, partition))) % len(self.shards)]


def format_key(prefix: str) -> str:
    """It holds the format's version, a space, and the number of shards."""
    return f"{prefix}:format"


def join(*names: str) -> str:
    return ":".join(quote(name, safe="", errors="surrogatepass") for name in names)


def unjoin(joined: bytes) -> list[str]:
    return [unquote(name, errors="surrogatepass") for name in joined.decode().split(":")]


def split(member: bytes) -> Partition:
    return Partition(*unjoin(member))


def encode(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def decode(raw: bytes) -> str:
    return raw.decode(errors="surrogatepass")
