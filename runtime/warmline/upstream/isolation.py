"""What sessions have of a server: a connection each if it is isolated, and word when theirs is replaced."""

from __future__ import annotations

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import partial

from msgspec.structs import replace

from warmline.base.errors import Overloaded
from warmline.base.tasks import Tasks
from warmline.base.values import Json, Object
from warmline.config.settings import PoolSize, Server
from warmline.mcp import protocol
from warmline.upstream.carriers import SharedSettings
from warmline.upstream.connection import Connection
from warmline.upstream.pool import MAX_SESSIONS, Incidents, Observer, Pool
from warmline.upstream.retry import Down

IDLE = 600.0
"""Seconds for which an unused pool is kept, unless the server has an `idle`."""


class Isolation:
    """A pool for each scope, such as a session, from its first call until it is idle."""

    def __init__(
        self, name: str, server: Server, shared: SharedSettings, observer: Observer, incidents: Incidents
    ) -> None:
        self._name = name
        self._incidents = incidents
        self._server = server
        self._shared = shared
        self._observer: Observer = _SessionObserver(observer)
        self.announce: Callable[[Hashable, str, Object], None] = lambda scope, method, params: None
        """Is told the notifications that only the callers of one scope may hear."""
        self._loop = asyncio.get_running_loop()
        self._pools: dict[Hashable, Pool] = {}
        self._timers: dict[Hashable, asyncio.TimerHandle] = {}
        self._closing = Tasks()
        self._closed = False

    def statuses(self) -> list[Object]:
        return [pool.status() for pool in self._pools.values()]

    @property
    def pools(self) -> list[Pool]:
        return list(self._pools.values())

    def adjust(self, server: Server) -> None:
        self._server = server
        for scope, pool in self._pools.items():
            pool.adjust(self._settings_of(scope))

    def pool_of(self, scope: Hashable) -> Pool:
        """Acquire from it at once, or it may close. Raises `Overloaded` if there is no room for another."""
        if scope not in self._pools:
            if self._closed:
                raise Down(f"Server '{self._name}' was stopped before the call was sent. Try again.")
            while len(self._pools) >= self._server.max_sessions:
                self._end(self._longest_idle())
            self._pools[scope] = pool = self._new_pool(scope)
            pool.start()
            self._timers[scope] = self._loop.call_later(self._idle, self._close_if_idle, scope)
        return self._pools[scope]

    async def drain(self, patience: float) -> None:
        self._closed = True
        await asyncio.gather(*(pool.drain(patience) for pool in self._pools.values()))

    async def close(self) -> None:
        self._closed = True
        for scope in list(self._pools):
            self._end(scope)
        await self._closing.wait()

    @property
    def _idle(self) -> float:
        return self._server.idle or IDLE

    def _settings_of(self, scope: Hashable) -> Server:
        return replace(self._server, pool=PoolSize(), idle=None)

    def _new_pool(self, scope: Hashable) -> Pool:
        observer = _ScopedObserver(self._observer, partial(self.announce, scope))
        return Pool(self._name, self._settings_of(scope), self._shared, observer, self._incidents)

    def _longest_idle(self) -> Hashable:
        idle = [scope for scope, pool in self._pools.items() if not pool.busy]
        if not idle:
            raise Overloaded(
                f"Server '{self._name}' has calls in flight for {len(self._pools)} {self._server.isolate}s. "
                f"Try again, or raise {self._shared.where('servers', self._name, 'max_sessions')}."
            )
        return min(idle, key=lambda scope: self._pools[scope].last_used)

    def _close_if_idle(self, scope: Hashable) -> None:
        pool = self._pools[scope]
        left = self._idle - (0 if pool.busy else self._loop.time() - pool.last_used)
        if left > 0:
            self._timers[scope] = self._loop.call_later(left, self._close_if_idle, scope)
        else:
            self._end(scope)

    def _end(self, scope: Hashable) -> None:
        self._timers.pop(scope).cancel()
        self._closing.spawn(self._pools.pop(scope).close())


class _ScopedObserver:
    """Tells a scope's own callers what its connection announces."""

    def __init__(self, inner: Observer, announce: Callable[[str, Object], None]) -> None:
        self._inner = inner
        self._announce = announce

    async def on_first_connection(self, connection: Connection) -> None:
        await self._inner.on_first_connection(connection)
        if "resources" in connection.client.capabilities:
            self._announce(protocol.RESOURCES_CHANGED, {})  # Its watchers subscribe again.

    def on_event(self, connection: Connection, method: str, params: Object) -> None:
        if method in (protocol.RESOURCE_UPDATED, protocol.RESOURCES_CHANGED, protocol.LOG_MESSAGE):
            self._announce(method, params)
        else:
            self._inner.on_event(connection, method, params)

    def on_connection_lost(self) -> None:
        self._inner.on_connection_lost()

    def schema_of(self, tool: str) -> Json:
        return self._inner.schema_of(tool)


class _SessionObserver:
    """Observes a session's connection. What that announces or lists is no business of other sessions."""

    def __init__(self, shared: Observer) -> None:
        self._shared = shared

    async def on_first_connection(self, connection: Connection) -> None:
        """The tools are known from the shared connection."""

    def on_event(self, connection: Connection, method: str, params: Object) -> None:
        """Nobody else may hear it."""

    def on_connection_lost(self) -> None:
        self._shared.on_connection_lost()

    def schema_of(self, tool: str) -> Json:
        return self._shared.schema_of(tool)


class Resets:
    """Remembers each session's last connection, so that it can be told once that it has another."""

    def __init__(self) -> None:
        self._last: OrderedDict[Hashable, int] = OrderedDict()
        self._unreported: set[Hashable] = set()

    def note(self, session: Hashable, connection: Connection) -> None:
        if self._last.pop(session, connection.serial) != connection.serial:
            self._unreported.add(session)
        self._last[session] = connection.serial
        if len(self._last) > MAX_SESSIONS:
            self._unreported.discard(self._last.popitem(last=False)[0])

    def take(self, session: Hashable) -> bool:
        """Whether the session's connection was replaced since this last said so."""
        if session not in self._unreported:
            return False
        self._unreported.remove(session)
        return True
