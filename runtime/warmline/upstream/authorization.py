"""What a carrier needs of a server's OAuth login. `warmline.oauth` supplies it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Protocol
from urllib.parse import urlsplit
from urllib.request import parse_http_list

from warmline.upstream.retry import Down

_ITEM = re.compile(r"(?:(?P<scheme>[\w-]+)(?:\s+(?!=)|$))?(?:(?P<name>[\w-]+)\s*=\s*(?P<value>.*))?")
_HTTP_SCHEMES = {"ws": "http", "wss": "https"}


class NeedsLogin(Down):
    """The server refuses us until a person logs in."""

    def sentence(self, server: str) -> str:
        return f"Server '{server}' is waiting: {self.message.rstrip('.')}. Run `{self.data['command']}`."


@dataclass(frozen=True, slots=True)
class AccessToken:
    value: str = field(repr=False)
    resource: str
    """What it was issued for."""
    issued: float

    @property
    def header(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.value}"}


@dataclass(frozen=True, slots=True)
class Challenge:
    """How a server refused a request's token, or the lack of one."""

    is_bearer: bool = False
    """It said so in `WWW-Authenticate`, as what guards a resource does."""
    lacks_scope: bool = False
    scopes: tuple[str, ...] = ()
    metadata_url: str | None = None

    @classmethod
    def of(cls, status: int, headers: Iterable[str]) -> Challenge | None:
        """From a response's `WWW-Authenticate` headers. None if it is not about a token."""
        if status not in (401, 403):
            return None
        parameters = _bearer_parameters(headers)
        said = parameters or {}
        lacks_scope = said.get("error") == "insufficient_scope"
        if status == 403 and not lacks_scope:
            return None
        scopes = tuple(said.get("scope", "").split())
        return cls(parameters is not None, lacks_scope, scopes, said.get("resource_metadata"))


class Authorizer(Protocol):
    """The tokens of one server. Its errors are clauses about that server, and all are `Undelivered`."""

    needed: NeedsLogin | None
    """Why the server awaits a login, if it does."""

    async def token(self) -> AccessToken | None:
        """What to send now, refreshed first if it is due."""

    async def replace(self, refused: AccessToken | None, challenge: Challenge) -> AccessToken | None:
        """Another token to try. None if the refusal is not about OAuth. Raises `NeedsLogin`."""

    def note_accepted(self, token: AccessToken) -> None: ...


def covers(resource: str, url: str) -> bool:
    """Whether the URL is that resource, or lies under it."""
    try:
        outer_origin, outer_path = _split(resource)
        inner_origin, inner_path = _split(url)
    except ValueError:
        return False
    return outer_origin == inner_origin and inner_path.startswith(outer_path)


def _split(url: str) -> tuple[tuple[str, str | None, int], str]:
    parts = urlsplit(url)
    scheme = _HTTP_SCHEMES.get(parts.scheme, parts.scheme)
    default_port = 443 if scheme == "https" else 80
    return (scheme, parts.hostname, parts.port or default_port), parts.path.rstrip("/") + "/"


def _bearer_parameters(headers: Iterable[str]) -> dict[str, str] | None:
    """A header may hold several challenges. Commas separate both those and their parameters."""
    challenges: dict[str, dict[str, str]] = {}
    current: dict[str, str] = {}
    for item in parse_http_list(", ".join(headers)):
        match = _ITEM.match(item)
        assert match
        if match["scheme"]:
            current = challenges.setdefault(match["scheme"].lower(), {})
        if match["name"]:
            current[match["name"].lower()] = match["value"].strip('"')
    return challenges.get("bearer")
