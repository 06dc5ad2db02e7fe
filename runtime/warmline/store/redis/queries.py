"""The reads. Each but a listing is one command, and sees the store as of one moment."""

from __future__ import annotations

import heapq
from collections.abc import Sequence
from itertools import islice
from math import inf
from struct import Struct
from typing import NamedTuple

from warmline.store.base import Partition, PartitionEntry, Record
from warmline.store.listing import read_cursor, write_cursor
from warmline.store.redis import scripts
from warmline.store.redis.layout import (
    LENGTH,
    STAMP,
    TAGS,
    VALUE,
    VERSION,
    Layout,
    decode,
    encode,
    join,
    split,
)
from warmline.store.redis.nodes import Nodes, together
from warmline.store.tags import Tag

_LARGEST = 2**52
_STAMP = Struct(">d")


class _Rank(NamedTuple):
    """In a listing, which goes from the greatest to the least."""

    stamp: float
    member: bytes


async def get(nodes: Nodes, partition: Partition, keys: Sequence[str]) -> list[Record | None]:
    shard = (await nodes.layout()).shard(partition)
    fields = [mark + encode(key) for key in keys for mark in (VALUE, VERSION)]
    found = await nodes.call("HMGET", shard.data(partition), *fields) if keys else []
    return list(map(_record, found[::2], found[1::2]))


async def scan(
    nodes: Nodes, partition: Partition, prefix: str, after: str | None, limit: int | None
) -> dict[str, Record]:
    shard = (await nodes.layout()).shard(partition)
    # The next key after any key is that key and a NUL. No UTF-8 text holds the byte FF.
    first = encode(prefix)
    if after is not None:
        first = max(first, encode(after) + b"\0")
    keys = (shard.data(partition), shard.order(partition))
    end = encode(prefix) + b"\xff"
    rows = scripts.unpack(await nodes.fetch(scripts.SCAN, keys, b"[" + first, b"(" + end, _bound(limit)))
    return {decode(key): Record(value, int(version)) for key, value, version in rows}


async def read(nodes: Nodes, partition: Partition, log: str, start: int, stop: int | None) -> list[bytes]:
    data = (await nodes.layout()).shard(partition).data(partition)
    return list(
        scripts.unpack(await nodes.fetch(scripts.READ, [data], encode(log), _bound(start), _bound(stop)))
    )


async def length(nodes: Nodes, partition: Partition, log: str) -> int:
    data = (await nodes.layout()).shard(partition).data(partition)
    return int(await nodes.call("HGET", data, LENGTH + encode(log)) or 0)


async def partitions(
    nodes: Nodes,
    kind: str,
    namespace: str | None,
    tag: Tag | None,
    before: float | None,
    after: str | None,
    limit: int,
) -> list[PartitionEntry]:
    layout = await nodes.layout()
    bound = _Rank(inf if before is None else float(before), b"")
    if after is not None:
        stamp, member = read_cursor(after)
        bound = min(bound, _Rank(stamp, member.encode()))
    entries: list[PartitionEntry] = []
    # Some may be dropped or changed between the two steps, and a short page would pass for the last.
    while wanted := _bound(limit) - len(entries):
        if tag is None:
            shares = (
                _listed(nodes, shard.listing(kind, namespace), bound, wanted) for shard in layout.shards
            )
        else:
            assert namespace is not None
            shares = (
                _tagged(nodes, shard.tagged(kind, namespace), tag, bound, wanted) for shard in layout.shards
            )
        places = list(islice(heapq.merge(*await together(shares), reverse=True), wanted))
        found = await together(_entry(nodes, layout, place, tag, before) for place in places)
        entries += filter(None, found)
        if len(places) < wanted:
            break
        bound = places[-1]
    return entries


async def _listed(nodes: Nodes, listing: str, bound: _Rank, limit: int) -> list[_Rank]:
    """The places that follow the bound. Redis cannot start among equal scores, so it gives all of those."""
    stamp = repr(bound.stamp)
    spans: list[tuple[str | int, ...]] = [(f"({stamp}", "-inf", "BYSCORE", "REV", "LIMIT", 0, limit)]
    if bound.member:
        spans.insert(0, (stamp, stamp, "BYSCORE", "REV"))
    places = []
    for reply in await together(nodes.call("ZRANGE", listing, *span, "WITHSCORES") for span in spans):
        places += [_Rank(float(score), member) for member, score in zip(reply[::2], reply[1::2], strict=True)]
    return [place for place in places if place < bound]


async def _tagged(nodes: Nodes, index: str, tag: Tag, bound: _Rank, limit: int) -> list[_Rank]:
    prefix = join(*tag).encode() + b" "
    last = prefix + _STAMP.pack(max(0.0, bound.stamp)) + bound.member
    reply = await nodes.call("ZRANGE", index, b"(" + last, b"[" + prefix, "BYLEX", "REV", "LIMIT", 0, limit)
    rests = [entry.removeprefix(prefix) for entry in reply]
    return [_Rank(_STAMP.unpack_from(rest)[0], rest[_STAMP.size :]) for rest in rests]


async def _entry(
    nodes: Nodes, layout: Layout, place: _Rank, tag: Tag | None, before: float | None
) -> PartitionEntry | None:
    """None if it has since been dropped or lost the tag, or been stamped out of what was asked for."""
    partition = split(place.member)
    data = layout.shard(partition).data(partition)
    stamp, tags, head, version = await nodes.call(
        "HMGET", data, STAMP, TAGS, VALUE + b"head", VERSION + b"head"
    )
    if stamp is None or (tag and join(*tag).encode() not in (tags or b"").split()):
        return None
    if before is not None and float(stamp) >= before:
        return None
    cursor = write_cursor(place.stamp, place.member.decode())
    return PartitionEntry(partition, place.stamp, _record(head, version), cursor)


def _record(value: bytes, version: bytes | None) -> Record | None:
    return None if version is None else Record(value, int(version))


def _bound(number: int | None) -> int:
    return _LARGEST if number is None else min(max(number, 0), _LARGEST)
