"""Going through a listing of partitions, and the cursors that say where a page ended."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from math import isfinite
from typing import TypeVar

from warmline.base.errors import InvalidRequest
from warmline.store.base import PartitionEntry, Store
from warmline.store.tags import Tag

T = TypeVar("T")

PAGE = 500


async def pages(
    store: Store,
    kind: str,
    namespace: str | None = None,
    *,
    tag: Tag | None = None,
    before: float | None = None,
    after: str | None = None,
    first: int = PAGE,
) -> AsyncIterator[list[PartitionEntry]]:
    """All of `Store.partitions`. The first page has at most `first` entries, and later ones grow."""
    limit = min(first, PAGE)
    while entries := await store.partitions(
        kind, namespace, tag=tag, before=before, after=after, limit=limit
    ):
        yield entries
        after = entries[-1].cursor
        limit = min(limit * 8, PAGE)


async def select(
    store: Store,
    kind: str,
    namespace: str,
    tag: Tag | None,
    describe: Callable[[PartitionEntry], T | None],
    offset: int | str,
    limit: int,
) -> tuple[list[T], str | None]:
    """Up to `limit` of the entries that `describe` does not pass over, and a cursor if more follow.

    `offset` is such a cursor, or how many to skip.
    """
    after, skip = split_offset(offset)
    found: list[T] = []
    cursor = None
    async for entries in pages(store, kind, namespace, tag=tag, after=after, first=skip + limit + 1):
        for entry in entries:
            described = describe(entry)
            if described is None:
                continue
            if len(found) == limit:
                return found, cursor
            if skip:
                skip -= 1
            else:
                found.append(described)
                cursor = entry.cursor
    return found, None


def split_offset(offset: int | str) -> tuple[str | None, int]:
    """The cursor to start after, and how many to skip from there."""
    if isinstance(offset, str):
        return offset, 0
    return None, offset


def write_cursor(stamp: float, tiebreak: str) -> str:
    return f"{stamp!r}:{tiebreak}"


def read_cursor(cursor: str) -> tuple[float, str]:
    """Raises `InvalidRequest`."""
    text, _, tiebreak = cursor.partition(":")
    try:
        stamp = float(text)
    except ValueError:
        raise bad_cursor() from None
    if not (isfinite(stamp) and tiebreak and tiebreak.isascii()):
        raise bad_cursor()
    return stamp, tiebreak


def bad_cursor() -> InvalidRequest:
    return InvalidRequest("`offset` takes the `next` of the page before. Leave it out for the first.")
