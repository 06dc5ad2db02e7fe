"""Opening the channel to one server: a child's stdio, a WebSocket, HTTP, or a kit server's socket.

To add a carrier, implement `Channel` of `rpc/peer.py`, as `rpc/websocket.py` and `streamable.py` do, and open
it here. Allow it in `transport` of `config/settings.py` and the schemes of `config/servers.py`, and add it to
`tests/promises/test_every_route.py`. Call `peer.fail` with `Undelivered` (`retry.py`) only if the server
provably did not act.
"""

from __future__ import annotations

import asyncio
import importlib
import os
import re
import shutil
import socket
import ssl
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from warmline.base.errors import BadFile, Unavailable
from warmline.base.redaction import Secrets
from warmline.base.values import Json
from warmline.config import env_file
from warmline.config.secrets import all_secret, find_secrets
from warmline.config.servers import check_headers
from warmline.config.settings import Limits, Server
from warmline.config.workspaces import with_variables
from warmline.mcp.client import McpClient
from warmline.rpc.codec import JSON
from warmline.rpc.wire import StreamWire
from warmline.upstream.authorization import Authorizer, Challenge
from warmline.upstream.children import Child, Children, ServerOutput

if TYPE_CHECKING:
    from websockets.uri import WebSocketURI

    from warmline.rpc.websocket import ClientWire
    from warmline.upstream.openapi.channel import ServiceChannel
    from warmline.upstream.remote import Remote


@dataclass(slots=True)
class SharedSettings:
    """What all connections share. The daemon keeps it current across reloads."""

    children: Children
    secrets: Secrets
    limits: Limits
    where: Callable[..., str]
    """Names a config key, with its file and line."""
    authorizer: Callable[[str, Server], Authorizer | None] = lambda name, server: None
    """The OAuth login of a server that may have one."""


