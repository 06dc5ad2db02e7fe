"""Erase what `secure_delete` misses.

When SQLite rebalances a tree, copies of the rows that it moved stay in the unallocated middle of their old
pages, and outlive the rows. Only VACUUM removes them, and that stops all commits while it copies the whole
file. SQLite never reads that space, so it can be zeroed in place: a torn write changes no byte that matters.
The layouts are those of https://www.sqlite.org/fileformat2.html.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Iterable
from itertools import groupby

from warmline.store.sqlite.schema import PAGE_BYTES

# From page 2 on, the file is runs of this many pages. Each starts with a map, five bytes a page, of the rest.
RUN_PAGES = PAGE_BYTES // 5 + 1
_TREE_PAGES = (b"\x01", b"\x05")
_HEADER_BYTES = {2: 12, 5: 12, 10: 8, 13: 8}


def scrub(file: int, pages: Iterable[int]) -> None:
    """Zero the unallocated space in those pages. The WAL must be empty, and nothing else may be writing."""
    for run, members in groupby(sorted(set(pages) - {1}), lambda page: (page - 2) // RUN_PAGES):
        first = run * RUN_PAGES + 2
        uses = os.pread(file, PAGE_BYTES, _offset(first))[::5]
        trees = [page for page in members if page > first and uses[page - first - 1 :][:1] in _TREE_PAGES]
        if trees:
            _scrub_trees(file, trees)


def _scrub_trees(file: int, pages: list[int]) -> None:
    base = _offset(pages[0])
    data = os.pread(file, _offset(pages[-1] + 1) - base, base)
    for offset in map(_offset, pages):
        if gap := _stained_gap(data[offset - base : offset - base + PAGE_BYTES]):
            os.pwrite(file, bytes(len(gap)), offset + gap.start)


def _stained_gap(page: bytes) -> range | None:
    """The space between a page's pointers and its rows, if it is not blank and the page looks sound."""
    if len(page) < PAGE_BYTES or page[0] not in _HEADER_BYTES:
        return None
    header = _HEADER_BYTES[page[0]]
    rows, stop = struct.unpack_from(">HH", page, 3)
    start = header + 2 * rows
    if not start < stop <= PAGE_BYTES or page[start:stop] == bytes(stop - start):
        return None
    lowest = min(struct.unpack_from(f">{rows}H", page, header), default=stop)
    return range(start, stop) if lowest >= stop else None


def _offset(page: int) -> int:
    return (page - 1) * PAGE_BYTES
