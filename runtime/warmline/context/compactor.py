"""Compacts sessions in the background. It changes only how a history is shown, never the history."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from weakref import WeakValueDictionary

import msgspec
import structlog
from msgspec import structs

from warmline.base import values, workers
from warmline.base.errors import NotFound, Unavailable, WarmlineError
from warmline.base.tasks import Tasks
from warmline.base.values import Object
from warmline.config.settings import ContextSettings
from warmline.context import fitting, view
from warmline.context.loading import VIEW_RECORD, LoadedSession, SessionLoader
from warmline.context.models import ModelSummarizer
from warmline.context.view import HistoryLayout, MilestoneSummary, ViewRecord, split_part_key
from warmline.sessions import records
from warmline.sessions.catalog import SessionCatalog
from warmline.sessions.identity import Session
from warmline.sessions.records import SessionHead
from warmline.store.base import (
    Commit,
    Leased,
    Partition,
    Record,
    StoredRecord,
    retry_on_conflict,
)
from warmline.text.tokens import estimate

COMPACTION_RECORD = "compaction"
"""The key of a session's `LastCompaction`."""
KIND = "compaction"
"""Of the partitions that are only leases."""
AT_ONCE = 4
_POLL_SECONDS = 0.2
_GROWTH = 0.05
"""The share of the window by which a view that could not be shrunk must grow before another try."""
_LEAST_SUMMARY = 200
_SMALL_VIEW = 10_000
"""Tokens up to which compacting costs less than starting a worker."""
_CHARACTERS_PER_TOKEN = 4

_log = structlog.get_logger()


class LastCompaction(StoredRecord, tag="compaction"):
    saved: int
    """By how many tokens the view was smaller than the history."""
    tokens: int
    """Of the history at that time."""
    warning: Object | None = None
    """Why the model wrote no summary."""


def read_compaction(record: Record | None) -> LastCompaction:
    if record is None:
        return LastCompaction(saved=0, tokens=0)
    return msgspec.json.decode(record.value, type=LastCompaction)