class Carrier:
    """What is under one connection. `close` is safe after an `open` that failed or was cancelled."""

    def __init__(self, name: str, server: Server, shared: SharedSettings, client: McpClient) -> None:
        self.output = ServerOutput(name, shared.secrets)
        self.child: Child | None = None
        self.remote: Remote | None = None
        self.service: ServiceChannel | None = None
        self._name = name
        self._server = server
        self._shared = shared
        self._client = client
        self._peer = client.peer
        self._needs_env_file = bool(server.env_file)

    @property
    def setting(self) -> str:
        """The config key to check: `env_file` until that is read, then the one that names the server."""
        if self._needs_env_file:
            return self._shared.where("servers", self._name, "env_file")
        key = next(key for key in ("url", "python", "command", "openapi") if getattr(self._server, key))
        return self._shared.where("servers", self._name, key)

    async def open(self, schema_of: Callable[[str], Json]) -> None:
        """Connect and shake hands. Raises `Unavailable` with a clause that says why not, or `OSError`."""
        if self._server.env_file:
            await self._read_env_files()
            self._needs_env_file = False
        url = self._server.url or ""
        if url.lower().startswith("http") and self._server.transport != "ws":
            await self._open_http(schema_of)
            return
        if url:
            await self._open_websocket(re.sub(r"(?i)^http", "ws", url))
        elif self._server.openapi:
            await self._open_service()
        elif self._server.python:
            await self._open_kit(self._server.python)
        else:
            await self._open_stdio(self._server.command or "")
        await self._client.open()

    async def close(self) -> None:
        self._peer.close()
        self._peer.lose(Unavailable("The connection was closed."))
        if self.child:
            await self.child.end()
        if self.remote:
            await self.remote.close()
        if self.service:
            await self.service.end()

    async def _open_service(self) -> None:
        await asyncio.to_thread(importlib.import_module, "warmline.upstream.openapi.channel")
        from warmline.upstream.openapi.channel import ServiceChannel

        server = self._server
        shared = self._shared
        tls = None
        if server.ca_file:
            tls = await asyncio.to_thread(_tls_context, server.ca_file)
        self.service = ServiceChannel(
            self._peer, self._name, server, shared.limits, shared.secrets, self.setting
        )
        await self.service.open(tls)

    async def _read_env_files(self) -> None:
        """The config was loaded without any file that was missing then. A server never starts without it."""
        try:
            found = await asyncio.to_thread(env_file.read_all, self._server.env_file)
        except BadFile as error:
            raise Unavailable(f"its env_file cannot be read: {error.message}") from error
        self._shared.secrets.add(all_secret(found))
        server = self._server
        if server.isolate == "workspace":
            server = with_variables(server, found)
            self._shared.secrets.add(find_secrets(server, {}))
            for (_, name), problem in check_headers(server):
                raise Unavailable(f"its env_file in this project spoils the header {name}. {problem}")
        self._server = replace(server, env=found | server.env)

    async def _open_http(self, schema_of: Callable[[str], Json]) -> None:
        # Loading aiohttp takes long enough to hold up other servers' calls.
        await asyncio.to_thread(importlib.import_module, "warmline.upstream.remote")
        from warmline.upstream.remote import Remote

        server = self._server
        tls = None
        if server.ca_file:
            tls = await asyncio.to_thread(_tls_context, server.ca_file)
        authorizer = self._shared.authorizer(self._name, server)
        self.remote = Remote(self._client, server, self._shared.limits, tls, schema_of, authorizer)
        await self.remote.open()

    async def _open_stdio(self, command: str) -> None:
        limits = self._shared.limits
        path = self._shared.children.environment(self._server.env).get("PATH", os.defpath)
        program = shutil.which(command, path=path)
        if program is None:
            where = "an executable file" if os.sep in command else "on PATH"
            raise Unavailable(f"'{command}' is not {where}", fix="Install it, or fix")
        wire = StreamWire(self._peer, JSON, limit=limits.message, depth=limits.depth, serving=False)
        await self._launch([program, *self._server.args], wire, None)

    async def _open_kit(self, target: str) -> None:
        # A socket pair has no name, so no other process can reach it, and it closes when the daemon dies.
        ours, theirs = socket.socketpair()
        try:
            with theirs:
                kit = [sys.executable, "-P", "-u", "-m", "warmline_tools", "--fd", str(theirs.fileno())]
                await self._launch([*kit, target, *self._server.args], None, theirs.fileno())
            wire = self._websocket(_parse_url("ws://localhost/"), {})
        except BaseException:
            ours.close()
            raise
        await asyncio.get_running_loop().create_unix_connection(lambda: wire, sock=ours)
        await _handshake(wire)

    async def _open_websocket(self, url: str) -> None:
        uri = _parse_url(url)
        authorizer = self._shared.authorizer(self._name, self._server)
        token = await authorizer.token() if authorizer else None
        wire = self._websocket(uri, token.header if token else {})
        tls = None
        if uri.secure:
            tls = await asyncio.to_thread(_tls_context, self._server.ca_file)
        try:
            await asyncio.get_running_loop().create_connection(lambda: wire, uri.host, uri.port, ssl=tls)
        except ssl.SSLCertVerificationError as error:
            cause = f"its certificate is not trusted ({error.verify_message})"
            raise Unavailable(cause, fix="Name its authority in ca_file, or check") from error
        await wire.opened
        if authorizer and wire.refusal:
            challenge = Challenge.of(
                wire.refusal.status_code, wire.refusal.headers.get_all("WWW-Authenticate")
            )
            if challenge:
                await authorizer.replace(token, challenge)  # The pool's next attempt takes the new token.
        await _handshake(wire)
        if authorizer and token:
            authorizer.note_accepted(token)

    def _websocket(self, uri: WebSocketURI, authorization: dict[str, str]) -> ClientWire:
        from warmline.rpc.websocket import ClientWire

        limits = self._shared.limits
        headers = self._server.headers | authorization
        return ClientWire(self._peer, uri, headers, limit=limits.message, depth=limits.depth)

    async def _launch(self, argv: list[str], wire: StreamWire | None, fd: int | None) -> None:
        server = self._server
        child = Child(self.output, wire)
        if server.cwd and not server.cwd.is_dir():
            raise Unavailable(f"its working folder {server.cwd} does not exist")
        await self._shared.children.launch(child, argv, server.env, server.cwd, fd)
        self.child = child
        # A descendant may hold the pipes open for good. Allow only a moment for replies already written.
        loop = asyncio.get_running_loop()
        child.exited.add_done_callback(lambda _: loop.call_later(0.2, self._peer.close))


def _parse_url(url: str) -> WebSocketURI:
    from websockets.exceptions import InvalidURI
    from websockets.uri import parse_uri

    try:
        # A user with no password is a token. The library wants the empty password spelled out.
        uri = parse_uri(re.sub(r"^(\w+://[^:/?@]*)@", r"\1:@", url))
        uri.host.encode("idna")
    except (InvalidURI, ValueError) as error:
        raise Unavailable("its URL is not valid") from error
    return uri


def _tls_context(ca_file: Path | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        cause = f"no PEM certificate can be read from {ca_file} ({error.strerror})"
        raise Unavailable(cause, fix="Fix the ca_file beside") from error


async def _handshake(wire: ClientWire) -> None:
    failure = await wire.opened
    if failure:
        raise Unavailable(failure)
