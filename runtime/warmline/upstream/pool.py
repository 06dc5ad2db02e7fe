"""The warm connections to one server, and the queue of calls that wait for them.

Each connection has a slot, and each slot a task that opens its connection, checks its health and replaces it.

The back-off grows from 50 ms to 30 s. A connection that fails its check gets no new calls, and is replaced
once no call waits on it: a slow handler is judged by its call's deadline, never by the check.
"""

from __future__ import annotations

import asyncio
import time
from collections import OrderedDict, deque
from collections.abc import Hashable
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass, field
from math import inf
from typing import Protocol

import structlog

from warmline.base.backoff import backoff
from warmline.base.errors import Internal, Timeout, Unavailable, WarmlineError
from warmline.base.values import Json, Object
from warmline.base.workspace import Workspace
from warmline.config.settings import Server
from warmline.mcp import roots
from warmline.upstream.authorization import NeedsLogin
from warmline.upstream.carriers import SharedSettings
from warmline.upstream.connection import Connection
from warmline.upstream.retry import Down

IDLE = 60.0
"""Seconds after which an unused connection above `pool.min` closes, unless the server has an `idle`."""
MAX_SESSIONS = 10_000
"""Sessions whose connection is remembered."""
CHECK_EVERY = 10.0
"""Seconds between health checks, and how long one may go unanswered."""
FIRST_DELAY = 0.05
LONGEST_DELAY = 30.0
URGENT_DELAY = 1.0
"""The longest back-off while a call is waiting."""
STABLE = 5.0
"""A connection that lasted this long was not part of a crash loop."""
_FAILURES_UNTIL_DOWN = 3

_log = structlog.get_logger()


class Observer(Protocol):
    async def on_first_connection(self, connection: Connection) -> None:
        """The server was out of reach until now. No call uses the connection before this returns."""

    def on_event(self, connection: Connection, method: str, params: Object) -> None: ...

    def on_connection_lost(self) -> None: ...

    def schema_of(self, tool: str) -> Json:
        """The input schema of the tool that the server calls so, or None."""


@dataclass(slots=True)
class Incidents:
    """What has gone wrong with a server, in any of its pools. It stays known once the server is back."""

    restarts: int = 0
    """Connections that were opened in place of one that was lost."""
    last_error: Object | None = None

    def note_error(self, message: str) -> None:
        self.last_error = {"message": message, "at": time.time()}


@dataclass(slots=True, eq=False)
class _Slot:
    connection: Connection | None = None
    wanted: asyncio.Event = field(default_factory=asyncio.Event)
    """Set while a call waits for a connection."""
    failures: int = 0
    retry_after: float = 0
    """The pause that the server asked for when it last refused us."""


