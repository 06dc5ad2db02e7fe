"""One configured server: its pool, and its tools as they change."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from contextvars import Context
from functools import partial
from math import inf
from typing import Protocol

import structlog
from msgspec import structs

from warmline.base.caller import Caller
from warmline.base.errors import Unavailable, WarmlineError
from warmline.base.tasks import Tasks
from warmline.base.values import Json, Object
from warmline.config.settings import Rule, Server
from warmline.dispatch.archive import Archive, StoredTools, identity_of
from warmline.dispatch.check import needs_workspace
from warmline.dispatch.effects import group_of
from warmline.dispatch.idle_rules import idle_server_rules, keep_listing
from warmline.dispatch.send import ask
from warmline.dispatch.tool import RegisteredTool
from warmline.dispatch.workspaces import WorkspaceHost, WorkspacePools
from warmline.mcp import headers
from warmline.mcp.protocol import LISTS, METHOD_NOT_FOUND
from warmline.rpc.peer import RemoteError
from warmline.upstream.carriers import SharedSettings
from warmline.upstream.connection import Connection
from warmline.upstream.isolation import Isolation, Resets
from warmline.upstream.pool import Incidents, Pool
from warmline.upstream.sending import BackendRequest

_ADJUSTABLE = (
    "tools",
    "invalidates",
    "keeps",
    "watch",
    "pool",
    "concurrency",
    "start_timeout",
    "idle",
    "max_sessions",
)
_NO_CALLS = {"connections": 0, "in_flight": 0}
_RELIST_TIMEOUT = 10.0
# Some servers announce a change whenever they are listed. After a few false alarms, listings are spaced out.
_FALSE_ALARMS = 3
_RELIST_PAUSE = 1.0

_log = structlog.get_logger()


class ToolCatalog(WorkspaceHost, Protocol):
    rules: Mapping[str, Rule]

    def replace_tools(self, gone: list[RegisteredTool], new: list[RegisteredTool]) -> None: ...

    def drop_results(self, chosen: Callable[[RegisteredTool], bool]) -> object: ...

    def announce(self, server: str, method: str, params: Object) -> None: ...

    def announce_within(self, server: str, scope: Hashable, method: str, params: Object) -> None: ...


class UpstreamServer:
    """The `Backend` of that server."""

    def __init__(
        self,
        name: str,
        server: Server,
        shared: SharedSettings,
        catalog: ToolCatalog,
        archive: Archive,
        incidents: Incidents,
    ) -> None:
        self.name = name
        self.server = server
        self.group = group_of(server)
        self.incidents = incidents
        self.pool = Pool(name, server, shared, self, incidents)
        """With `isolate: session` this serves only for listing, and with `workspace` it is never opened."""
        self._authorizer = shared.authorizer(name, server)
        self._resets = Resets()
        self.workspaces: WorkspacePools | None = None
        if server.isolate == "workspace":
            self.workspaces = WorkspacePools(name, server, shared, self, incidents, catalog)
        self._isolation = self.workspaces or Isolation(name, server, shared, self, incidents)
        self._isolation.announce = partial(catalog.announce_within, name)
        self.tools: dict[str, RegisteredTool] = {}
        self.capabilities: Object = {}
        self.warnings: list[str] = []
        self.notes: list[str] = []
        """Why some of its operations are not tools."""
        self.instructions = ""
        self.is_overdue = False
        """A listing has given up waiting for its tools, and they have not come since."""
        self.listed = False
        self.relisting: asyncio.Task[None] | None = None
        """Set while `tools` is known to be out of date."""
        self._catalog: ToolCatalog | None = catalog
        self._changed_on: Connection | None = None
        self._stale_on: Connection | None = None
        """Set once the list that came on it is past its `ttlMs`."""
        self._expired = False
        self._expiry: asyncio.TimerHandle | None = None
        self._false_alarms = 0
        self._pause: asyncio.TimerHandle | None = None
        self._archive = archive
        self._lists: dict[str, Object] = {}
        self._archiving = Tasks()
        self._stored_tools_loaded: asyncio.Task[bool]

    @property
    def is_current(self) -> bool:
        """Whether calls may go by `tools`. A list from an earlier run may have an effect that has changed."""
        return self.listed and not self.relisting and not self._expired

    @property
    def _is_lazy(self) -> bool:
        """Whether a stored list of its tools does until it is called."""
        return bool(self.server.idle or self.workspaces)

    def start(self) -> None:
        self._stored_tools_loaded = self._archiving.spawn(self._load_stored_tools())
        if not self._is_lazy:
            self.pool.start()

    async def described(self, caller: Caller) -> None:
        """Wait until there is a list of tools to show, even if only the last daemon's."""
        if self.listed or not await asyncio.shield(self._stored_tools_loaded):
            await self.settled(caller)

    async def _load_stored_tools(self) -> bool:
        stored = await self._archive.listing(self.name, self.server)
        if stored and not self.listed:
            self.instructions = stored.instructions
            self._adopt(stored.tools)
        if not self._is_lazy or self.listed:
            return stored is not None
        if stored and stored.capabilities is not None:
            self.capabilities = stored.capabilities
            self._lists = stored.lists
            return True
        if not self.workspaces:
            self.pool.start()
        return False

    def status(self) -> Object:
        status = self.pool.status()
        isolated = self._isolation.statuses()
        if self.workspaces and isolated:
            # One project that it cannot serve does not make it down for all.
            status = min(isolated, key=lambda each: each["state"] != "ready") | _NO_CALLS
        elif self._is_lazy and not self._stored_tools_loaded.done():
            status["state"] = "starting"
        for count in _NO_CALLS:
            status[count] += sum(each[count] for each in isolated)
        status["tools"] = len(self.tools)
        status["restarts"] = self.incidents.restarts
        if self.incidents.last_error:
            status["last_error"] = self.incidents.last_error
        if self._authorizer and (needed := self._authorizer.needed):
            status["state"] = "needs_login"
            status["error"] = needed.sentence(self.name)
        if self.server.isolate:
            status[f"{self.server.isolate}s"] = len(isolated)
        return status

    @property
    def pools(self) -> list[Pool]:
        """Those that may connect: the shared one, and those of sessions or workspaces."""
        if self.workspaces:
            return self.workspaces.pools
        return [self.pool, *self._isolation.pools]

    def take_free(self, request: BackendRequest) -> Connection | None:
        if self.server.isolate:
            return None
        if request.session is None:
            return self.pool.take_free(request.continues_on)
        scope = request.scope
        connection = self.pool.take_free(scope)
        if connection:
            self._resets.note(scope, connection)
        return connection

    async def acquire(self, request: BackendRequest) -> Connection:
        pool = self._pool_for(request.caller)
        if request.session is None:
            return await pool.acquire(request.continues_on, request.deadline)
        scope = request.scope
        if self.server.isolate == "session":
            pool = self._isolation.pool_of(scope)
        connection = await pool.acquire(scope, request.deadline)
        self._resets.note(scope, connection)
        return connection

    def _pool_for(self, caller: Caller) -> Pool:
        """Where the caller's tools are listed. Raises `InvalidRequest`, `Overloaded` or `Unavailable`."""
        if self.workspaces is None:
            return self.pool
        if caller.workspace is None:
            raise needs_workspace(self.name)
        return self.workspaces.pool_of(caller.workspace)

    async def list_of(self, method: str, caller: Caller, session: str | None) -> Object:
        """Its prompts, resources or templates. Clients list these as they start, which must not launch it."""
        if self.server.isolate or not self.server.idle:
            return await ask(self, method, {}, caller, session)
        if self.pool.is_asleep and method in self._lists:
            return self._lists[method]
        try:
            listed = await ask(self, method, {}, caller, session)
        except RemoteError as error:
            if error.error.get("code") != METHOD_NOT_FOUND:
                raise
            field, _ = LISTS[method]
            listed = {field: []}
        if self._lists.get(method) != listed:
            self._lists = self._lists | {method: listed}
            self._store_listing([tool.definition for tool in self.tools.values()])
        return listed

    def scope_of(self, caller: Caller, session: str | None) -> Hashable:
        """What tells the caller's own connection from those of others. None if they share one."""
        if self.workspaces:
            return caller.workspace
        return (caller.namespace, session) if self.server.isolate else None

    def was_reset(self, scope: Hashable) -> bool:
        return self._resets.take(scope)

    def retire(self) -> None:
        """Leave the registry at once. Calls in flight go on until `close`."""
        self._adopt([])
        self._catalog = None

    async def drain(self, patience: float) -> None:
        await asyncio.gather(self.pool.drain(patience), self._isolation.drain(patience))

    async def close(self) -> None:
        await asyncio.gather(self.pool.close(), self._isolation.close())
        await self._archiving.wait()
        if self.relisting:
            await asyncio.wait([self.relisting])
        if self._pause:
            self._pause.cancel()
        if self._expiry:
            self._expiry.cancel()

    def adjust(self, server: Server) -> bool:
        """Take on new settings if the connections can stay open under them."""
        if structs.replace(server, **{key: getattr(self.server, key) for key in _ADJUSTABLE}) != self.server:
            return False
        self.server = server
        if not self.workspaces:
            self.pool.adjust(server)
        self._isolation.adjust(server)
        self.apply_rules()
        return True

    def apply_rules(self) -> None:
        self._adopt([tool.definition for tool in self.tools.values()])

    async def settled(self, caller: Caller) -> None:
        """Wait for the first attempt to list the tools, or for a listing now under way."""
        pending: asyncio.Future[None] | None = self.relisting
        if not self.listed:
            if self._is_lazy and await asyncio.shield(self._stored_tools_loaded):
                return
            pending = self._first_attempt(caller)
        if pending:
            await asyncio.wait([pending])

    def _first_attempt(self, caller: Caller) -> asyncio.Future[None] | None:
        """None if it cannot be launched for this caller. A call says why."""
        try:
            pool = self._pool_for(caller)
        except WarmlineError:
            return None
        if self._is_lazy or not pool.tried.done():
            pool.start()
        return pool.tried

    async def reach(self, caller: Caller, *, patient: bool) -> None:
        """Have the tools listed, or raise why they cannot be."""
        await self.settled(caller)
        if not self.listed:
            pool = self._pool_for(caller)
            if pool.error and not patient:
                raise Unavailable(pool.error.message)
            (await pool.acquire(None, inf)).release()

    async def on_first_connection(self, connection: Connection) -> None:
        await self._list(connection)
        for kind in ("prompts", "resources"):
            if kind in self.capabilities and self._catalog:
                self._catalog.announce(self.name, f"notifications/{kind}/list_changed", {})

    def on_connection_lost(self) -> None:
        if self._catalog:
            self._catalog.drop_results(
                lambda tool: tool.server == self.name and not tool.policy.cache_version
            )

    def schema_of(self, tool: str) -> Json:
        if tool in self.tools:
            return self.tools[tool].input_schema
        return None

    def on_event(self, connection: Connection, method: str, params: Object) -> None:
        if method == "notifications/tools/list_changed":
            self._changed_on = connection
            if not (self.relisting or self._pause):
                self._start_relisting()
        elif self._catalog:
            self._catalog.announce(self.name, method, params)

    def refresh_if_stale(self) -> None:
        """List the tools again if their `ttlMs` has passed. This launches nothing."""
        connection = self._stale_on
        self._expired = False
        if connection and connection.usable and not self.relisting:
            self.on_event(connection, "notifications/tools/list_changed", {})

    def _note_lifetime(self, connection: Connection) -> None:
        """0 is what the SDKs send unless told otherwise, so no call waits for a new list over that."""
        seconds = connection.client.fresh_for.get("tools/list")
        if self._expiry:
            self._expiry.cancel()
        self._stale_on = None
        self._expired = False
        if seconds is not None and seconds > 0:
            self._expiry = asyncio.get_running_loop().call_later(seconds, self._expire, connection)
        elif seconds is not None and "tools" not in connection.client.changing_lists():
            self._stale_on = connection

    def _expire(self, connection: Connection) -> None:
        self._stale_on = connection
        self._expired = True

    def _start_relisting(self) -> None:
        connection = self._changed_on
        self._changed_on = None
        self._pause = None
        if connection:
            self.relisting = asyncio.create_task(self._relist(connection), context=Context())
        else:
            self.relisting = None

    async def _relist(self, connection: Connection) -> None:
        before = self.tools
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(_RELIST_TIMEOUT):
                    return await self._list(connection)
            self._changed_on = self._changed_on or connection
        except WarmlineError as error:
            _log.warning("cannot list the changed tools", server=self.name, error=error.message)
        finally:
            self._after_relisting(changed=self.tools != before)

    def _after_relisting(self, *, changed: bool) -> None:
        self._false_alarms = 0 if changed else self._false_alarms + 1
        if self._false_alarms < _FALSE_ALARMS:
            self._start_relisting()
        else:
            self.relisting = None
            self._pause = asyncio.get_running_loop().call_later(_RELIST_PAUSE, self._start_relisting)

    async def _list(self, connection: Connection) -> None:
        try:
            definitions = await connection.client.list_all("tools/list")
        except RemoteError as error:
            if "tools" in connection.client.capabilities and error.error.get("code") != METHOD_NOT_FOUND:
                raise
            definitions = []
        if connection.mirrors_headers:
            definitions = [definition for definition in definitions if self._can_mirror(definition)]
        if self.workspaces:
            definitions = self.workspaces.with_others_tools(connection, definitions)
        self.notes = connection.notes
        self.instructions = connection.client.instructions
        self.is_overdue = False
        self._note_lifetime(connection)
        self.listed = True
        self._adopt(definitions)
        self.capabilities = connection.client.capabilities
        self._store_listing(definitions)
        if self._catalog:
            state_dir = self._catalog.state_dir
            self._archiving.spawn(
                asyncio.to_thread(keep_listing, state_dir, self.name, self.server, definitions)
            )

    def _store_listing(self, definitions: list[Object]) -> None:
        if self._catalog:
            listing = StoredTools(
                identity_of(self.server), definitions, self.capabilities, self._lists, self.instructions
            )
            self._archiving.spawn(self._archive.keep_listing(self.name, listing))

    def _can_mirror(self, definition: Object) -> bool:
        flaw = headers.flaw(definition.get("inputSchema"))
        if flaw:
            _log.warning("tool left out", server=self.name, tool=definition["name"], error=flaw)
        return flaw is None

    def _adopt(self, definitions: list[Object]) -> None:
        """Unchanged tools keep their identity, and with it their validator and memoized results."""
        if self._catalog is None:
            return
        before = self.tools
        self.tools = {}
        for definition in definitions:
            tool = RegisteredTool.listed(self.name, self.server, definition, self._catalog.rules)
            old = before.get(tool.own_name)
            same = old and (old.definition, old.policy) == (tool.definition, tool.policy)
            self.tools[tool.own_name] = old if old and same else tool
        self._catalog.replace_tools(
            [tool for name, tool in before.items() if self.tools.get(name) is not tool],
            [tool for name, tool in self.tools.items() if before.get(name) is not tool],
        )
        earlier = self.warnings
        listed = list(self.tools.values()) if self.listed else []
        self.warnings = [
            f"The rule '{glob}' of server '{self.name}' {problem}"
            for glob, problem in idle_server_rules(self.name, self.server, listed)
        ]
        for warning in self.warnings:
            if warning not in earlier:
                _log.warning("a rule does nothing", server=self.name, error=warning)
