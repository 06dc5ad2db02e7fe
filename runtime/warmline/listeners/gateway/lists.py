"""The servers' lists of prompts and resources, and what they say of who serves a URI."""

from __future__ import annotations

import asyncio
from collections.abc import Hashable
from functools import partial

import structlog

from warmline.base.caller import Caller
from warmline.base.errors import WarmlineError
from warmline.base.tasks import Tasks
from warmline.base.values import Object
from warmline.dispatch.registry import PATIENCE, Registry
from warmline.dispatch.upstream_server import UpstreamServer
from warmline.mcp import protocol, templates
from warmline.mcp.definitions import well_formed

RESOURCES = "resources/list"
TEMPLATES = "resources/templates/list"

_MAX_KEPT = 1000
"""Lists that are remembered. An isolated server has some for each session."""

_log = structlog.get_logger()


class ServerLists:
    """Each listing asks the servers anew. Their last answers stand in for a slow one, and route URIs."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._tasks = Tasks()
        self._last: dict[tuple[str, str, Hashable], list[Object]] = {}
        """By server, method, and the scope that has a connection of its own."""
        self._changed: set[tuple[str, str, Hashable]] = set()
        registry.listeners.add(self._on_notification)
        registry.scoped_listeners.add(self._on_scoped_notification)

    async def of_each(
        self, sources: list[UpstreamServer], method: str, caller: Caller, session: str | None, *, alone: bool
    ) -> list[tuple[UpstreamServer, Object]]:
        """A slow server holds up no others. If its list turns out to have changed, that is announced."""
        keys = [_key(source, method, caller, session) for source in sources]
        asking = [self._tasks.spawn(self._ask(source, method, caller, session)) for source in sources]
        if asking:
            await asyncio.wait(asking, timeout=None if alone else PATIENCE)
        found = []
        for source, key, task in zip(sources, keys, asking, strict=True):
            if task.done():
                items = task.result()
            else:
                items = self._last.setdefault(key, [])
                task.add_done_callback(partial(self._announce_late, source.name, method, items))
            found += [(source, item) for item in items]
        return found

    async def serving(
        self, uri: str, sources: list[UpstreamServer], caller: Caller, session: str | None
    ) -> list[UpstreamServer]:
        """Whom to ask: the first that lists it; else those whose templates fit, best first; else all."""
        if len(sources) < 2:
            return sources

        async def learn(method: str) -> dict[UpstreamServer, list[Object]]:
            keys = {source: _key(source, method, caller, session) for source in sources}
            unknown = [
                source for source, key in keys.items() if key not in self._last or key in self._changed
            ]
            await self.of_each(unknown, method, caller, session, alone=False)
            return {source: self._last.get(key, []) for source, key in keys.items()}

        resources, patterns = await asyncio.gather(learn(RESOURCES), learn(TEMPLATES))
        fits = {}
        for source in sources:
            own = [item["uriTemplate"] for item in patterns[source]]
            if uri in own or any(item["uri"] == uri for item in resources[source]):
                return [source]
            if found := [fit for template in own if (fit := templates.fit(template, uri))]:
                fits[source] = max(found)
        return sorted(fits, key=fits.__getitem__, reverse=True) or sources

    async def _ask(
        self, source: UpstreamServer, method: str, caller: Caller, session: str | None
    ) -> list[Object]:
        field, _ = protocol.LISTS[method]
        key = _key(source, method, caller, session)
        self._changed.discard(key)
        try:
            listed = await source.list_of(method, caller, session)
            items = [well_formed(item) for item in listed[field]]
        except WarmlineError as error:
            _log.info("left out of a list", server=source.name, method=method, error=error.message)
            items = []
        if len(self._last) >= _MAX_KEPT and key not in self._last:
            oldest = next(iter(self._last))
            del self._last[oldest]
            self._changed.discard(oldest)
        self._last[key] = items
        return items

    def _announce_late(
        self, server: str, method: str, shown: list[Object], task: asyncio.Task[list[Object]]
    ) -> None:
        if not task.cancelled() and task.result() != shown:
            self._registry.announce(server, f"notifications/{method.partition('/')[0]}/list_changed", {})

    def _on_notification(self, server: str, method: str, params: Object) -> None:
        if method == protocol.RESOURCES_CHANGED:
            self._changed.update(key for key in self._last if key[0] == server)

    def _on_scoped_notification(self, server: str, scope: Hashable, method: str, params: Object) -> None:
        if method == protocol.RESOURCES_CHANGED:
            self._changed.update(key for key in self._last if (key[0], key[2]) == (server, scope))


def _key(
    source: UpstreamServer, method: str, caller: Caller, session: str | None
) -> tuple[str, str, Hashable]:
    return source.name, method, source.scope_of(caller, session)
