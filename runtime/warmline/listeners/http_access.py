"""Who may use the HTTP listener: the Host and the Origin, the token, and the namespace."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Coroutine, Hashable, Mapping
from functools import lru_cache
from ipaddress import ip_address
from typing import Any
from urllib.parse import urlsplit

from warmline.api.tokens import ADMIN, Authenticator, is_ticket
from warmline.base.caller import Caller
from warmline.base.errors import Denied, InvalidRequest, Unavailable, WarmlineError
from warmline.config.listening import address, is_loopback
from warmline.config.settings import Http
from warmline.listeners.dashboard.tokens import PAGE, DashboardTokens

_MAX_ADMITTED = 256


class RequestRefused(Exception):
    """A request gets no further than this error."""

    def __init__(self, status: int, error: WarmlineError) -> None:
        self.status = status
        self.error = error
        self.headers = {}
        if status == 401:
            self.headers["WWW-Authenticate"] = 'Bearer realm="warmline"'


class HttpAccess:
    def __init__(self, settings: Http, authenticator: Authenticator) -> None:
        self.settings = settings
        self.dashboard_tokens = DashboardTokens()
        self._authenticator = authenticator
        self._admitted: dict[Hashable, Caller] = {}

    def reconfigure(self, settings: Http) -> None:
        self.settings = settings
        self._admitted.clear()

    def admit_to_gateway(self, headers: Mapping[str, str]) -> Caller | Coroutine[Any, Any, Caller]:
        """Both checks, for `/mcp`. Only a ticket can lapse while the config stays, so the rest are kept."""
        shown = (
            self._authenticator.revision,
            headers.get("host"),
            headers.get("origin"),
            headers.get("authorization"),
            headers.get("warmline-namespace"),
        )
        if known := self._admitted.get(shown):
            return known
        self.check_host_and_origin(headers)
        caller = self.authenticate(headers, "/mcp")
        if not isinstance(caller, Caller):
            return _once_admitted(caller)
        if len(self._admitted) >= _MAX_ADMITTED:
            self._admitted.clear()
        self._admitted[shown] = caller = caller.at_gateway()
        return caller

    def check_host_and_origin(self, headers: Mapping[str, str]) -> None:
        """Raises `RequestRefused`."""
        if problem := _host_or_origin_problem(self.settings, headers.get("host", ""), headers.get("origin")):
            raise RequestRefused(403, Denied(problem))

    def authenticate(self, headers: Mapping[str, str], path: str) -> Caller | Coroutine[Any, Any, Caller]:
        """The caller, or for a ticket a coroutine that looks it up. Either raises `RequestRefused`."""
        scheme, _, token = headers.get("authorization", "").partition(" ")
        token = token.strip()
        namespace = headers.get("warmline-namespace")
        needs_token = self.settings.auth != "none"
        if needs_token and scheme.lower() != "bearer":
            problem = "Send `Authorization: Bearer TOKEN`, with one of http.tokens or state_dir/token."
            raise RequestRefused(401, Denied(problem))
        if is_ticket(token):
            return self._admit_ticket(token, namespace)
        if not needs_token:
            return _within(ADMIN, namespace)
        if path == "/rpc" and self.dashboard_tokens.is_valid(token, time.time()):
            return _within(PAGE, namespace)
        try:
            return _within(self._authenticator.identify_token(token), namespace)
        except Denied as error:
            raise RequestRefused(401, error) from error

    async def _admit_ticket(self, ticket: str, namespace: str | None) -> Caller:
        try:
            return _within(await self._authenticator.identify(ticket), namespace)
        except Denied as error:
            raise RequestRefused(401, error) from error
        except Unavailable as error:
            raise RequestRefused(503, error) from error


async def _once_admitted(admission: Awaitable[Caller]) -> Caller:
    return (await admission).at_gateway()


def _within(caller: Caller, namespace: str | None) -> Caller:
    try:
        return caller.within(namespace)
    except InvalidRequest as error:
        raise RequestRefused(400, error) from error
    except Denied as error:
        raise RequestRefused(403, error) from error


@lru_cache(maxsize=256)
def _host_or_origin_problem(settings: Http, host: str, origin: str | None) -> str | None:
    """Why a request may come from a web page that has no business here, if so."""
    try:
        name = urlsplit(f"//{host}").hostname or ""
    except ValueError:
        name = ""
    bound = (address(settings.listen) or ("",))[0]
    # DNS rebinding needs a name, so on a public address any numeric host will do.
    numeric = not is_loopback(bound) and _is_numeric(name)
    if not (is_loopback(name) or numeric or name == bound.lower() or name in map(str.lower, settings.hosts)):
        return "This Host is not served. Add its name to http.hosts."
    if origin is not None and origin not in (f"http://{host}", f"https://{host}", *settings.origins):
        return "Requests from this Origin are not served. Add it to http.origins."
    return None


def _is_numeric(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        return False
    return True
