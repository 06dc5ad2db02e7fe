"""The paths that need no token: the page, its files, and signing in."""

from __future__ import annotations

import asyncio
import time
from functools import cache
from pathlib import Path

from aiohttp import web

from warmline.base.errors import Denied, InvalidRequest, NotFound
from warmline.listeners.dashboard.tokens import DashboardTokens
from warmline.listeners.http_rpc import error_response

_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".mjs": "text/javascript",
    ".svg": "image/svg+xml",
}
_HEADERS = {
    # With Trusted Types and no policy, the browser itself refuses to turn a string into markup.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def serves(path: str) -> bool:
    return path == "/" or path.startswith("/dashboard/")


async def answer(request: web.BaseRequest, tokens: DashboardTokens, auth: str) -> web.Response:
    name = request.path.removeprefix("/dashboard/")
    if request.path == "/":
        name = "index.html"
    if name == "sign-in":
        return _sign_in(request, tokens, auth)
    if request.method not in ("GET", "HEAD"):
        return error_response(
            405, InvalidRequest("This is the dashboard. Send requests to /rpc or /mcp."), {"Allow": "GET"}
        )
    files = await asyncio.to_thread(_files)
    if name not in files:
        return error_response(404, NotFound("The dashboard has no such file. It starts at /."))
    kind = _TYPES[Path(name).suffix]
    return web.Response(body=files[name], content_type=kind, charset="utf-8", headers=_HEADERS)


def _sign_in(request: web.BaseRequest, tokens: DashboardTokens, auth: str) -> web.Response:
    """A POST trades a code for a token. Any other request learns only whether a token is needed."""
    if request.method != "POST":
        return web.json_response({"auth": auth}, headers=_HEADERS)
    code = request.headers.get("Authorization", "").removeprefix("Bearer ")
    try:
        return web.json_response({"token": tokens.redeem(code, time.time())}, headers=_HEADERS)
    except Denied as error:
        return error_response(403, error)


@cache
def _files() -> dict[str, bytes]:
    """Read together, so that an upgrade under a running daemon cannot mix two versions."""
    folder = Path(__file__).with_name("static")
    paths = [path for path in folder.rglob("*") if path.suffix in _TYPES]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
