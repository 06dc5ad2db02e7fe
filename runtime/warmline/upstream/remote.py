"""A conversation with a server over HTTP, in whichever transport it speaks. Importing this loads aiohttp."""

from __future__ import annotations

import ssl
from collections.abc import Callable

from warmline.base.errors import WarmlineError
from warmline.base.values import Json
from warmline.config.settings import Limits, Server
from warmline.mcp.client import HandshakeRefused, McpClient
from warmline.upstream.authorization import Authorizer
from warmline.upstream.authorized_web import AuthorizedWeb
from warmline.upstream.legacy import LegacyChannel
from warmline.upstream.posting import PostingChannel
from warmline.upstream.streamable import StreamableChannel
from warmline.upstream.web import Web


class Remote:
    def __init__(
        self,
        client: McpClient,
        server: Server,
        limits: Limits,
        tls: ssl.SSLContext | None,
        schema_of: Callable[[str], Json],
        authorizer: Authorizer | None,
    ) -> None:
        self._client = client
        self._server = server
        self._limits = limits
        self._web = AuthorizedWeb(server, tls, authorizer) if authorizer else Web(server, tls)
        self.channel: PostingChannel = StreamableChannel(client, self._web, limits, schema_of)

    async def open(self) -> None:
        """Shake hands over Streamable HTTP, failing that over legacy SSE, unless the config forces one."""
        if self._server.transport == "sse":
            await self._open_legacy(None)
            return
        self._client.peer.attach(self.channel)
        try:
            # Only the handshake era has sessions, and isolation is there to give each its own.
            await self._client.open(stateless_first=not self._server.isolate)
        except HandshakeRefused as refusal:
            if self._server.transport:
                raise
            await self.channel.end()
            await self._open_legacy(refusal)

    async def close(self) -> None:
        try:
            await self.channel.end()
        finally:
            await self._web.close()

    async def _open_legacy(self, refusal: HandshakeRefused | None) -> None:
        self.channel = channel = LegacyChannel(self._client.peer, self._web, self._limits)
        try:
            await channel.open()
        except WarmlineError as error:
            # With no sign of the old transport, why the new one failed says more.
            if refusal and not channel.offered and not error.data:
                raise refusal from None
            raise
        self._client.peer.attach(channel)
        await self._client.open()
