"""The ways to a server's first token. Importing this loads Authlib and aiohttp."""

from __future__ import annotations

import secrets
from collections.abc import Iterable

from warmline.base.errors import Denied
from warmline.config.settings import OAuth, Server
from warmline.oauth import grants
from warmline.oauth.browser import BrowserLogin
from warmline.oauth.discovery import Discovered, discover
from warmline.oauth.http import OAuthHttp
from warmline.oauth.records import StoredLogin
from warmline.upstream.authorization import Challenge


async def log_in_unattended(server: Server, challenge: Challenge) -> StoredLogin | None:
    """By client credentials. None if those are not on offer. Raises `Denied` or `Unavailable`."""
    http = OAuthHttp(server)
    settings = server.oauth or OAuth()
    found = await discover(http, challenge)
    if found is None or not (settings.grant or found.issuer.has_grant("client_credentials")):
        return None
    return await _by_client_credentials(http, found, settings, _scopes(found, settings, ()))


async def begin(
    server: Server, challenge: Challenge | None, earlier: StoredLogin | None, wanted: Iterable[str]
) -> StoredLogin | BrowserLogin:
    """The login if it needs no person, and otherwise one that is open. Raises `Denied` or `Unavailable`."""
    http = OAuthHttp(server)
    settings = server.oauth or OAuth()
    found = await discover(http, challenge or await http.ask_for_challenge() or Challenge())
    if found is None:
        raise Denied("The server publishes no OAuth metadata. If it takes a key, put that in its headers.")
    issuer = found.issuer
    if earlier and earlier.client.issuer == issuer.issuer:
        wanted = (*earlier.scopes, *wanted)
    elif earlier and settings.client_secret:
        raise Denied(
            f"The server now names {issuer.issuer} in place of {earlier.client.issuer}, which its "
            "client_secret was for. If that is right, log out first."
        )
    scopes = _scopes(found, settings, wanted)
    has_no_page = not (issuer.authorization_endpoint and issuer.has_grant("authorization_code"))
    if settings.grant == "client_credentials" or (has_no_page and settings.client_secret):
        return await _by_client_credentials(http, found, settings, scopes)
    # With no scope at all the server grants its default, which naming this one would replace.
    if scopes and "offline_access" in (issuer.scopes_supported or ()) and "offline_access" not in scopes:
        scopes += ("offline_access",)
    login = BrowserLogin(http, found, settings, scopes)
    await login.open()
    return login


def _scopes(found: Discovered, settings: OAuth, wanted: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(" ".join([*(settings.scopes or found.scopes), *wanted]).split()))


async def _by_client_credentials(
    http: OAuthHttp, found: Discovered, settings: OAuth, scopes: tuple[str, ...]
) -> StoredLogin:
    client = grants.configured_client(found.issuer, settings)
    login = StoredLogin(
        id=secrets.token_hex(8), client=client, resource=found.resource, scopes=scopes, unattended=True
    )
    return await grants.renew(http, login, settings)
