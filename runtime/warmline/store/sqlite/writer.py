"""The one thread that writes. Commits that queue up during a sync share the next one."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from queue import SimpleQueue

from warmline.store.base import CheckFailed, Commit, Leased
from warmline.store.sqlite import changes
from warmline.store.sqlite.database import Database

MAX_BATCH = 512
_WAL_CHECK_EVERY = 16
_QUICK = 0.001
_RESERVED_AT_ONCE = 1000
"""Commit numbers. To store the counter with each commit would cost it one more page."""


@dataclass(slots=True, eq=False)
class Job:
    """A commit, or a function that runs between transactions."""

    work: Commit | Callable[[], int]
    outcome: int | Exception = 0


class SqliteWriter:
    """Does jobs in the order given, and hands each group of finished ones to `report`, on its own thread."""

    def __init__(self, database: Database, report: Callable[[list[Job]], object]) -> None:
        self._database = database
        self._number = database.opened_at
        self._reserved = database.opened_at
        """The stored counter. No commit has a higher number, and the next opening goes on from it."""
        self._report = report
        self._queue: SimpleQueue[Job | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="warmline-store-writer", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def submit(self, job: Job) -> None:
        self._queue.put(job)

    def stop(self) -> None:
        """Block until every job is done."""
        self._queue.put(None)
        self._thread.join()

    def _run(self) -> None:
        for count, batch in enumerate(self._batches()):
            started = time.monotonic()
            self._do(batch)
            # A quick batch cannot have added much to the WAL.
            due = count % _WAL_CHECK_EVERY == 0 or time.monotonic() - started > _QUICK
            # Looked at first: after the report, this thread would take turns with the loop for the GIL.
            swollen = due and self._database.wal_is_swollen()
            with suppress(RuntimeError):  # The loop has closed, so nobody waits.
                self._report(batch.copy())
            batch.clear()  # Or its values would stay in memory for as long as the store is idle.
            if swollen:
                self._database.trim_wal()

    def _batches(self) -> Iterator[list[Job]]:
        """Runs of commits that are already waiting, and each function by itself."""
        batch: list[Job] = []
        while job := self._queue.get():
            alone = not isinstance(job.work, Commit)
            if alone and batch:
                yield batch
                batch = []
            batch.append(job)
            del job  # Or its values would stay in memory while `get` blocks.
            if alone or len(batch) == MAX_BATCH or self._queue.empty():
                yield batch
                batch = []
        if batch:
            yield batch

    def _do(self, batch: list[Job]) -> None:
        first = batch[0]
        try:
            if isinstance(first.work, Commit):
                self._transact(batch)
            else:
                first.outcome = first.work()
        except Exception as error:
            first.outcome = self._database.explain(error)
            self._database.recover()
            if len(batch) > 1:
                # One value that does not fit on the disk must not fail its neighbours.
                for job in batch:
                    self._do([job])

    def _transact(self, batch: list[Job]) -> None:
        db = self._database.writing
        commits = {job: job.work for job in batch if isinstance(job.work, Commit)}
        self._database.begin(durable=any(commit.durable for commit in commits.values()))
        changes_before = db.total_changes
        before = self._number
        for job, commit in commits.items():
            try:
                changes.apply(db, commit, self._number + 1, self._database.opened_at)
            except (CheckFailed, Leased) as refusal:
                job.outcome = refusal.with_traceback(None)
            else:
                job.outcome = self._number = self._number + 1
        reserved = self._reserved
        # A commit with no changes must write a page too, or SQLite would not sync.
        if self._number > reserved or (self._number > before and db.total_changes == changes_before):
            reserved = max(reserved + 1, self._number + _RESERVED_AT_ONCE)
            db.execute("UPDATE counter SET last_commit = ?", (reserved,))
        db.commit()
        self._reserved = reserved
