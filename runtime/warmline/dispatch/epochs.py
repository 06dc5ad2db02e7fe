"""The memo's promise across daemons that share a store.

Each group of servers has a partition. A write leaves two records there before it is sent: a new random mark
for its reach, and a notice that it is running. When it ends it renews the mark and removes the notice. A
read's entry is filed under the marks that cover it, so no later write can leave it findable; and while a
notice that covers it stands, the read is not memoized at all.

If a daemon dies during a write, its notice lapses after the write's `timeout` and `memo.quarantine`, by the
other daemons' clocks.
"""

from __future__ import annotations

import asyncio
import os
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

import msgspec

from warmline.base import values
from warmline.base.errors import Unavailable
from warmline.dispatch.effects import Reach
from warmline.dispatch.tool import RegisteredTool, may_belong
from warmline.store.base import CheckFailed, Commit, Partition, Store, StoredRecord

KIND = "epoch"
_MARK = "mark/"
_RUNNING = "running/"


class Mark(StoredRecord, tag="mark"):
    reach: Reach
    mark: str


class Running(StoredRecord, tag="running"):
    reach: Reach
    until: float
    """When it is taken to have ended, should its daemon die."""


_read_note = msgspec.json.Decoder(Mark | Running).decode


@dataclass(frozen=True, slots=True)
class Announcement:
    """A write that other daemons know of."""

    reach: Reach
    key: str
    partitions: tuple[Partition, ...]


class Epochs:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def current(self, tool: RegisteredTool) -> tuple[str, ...] | None:
        """The marks that cover the tool. None while a write reaches it, or if there is no telling."""
        assert tool.policy.reach
        group = tool.policy.reach.group
        try:
            found = await self._store.scan(_partition(group))
        except Unavailable:
            return None
        marks = []
        lapsed = []
        for key, record in found.items():
            note = _read_note(record.value)
            if isinstance(note, Running) and note.until < time.time():
                lapsed.append(key)
            elif note.reach.covers(group, tool.full_name):
                if isinstance(note, Running):
                    return None
                marks.append(note.mark)
        if lapsed:
            with suppress(Unavailable):
                await self._store.commit(Commit(_partition(group), deletes=lapsed, durable=False))
        # A store that has lost its data must not look like one that no write has touched.
        if marks:
            return tuple(marks)
        return await self._begin_marks(tool, group)

    def prepare(self, reach: Reach, groups: Mapping[str, str]) -> Announcement:
        """`groups` has the group of each server."""
        reached = {reach.group}
        for glob in reach.invalidates:
            reached.update(group for server, group in groups.items() if _may_reach(glob, server))
        return Announcement(reach, _RUNNING + os.urandom(12).hex(), tuple(map(_partition, reached)))

    async def begin(self, write: Announcement, longest: float) -> None:
        """Raises `Unavailable`, and then the write must not be sent."""
        notice = {write.key: values.encode(Running(write.reach, time.time() + longest))}
        await self._commit_all(Commit(each, _mark(write.reach) | notice) for each in write.partitions)

    async def end(self, write: Announcement) -> bool:
        """Whether the store heard. Until it does, or the notice lapses, those reads just go unmemoized."""
        try:
            await self._commit_all(
                Commit(each, _mark(write.reach), deletes=[write.key], durable=False)
                for each in write.partitions
            )
        except Unavailable:
            return False
        return True

    async def clear(self, globs: Sequence[str], groups: Mapping[str, str]) -> None:
        """Have every daemon drop the reads of each group that the globs may reach. Raises `Unavailable`."""
        reached = set()
        for glob in globs:
            for server, group in groups.items():
                if _may_reach(glob, server) or may_belong(glob, server):
                    reached.add(group)
        await self._commit_all(Commit(_partition(group), _mark(Reach(group))) for group in reached)

    async def _commit_all(self, commits: Iterable[Commit]) -> None:
        """They travel together, so more of them cost no more round trips."""
        for result in await asyncio.gather(*map(self._store.commit, commits), return_exceptions=True):
            if isinstance(result, BaseException):
                raise result

    async def _begin_marks(self, tool: RegisteredTool, group: str) -> tuple[str, ...] | None:
        with suppress(Unavailable, CheckFailed):
            puts = _mark(Reach(group))
            commit = Commit(_partition(group), puts, versions=dict.fromkeys(puts, 0), durable=False)
            await self._store.commit(commit)
            return await self.current(tool)
        return None


def _partition(group: str) -> Partition:
    # Format 1 has a partition for each server, and no server's name holds two underscores.
    return Partition(KIND, "", f"group__{group}")


def _mark(reach: Reach) -> dict[str, bytes]:
    return {_MARK + _digest(reach): values.encode(Mark(reach, os.urandom(8).hex()))}


@lru_cache(maxsize=1024)
def _digest(reach: Reach) -> str:
    return values.digest(reach)


def _may_reach(glob: str, server: str) -> bool:
    """Judged by the glob's fixed start, since another daemon may know of tools that this one does not."""
    start = re.split(r"[*?\[]", glob, maxsplit=1)[0]
    prefix = f"{server}__"
    return start.startswith(prefix) or prefix.startswith(start)
