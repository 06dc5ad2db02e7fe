"""The logins of all servers: beginning and ending them, and following what other daemons do with them.

A login or logout reconnects the server and drops its memoized reads. A scope that a call lacked is added by
the next login. A WebSocket presents its token only when it connects.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

import structlog

from warmline.base.errors import InvalidRequest, NotFound, Unavailable
from warmline.base.locate import logins_folder
from warmline.base.redaction import Secrets
from warmline.config.servers import may_use_oauth
from warmline.config.settings import Config, Server
from warmline.oauth.credentials import Credentials, key_of, load_library
from warmline.oauth.records import StoredLogin
from warmline.oauth.vault import FileVault, StoreVault, Vault
from warmline.store.base import Store

if TYPE_CHECKING:
    from warmline.oauth.browser import BrowserLogin

WATCH_EVERY = 2.0
_CLOSE_TIMEOUT = 10.0

_log = structlog.get_logger()


class Logins:
    def __init__(self, config: Config, store: Store, secrets: Secrets) -> None:
        self.on_change: Callable[[str], None] = lambda _: None
        """Hears the name of a server that was logged in to or out of."""
        self._vault = _vault_for(config, store)
        self._secrets = secrets
        self._credentials: dict[str, Credentials] = {}
        self._pending: dict[str, tuple[BrowserLogin, asyncio.Task[None]]] = {}
        self._beginning: dict[str, asyncio.Lock] = {}

    def of(self, name: str, server: Server) -> Credentials | None:
        """None if the server has no url, or has credentials in the config."""
        if not may_use_oauth(server):
            return None
        key = key_of(name, server)
        if key not in self._credentials:
            self._credentials[key] = Credentials(name, server, self._vault, self._secrets, self.on_change)
        self._credentials[key].adjust(server)
        return self._credentials[key]

    async def begin(self, name: str, server: Server, scopes: Iterable[str]) -> str | None:
        """The address to send a person to. None if the login needed nobody, and is done."""
        credentials = self._required(name, server)
        await load_library()
        from warmline.oauth import flows

        async with self._beginning.setdefault(name, asyncio.Lock()):
            await self._give_up(name)
            await credentials.read()
            wanted = (*credentials.missing_scopes, *scopes)
            login = await flows.begin(server, credentials.challenge, credentials.login, wanted)

            async def keep(stored: StoredLogin) -> None:
                await credentials.tasks.finish(credentials.store(stored))
                _log.info("logged in", server=name)

            if isinstance(login, StoredLogin):
                await keep(login)
                return None
            self._pending[name] = (login, asyncio.create_task(login.run(keep)))
            return login.url

    async def finish(self, name: str, redirect: str | None) -> None:
        """Wait for the end of the latest login, and raise what went wrong with it."""
        if name not in self._pending:
            raise NotFound(f"No login to '{name}' is under way. Begin one first.")
        login, _ = self._pending[name]
        if redirect is not None:
            login.take_redirect(redirect)
        await login.wait()

    async def log_out(self, name: str, server: Server) -> tuple[bool, bool]:
        """Whether there was a login, and whether its authorization server revoked it."""
        credentials = self._required(name, server)
        await self._give_up(name)
        login = await credentials.tasks.finish(credentials.store(None))
        if login is None:
            return False, False
        _log.info("logged out", server=name)
        await load_library()
        from warmline.oauth import grants
        from warmline.oauth.http import OAuthHttp

        return True, await grants.revoke(OAuthHttp(server), login, credentials.settings)

    async def watch(self) -> None:
        """Runs until cancelled."""
        while True:
            await asyncio.sleep(WATCH_EVERY)
            for credentials in list(self._credentials.values()):
                if credentials.login or credentials.needed:
                    with suppress(Unavailable):
                        await credentials.read()

    def stop_waiting(self) -> None:
        """Give up the logins that wait for a person."""
        for _, task in self._pending.values():
            task.cancel()

    async def close(self) -> None:
        for name in list(self._pending):
            await self._give_up(name)
        await asyncio.gather(*(each.close(_CLOSE_TIMEOUT) for each in self._credentials.values()))

    def _required(self, name: str, server: Server) -> Credentials:
        if credentials := self.of(name, server):
            return credentials
        if server.url is None:
            raise InvalidRequest(f"Server '{name}' has no url, so there is nothing to log in to.")
        raise InvalidRequest(
            f"Server '{name}' has its credentials in the config. To log in, remove its Authorization header "
            "or the user in its url."
        )

    async def _give_up(self, name: str) -> None:
        if name in self._pending:
            _, task = self._pending.pop(name)
            task.cancel()
            await asyncio.wait([task])


def _vault_for(config: Config, store: Store) -> Vault:
    if store.shared:
        return StoreVault(store)
    if config.private:
        return FileVault(config.settings.state_dir / "logins")
    return FileVault(logins_folder())