class Pool:
    """Lends out multiplexed connections, at most `concurrency` calls at a time, first come first served."""

    def __init__(
        self, name: str, server: Server, shared: SharedSettings, observer: Observer, incidents: Incidents
    ) -> None:
        self.name = name
        self.server = server
        self.workspace: Workspace | None = None
        """The project that has this pool to itself."""
        self.in_flight = 0
        self.error: WarmlineError | None = None
        self._loop = asyncio.get_running_loop()
        self.last_used = self._loop.time()
        self.tried: asyncio.Future[None] = self._loop.create_future()
        """Resolves when the first attempt to connect has ended, either way."""
        self._shared = shared
        self._observer = observer
        self._incidents = incidents
        self._unreplaced = 0
        """Connections that were lost, with none opened in their place yet."""
        self._slots: list[_Slot] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._waiters: deque[tuple[asyncio.Future[Connection], Hashable]] = deque()
        self._sessions: OrderedDict[Hashable, Connection] = OrderedDict()
        self._drained: asyncio.Event | None = None
        self._closed = False

    @property
    def busy(self) -> bool:
        """Whether closing it now could cut a call short, even one that was given up on."""
        unanswered = any(connection.unanswered_writes for connection in self._connections())
        return bool(self.in_flight or self._waiters or unanswered)

    @property
    def is_asleep(self) -> bool:
        """It has no connection, and is opening none."""
        return not self._slots

    def start(self) -> None:
        if self.is_asleep and not self._closed:
            self._add_slot()
            self.adjust(self.server)

    def adjust(self, server: Server) -> None:
        """Take on new settings. Connections above a lowered `pool.max` close once they are idle."""
        self.server = server
        while len(self._slots) < self._fewest:
            self._add_slot()
        self._serve_waiters()

    def wake(self) -> None:
        """Cut the back-off short, since what kept the server out of reach has changed."""
        for slot in self._slots:
            slot.wanted.set()

    async def drain(self, patience: float) -> None:
        """Wait for the calls, which have deadlines, and then that long for writes that have passed theirs."""
        if self.in_flight or self._waiters:
            self._drained = self._drained or asyncio.Event()
            await self._drained.wait()
        writes = [write for connection in self._connections() for write in connection.unanswered_writes]
        if writes:
            await asyncio.wait(writes, timeout=patience)

    async def close(self) -> None:
        """Close every connection and end every process, at once."""
        self._closed = True
        self._refuse_waiters(self._closed_error())
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def status(self) -> Object:
        connections = len(self._connections())
        status: Object = {"state": "idle", "connections": connections, "in_flight": self.in_flight}
        if connections:
            status["state"] = "ready"
        elif self.error:
            status["state"] = "down"
            status["error"] = self.error.message
        elif self._slots:
            status["state"] = "starting"
        return status

    def ask_for_logs(self, level: str) -> None:
        for connection in self._connections():
            connection.client.ask_for_logs(level)

    # Lending connections to calls.

    def take_free(self, session: Hashable, *, for_waiter: bool = False) -> Connection | None:
        """As `acquire`, if that need not wait."""
        if (self._waiters and not for_waiter) or self.in_flight >= self.server.concurrency:
            return None
        connection = self._least_busy() if session is None else self._connection_of(session)
        if connection:
            self.in_flight += 1
            connection.in_flight += 1
        return connection

    async def acquire(self, session: Hashable, deadline: float) -> Connection:
        """A connection to `release` after one call. Raises `Unavailable` or `Timeout`."""
        if connection := self.take_free(session):
            return connection
        if self._closed:
            raise self._closed_error()
        waiter: asyncio.Future[Connection] = self._loop.create_future()
        self._waiters.append((waiter, session))
        self._serve_waiters()
        try:
            async with asyncio.timeout_at(None if deadline == inf else deadline):
                return await waiter
        except (TimeoutError, asyncio.CancelledError) as error:
            if waiter.done() and not waiter.cancelled() and waiter.exception() is None:
                self.release(waiter.result())
            self._serve_waiters()
            if isinstance(error, TimeoutError):
                raise Timeout("No connection was free in time.") from None
            raise

    def release(self, connection: Connection) -> None:
        self.in_flight -= 1
        connection.in_flight -= 1
        connection.last_used = self.last_used = self._loop.time()
        if self._waiters or self._drained:
            self._serve_waiters()

    def _least_busy(self) -> Connection | None:
        """The pool grows if even that one has a call."""
        most = self.server.pool.max
        best = None
        may_grow = len(self._slots) < most
        for slot in self._slots[:most]:
            connection = slot.connection
            if connection and connection.usable:
                if best is None or connection.in_flight < best.in_flight:
                    best = connection
            elif connection is None or connection.closed.done():
                may_grow = False  # One is being opened.
                slot.wanted.set()
        if may_grow and (best is None or best.in_flight) and not self._closed:
            self._add_slot()
        return best

    def _connection_of(self, session: Hashable) -> Connection | None:
        """A connection stands for the session of a call that it began."""
        connection = self._sessions.get(session)
        if connection and connection.usable:
            self._sessions.move_to_end(session)
            return connection
        if isinstance(session, Connection):
            connection = session
        if connection is None or connection.closed.done():
            connection = self._least_busy()
        if connection is None or not connection.usable:
            return None
        self._sessions[session] = connection
        self._sessions.move_to_end(session)
        if len(self._sessions) > MAX_SESSIONS:
            self._sessions.popitem(last=False)
        return connection

    def _serve_waiters(self) -> None:
        passed_over = []
        while self._waiters:
            waiter, session = self._waiters[0]
            if not waiter.done():
                if connection := self.take_free(session, for_waiter=True):
                    waiter.set_result(connection)
                elif session is not None and self._has_room():
                    # Only its own connection is held up, so those behind it need not wait.
                    passed_over.append((waiter, session))
                else:
                    break
            self._waiters.popleft()
        self._waiters.extendleft(reversed(passed_over))
        if self._drained and not (self.in_flight or self._waiters):
            self._drained.set()

    def _refuse_waiters(self, error: WarmlineError) -> None:
        if not self.tried.done():
            self.tried.set_result(None)
        while self._waiters:
            waiter, _ = self._waiters.popleft()
            if not waiter.done():
                waiter.set_exception(type(error)(error.message, **error.data))
        self._serve_waiters()

    def _has_room(self) -> bool:
        usable = any(connection.usable for connection in self._connections())
        return usable and self.in_flight < self.server.concurrency

    def _connections(self) -> list[Connection]:
        return [slot.connection for slot in self._slots if slot.connection]

    def _closed_error(self) -> Down:
        return Down(f"Server '{self.name}' was stopped or reconfigured before the call was sent. Try again.")

    # Keeping a connection in each slot.

    @property
    def _fewest(self) -> int:
        return 0 if self.server.idle else self.server.pool.min

    def _add_slot(self) -> None:
        slot = _Slot()
        self._slots.append(slot)
        task = self._loop.create_task(self._keep_connected(slot), context=Context())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _keep_connected(self, slot: _Slot) -> None:
        """Until the slot is not needed. Cancelling this closes the connection, and ends its process."""
        observer = self._observer
        while slot in self._slots:
            connection = Connection(
                self.name, self.server, self._shared, observer.on_event, observer.schema_of, self.release
            )
            if self.workspace:
                connection.client.roots = roots.result_of(self.workspace)
            try:
                await self._serve(slot, connection)
            except Exception as error:
                self._on_failure(slot, error)
            finally:
                self._vacate(slot)
                await _uninterrupted(asyncio.create_task(connection.close()))
            self._forget_sessions(connection)
            if slot in self._slots and not self._remove_if_surplus(slot):
                await self._back_off(slot)

    async def _serve(self, slot: _Slot, connection: Connection) -> None:
        """Open the connection, and lend it out until it is lost or its slot is removed."""
        await connection.open(self._prepare)
        opened = self._loop.time()
        slot.connection = connection
        slot.wanted.clear()
        if self._unreplaced:
            self._unreplaced -= 1
            self._incidents.restarts += 1
        _log.info("connected", server=self.name, protocol=connection.client.version)
        self._on_usable(connection)
        await self._check_health(slot, connection)
        if slot not in self._slots:
            return
        self._vacate(slot)
        crashed = self._loop.time() - opened < STABLE
        slot.failures = slot.failures + 1 if crashed else 0
        cause = await connection.explain_loss()
        _log.warning("connection lost", server=self.name, error=cause)
        self._unreplaced += 1
        self._incidents.note_error(cause)
        if not self._connections():
            self.error = Unavailable(cause)

    async def _prepare(self, connection: Connection) -> None:
        if not self._connections():
            await self._observer.on_first_connection(connection)

    async def _check_health(self, slot: _Slot, connection: Connection) -> None:
        """A server is given up only when it is silent and no call waits on it: deadlines decide for calls.

        One that never answered the first probe does not do probes, and is not judged by them.
        """
        probe = connection.client.probe()
        answers_probes = False
        next_probe = self._loop.time() + CHECK_EVERY
        try:
            while True:
                pause = min(next_probe - self._loop.time(), self._until_idle(connection))
                await asyncio.wait([connection.closed], timeout=pause)
                idle = not (connection.in_flight or connection.unanswered_writes)
                if connection.closed.done() or (idle and self._remove_if_surplus(slot)):
                    return
                if self._loop.time() < next_probe:
                    continue
                next_probe = self._loop.time() + CHECK_EVERY
                if probe.done():
                    probe = connection.client.probe()
                    answers_probes = True
                elif answers_probes and idle:
                    return
                elif answers_probes and not connection.unresponsive:
                    connection.unresponsive = True
                    probe.add_done_callback(lambda _: self._on_usable(connection))
        finally:
            probe.cancel()

    def _until_idle(self, connection: Connection) -> float:
        """The seconds before it can have been unused for the server's `idle`."""
        if self.server.idle is None:
            return inf
        left = connection.last_used + self.server.idle - self._loop.time()
        return left if left > 0 else self.server.idle

    def _on_usable(self, connection: Connection) -> None:
        connection.unresponsive = False
        self.error = None
        if not self.tried.done():
            self.tried.set_result(None)
        self._serve_waiters()

    def _on_failure(self, slot: _Slot, error: Exception) -> None:
        if not isinstance(error, Unavailable):
            _log.error("connecting failed unexpectedly", server=self.name, exc_info=error)
            error = Internal(f"Server '{self.name}' could not be opened. The log has the details.")
        slot.failures += 1
        slot.retry_after = error.data.get("retry_after", 0)
        slot.wanted.clear()
        if slot.failures.bit_count() == 1:  # The 1st, 2nd, 4th, 8th...
            _log.warning("cannot connect", server=self.name, error=error.message, tries=slot.failures)
        self.error = error
        if not isinstance(error, NeedsLogin):
            self._incidents.note_error(error.message)
        if self._connections():
            return
        if slot.failures > _FAILURES_UNTIL_DOWN:
            error = Down(error.message, **error.data)
        self._refuse_waiters(error)

    def _vacate(self, slot: _Slot) -> None:
        if slot.connection:
            slot.connection = None
            self._observer.on_connection_lost()
            self._serve_waiters()

    def _remove_if_surplus(self, slot: _Slot) -> bool:
        if slot in self._slots[: self.server.pool.max]:
            if len(self._slots) <= self._fewest or self._waiters:
                return False
            patience = self.server.idle or IDLE
            if slot.connection and self._loop.time() - slot.connection.last_used < patience:
                return False
        self._slots.remove(slot)
        return True

    def _forget_sessions(self, connection: Connection) -> None:
        """Most sessions never call again, and each would keep its dead connection in memory."""
        for session in [session for session, held in self._sessions.items() if held is connection]:
            del self._sessions[session]

    async def _back_off(self, slot: _Slot) -> None:
        delay = backoff(slot.failures, FIRST_DELAY, LONGEST_DELAY)
        await asyncio.sleep(max(slot.retry_after, min(delay, URGENT_DELAY)))
        slot.retry_after = 0
        with suppress(TimeoutError):
            async with asyncio.timeout(delay - URGENT_DELAY):
                await slot.wanted.wait()


async def _uninterrupted(task: asyncio.Task[None]) -> None:
    """Let the task finish even if we are cancelled meanwhile, and only then pass the cancellation on."""
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        await task
        raise
