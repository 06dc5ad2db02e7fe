"""Finding the authorization server of an MCP server (RFC 9728), and its endpoints (RFC 8414)."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from warmline.base.errors import Denied, Unavailable
from warmline.oauth.http import OAuthHttp
from warmline.upstream.authorization import Challenge, covers

T = TypeVar("T")


class ResourceMetadata(Struct):
    resource: str
    authorization_servers: list[str] | None = None
    scopes_supported: list[str] | None = None


class IssuerMetadata(Struct):
    issuer: str
    token_endpoint: str
    authorization_endpoint: str | None = None
    registration_endpoint: str | None = None
    revocation_endpoint: str | None = None
    scopes_supported: list[str] | None = None
    grant_types_supported: list[str] | None = None
    token_endpoint_auth_methods_supported: list[str] | None = None
    code_challenge_methods_supported: list[str] | None = None
    authorization_response_iss_parameter_supported: bool | None = None

    def has_grant(self, grant: str) -> bool:
        return grant in (self.grant_types_supported or ["authorization_code"])


class Discovered(NamedTuple):
    resource: str
    """Spelled exactly as the server publishes it."""
    scopes: tuple[str, ...]
    """What the server suggests to ask for."""
    issuer: IssuerMetadata


async def discover(http: OAuthHttp, challenge: Challenge) -> Discovered | None:
    """None if the server publishes no metadata. Raises `Denied` if that is not sound, or `Unavailable`."""
    origin = str(http.url.origin())
    own_url = origin + http.url.raw_path.rstrip("/")
    well_known = f"{origin}/.well-known/oauth-protected-resource"
    addresses = [challenge.metadata_url, well_known + http.url.raw_path.rstrip("/"), well_known]
    resource = await _first_document(http, filter(None, addresses), ResourceMetadata)
    if resource is None:
        # Until 2025-06-18 a server was its own authorization server.
        issuer = await _first_document(http, _issuer_addresses(http, origin), IssuerMetadata)
        return Discovered(own_url, challenge.scopes, issuer) if issuer else None
    if not covers(resource.resource, str(http.url)):
        raise Denied(
            f"The server's OAuth metadata is for another resource, {resource.resource[:200]!r}. "
            "If you trust that, make it the server's url."
        )
    named = (resource.authorization_servers or [origin])[0]
    issuer = await _first_document(http, _issuer_addresses(http, named), IssuerMetadata)
    if issuer is None:
        raise Unavailable(f"The authorization server {named[:200]!r} publishes no metadata.")
    if issuer.issuer.rstrip("/") != named.rstrip("/"):
        raise Denied(
            f"The metadata of the authorization server {named[:200]!r} is for another, "
            f"{issuer.issuer[:200]!r}. Tell the server's operator."
        )
    return Discovered(resource.resource, challenge.scopes or tuple(resource.scopes_supported or ()), issuer)


def _issuer_addresses(http: OAuthHttp, issuer: str) -> list[str]:
    url = http.checked(issuer)
    path = url.raw_path.rstrip("/")
    return [
        f"{url.origin()}/.well-known/oauth-authorization-server{path}",
        f"{url.origin()}/.well-known/openid-configuration{path}",
        f"{url.origin()}{path}/.well-known/openid-configuration",
    ]


async def _first_document(http: OAuthHttp, addresses: Iterable[str], kind: type[T]) -> T | None:
    for address in dict.fromkeys(addresses):
        reply = await http.get(address)
        if reply.status == 200:
            # Many sites answer every path with a page.
            with suppress(msgspec.DecodeError, UnicodeError):
                return msgspec.json.decode(reply.body, type=kind)
    return None
