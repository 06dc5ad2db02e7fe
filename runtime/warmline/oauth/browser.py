"""A login that waits for a person: the authorization code grant with PKCE, and its redirect to loopback."""

from __future__ import annotations

import asyncio
import errno
import secrets
import socket
from collections.abc import Awaitable, Callable, Mapping
from urllib.parse import parse_qsl, urlsplit

from aiohttp import web
from authlib.oauth2.rfc6749.parameters import prepare_grant_uri
from authlib.oauth2.rfc7636 import create_s256_code_challenge

from warmline.base.errors import Cancelled, Denied, InvalidRequest, Timeout, Unavailable, WarmlineError
from warmline.config.settings import OAuth
from warmline.oauth import grants
from warmline.oauth.discovery import Discovered
from warmline.oauth.http import OAuthHttp
from warmline.oauth.records import OAuthClient, StoredLogin

PATIENCE = 600.0
REGISTERED_PORT = 7421
"""For a client that a person registered, whose authorization server may insist on one address."""


class BrowserLogin:
    """`open` it, send the person to `url`, and `run` it."""

    def __init__(self, http: OAuthHttp, found: Discovered, settings: OAuth, scopes: tuple[str, ...]) -> None:
        self.url = ""
        self._http = http
        self._found = found
        self._settings = settings
        self._scopes = scopes
        self._state = secrets.token_urlsafe(24)
        self._verifier = secrets.token_urlsafe(48)
        loop = asyncio.get_running_loop()
        self._redirected: asyncio.Future[Mapping[str, str]] = loop.create_future()
        self._outcome: asyncio.Future[WarmlineError | None] = loop.create_future()
        self._runner = web.ServerRunner(web.Server(self._on_request, access_log=None), shutdown_timeout=1)
        self._redirect_uri = ""
        self._client: OAuthClient

    async def open(self) -> None:
        """Listen for the redirect, and register if need be. Raises `Denied` or `Unavailable`."""
        issuer = self._found.issuer
        if not issuer.authorization_endpoint:
            raise Denied("The authorization server has no login page. Set oauth.client_id and client_secret.")
        if "S256" not in (issuer.code_challenge_methods_supported or ["S256"]):
            raise Denied("The authorization server lacks PKCE with S256, without which a login is not safe.")
        self._http.checked(issuer.authorization_endpoint)
        listener = self._bind()
        await self._runner.setup()
        try:
            await web.SockSite(self._runner, listener).start()
            self._client = await self._identify()
        except BaseException:
            await self._runner.cleanup()
            raise
        self.url = prepare_grant_uri(
            issuer.authorization_endpoint,
            self._client.client_id,
            "code",
            self._redirect_uri,
            " ".join(self._scopes),
            self._state,
            code_challenge=create_s256_code_challenge(self._verifier),
            code_challenge_method="S256",
            resource=self._found.resource,
            prompt="consent" if "offline_access" in self._scopes else None,  # As OpenID Connect requires.
        )

    async def run(self, keep: Callable[[StoredLogin], Awaitable[None]]) -> None:
        """Wait for the redirect, exchange its code, and `keep` the login. `wait` tells how that went."""
        outcome: WarmlineError | None = Cancelled("The login was given up, or another took its place.")
        try:
            await keep(await self._exchange(await asyncio.wait_for(self._redirected, PATIENCE)))
            outcome = None
        except TimeoutError:
            outcome = Timeout(f"Nobody logged in within {PATIENCE / 60:g} minutes. Log in again.")
        except WarmlineError as error:
            outcome = error
        finally:
            self._outcome.set_result(outcome)
            await self._runner.cleanup()

    async def wait(self) -> None:
        if error := await asyncio.shield(self._outcome):
            raise type(error)(error.message)

    def take_redirect(self, address: str) -> None:
        """Raises `InvalidRequest`, and goes on waiting, if the address is not the end of this login."""
        query = dict(parse_qsl(address.strip().strip("\"'").partition("#")[0].partition("?")[2]))
        is_ours = secrets.compare_digest(query.get("state", "").encode(), self._state.encode())
        if not is_ours or not query.keys() & {"code", "error"}:
            raise InvalidRequest(
                f"That is not the address at which this login ends. It begins with {self._redirect_uri}?"
            )
        if not self._redirected.done():
            self._redirected.set_result(query)

    def _bind(self) -> socket.socket:
        if self._settings.redirect_uri:
            self._redirect_uri = self._settings.redirect_uri
            uri = urlsplit(self._redirect_uri)
            return _listen("::1" if uri.hostname == "::1" else "127.0.0.1", uri.port or 80)
        try:
            listener = _listen("127.0.0.1", REGISTERED_PORT if self._settings.client_id else 0)
        except Unavailable:
            listener = _listen("127.0.0.1", 0)  # RFC 8252 has authorization servers allow any port.
        self._redirect_uri = f"http://127.0.0.1:{listener.getsockname()[1]}/callback"
        return listener

    async def _identify(self) -> OAuthClient:
        """An old registration is never reused. If it had lapsed, only the browser would be told."""
        issuer = self._found.issuer
        if self._settings.client_id:
            return grants.configured_client(issuer, self._settings)
        if not issuer.registration_endpoint:
            raise Denied(
                f"{issuer.issuer} does not let clients register themselves. Register one with the redirect "
                f"http://127.0.0.1:{REGISTERED_PORT}/callback, and set the server's oauth.client_id."
            )
        return await grants.register(self._http, issuer, self._redirect_uri, " ".join(self._scopes))

    async def _exchange(self, query: Mapping[str, str]) -> StoredLogin:
        issuer = self._found.issuer
        must_name_itself = issuer.authorization_response_iss_parameter_supported or "iss" in query
        if must_name_itself and query.get("iss") != issuer.issuer:  # RFC 9207.
            raise Denied(f"The redirect does not come from {issuer.issuer}, so its code was not used.")
        if "error" in query:
            said = grants.describe_error(query["error"], query.get("error_description"))
            raise Denied(f"The authorization server refused the login ({said}).")
        login = StoredLogin(
            id=secrets.token_hex(8), client=self._client, resource=self._found.resource, scopes=self._scopes
        )
        return await grants.request_tokens(
            self._http,
            login,
            self._settings,
            "authorization_code",
            code=query["code"],
            redirect_uri=self._redirect_uri,
            code_verifier=self._verifier,
        )

    async def _on_request(self, request: web.BaseRequest) -> web.Response:
        try:
            self.take_redirect(request.raw_path)
            await self.wait()
        except WarmlineError as error:
            return web.Response(status=400, text=error.message, headers={"X-Content-Type-Options": "nosniff"})
        return web.Response(text="Warmline is logged in. You can close this tab.")


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        cause = "another program has it" if error.errno == errno.EADDRINUSE else error.strerror
        raise Unavailable(
            f"Cannot listen on port {port} for the redirect: {cause}. Free it, or change oauth.redirect_uri."
        ) from error
