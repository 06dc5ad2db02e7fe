"""The processes of a server with `isolate: workspace`: one for each project that calls it."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Hashable
from functools import partial
from pathlib import Path
from typing import Protocol, cast

from msgspec.structs import replace

from warmline.base.values import Json, Object
from warmline.base.workspace import Workspace
from warmline.config.settings import Server
from warmline.config.workspaces import in_workspace, is_unbound
from warmline.dispatch.watch import FileWatch
from warmline.upstream.carriers import SharedSettings
from warmline.upstream.connection import Connection
from warmline.upstream.isolation import Isolation
from warmline.upstream.pool import Incidents, Observer, Pool

_TO_APPLY_ROOTS = 0.1
"""Seconds that a server gets to take on the roots that it asked for. MCP has no word for when it has."""


class WorkspaceHost(Protocol):
    state_dir: Path

    def before_launch_in(self, folder: str) -> None:
        """Raises `Unavailable` to prevent the launch."""

    def drop_reads(self, server: str) -> None: ...


class WorkspacePools(Isolation):
    """Its scopes are workspaces. There is no shared process, so these list the tools too."""

    def __init__(
        self,
        name: str,
        server: Server,
        shared: SharedSettings,
        observer: Observer,
        incidents: Incidents,
        host: WorkspaceHost,
    ) -> None:
        super().__init__(name, server, shared, observer, incidents)
        self._observer = _WorkspaceObserver(observer)
        self._host = host
        self._listed: dict[Connection, list[Object]] = {}
        self._watches: dict[Hashable, list[FileWatch]] = {}
        self._modified: dict[Hashable, list[int | None]] = {}

    @property
    def folders(self) -> list[str]:
        return [_folder(scope) for scope in self._pools]

    def with_others_tools(self, connection: Connection, definitions: list[Object]) -> list[Object]:
        """There is one list for all, and a project's launch must take no tool from another that is open."""
        self._listed = {other: tools for other, tools in self._listed.items() if not other.closed.done()}
        self._listed[connection] = definitions
        return list({tool["name"]: tool for tools in self._listed.values() for tool in tools}.values())

    def has_edited_files(self) -> bool:
        """Whether a project's env file, kit server or document has changed since its process was launched."""
        return any(self._modified[scope] != self._modified_now(scope) for scope in self._pools)

    def adjust(self, server: Server) -> None:
        rewatch = server.watch != self._server.watch
        super().adjust(server)
        if rewatch:
            for scope in self._pools:
                self._unwatch(scope)
                self._watch(scope)

    def _settings_of(self, scope: Hashable) -> Server:
        return replace(in_workspace(self._server, _folder(scope)), idle=None)

    def _new_pool(self, scope: Hashable) -> Pool:
        self._host.before_launch_in(_folder(scope))
        self._modified[scope] = self._modified_now(scope)
        self._watch(scope)
        pool = super()._new_pool(scope)
        pool.workspace = cast(Workspace, scope)
        return pool

    def _end(self, scope: Hashable) -> None:
        super()._end(scope)
        self._unwatch(scope)
        del self._modified[scope]

    def _watch(self, scope: Hashable) -> None:
        changed = partial(self._host.drop_reads, self._name)
        paths = zip(self._server.watch, self._settings_of(scope).watch, strict=True)
        self._watches[scope] = [
            FileWatch(path, self._host.state_dir, changed) for written, path in paths if is_unbound(written)
        ]
        for watch in self._watches[scope]:
            watch.start()

    def _unwatch(self, scope: Hashable) -> None:
        for watch in self._watches.pop(scope):
            self._closing.spawn(watch.close())

    def _modified_now(self, scope: Hashable) -> list[int | None]:
        server = self._settings_of(scope)
        files = list(server.env_file)
        source = server.python or server.openapi
        if source and os.path.isabs(source):
            files.append(Path(source))
        return [_modified_at(file) for file in files]


class _WorkspaceObserver:
    """Passes on what concerns the tools. All else that a project's process announces is that project's."""

    def __init__(self, shared: Observer) -> None:
        self._shared = shared

    async def on_first_connection(self, connection: Connection) -> None:
        await self._shared.on_first_connection(connection)
        if connection.client.gave_roots:
            await asyncio.sleep(_TO_APPLY_ROOTS)

    def on_event(self, connection: Connection, method: str, params: Object) -> None:
        if method.endswith("/list_changed"):
            self._shared.on_event(connection, method, {})

    def on_connection_lost(self) -> None:
        self._shared.on_connection_lost()

    def schema_of(self, tool: str) -> Json:
        return self._shared.schema_of(tool)


def _folder(scope: Hashable) -> str:
    return cast(Workspace, scope)[0]


def _modified_at(path: Path) -> int | None:
    try:
        return path.stat().st_mtime_ns
    except OSError:
        return None
