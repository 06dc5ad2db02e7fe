"""A login, as it is stored."""

from __future__ import annotations

from msgspec import Struct

from warmline.store.base import StoredRecord

_SHORTEST_SECRET = 6
"""Hiding anything shorter would blot out ordinary words and numbers."""


class OAuthClient(Struct, frozen=True, omit_defaults=True):
    """Who we are to one authorization server, and where that takes our requests."""

    issuer: str
    token_endpoint: str
    revocation_endpoint: str | None
    client_id: str
    auth_methods: tuple[str, ...]
    """The ways to present the secret, in the order in which to try them."""
    client_secret: str | None = None
    """Only one that registration gave. The config's stays in the config."""


class StoredLogin(StoredRecord, tag="login", kw_only=True):
    """Times are seconds since the epoch. A login that has ended keeps its scopes, and has no tokens."""

    id: str
    """It stays the same across refreshes."""
    client: OAuthClient
    resource: str
    scopes: tuple[str, ...]
    """Those that were asked for."""
    unattended: bool = False
    """Its tokens come from the client's own credentials, with no person."""
    access_token: str | None = None
    refresh_token: str | None = None
    issued: float = 0
    expires: float | None = None

    @property
    def is_renewable(self) -> bool:
        return self.unattended or self.refresh_token is not None

    @property
    def secrets(self) -> list[str]:
        held = (self.access_token, self.refresh_token, self.client.client_secret)
        return [secret for secret in held if secret and len(secret) >= _SHORTEST_SECRET]

    def __repr__(self) -> str:
        return f"<login to {self.resource}>"
