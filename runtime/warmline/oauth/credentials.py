"""One server's tokens: handing them out, renewing them, and saying when only a person can help.

A renewal holds the vault's lock from reading the refresh token until the next one is stored. It is a task of
its own, which calls share and none can cancel.
"""

from __future__ import annotations

import asyncio
import importlib
import shlex
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import count

import msgspec
import structlog
from msgspec.structs import replace

from warmline.base import values
from warmline.base.backoff import backoff
from warmline.base.errors import Denied, Internal, Unavailable, WarmlineError
from warmline.base.redaction import Secrets
from warmline.base.tasks import Tasks
from warmline.config.settings import OAuth, Server
from warmline.oauth.records import StoredLogin
from warmline.oauth.vault import Vault
from warmline.upstream.authorization import AccessToken, Challenge, NeedsLogin
from warmline.upstream.retry import Down, Undelivered

_MARGIN = 60.0
"""A token is renewed this long before it expires, or in the last tenth of a shorter life."""
_PATIENCE = 1.0
"""Seconds that a request which could go without it waits for the vault, or for a renewal."""
_PAUSE_AFTER_FAILURE = 1.0
_PAUSE_AFTER_REFUSAL = 30.0
_HIDDEN = 12
"""How many of its latest secrets are hidden. Each one slows the call log, and a daemon sees thousands."""

_log = structlog.get_logger()


