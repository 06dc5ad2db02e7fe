"""What types cannot say about a server: how its keys must agree, and the defaults that depend on others."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from msgspec.structs import replace

from warmline.base import paths, workspace
from warmline.base.errors import BadReference
from warmline.base.files import absolute
from warmline.base.values import Object
from warmline.config.binding import Problem
from warmline.config.settings import WRITES, Rule, Server, When

# Each scheme that a server's url may have, and whether it uses TLS.
_SCHEMES = {"http": False, "https": True, "ws": False, "wss": True}
# Each kind of server, and those of its keys that not every kind takes.
_KINDS = {
    "url": ("transport", "headers", "oauth", "proxy", "ca_file"),
    "command": ("args", "env", "cwd"),
    "python": ("args", "env", "cwd"),
    "openapi": ("base_url", "headers", "proxy", "ca_file"),
}
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_HEADER_VALUE = re.compile(r"[\t\x20-\x7e]*")
_REDIRECT_URI = re.compile(r"http://(127\.0\.0\.1|localhost|\[::1\]):(?P<port>[1-9][0-9]{0,4})(/[^\s#?]*)?")
_NOT_ARGUMENTS = ("true", "false", "yes", "no", "on", "off", "always", "never", "write", "writes", "reads")
_NO_TIME = "Nothing can finish in no time. Write a duration above 0, such as 60s."
_NUL = "A program cannot be given a NUL character. Remove it."


def check_name(name: str) -> Iterator[Problem]:
    if not name.strip() or not name.isprintable():
        yield (), "A server's name cannot be blank or hold control characters. Rename it."
    elif name == "warmline":
        yield (), "The name 'warmline' is kept for Warmline's own tools. Rename the server."
    elif "__" in name or name.endswith("_"):
        yield (), "A server's name cannot hold '__' or end in '_', as tools are server__tool. Rename it."


def check_server(server: Server, written: Object) -> Iterator[Problem]:
    """`written` tells a key that was left out from one that was given its default, or did not bind."""
    yield from _check_kind([key for key, value in written.items() if value not in (None, [], {})])
    yield from _check_url(server)
    yield from _check_transport(server)
    yield from _check_proxy(server)
    yield from _check_isolation(server, written)
    yield from check_headers(server)
    yield from _check_openapi(server)
    yield from _check_oauth(server)
    yield from _check_program(server)
    yield from _check_arguments(server)
    if server.start_timeout == 0:
        yield ("start_timeout",), _NO_TIME
    if server.pool.max < server.pool.min and written["pool"].get("max") is not None:
        yield ("pool", "max"), f"This is below pool.min. Make it at least {server.pool.min}."
    for glob, rule in server.tools.items():
        yield from ((("tools", glob, *path), message) for path, message in check_rule(rule))


def check_rule(rule: Rule) -> Iterator[Problem]:
    if rule.ttl and rule.effect in ("write", "idempotent"):
        yield ("ttl",), f"With effect {rule.effect} nothing is memoized. Remove ttl, or make it a read."
    if rule.timeout == 0:
        yield ("timeout",), _NO_TIME
    for key in ("deny", "ask"):
        if problem := _check_when(getattr(rule, key)):
            yield (key,), problem


def _check_when(when: When | None) -> str | None:
    if not isinstance(when, str) or when == WRITES:
        return None
    if when.strip().lower() in _NOT_ARGUMENTS:
        return f"'{when}' would be read as an argument's name. Write true, false or writes, with no quotes."
    try:
        paths.Path.parse(when)
    except BadReference as error:
        return error.message
    return None


def complete(server: Server, base: Path, from_env_file: dict[str, str]) -> Server:
    """A checked server with its paths made absolute and its dependent defaults filled in."""
    if server.command and "/" in server.command:
        server = replace(server, command=str(absolute(server.command, base)))
    if server.python and _is_file(server.python):
        server = replace(server, python=str(absolute(server.python, base)))
    if server.openapi and not server.document_url:
        server = replace(server, openapi=str(absolute(server.openapi, base)))
    pool = replace(server.pool, max=max(server.pool.min, server.pool.max))
    cwd = Path(workspace.FOLDER) if server.isolate == "workspace" else base
    return replace(server, cwd=server.cwd or cwd, pool=pool, env=from_env_file | server.env)


def _is_file(python: str) -> bool:
    return "/" in python or python.endswith(".py")


def _check_kind(keys: list[str]) -> Iterator[Problem]:
    kinds = [key for key in keys if key in _KINDS]
    if not kinds:
        yield (), f"Nothing says how to reach this server. Give it one of {', '.join(_KINDS)}."
    elif len(kinds) > 1:
        yield (kinds[1],), f"This server has {' and '.join(kinds)}. Keep only one of them."
    else:
        for key in keys:
            owners = [kind for kind, own in _KINDS.items() if key in own]
            if owners and kinds[0] not in owners:
                yield (key,), f"This goes with {' or '.join(owners)}, not with {kinds[0]}. Remove it."


def _check_url(server: Server) -> Iterator[Problem]:
    if server.url is None:
        return
    try:
        url = urlsplit(server.url)
        is_valid = bool(url.hostname) and url.port != 0 and not re.search(r"[\x00-\x20#]", server.url)
    except ValueError:
        url = None
        is_valid = False
    if url and url.scheme not in _SCHEMES:
        yield ("url",), f"This kind of URL is not supported. Begin it with {':// or '.join(_SCHEMES)}://."
    elif not url or not is_valid:
        yield ("url",), "This is not a valid URL. Write one like ws://127.0.0.1:9001, with no space or '#'."
    elif server.ca_file and not _SCHEMES[url.scheme]:
        yield ("ca_file",), f"{url.scheme}:// uses no certificate. Remove this, or use {url.scheme}s://."


def _check_openapi(server: Server) -> Iterator[Problem]:
    if server.openapi is not None and (not server.openapi.strip() or "\0" in server.openapi):
        yield ("openapi",), "This names no document. Write a file's path, or a URL."
    for key, url in (("openapi", server.document_url), ("base_url", server.base_url)):
        if url is not None and not _is_http_url(url):
            yield (
                (key,),
                "This is not a valid URL. Write one like https://example.com/v1, with no space or '#'.",
            )


def _is_http_url(text: str) -> bool:
    try:
        url = urlsplit(text)
        has_address = bool((url.hostname or "").encode("idna")) and url.port != 0
    except ValueError:
        return False
    return has_address and url.scheme in ("http", "https") and not re.search(r"[\x00-\x20#{}\\]", text)


def _check_transport(server: Server) -> Iterator[Problem]:
    if server.transport in ("http", "sse") and _has_websocket_url(server):
        yield ("transport",), "This needs a URL that begins with http:// or https://. Change one of them."


def _check_proxy(server: Server) -> Iterator[Problem]:
    if server.proxy is None:
        return
    try:
        proxy = urlsplit(server.proxy)
        valid = proxy.scheme in ("http", "https") and bool(proxy.hostname) and proxy.port != 0
    except ValueError:
        valid = False
    if not valid:
        yield ("proxy",), "This is not an HTTP proxy's URL. Write one like http://127.0.0.1:3128."
    elif server.transport == "ws" or _has_websocket_url(server):
        yield ("proxy",), "A WebSocket is always opened directly. Remove this, or reach the server over HTTP."


def _has_websocket_url(server: Server) -> bool:
    return (server.url or "").lower().startswith("ws")


def _check_isolation(server: Server, written: Object) -> Iterator[Problem]:
    if server.idle == 0:
        yield ("idle",), "The connection would close after each call. Write a duration above 0."
    if written.get("max_sessions") is not None and written.get("isolate") is None:
        yield ("max_sessions",), "This goes with `isolate`. Add that, or remove this."


def check_headers(server: Server) -> Iterator[Problem]:
    for name, value in server.headers.items():
        if not _HEADER_NAME.fullmatch(name):
            yield ("headers", name), "This is not a header's name. Use letters, digits and '-'."
        elif not _HEADER_VALUE.fullmatch(value):
            yield ("headers", name), "A header cannot hold a line break or non-ASCII text. Remove it."


def may_use_oauth(server: Server) -> bool:
    """Credentials in the config come first."""
    if server.url is None or re.match(r"\w+://[^/?]*@", server.url):
        return False
    return not any(name.lower() == "authorization" for name in server.headers)


def _check_oauth(server: Server) -> Iterator[Problem]:
    oauth = server.oauth
    if oauth is None or server.url is None:
        return
    if not may_use_oauth(server):
        yield ("oauth",), "An Authorization header, or a user in the url, would replace the login. Keep one."
    if oauth.client_secret and not oauth.client_id:
        yield ("oauth", "client_secret"), "This goes with a client_id. Add that."
    if oauth.grant == "client_credentials" and not oauth.client_secret:
        yield ("oauth", "grant"), "This needs a client_id and a client_secret. Add them."
    if oauth.redirect_uri is not None and not is_redirect_uri(oauth.redirect_uri):
        yield ("oauth", "redirect_uri"), "Write a loopback address like http://127.0.0.1:7421/callback."


def is_redirect_uri(text: str) -> bool:
    match = _REDIRECT_URI.fullmatch(text)
    return match is not None and int(match["port"]) <= 65535


def _check_program(server: Server) -> Iterator[Problem]:
    for key, program in (("command", server.command), ("python", server.python)):
        if program is not None and not program.strip():
            yield (key,), "This is empty. Name what to run."
        elif program and "\0" in program:
            yield (key,), _NUL
    python = server.python
    if python and not _is_file(python) and not all(part.isidentifier() for part in python.split(".")):
        yield ("python",), "This is neither a .py file nor a module's name. Arguments go in args."


def _check_arguments(server: Server) -> Iterator[Problem]:
    for index, arg in enumerate(server.args):
        if "\0" in arg:
            yield ("args", index), _NUL
    for name, value in server.env.items():
        if not name or "=" in name or "\0" in name:
            yield ("env", name), "This cannot be a variable's name. Write `NAME: value`."
        elif "\0" in value:
            yield ("env", name), _NUL
