"""Methods about the daemon, its servers and its memo."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Callable
from typing import Any, Protocol

from warmline.api.method import ClientConnection, Name, Params
from warmline.base.errors import Denied, InvalidRequest
from warmline.base.redaction import Secrets
from warmline.base.values import Object, matches
from warmline.base.version import __version__
from warmline.config.load import parse_server
from warmline.config.protected import protect
from warmline.config.settings import Config
from warmline.dispatch.archive import Archive
from warmline.dispatch.epochs import Epochs
from warmline.dispatch.questions import Questions
from warmline.dispatch.registry import Registry
from warmline.dispatch.reuse import ResultMemo
from warmline.dispatch.tool import legal_name
from warmline.store.base import Store


class DaemonControl(Protocol):
    """What only the composition root can do, because it involves the listeners."""

    @property
    def url(self) -> str | None:
        """Where the HTTP listener is, if there is one."""

    async def reload(self, env: dict[str, str]) -> Object: ...

    async def open_dashboard(self) -> Object: ...


class Reload(Params):
    env: dict[str, str] | None = None


class AddServer(Params):
    name: Name
    server: dict[str, Any]


class RemoveServer(Params):
    name: Name


class ClearMemo(Params):
    tools: tuple[str, ...] = ("*",)


class AdminHandlers:
    def __init__(
        self,
        daemon: DaemonControl,
        config: Callable[[], Config],
        secrets: Secrets,
        registry: Registry,
        memo: ResultMemo,
        archive: Archive,
        store: Store,
        questions: Questions,
        epochs: Epochs | None,
    ) -> None:
        self._daemon = daemon
        self._config = config
        self._secrets = secrets
        self._registry = registry
        self._memo = memo
        self._archive = archive
        self._store = store
        self._questions = questions
        self._epochs = epochs
        self._started = time.time()

    def status(self, client: ClientConnection, params: Params) -> Object:
        """The daemon's health. A server's `state` is `starting`, `ready`, `idle`, `needs_login` or `down`.

        Its `warnings` tell of rules that do nothing, and of a `python:` file that was edited since its start.
        `restarts` counts the connections opened in place of a lost one, and `last_error` stays after that.
        `inboxes` counts the open questions of each namespace, for a caller that may choose one.

        Without `admin`, `servers` is empty and there are no paths.
        """
        durability = self._store.durability()
        chooses = not client.caller.confined
        namespace = None if chooses else client.caller.namespace
        status: Object = {
            "pid": os.getpid(),
            "version": __version__,
            "time": time.time(),
            "uptime": time.time() - self._started,
            "servers": {},
            "memo": self._memo.statistics(),
            "questions": {"open": self._questions.count_open(namespace, client.caller.owner)},
            "durability": {"store": durability["store"]},
        }
        if chooses:
            status["inboxes"] = self._questions.count_by_namespace()
        if client.caller.admin:
            status["servers"] = {name: self._registry.status(name) for name in self._registry.sources}
            status["durability"] = durability
            status["config"] = str(self._config().path)
            if self._daemon.url:
                status["url"] = self._daemon.url
        return status

    async def reload(self, client: ClientConnection, params: Reload) -> Object:
        """Read the config and its env files again. A bad file changes nothing.

        `env` sets variables in the daemon's environment first. Only the socket may give it.
        """
        env = params.env or {}
        if env and not client.caller.on_socket:
            raise Denied("`env` decides which programs run, so it is only for the socket. Leave it out.")
        if any("\0" in name + value or "=" in name for name, value in env.items()):
            raise InvalidRequest("`env` cannot hold a NUL, or a name with '='. Remove it.")
        return await self._daemon.reload(env)

    async def open_dashboard(self, client: ClientConnection, params: Params) -> Object:
        """The [dashboard](dashboard.md)'s address, and a code that signs one browser in within 2 minutes."""
        return await self._daemon.open_dashboard()

    async def add_server(self, client: ClientConnection, params: AddServer) -> Object:
        """Add a server, written as in the config, until the daemon stops. Answers after its first attempt."""
        config = self._config()
        settings, secrets = parse_server(params.name, params.server, config.base, config.variables)
        self._secrets.add(secrets)
        running = [source.server for source in self._registry.sources.values()]
        protect(config, [settings, *running], self._registry.workspace_folders())
        server = self._registry.add(params.name, settings)
        await server.settled(client.caller)
        return server.status()

    async def remove_server(self, client: ClientConnection, params: RemoveServer) -> Object:
        """Remove a server. Answers once its calls have drained and its processes have ended."""
        await asyncio.shield(self._registry.remove(params.name))
        return {}

    async def clear_memo(self, client: ClientConnection, params: ClearMemo) -> Object:
        """Drop the memoized results of tools that match these globs, in every namespace and in the store."""

        def is_named(full_name: str) -> bool:
            return matches(full_name, params.tools) or legal_name(full_name) in params.tools

        dropped = await self._archive.clear(is_named)
        # An entry that was in the store and in memory too counts once.
        self._memo.drop(lambda tool: bool(tool.policy.cache_version) and is_named(tool.full_name))
        dropped += self._memo.drop(lambda tool: is_named(tool.full_name))
        if self._epochs:
            await self._epochs.clear(params.tools, self._registry.groups())
        return {"dropped": dropped}
