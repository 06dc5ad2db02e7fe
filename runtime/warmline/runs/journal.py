"""Writes one run's changes to the store, in order and in batches. Only `sync` waits for the disk.

It holds steps' states and not the scheduler's events, so a stored run outlives changes to the scheduler.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

import structlog

from warmline.base import values
from warmline.base.errors import Unavailable, WarmlineError
from warmline.results.handles import ResultStore
from warmline.runs import records
from warmline.runs.run import Node, RunState
from warmline.store.base import Commit, Leased, Store

LINGER = 0.002
LINGER_OF_READS = 0.05
"""Seconds that a change waits for company. Losing a read's result costs only the read."""
_RETRY = 1.0

_log = structlog.get_logger()


@dataclass(slots=True)
class _Changes:
    nodes: dict[Node, None] = field(default_factory=dict)
    expanded: dict[Node, None] = field(default_factory=dict)
    head: bool = False
    then: list[Callable[[], None]] = field(default_factory=list)
    waiters: list[asyncio.Future[None]] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.nodes or self.head or self.then or self.waiters)


class Journal:
    """Holds the run's lease. Each batch is the state of one instant, and a failed one is tried again."""

    def __init__(self, run: RunState, fence: int, store: Store, results: ResultStore) -> None:
        self._loop = asyncio.get_running_loop()
        self.closed: asyncio.Future[None] = self._loop.create_future()
        """Resolves once nothing more will be written. Wait with `asyncio.wait`: never cancel it."""
        self.lost = False
        """The lease has passed to another daemon, so what this one knows of the run no longer counts."""
        self.ended = False
        """The run's end is recorded."""
        self.complete = False
        """It was closed with nothing left to write."""
        self._run = run
        self._fence = fence
        self._store = store
        self._results = results
        self._changes = _Changes()
        self._position = self._history_length()
        """How much of the code's history is recorded."""
        self._timer: asyncio.TimerHandle | None = None
        self._delay = 0.0
        self._writer: asyncio.Task[None] | None = None

    def note(self, node: Node, *, expanded: bool = False) -> None:
        self._changes.nodes[node] = None
        if expanded:
            self._changes.expanded[node] = None
        self._write_after(LINGER if node.intent else LINGER_OF_READS)

    def note_head(self) -> None:
        """The run's head has changed. If it says that the run has ended, the lease goes with it."""
        self._changes.head = True
        self._write_after(LINGER)

    def then(self, callback: Callable[[], None]) -> None:
        """Call back once all that was noted would survive a crash of the process."""
        self._changes.then.append(callback)
        self._write_after(LINGER)

    async def sync(self) -> None:
        """Return once all that was noted would survive power loss. Raises `Unavailable`."""
        if self.closed.done():
            if not self.ended:
                raise _stopped()
            return
        waiter = self._loop.create_future()
        self._changes.waiters.append(waiter)
        self._write_now()
        await waiter

    async def sync_under_lease(self) -> None:
        """As `sync`, and on return no other daemon can have taken the run over."""
        await self.sync()
        while not self._store.holds(self._run.partition, self._fence):
            await self.sync()  # A commit that the store accepts renews the lease.

    def close(self) -> None:
        """Write nothing more. If the lease is still held, it lapses with the daemon."""
        if not self.closed.done():
            self.complete = not (self._changes or self._writer or self.lost)
            self.closed.set_result(None)
        _answer(self._changes.waiters, None if self.ended else _stopped())

    def _write_after(self, delay: float) -> None:
        if self._writer:
            return  # It looks for more changes when it is done.
        if self._timer:
            if self._delay == _RETRY or self._delay <= delay:
                return
            self._timer.cancel()
        self._timer = self._loop.call_later(delay, self._write_now)
        self._delay = delay

    def _write_now(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if self._writer is None and not self.closed.done():
            self._writer = self._loop.create_task(self._write())

    async def _write(self) -> None:
        changes = self._changes
        self._changes = _Changes()
        ending = self._run.head.status != "running"
        position = self._history_length()
        delay = LINGER
        try:
            await self._store.commit(await self._commit(changes, ending))
        except WarmlineError as error:
            _log.warning("cannot record a run", run=self._run.id, error=error.message)
            _answer(changes.waiters, error)
            self._put_back(changes)
            self._run.stored_parts.clear()
            delay = _RETRY
            ending = self.lost = isinstance(error, Leased)
        else:
            self.ended = ending
            self._position = position
            for callback in changes.then:
                callback()
            _answer(changes.waiters, None)
        self._writer = None
        if ending:
            self.close()
        elif self._changes.waiters:
            self._write_now()
        elif self._changes:
            self._write_after(delay)

    def _history_length(self) -> int:
        return len(self._run.code.history) if self._run.code else 0

    def _put_back(self, failed: _Changes) -> None:
        later = self._changes
        later.nodes = failed.nodes | later.nodes
        later.expanded = failed.expanded | later.expanded
        later.head = failed.head or later.head
        later.then = failed.then + later.then

    async def _commit(self, changes: _Changes, ending: bool) -> Commit:
        run = self._run
        puts = {}
        if changes.head:
            puts["head"] = values.encode(run.head)
        appends = {}
        if changes.nodes or self._position < self._history_length():
            appends = await records.batch_of(
                run, changes.nodes, changes.expanded, self._results, self._position
            )
        if ending:
            puts |= await records.output_of(run, self._results)
        durable = ending or bool(changes.waiters)
        return Commit(
            run.partition, puts, appends, fence=self._fence, release=ending, durable=durable, notify=ending
        )


def _answer(waiters: list[asyncio.Future[None]], error: WarmlineError | None) -> None:
    for waiter in waiters:
        if waiter.done():
            continue
        if error:
            waiter.set_exception(Unavailable(error.message))
        else:
            waiter.set_result(None)


def _stopped() -> Unavailable:
    return Unavailable("This daemon has let go of the run. The next one carries it on.")
