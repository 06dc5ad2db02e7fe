"""Every server and every tool, by name."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Coroutine, Hashable, Mapping
from dataclasses import replace
from functools import partial
from itertools import filterfalse
from pathlib import Path
from typing import Any

from warmline.base import access
from warmline.base.caller import CALLS_OTHERS, SEARCH_TOOLS, Caller
from warmline.base.errors import Conflict, Denied, NotFound, Unavailable, UnknownTool, did_you_mean
from warmline.base.tasks import Tasks
from warmline.base.values import Object, matches
from warmline.config.settings import Rule, Server
from warmline.config.workspaces import is_unbound
from warmline.dispatch.archive import Archive
from warmline.dispatch.memo import Memo
from warmline.dispatch.tool import RegisteredTool, may_belong
from warmline.dispatch.upstream_server import UpstreamServer
from warmline.dispatch.usage import Usage, UsageTable
from warmline.dispatch.watch import FileWatch
from warmline.upstream.carriers import SharedSettings
from warmline.upstream.pool import Incidents
from warmline.upstream.sending import Backend

OWN_SERVER = "warmline"
PATIENCE = 6.0
"""Seconds that a listing waits for a slow server. Clients give up on the whole list after 10."""


class Registry:
    def __init__(
        self, shared: SharedSettings, memo: Memo[Any, Any], archive: Archive, state_dir: Path
    ) -> None:
        self.sources: dict[str, UpstreamServer] = {}
        self.rules: Mapping[str, Rule] = {}
        """The config's rules for the tools of all servers."""
        self.drain = 0.0
        """Seconds that a server which is being removed gets for writes that are past their timeout."""
        self._shared = shared
        self._memo = memo
        self._archive = archive
        self.state_dir = state_dir
        self._tools: dict[str, RegisteredTool] = {}
        self.usage = UsageTable()
        self.own: list[RegisteredTool] = []
        """Warmline's own tools."""
        self.own_backend: Backend
        self.listeners: set[Callable[[str, str, Object], None]] = set()
        """Each hears `(server, method, params)` of servers' notifications, and of changes to their tools."""
        self.scoped_listeners: set[Callable[[str, Hashable, str, Object], None]] = set()
        """Each hears `(server, scope, method, params)` of what a session's or project's connection sends."""
        self.before_launch_in: Callable[[str], None] = lambda folder: None
        """Is told each workspace's folder before a process is launched there."""
        self._configured: set[str] = set()
        self._modified: dict[str, int | None] = {}
        self._watches: dict[str, list[FileWatch]] = {}
        self._closing: set[asyncio.Task[None]] = set()
        self._draining = Tasks()

    def configure(self, servers: Mapping[str, Server]) -> Object:
        """Make the config's servers these. Servers added over the socket stay, unless one is named."""
        removed = sorted((self._configured & self.sources.keys()) - servers.keys())
        added = [name for name in servers if name not in self.sources]
        changed = [
            name for name in servers if name not in added and self.sources[name].server != servers[name]
        ]
        edited = [
            name
            for name in servers
            if name not in added
            and (self._modified[name] != _modified_at(servers[name]) or servers[name].document_url)
        ]
        edited += [
            name for name in servers if name not in (*added, *edited) and self._edited_in_project(name)
        ]
        changed += [name for name in edited if name not in changed]
        self._configured = set(servers)
        for name in removed:
            self.remove(name)
        for name in changed:
            if name not in edited and self.sources[name].adjust(servers[name]):
                self._rewatch(name, servers[name].watch)
            else:
                self._replace(name, servers[name])
        for name in added:
            self.add(name, servers[name])
        return {"added": added, "changed": changed, "removed": removed}

    def _edited_in_project(self, name: str) -> bool:
        workspaces = self.sources[name].workspaces
        return workspaces is not None and workspaces.has_edited_files()

    def set_rules(self, rules: Mapping[str, Rule]) -> None:
        if list(rules.items()) == list(self.rules.items()):
            return
        self.rules = rules
        for source in self.sources.values():
            source.apply_rules()
        before = self.own
        self.own = [tool.under(rules) for tool in before]
        self.replace_tools(before, self.own)

    def add(self, name: str, server: Server, incidents: Incidents | None = None) -> UpstreamServer:
        if name in self.sources:
            raise Conflict(f"There is already a server '{name}'. Remove it first, or choose another name.")
        self.sources[name] = source = UpstreamServer(
            name, server, self._shared, self, self._archive, incidents or Incidents()
        )
        self._modified[name] = _modified_at(server)
        source.start()
        self._rewatch(name, server.watch)
        return source

    def _replace(self, name: str, server: Server) -> None:
        incidents = self.sources[name].incidents
        self.remove(name)
        self.add(name, server, incidents)

    def remove(self, name: str) -> asyncio.Task[None]:
        """Its tools go at once. The task ends when its calls have ended and its processes are gone."""
        if name not in self.sources:
            raise NotFound(f"There is no server '{name}'.{did_you_mean(name, self.sources)}")
        source = self.sources.pop(name)
        source.retire()
        self._rewatch(name, ())
        return self._in_background(_close_after(source, self._draining.spawn(source.drain(self.drain))))

    def reconnect(self, name: str) -> None:
        """After a login or logout. No session, tool list or memoized result of the last account stays."""
        source = self.sources.get(name)
        if source and source.status()["connections"]:
            self._replace(name, source.server)
        elif source:
            for pool in source.pools:
                pool.wake()

    def status(self, name: str) -> Object:
        source = self.sources[name]
        status = source.status()
        warnings = [*source.warnings, *source.notes]
        if self._modified[name] != _modified_at(source.server):
            warnings.append(f"The file of server '{name}' has changed. `warmline reload` takes it up.")
        if warnings:
            status["warnings"] = warnings
        return status

    def register_own(self, backend: Backend, tools: list[RegisteredTool]) -> None:
        self.own_backend = backend
        self.own = tools
        for tool in tools:
            self._tools[tool.name] = tool
            tool.usage = self.usage.of(tool.usage_name)

    def backend(self, tool: RegisteredTool) -> Backend:
        """Raises `Unavailable` if a reload has removed it since the tool was looked up."""
        if tool.server == OWN_SERVER:
            return self.own_backend
        if tool.server not in self.sources:
            raise Unavailable(f"Server '{tool.server}' was removed before the call was sent.")
        return self.sources[tool.server]

    def groups(self) -> dict[str, str]:
        return {name: source.group for name, source in self.sources.items()}

    def workspace_folders(self) -> list[str]:
        """Those in which a server runs."""
        pools = [source.workspaces for source in self.sources.values() if source.workspaces]
        return [folder for each in pools for folder in each.folders]

    def has_workspaces(self) -> bool:
        return any(source.workspaces for source in self.sources.values())

    def goes_by_workspace(self, name: str) -> bool:
        """Whether a call of that name may do something else in each workspace. It needs no tools listed."""
        if name in CALLS_OTHERS:
            return self.has_workspaces()
        return any(source.workspaces and may_belong(name, source.name) for source in self.sources.values())

    def workspace_of(self, name: str, caller: Caller) -> str | None:
        """The folder that such a call belongs to, if it belongs to one."""
        return caller.workspace_folder if self.goes_by_workspace(name) else None

    def announce(self, server: str, method: str, params: Object) -> None:
        for listener in list(self.listeners):
            listener(server, method, params)

    def announce_within(self, server: str, scope: Hashable, method: str, params: Object) -> None:
        for listener in list(self.scoped_listeners):
            listener(server, scope, method, params)

    async def close(self) -> None:
        """End every server at once, those that were still draining too."""
        for name in list(self.sources):
            self.remove(name)
        self._draining.cancel()
        await asyncio.gather(*self._closing)

    def known(self, name: str, caller: Caller) -> RegisteredTool | None:
        """The tool, if it can be told without waiting. Raises `Denied`."""
        tool = self._tools.get(name)
        if tool is None or not (tool.server == OWN_SERVER or self.sources[tool.server].is_current):
            return None
        if caller.tools is None and caller.offered is None and not tool.is_denied:
            return tool
        return _granted(tool, caller)

    def last_known(self, name: str) -> RegisteredTool | None:
        """The tool as it was last listed, perhaps to an earlier daemon."""
        return self._tools.get(name)

    def may_have(self, name: str) -> bool:
        """Whether there is such a tool, or it could belong to a server that has yet to list its own."""
        if name in self._tools:
            return True
        return any(may_belong(name, source.name) for source in self.sources.values() if not source.is_current)

    def usage_of(self, name: str) -> Usage:
        """Where a call of that name is counted. A name that a caller made up adds no entry."""
        if tool := self._tools.get(name):
            return tool.usage
        server = next((server for server in self.sources if may_belong(name, server)), "")
        return self.usage.of_unlisted(server)

    def check_grant(self, name: str, caller: Caller) -> None:
        tool = self._tools.get(name)
        access.check_tool(caller, tool.full_name if tool else name, name)

    def hold_to_offer(self, caller: Caller, globs: tuple[str, ...] | None) -> Caller:
        """The caller, acting for a model that was offered those globs. None is no list at all.

        To offer only Warmline's own tools, with one that finds or calls others, is to offer the whole grant.
        """
        if globs is None or self._offers_only_own(globs):
            return caller
        return replace(caller, offered=globs)

    def _offers_only_own(self, globs: tuple[str, ...]) -> bool:
        if not any(matches(name, globs) for name in (*CALLS_OTHERS, SEARCH_TOOLS)):
            return False
        for glob in globs:
            # Any other glob may be meant for a server that is down, and must not open up the rest.
            if glob.startswith(("*", "?", "[")) or not any(tool.is_named((glob,)) for tool in self.own):
                return False
        return not any(tool.server != OWN_SERVER and tool.is_named(globs) for tool in self._tools.values())

    def lane(self, name: str) -> tuple[str, int]:
        """The tool's server, and how many calls that takes at once."""
        tool = self._tools.get(name)
        server = tool.server if tool else name.partition("__")[0]
        return server, self.sources[server].server.concurrency if server in self.sources else 64

    async def find(self, name: str, caller: Caller, *, patient: bool = True) -> RegisteredTool:
        """The tool, once its server has listed it. Raises `UnknownTool`, `Denied` or `Unavailable`.

        A server that has never been up gets another attempt first, if the caller is `patient`.
        """
        self.check_grant(name, caller)
        if last := self._tools.get(name):  # Its stored results are served even if its server is down.
            access.check_offered(caller, last.full_name, last.name)
        for source in [source for source in self.sources.values() if may_belong(name, source.name)]:
            if name not in self._tools or not source.is_current:
                source.refresh_if_stale()
            await source.reach(caller, patient=patient)
        if name in self._tools:
            return _granted(self._tools[name], caller)
        names = [tool.name for tool in self._tools.values() if is_offered(tool, caller)]
        prefixed = [other for other in names if other.endswith(f"__{name}")]
        if prefixed:
            hint = f" Did you mean '{prefixed[0]}'?"
        else:
            hint = did_you_mean(name, names) or " List the tools to see their names."
        server, separator, _ = name.partition("__")
        if caller.admin and not self.sources:
            hint += " This daemon has no servers. `warmline status` shows which config it looked for."
        if separator and server not in self.sources and caller.admin and server != OWN_SERVER:
            hint += f" If the server '{server[:200]}' is new in the config, run `warmline reload`."
        raise UnknownTool(f"There is no tool '{name[:200]}'.{hint}")

    def sources_of(self, only: str | None) -> list[UpstreamServer]:
        """That server, or all."""
        return [source for name, source in self.sources.items() if only in (None, name)]

    async def described(self, caller: Caller, only: str | None = None) -> None:
        """Wait for servers to have a list of tools to show, even if only the last daemon's."""
        await self._wait_for_lists(only, lambda source: source.described(caller))

    async def settled(self, caller: Caller, only: str | None = None) -> None:
        """Wait for servers' first attempts to connect."""
        await self._wait_for_lists(only, lambda source: source.settled(caller))

    async def _wait_for_lists(
        self, only: str | None, wait: Callable[[UpstreamServer], Coroutine[Any, Any, None]]
    ) -> None:
        """A server holds up the others for `PATIENCE`, and only once. It is announced when it comes."""
        waits = {
            source: asyncio.create_task(wait(source))
            for source in self.sources_of(only)
            if not source.is_current and (only is not None or not source.is_overdue)
        }
        if not waits:
            return
        try:
            await asyncio.wait(waits.values(), timeout=PATIENCE if only is None else None)
            for source, task in waits.items():
                source.is_overdue = not task.done()
        finally:
            for task in waits.values():
                task.cancel()

    async def tools(
        self, caller: Caller, only: str | None = None, *, wait: bool = True
    ) -> list[RegisteredTool]:
        """The tools that the caller may use. With `only`, no other server is waited for."""
        for source in self.sources_of(only):
            source.refresh_if_stale()
        if wait:
            await self.described(caller, only)
        listed = (tool for source in self.sources.values() for tool in source.tools.values())
        return [tool for tool in (*listed, *self.own) if is_offered(tool, caller)]

    def replace_tools(self, gone: list[RegisteredTool], new: list[RegisteredTool]) -> None:
        for tool in gone:
            self._tools.pop(tool.name, None)
            self._tools.pop(tool.full_name, None)
        self.usage.retire(tool.usage_name for tool in gone)
        for tool in new:
            self._tools[tool.name] = self._tools[tool.full_name] = tool
            tool.usage = self.usage.of(tool.usage_name)
        if gone:
            self._memo.drop(set(gone).__contains__)
        if gone or new:
            self.announce((gone or new)[0].server, "notifications/tools/list_changed", {})

    def drop_results(self, chosen: Callable[[RegisteredTool], bool]) -> int:
        return self._memo.drop(chosen)

    def _rewatch(self, name: str, paths: tuple[Path, ...]) -> None:
        for watch in self._watches.pop(name, ()):
            self._in_background(watch.close())
        for path in filterfalse(is_unbound, paths):
            watch = FileWatch(path, self.state_dir, partial(self.drop_reads, name))
            self._watches.setdefault(name, []).append(watch)
            watch.start()

    def drop_reads(self, server: str) -> None:
        self._memo.drop(lambda tool: tool.server == server and tool.policy.effect == "read")

    def _in_background(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)
        return task


async def _close_after(source: UpstreamServer, draining: asyncio.Task[None]) -> None:
    await asyncio.wait([draining])
    await source.close()


def _modified_at(server: Server) -> int | None:
    """When a `python:` or `openapi:` server's file was last changed, so that a reload picks that up."""
    file = server.python or server.openapi
    try:
        if file and os.path.isabs(file):
            return os.stat(file).st_mtime_ns
        return None
    except OSError:
        return None


def is_offered(tool: RegisteredTool, caller: Caller) -> bool:
    if tool.is_denied or not caller.may_use(tool.full_name):
        return False
    return access.is_offered(caller, tool.full_name, tool.name)


def _granted(tool: RegisteredTool, caller: Caller) -> RegisteredTool:
    access.check_tool(caller, tool.full_name, tool.name)
    access.check_offered(caller, tool.full_name, tool.name)
    if tool.is_denied:
        raise Denied(
            f"The config denies the tool {tool.name}, so it was not called. Do not try again.", tool=tool.name
        )
    return tool
