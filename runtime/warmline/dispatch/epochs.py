"""The memo's promise across daemons that share a store.

Each server has a partition. A write leaves two records there before it is sent: a new random mark for its
reach, and a notice that it is running. When it ends it renews the mark and removes the notice. A read's
entry is filed under the marks that cover it, so no later write can leave it findable; and while a notice
that covers it stands, the read is not memoized at all.
"""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

import msgspec

from warmline import values
from warmline.dispatch.effects import Reach
from warmline.dispatch.tool import Tool
from warmline.errors import Unavailable
from warmline.store.base import CheckFailed, Commit, Partition, Store

KIND = "epoch"
_MARK, _RUNNING = "mark/", "running/"

_read_note = msgspec.json.Decoder(tuple[Reach, str, float]).decode


@dataclass(frozen=True, slots=True)
class Announced:
    """A write that other daemons know of."""

    reach: Reach
    key: str
    partitions: tuple[Partition, ...]


class Epochs:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def current(self, tool: Tool) -> tuple[str, ...] | None:
        """The marks that cover the tool. None while a write reaches it, or if there is no telling."""
        partition, marks, lapsed = _partition(tool.server), [], []
        try:
            found = await self._store.scan(partition)
        except Unavailable:
            return None
        for key, record in found.items():
            reach, mark, until = _read_note(record.value)
            if key.startswith(_RUNNING) and until < time.time():
                lapsed.append(key)  # Its daemon died, and its quarantine has passed.
            elif reach.covers(tool.server, tool.full_name):
                if key.startswith(_RUNNING):
                    return None
                marks.append(mark)
        if lapsed:
            with suppress(Unavailable):
                await self._store.commit(Commit(partition, deletes=lapsed, durable=False))
        # A store that has lost its data must not look like one that no write has touched.
        return tuple(marks) if marks else await self._begin_marks(tool)

    def prepare(self, reach: Reach, servers: Iterable[str]) -> Announced:
        reached = {
            reach.server,
            *(name for name in servers if any(_may_reach(g, name) for g in reach.invalidates)),
        }
        return Announced(reach, _RUNNING + os.urandom(12).hex(), tuple(map(_partition, sorted(reached))))

    async def begin(self, write: Announced, longest: float) -> None:
        """Raises `Unavailable`, and then the write must not be sent."""
        notice = values.encode([write.reach, "", time.time() + longest])
        for partition in write.partitions:
            await self._store.commit(Commit(partition, _mark(write.reach) | {write.key: notice}))

    async def end(self, write: Announced) -> bool:
        """Whether the store heard. Until it does, or the notice lapses, those reads just go unmemoized."""
        try:
            for partition in write.partitions:
                await self._store.commit(
                    Commit(partition, _mark(write.reach), deletes=[write.key], durable=False)
                )
        except Unavailable:
            return False
        return True

    async def _begin_marks(self, tool: Tool) -> tuple[str, ...] | None:
        with suppress(Unavailable, CheckFailed):
            puts = _mark(Reach(tool.server))
            commit = Commit(_partition(tool.server), puts, versions=dict.fromkeys(puts, 0), durable=False)
            await self._store.commit(commit)
            return await self.current(tool)
        return None


def _partition(server: str) -> Partition:
    return Partition(KIND, "", server)


def _mark(reach: Reach) -> dict[str, bytes]:
    return {_MARK + _digest(reach): values.encode([reach, os.urandom(8).hex(), 0])}


@lru_cache(maxsize=1024)
def _digest(reach: Reach) -> str:
    return values.digest(tuple(reach))


def _may_reach(glob: str, server: str) -> bool:
    """Judged by the glob's fixed start, since another daemon may know of tools that this one does not."""
    start, prefix = re.split(r"[*?\[]", glob, maxsplit=1)[0], f"{server}__"
    return start.startswith(prefix) or prefix.startswith(start)
