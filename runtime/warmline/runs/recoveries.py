"""Counting how often a run was taken up after a crash, so that one which causes crashes is given up.

Nothing shows which run brought a daemon down, so the count is of recoveries with no step ended in between.

The delay begins at 1 s after the third, and doubles. The count also starts again when the run waits for a
person, or the daemon stops in good order.
"""

from __future__ import annotations

import time

import msgspec

from warmline.base import values
from warmline.runs.run import RunState
from warmline.store.base import Commit, Partition, Store, StoredRecord

KEY = "recoveries"
_PROMPT = 3
_LONGEST_DELAY = 60


class Recoveries(StoredRecord, tag="run-recoveries"):
    count: int = 0
    progress: int = 0
    """How far the run had come when the count began."""
    latest: float = 0

    @property
    def delay(self) -> float:
        """Seconds before the next try. A daemon that dies meanwhile is not counted against the run."""
        if self.count < _PROMPT:
            return 0
        return min(2.0 ** (self.count - _PROMPT), _LONGEST_DELAY)

    def next(self) -> Recoveries:
        return Recoveries(self.count + 1, self.progress, time.time())

    def given(self, run: RunState) -> Recoveries:
        """The count starts again if the run has come further."""
        progress = sum(node.is_over + (node.status == "undone") for node in run.every_node())
        if progress > self.progress:
            return Recoveries(1, progress, self.latest)
        return self


async def read(partition: Partition, store: Store) -> tuple[Recoveries, dict[str, int]]:
    """The count, and the versions that hold while no daemon has touched the run."""
    record, head = await store.get(partition, [KEY, "head"])
    versions = {KEY: record.version if record else 0, "head": head.version if head else 0}
    if record is None:
        return Recoveries(), versions
    return msgspec.json.decode(record.value, type=Recoveries), versions


async def write(partition: Partition, store: Store, recoveries: Recoveries, versions: dict[str, int]) -> None:
    await store.commit(Commit(partition, {KEY: values.encode(recoveries)}, versions=versions, durable=False))


async def clear(partition: Partition, store: Store) -> None:
    [record] = await store.get(partition, [KEY])
    if record:
        await store.commit(Commit(partition, deletes=[KEY], versions={KEY: record.version}, durable=False))
