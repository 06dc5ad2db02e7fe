"""What we ask of an authorization server: to register us, and to issue and revoke tokens."""

from __future__ import annotations

import re
import time
from contextlib import suppress
from typing import TypeVar
from urllib.parse import urlencode

import msgspec
from authlib.oauth2.auth import ClientAuth
from authlib.oauth2.rfc6749.parameters import prepare_token_request
from msgspec import Struct
from msgspec.structs import replace

from warmline.base import values
from warmline.base.errors import Denied, Unavailable, WarmlineError
from warmline.config.settings import OAuth
from warmline.oauth.discovery import IssuerMetadata
from warmline.oauth.http import HttpReply, OAuthHttp
from warmline.oauth.records import OAuthClient, StoredLogin

T = TypeVar("T")

_SECRET_METHODS = ("client_secret_basic", "client_secret_post")
_PASSING_ERRORS = ("server_error", "temporarily_unavailable", "slow_down")
_HEADER_SAFE = re.compile(r"[\x21-\x7e]+")
_QUOTED = 300


class _Tokens(Struct):
    access_token: str
    token_type: str | None = None
    refresh_token: str | None = None
    expires_in: float | None = None


class _Registration(Struct):
    client_id: str
    client_secret: str | None = None
    token_endpoint_auth_method: str | None = None


class _ErrorBody(Struct):
    error: str
    error_description: str | None = None


def configured_client(issuer: IssuerMetadata, settings: OAuth) -> OAuthClient:
    assert settings.client_id
    return _client(issuer, settings.client_id, _secret_methods(issuer), None)


async def register(http: OAuthHttp, issuer: IssuerMetadata, redirect_uri: str, scope: str) -> OAuthClient:
    """Register a new client (RFC 7591). Raises `Denied` or `Unavailable`."""
    assert issuer.registration_endpoint
    method = "none"
    if method not in (issuer.token_endpoint_auth_methods_supported or [method]):
        method = _secret_methods(issuer)[-1]
    request = {
        "client_name": "Warmline",
        "application_type": "native",
        "redirect_uris": [redirect_uri],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": method,
    }
    if issuer.grant_types_supported and not issuer.has_grant("refresh_token"):
        request["grant_types"] = ["authorization_code"]
    if scope:
        request["scope"] = scope
    headers = {"Content-Type": "application/json"}
    reply = await http.post(issuer.registration_endpoint, headers, values.encode(request))
    given = _read(reply, _Registration, "to register Warmline")
    method = given.token_endpoint_auth_method or method
    if method not in ("none", *_SECRET_METHODS):
        raise Denied(
            f"The authorization server wants {method[:50]!r} of its clients, which Warmline cannot do."
        )
    return _client(issuer, given.client_id, (method,), given.client_secret)


async def renew(http: OAuthHttp, login: StoredLogin, settings: OAuth) -> StoredLogin:
    if login.unattended:
        return await request_tokens(http, login, settings, "client_credentials", scope=" ".join(login.scopes))
    assert login.refresh_token
    return await request_tokens(http, login, settings, "refresh_token", refresh_token=login.refresh_token)


async def request_tokens(
    http: OAuthHttp, login: StoredLogin, settings: OAuth, grant: str, **fields: str
) -> StoredLogin:
    """The login with new tokens. Raises `Denied`, with OAuth's code as `data.error`, or `Unavailable`."""
    form = prepare_token_request(grant, resource=login.resource, **fields)
    issued = time.time()
    client = login.client
    reply = await _post_form(http, client.token_endpoint, client, settings, form)
    # Metadata does not say which way a client that a person registered must present its secret.
    if len(client.auth_methods) > 1 and settings.client_secret and _refuses_client(reply):
        client = replace(client, auth_methods=client.auth_methods[::-1])
        reply = await _post_form(http, client.token_endpoint, client, settings, form)
    tokens = _read(reply, _Tokens, "to issue a token")
    if (tokens.token_type or "").lower() == "dpop" or not _HEADER_SAFE.fullmatch(tokens.access_token):
        raise Denied("The authorization server issued something other than a bearer token.")
    expires = None
    if tokens.expires_in and tokens.expires_in > 0:
        expires = issued + tokens.expires_in
    return replace(
        login,
        client=client,
        access_token=tokens.access_token,
        refresh_token=tokens.refresh_token or login.refresh_token,
        issued=issued,
        expires=expires,
    )


async def revoke(http: OAuthHttp, login: StoredLogin, settings: OAuth) -> bool:
    """Whether the authorization server took the tokens back (RFC 7009)."""
    client = login.client
    token = login.refresh_token or login.access_token
    if not (client.revocation_endpoint and token):
        return False
    fields = {"token": token}
    if _auth_method(client, settings) == "client_secret_basic":
        fields["client_id"] = client.client_id  # The official SDK's server wants it in the form too.
    with suppress(WarmlineError):
        reply = await _post_form(http, client.revocation_endpoint, client, settings, urlencode(fields))
        return reply.status == 200
    return False


def _client(issuer: IssuerMetadata, name: str, methods: tuple[str, ...], secret: str | None) -> OAuthClient:
    return OAuthClient(
        issuer.issuer, issuer.token_endpoint, issuer.revocation_endpoint, name, methods, secret
    )


def _secret_methods(issuer: IssuerMetadata) -> tuple[str, ...]:
    supported = issuer.token_endpoint_auth_methods_supported or ()
    return tuple(method for method in _SECRET_METHODS if method in supported) or _SECRET_METHODS


def _auth_method(client: OAuthClient, settings: OAuth) -> str:
    if client.client_secret or settings.client_secret:
        return client.auth_methods[0]
    return "none"


async def _post_form(
    http: OAuthHttp, endpoint: str, client: OAuthClient, settings: OAuth, form: str
) -> HttpReply:
    secret = client.client_secret or settings.client_secret
    auth = ClientAuth(client.client_id, secret, _auth_method(client, settings))
    _, headers, body = auth.prepare(
        "POST", endpoint, {"Content-Type": "application/x-www-form-urlencoded"}, form
    )
    return await http.post(endpoint, headers, body.encode())


def _refuses_client(reply: HttpReply) -> bool:
    refusal = _decode(reply, _ErrorBody)
    return refusal is not None and refusal.error in ("invalid_client", "unauthorized_client")


def _read(reply: HttpReply, kind: type[T], purpose: str) -> T:
    if reply.status in (200, 201) and (answer := _decode(reply, kind)):
        return answer
    refusal = _decode(reply, _ErrorBody)
    if refusal is None or refusal.error in _PASSING_ERRORS or reply.status >= 500 or reply.status == 429:
        raise Unavailable(f"The authorization server failed {purpose} (HTTP {reply.status}).")
    said = describe_error(refusal.error, refusal.error_description)
    raise Denied(f"The authorization server refused {purpose} ({said}).", error=refusal.error)


def describe_error(code: str, description: str | None) -> str:
    """An OAuth error, fit for a terminal. A long word is left out, since it may be a token."""
    said = f"{code}: {description}" if description else code
    words = [word if len(word) <= 32 and word.isprintable() else "..." for word in said.split()]
    return " ".join(words)[:_QUOTED]


def _decode(reply: HttpReply, kind: type[T]) -> T | None:
    with suppress(msgspec.DecodeError, UnicodeError):
        return msgspec.json.decode(reply.body, type=kind, strict=False)  # Some spell a number as a string.
    return None