class Credentials:
    """The `Authorizer` of a server."""

    def __init__(
        self, name: str, server: Server, vault: Vault, secrets: Secrets, on_change: Callable[[str], None]
    ) -> None:
        """`on_change` hears of a login or a logout, by any daemon, and not of a refresh."""
        self.name = name
        self.server = server
        self.login: StoredLogin | None = None
        self.needed: NeedsLogin | None = None
        """Why the server awaits a login, if it does."""
        self.challenge: Challenge | None = None
        self.missing_scopes: tuple[str, ...] = ()
        self.tasks = Tasks()
        self._key = key_of(name, server)
        self._vault = vault
        self._secrets = secrets
        self._on_change = on_change
        self._token: AccessToken | None = None
        self._hidden: deque[str] = deque()
        self._first_read: asyncio.Task[None] | None = None
        self._renewal: asyncio.Future[WarmlineError | None] | None = None
        self._failure: WarmlineError | None = None
        self._retry_at = 0.0
        self._unproven: AccessToken | None = None
        """It replaced one that was refused, and has not been accepted yet."""
        self._unsaved = False
        self._closing = False

    @property
    def settings(self) -> OAuth:
        return self.server.oauth or OAuth()

    def adjust(self, server: Server) -> None:
        if server.oauth != self.server.oauth:
            self._failure = None
        self.server = server

    async def close(self, patience: float) -> None:
        """A refresh that is cut short may lose the login, so it gets some time."""
        self._closing = True
        with suppress(TimeoutError):
            await asyncio.wait_for(self.tasks.wait(), patience)
        self.tasks.cancel()
        await self.tasks.wait()

    # What carriers ask.

    async def token(self) -> AccessToken | None:
        if self._first_read is None:
            self._first_read = self.tasks.spawn(self._read_first())
        if not self._first_read.done():
            await asyncio.shield(self._first_read)
        login = self.login
        if login and login.expires and login.is_renewable:
            left = login.expires - time.time()
            if left <= 0:
                await self._renew(self._token)
            elif left < min(_MARGIN, (login.expires - login.issued) / 10):
                await self._renew_early()
        return self._token

    async def replace(self, refused: AccessToken | None, challenge: Challenge) -> AccessToken | None:
        if not challenge.lacks_scope:
            self.challenge = challenge
        try:
            await self.read()
        except Unavailable as error:
            if self.login is None and challenge.metadata_url:  # There may well be one.
                raise Undelivered(f"its login cannot be read. {error.message}", fix="Then check") from error
        if self._token and self._token != refused:
            return await self.token()
        if challenge.lacks_scope and refused:
            return self._refuse_scope(challenge)
        if refused and refused == self._unproven:
            raise self._need("it refuses its new token, so it needs a login")
        if self._can_renew():
            await self._renew(refused)
            self._unproven = self._token
        if self._token and self._token != refused:
            return self._token
        if self.login:
            raise self._need("its login has ended, and it needs a new one")
        if challenge.metadata_url or self.server.oauth or self.needed or await self._offers_oauth(challenge):
            raise self._need("it needs a login")
        return None

    def note_accepted(self, token: AccessToken) -> None:
        if token is self._unproven:
            self._unproven = None
        if self.needed and token is self._token and not self.missing_scopes:
            self.needed = None

    def _refuse_scope(self, challenge: Challenge) -> AccessToken | None:
        """A scope that the login has asked for already will not come by asking again."""
        held = self.login.scopes if self.login else ()
        missing = [scope for scope in challenge.scopes if scope not in held]
        if not missing:
            raise Down(
                "it says that its login lacks a scope, and names no new one", fix="Set oauth.scopes, or check"
            )
        self.missing_scopes = tuple(dict.fromkeys([*self.missing_scopes, *missing]))
        raise self._need(f"it needs a login with the scope {' '.join(missing)[:200]!r}")

    def _need(self, cause: str) -> NeedsLogin:
        name = shlex.quote(self.name)
        if self.name.startswith("-"):
            name = f"-- {name}"
        command = f"warmline login {name}"
        cause = self._secrets.hide(cause)
        self.needed = NeedsLogin(cause, command=command, fix=f"Run `{command}`, or check")
        return NeedsLogin(cause, **self.needed.data)

    async def _offers_oauth(self, challenge: Challenge) -> bool:
        """A bare 401 may as well be about a key that belongs in the headers."""
        await load_library()
        from warmline.oauth.discovery import discover
        from warmline.oauth.http import OAuthHttp

        with suppress(WarmlineError):
            return await discover(OAuthHttp(self.server), challenge) is not None
        return False

    # Renewing.

    def _can_renew(self) -> bool:
        if self.login:
            return self.login.is_renewable
        return bool(self.settings.client_secret) and self.settings.grant != "authorization_code"

    async def _renew_early(self) -> None:
        """The token still works, so a slow or failing authorization server holds no call up for long."""
        stale = self._token
        if self._failure:
            self._start_renewal(stale)
        else:
            await asyncio.wait([self._start_renewal(stale)], timeout=_PATIENCE)

    async def _renew(self, stale: AccessToken | None) -> None:
        error = await asyncio.shield(self._start_renewal(stale))
        if isinstance(error, Denied):
            raise self._need(f"it needs a login. {error.message}")
        if error:
            raise Undelivered(f"it needs a new token. {error.message}", fix="Try again, or check")

    def _start_renewal(self, stale: AccessToken | None) -> asyncio.Future[WarmlineError | None]:
        if self._renewal is None or self._renewal.done():
            self._renewal = asyncio.get_running_loop().create_future()
            if self._failure and time.monotonic() < self._retry_at:
                self._renewal.set_result(self._failure)
            else:
                self.tasks.spawn(self._run_renewal(stale, self._renewal))
        return self._renewal

    async def _run_renewal(
        self, stale: AccessToken | None, renewal: asyncio.Future[WarmlineError | None]
    ) -> None:
        failure: WarmlineError | None = Internal("The renewal was cut short.")
        try:
            await load_library()
            async with self._vault.locked(self._key):
                await self.read()
                if self._token == stale and self._can_renew() and not self._closing:
                    await self._obtain()
            failure = None
        except WarmlineError as error:
            failure = self._failure = error
            pause = _PAUSE_AFTER_REFUSAL if isinstance(error, Denied) else _PAUSE_AFTER_FAILURE
            self._retry_at = time.monotonic() + pause
            _log.warning("cannot renew a token", server=self.name, error=error.message)
        finally:
            if not renewal.done():
                renewal.set_result(failure)

    async def _obtain(self) -> None:
        from warmline.oauth import flows, grants
        from warmline.oauth.http import OAuthHttp

        old = self.login
        if old is None:
            if new := await flows.log_in_unattended(self.server, self.challenge or Challenge()):
                await self._save_rotated(new)
            return
        try:
            new = await grants.renew(OAuthHttp(self.server), old, self.settings)
        except Denied as error:
            # Any other refusal may be about the config's secret, which a person can mend.
            if error.data.get("error") == "invalid_grant" and not old.unattended:
                await self._end(old)
            raise
        await self._save_rotated(new)
        _log.info("token renewed", server=self.name)

    async def _end(self, login: StoredLogin) -> None:
        await self.read()
        if self.login == login:  # Unless a daemon whose lease ran out has stored its tokens after all.
            await self._save(replace(login, access_token=None, refresh_token=None, expires=None))

    async def _save_rotated(self, login: StoredLogin) -> None:
        """The old refresh token is spent. If the vault fails, calls go on and the lock stays."""
        self._hide(login)
        try:
            for failures in count():
                try:
                    await self._save(login)
                    return
                except Unavailable as error:
                    if not failures:
                        _log.warning("cannot store a token yet", server=self.name, error=error.message)
                    self._unsaved = True
                    self._adopt(login)
                await asyncio.sleep(backoff(failures, 0.05, 1))
        finally:
            self._unsaved = False

    # The vault.

    async def store(self, login: StoredLogin | None) -> StoredLogin | None:
        """Log in with that, or log out. Returns the login that it replaces. Raises `Unavailable`."""
        async with self._vault.locked(self._key):
            await self.read()
            earlier = self.login
            await self._save(login)
        return earlier

    async def read(self) -> None:
        """Take over what another daemon has stored. Raises `Unavailable`."""
        before = self.login
        stored = await self._vault.read(self._key)
        if self._unsaved or self.login is not before:
            return
        login = None
        with suppress(msgspec.DecodeError):  # A damaged login is as good as none, and the next replaces it.
            login = msgspec.json.decode(stored or b"null", type=StoredLogin | None)
        self._adopt(login)

    async def _read_first(self) -> None:
        """Most servers have no login, and must work while the vault does not."""
        with suppress(Unavailable, TimeoutError):
            await asyncio.wait_for(self.read(), _PATIENCE)

    async def _save(self, login: StoredLogin | None) -> None:
        await self._vault.write(self._key, values.encode(login) if login else None)
        self._adopt(login)

    def _adopt(self, login: StoredLogin | None) -> None:
        before = self.login
        if login == before:
            return
        self.login = login
        self._token = None
        if login and login.access_token:
            self._hide(login)
            self._token = AccessToken(login.access_token, login.resource, login.issued)
            self._failure = None
            if self._renewal and not self._renewal.done():
                self._renewal.set_result(None)
        if not (before and login and before.id == login.id):
            self.needed = None
            self.missing_scopes = ()
            self._on_change(self.name)

    def _hide(self, login: StoredLogin) -> None:
        for secret in login.secrets:
            with suppress(ValueError):
                self._hidden.remove(secret)
            self._hidden.append(secret)
        self._secrets.add(login.secrets)
        while len(self._hidden) > _HIDDEN:
            self._secrets.discard(self._hidden.popleft())


def key_of(name: str, server: Server) -> str:
    """Another url, client or scope finds no login. The name lets two entries use two accounts."""
    settings = server.oauth or OAuth()
    return values.digest([name, server.url, settings.client_id, settings.grant, sorted(settings.scopes)])


async def load_library() -> None:
    """In a thread, since the import takes long enough to hold up other servers' calls."""
    await asyncio.to_thread(importlib.import_module, "warmline.oauth.flows")
