"""Methods that log in to a server and out of it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from math import inf

from warmline.api.method import ClientConnection, Name, Params
from warmline.base.errors import NotFound, WarmlineError, did_you_mean
from warmline.base.redaction import Secrets
from warmline.base.values import Object
from warmline.dispatch.registry import Registry
from warmline.dispatch.upstream_server import UpstreamServer
from warmline.oauth.logins import Logins


class BeginLogin(Params):
    name: Name
    scopes: tuple[Name, ...] = ()


class FinishLogin(Params):
    name: Name
    redirect: str | None = None


class LogOut(Params):
    name: Name


class LoginHandlers:
    def __init__(self, logins: Logins, registry: Registry, secrets: Secrets) -> None:
        self._logins = logins
        self._registry = registry
        self._secrets = secrets

    async def begin(self, client: ClientConnection, params: BeginLogin) -> Object:
        """Begin a [login](oauth.md), which a person completes at `url` within 10 minutes.

        With no `url` it needed no person, and is done. `scopes` are asked for beside the usual ones.
        """
        with self._without_secrets():
            url = await self._logins.begin(params.name, self._source(params.name).server, params.scopes)
        if url:
            return {"url": url}
        await self._connect(params.name)
        return {}

    async def finish(self, client: ClientConnection, params: FinishLogin) -> Object:
        """Wait for the login to end, and for the server to connect.

        `redirect` is the address at which the browser ended up, if that is on another machine.
        """
        with self._without_secrets():
            if params.redirect is None:
                with client.cancelled_on_close():
                    await self._logins.finish(params.name, None)
            else:
                await self._logins.finish(params.name, params.redirect)
        await self._connect(params.name)
        return self._source(params.name).status()

    async def log_out(self, client: ClientConnection, params: LogOut) -> Object:
        """Forget the server's login, and ask its authorization server to revoke the tokens."""
        removed, revoked = await self._logins.log_out(params.name, self._source(params.name).server)
        await self._source(params.name).settled(client.caller)
        return {"removed": removed, "revoked": revoked}

    def _source(self, name: str) -> UpstreamServer:
        sources = self._registry.sources
        if name not in sources:
            raise NotFound(f"There is no server '{name}'.{did_you_mean(name, sources)}")
        return sources[name]

    async def _connect(self, name: str) -> None:
        # An attempt that began before the login may fail once more. The status tells of any later failure.
        for _ in range(2):
            with suppress(WarmlineError):
                # With `isolate: workspace` there is none until a project has asked for the server.
                for pool in self._source(name).pools[:1]:
                    (await pool.acquire(None, inf)).release()
                return

    @contextmanager
    def _without_secrets(self) -> Iterator[None]:
        try:
            yield
        except WarmlineError as error:
            raise type(error)(self._secrets.hide(error.message)) from None