class Compactor:
    def __init__(
        self, sessions: SessionCatalog, loader: SessionLoader, settings: Callable[[], ContextSettings]
    ) -> None:
        self.tasks = Tasks()
        self._sessions = sessions
        self._loader = loader
        self._settings = settings
        self._latest: dict[str, SessionHead] = {}
        """The newest head of each session that has a background task, by uid."""
        self._slots = asyncio.Semaphore(AT_ONCE)
        self._queues: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        """By namespace. Only the one that holds the lock waits for a slot."""

    def schedule_if_due(self, session: Session, head: SessionHead) -> None:
        """The history has grown. Compact it if its view has passed the watermark."""
        if head.tokens >= _GROWTH * self._watermark_tokens(head):
            if session.uid not in self._latest:
                self.tasks.spawn(self._compact_while_due(session))
            self._latest[session.uid] = head

    async def compact(self, session: Session, *, force: bool) -> Object:
        """Only the prefix that was read is replaced, whatever is appended meanwhile. A delete wins."""
        async with self._sessions.lock(session, "compact"), self._slot(session), self._lease(session):
            return await retry_on_conflict(lambda: self._compact(session, force))

    async def recover(self) -> None:
        """Clear away the leases of daemons that died while compacting."""
        for partition in await self._sessions.store.orphans(KIND):
            with suppress(Leased):
                await self._sessions.store.commit(Commit(partition, drop=True, claim=True, durable=False))

    @asynccontextmanager
    async def _slot(self, session: Session) -> AsyncIterator[None]:
        """Namespaces that wait take turns. One that is alone may use every slot."""
        async with self._queues.setdefault(session.partition.namespace, asyncio.Lock()):
            await self._slots.acquire()
        try:
            yield
        finally:
            self._slots.release()

    @asynccontextmanager
    async def _lease(self, session: Session) -> AsyncIterator[None]:
        """One daemon at a time, so that no summary is paid for twice. Safety rests on the commit's checks."""
        partition = Partition(KIND, session.partition.namespace, session.uid)
        # The claim is a task of its own, so that a lease won after a cancellation is still released.
        claimed = self.tasks.spawn(self._claim(partition))
        try:
            while await asyncio.shield(claimed) is None:
                await asyncio.sleep(_POLL_SECONDS)
                claimed = self.tasks.spawn(self._claim(partition))
            yield
        finally:
            self.tasks.spawn(self._release(partition, claimed))

    async def _claim(self, partition: Partition) -> int | None:
        """The lease's fence, or None if another holds it."""
        with suppress(Leased):
            return await self._sessions.store.commit(Commit(partition, claim=True, durable=False))
        return None

    async def _release(self, partition: Partition, claimed: asyncio.Task[int | None]) -> None:
        await asyncio.wait([claimed])
        if claimed.cancelled() or claimed.exception() or claimed.result() is None:
            return
        drop = Commit(partition, drop=True, fence=claimed.result(), durable=False)
        while True:
            try:
                with suppress(Leased):
                    await self._sessions.store.commit(drop)
                return
            except Unavailable:
                await asyncio.sleep(_POLL_SECONDS)

    def _watermark_tokens(self, head: SessionHead) -> float:
        return (head.window or self._settings().window) * self._settings().watermark

    async def _compact_while_due(self, session: Session) -> None:
        seen = None
        try:
            while self._latest[session.uid] is not seen:
                seen = self._latest[session.uid]
                if await self._is_due(session, seen):
                    await self.compact(session, force=False)
        except NotFound:
            pass  # It was deleted.
        except WarmlineError as error:
            _log.warning("cannot compact", session=session.partition.name, error=error.message)
        finally:
            del self._latest[session.uid]

    async def _is_due(self, session: Session, head: SessionHead) -> bool:
        record, system = await self._sessions.read(session, COMPACTION_RECORD, "system")
        last = read_compaction(record)
        size = head.tokens - last.saved
        if system:
            size += records.read_stored(system.value).tokens
        has_grown = head.tokens - last.tokens >= _GROWTH * self._watermark_tokens(head)
        return has_grown and size > self._watermark_tokens(head)

    async def _compact(self, session: Session, force: bool) -> Object:
        """One attempt. Raises `CheckFailed` if the session's view was changed meanwhile."""
        loaded = await self._loader.load(session)
        settings = self._settings()
        old = loaded.view.layout
        fixed = loaded.system_tokens
        window = loaded.head.window or settings.window
        room = max(window - fixed, 1)
        watermark = max(window * settings.watermark - fixed, 0) / room
        work = partial(
            fitting.compact, old, loaded.messages, session.uid, window=room, watermark=watermark, force=force
        )
        if _is_small(loaded):
            layout = await asyncio.to_thread(work)
        else:
            layout = await workers.pool.run_to_end(work)
        layout, warning = await self._summarize_with_model(loaded, layout)
        before, after = await asyncio.to_thread(
            lambda: [view.size(each, loaded.messages) for each in (old, layout)]
        )
        last = LastCompaction(saved=loaded.head.tokens - after, tokens=loaded.head.tokens, warning=warning)
        puts = {COMPACTION_RECORD: values.encode(last)}
        if layout != old:
            shown = {*layout.kept, *range(layout.upto, loaded.head.length)}
            cuts = {key: text for key, text in loaded.view.cuts.items() if split_part_key(key)[0] in shown}
            puts[VIEW_RECORD] = values.encode(ViewRecord(layout, cuts))
            _log.info("compacted", session=session.partition.name, before=before + fixed, after=after + fixed)
        commit = Commit(session.partition, puts, versions={VIEW_RECORD: loaded.version})
        await self._sessions.write(session, commit)
        report: Object = {
            "before": before + fixed,
            "after": after + fixed,
            "milestones": [_describe(milestone) for milestone in layout.milestones],
            "pending": [call.id for call in loaded.head.waiting],
        }
        if warning:
            report["warning"] = warning
        return report

    async def _summarize_with_model(
        self, loaded: LoadedSession, layout: HistoryLayout
    ) -> tuple[HistoryLayout, Object | None]:
        """Have the model write the new milestones. If it fails, they stay extractive, with a warning."""
        settings = self._settings().summarizer
        old = loaded.view.layout
        if settings.provider == "extractive" or layout.milestones == old.milestones:
            return layout, None
        model = ModelSummarizer(settings)
        milestones = list(layout.milestones)
        warning = None
        try:
            for place, new in enumerate(milestones):
                if new in old.milestones:
                    continue
                earlier = [m.summary for m in old.milestones if m.start < new.end and new.start < m.end]
                span = range(max(new.start, old.upto), new.end)
                messages = [message for message in loaded.messages if message.index in span]
                text = await model.summarize(earlier, messages, max(estimate(new.summary), _LEAST_SUMMARY))
                milestones[place] = structs.replace(new, summary=text, by=settings.provider)
        except Unavailable as error:
            _log.warning("summarizer failed; the extractive summary serves", error=error.message)
            warning = error.brief()
        finally:
            await model.close()
        return structs.replace(layout, milestones=tuple(milestones)), warning


def _is_small(loaded: LoadedSession) -> bool:
    summaries = sum(len(milestone.summary) for milestone in loaded.view.layout.milestones)
    messages = sum(message.tokens for message in loaded.messages)
    return messages + summaries // _CHARACTERS_PER_TOKEN <= _SMALL_VIEW


def _describe(milestone: MilestoneSummary) -> Object:
    return {"start": milestone.start, "end": milestone.end, "summary": milestone.summary, "by": milestone.by}
