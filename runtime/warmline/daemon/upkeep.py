"""Background work: recovering what a dead daemon left, and dropping what is past its retention."""

from __future__ import annotations

import asyncio
import gc
import time
from collections.abc import Awaitable, Callable
from itertools import count
from math import inf

import structlog

from warmline.base import clock
from warmline.base.errors import WarmlineError
from warmline.config.settings import Retention, Settings
from warmline.context.assemblies import KIND as ASSEMBLY
from warmline.context.assemblies import Assemblies
from warmline.context.compactor import Compactor
from warmline.daemon import allocator
from warmline.dispatch.archive import RESULTS as ARCHIVED_RESULT
from warmline.dispatch.archive import Archive
from warmline.dispatch.call_log.segments import KIND as CALLS
from warmline.dispatch.call_log.segments import Segments
from warmline.dispatch.dispatcher import Dispatcher
from warmline.dispatch.keys import KIND as KEY
from warmline.dispatch.keys import Keys
from warmline.dispatch.questions import Questions
from warmline.dispatch.reuse import ResultMemo
from warmline.handoff.handoffs import Handoffs
from warmline.memory.memory import Memory
from warmline.memory.records import KIND as MEMORY
from warmline.results.handles import KIND as RESULT
from warmline.results.handles import ResultStore
from warmline.runs.run import KIND as RUN
from warmline.runs.runs import Runs
from warmline.sessions.catalog import SessionCatalog
from warmline.store import listing
from warmline.store.base import PartitionEntry, Store

_MAX_RECOVERY_INTERVAL = 5.0
_MAX_SWEEP_INTERVAL = 600.0
_TRIM_INTERVAL = 2
_MIN_COLLECT_INTERVAL = 10
_COLLECT_SHARE = 0.0002
"""Of the time. A collection holds up every request, so one of a large heap must be rare."""

_log = structlog.get_logger()


class Recovery:
    """Carries on the work of a daemon that died: this one's predecessor, or another of the fleet."""

    def __init__(
        self,
        keys: Keys,
        dispatcher: Dispatcher,
        runs: Runs,
        compactor: Compactor,
        handoffs: Handoffs,
        sessions: SessionCatalog,
        questions: Questions,
    ) -> None:
        self._questions = questions
        self._keys = keys
        self._dispatcher = dispatcher
        self._runs = runs
        self._compactor = compactor
        self._handoffs = handoffs
        self._sessions = sessions

    async def recover(self) -> None:
        """A failure is logged, and the next call tries again."""
        try:
            for tool in await self._keys.recover():
                self._dispatcher.distrust(tool)
            await self._questions.recover()
            await self._runs.recover()
            await self._compactor.recover()
            await self._handoffs.recheck()
            await self._sessions.recover()
        except WarmlineError as error:
            _log.warning("cannot recover yet", error=error.message)


class RetentionSweeper:
    """Drops what is past its retention."""

    def __init__(
        self,
        store: Store,
        runs: Runs,
        keys: Keys,
        results: ResultStore,
        archive: Archive,
        assemblies: Assemblies,
        memory: Memory,
        questions: Questions,
        call_segments: Segments,
    ) -> None:
        self._questions = questions
        self._call_segments = call_segments
        self._store = store
        self._runs = runs
        self._keys = keys
        self._results = results
        self._archive = archive
        self._assemblies = assemblies
        self._memory = memory

    async def sweep(self, retention: Retention) -> None:
        """A failure is logged, and the next call tries again."""
        try:
            if dropped := await self._drop_expired(retention):
                await self._store.purge()
                _log.info("retention applied", dropped=dropped)
        except WarmlineError as error:
            _log.warning("cannot apply retention", error=error.message)

    async def _drop_expired(self, retention: Retention) -> int:
        now = time.time()
        runs_before = now - retention.runs
        results_before = now - retention.results
        # Holders go first, so that what they held can go in the same sweep.
        dropped = await self._expire(RUN, runs_before, lambda entry: self._runs.expire(entry, runs_before))
        dropped += await self._expire(KEY, runs_before, self._keys.expire)
        dropped += await self._expire(RESULT, results_before, self._results.expire)
        dropped += await self._expire(ARCHIVED_RESULT, results_before, self._archive.expire)
        dropped += await self._expire(ASSEMBLY, now - retention.assemblies, self._assemblies.expire)
        dropped += await self._expire(CALLS, now - retention.calls, self._call_segments.expire)
        dropped += await self._questions.sweep()
        dropped += await self._sweep_memory()
        return dropped

    async def _expire(
        self, kind: str, before: float, expire: Callable[[PartitionEntry], Awaitable[bool]]
    ) -> int:
        dropped = 0
        async for entries in listing.pages(self._store, kind, before=before):
            dropped += sum(await asyncio.gather(*map(expire, entries)))
        return dropped

    async def _sweep_memory(self) -> int:
        dropped = 0
        async for entries in listing.pages(self._store, MEMORY):
            for entry in entries:
                namespace = entry.partition.namespace
                try:
                    dropped += await self._memory.sweep(namespace)
                except WarmlineError as error:
                    _log.warning("cannot sweep memory", namespace=namespace, error=error.message)
        return dropped


async def run_periodically(
    recovery: Recovery,
    sweeper: RetentionSweeper,
    memory: Memory,
    questions: Questions,
    settings: Callable[[], Settings],
) -> None:
    """Recover, index new messages and sweep, each when it is due, until cancelled."""
    recovered_at = time.monotonic()
    swept_at = -inf
    while True:
        await asyncio.sleep(1)
        questions.tick()
        now = time.monotonic()
        if now - recovered_at >= min(settings().lease / 2, _MAX_RECOVERY_INTERVAL):
            recovered_at = now
            await recovery.recover()
            await _index_messages(memory)
        retention = settings().retention
        shortest = min(retention.runs, retention.results, retention.assemblies, retention.calls)
        if now - swept_at >= min(shortest / 10, _MAX_SWEEP_INTERVAL):
            swept_at = now
            await sweeper.sweep(retention)


async def free_memory_periodically(memo: ResultMemo) -> None:
    """Until cancelled. It needs no store, so a slow sweep must not hold it up."""
    collect_at = 0.0
    for second in count(1):
        await asyncio.sleep(1)
        memo.expire(clock.now())
        if second >= collect_at:
            collect_at = second + max(_MIN_COLLECT_INTERVAL, _collect_cycles() / _COLLECT_SHARE)
        if second % _TRIM_INTERVAL == 0:
            allocator.release_free_pages()


def _collect_cycles() -> float:
    """Gives the seconds that it took. The few cycles that errors leave are slow to set the collector off."""
    began = time.thread_time()
    gc.collect()
    return time.thread_time() - began


async def _index_messages(memory: Memory) -> None:
    try:
        await memory.keep_up()
    except WarmlineError as error:
        _log.warning("cannot index new messages", error=error.message)
