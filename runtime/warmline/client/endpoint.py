"""Where a client's connections come from: a config's daemon, a socket or a URL.

asyncio and `websockets` are imported only by the clients that need them, since they are slow to load.
"""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from warmline.base.errors import InvalidRequest
from warmline.base.locate import Place, locate
from warmline.base.workspace import current_folder
from warmline.client import process
from warmline.client.request import given
from warmline.client.transport.blocking_connection import BlockingConnection
from warmline.client.transport.blocking_socket import BlockingSocket, connect_socket

if TYPE_CHECKING:
    from warmline.client.transport.async_connection import AsyncConnection

StrPath: TypeAlias = str | os.PathLike[str]


class SocketEndpoint:
    """A daemon's socket, or the place of a daemon that is started whenever there is none."""

    def __init__(
        self, target: Path | Place, namespace: str | None, token: str | None, workspace: str | None
    ) -> None:
        self._target = target
        self._hello = given(namespace=namespace, token=token, workspace=workspace)

    def connect(self, ticket: str | None) -> BlockingSocket:
        """A new connection that has said `hello`. A `ticket` replaces the namespace and the token."""
        hello = self._hello
        if ticket is not None:
            hello = {"token": ticket}
        if isinstance(self._target, Path):
            return connect_socket(self._target, hello)
        connection, _ = process.connect_or_launch(self._target, hello)
        return connection

    async def aconnect(self, ticket: str | None) -> AsyncConnection:
        import asyncio

        from warmline.client.transport.async_socket import AsyncSocket

        return await AsyncSocket.take_over(await asyncio.to_thread(self.connect, ticket))


class UrlEndpoint:
    """A daemon's HTTP listener. Its methods are as those of `SocketEndpoint`."""

    def __init__(self, url: str, namespace: str | None, token: str | None) -> None:
        from warmline.client.transport.websocket import WebSocketAddress

        self._address = WebSocketAddress(url, token)
        self._hello = given(namespace=namespace)

    def connect(self, ticket: str | None) -> BlockingConnection:
        from warmline.client.transport.blocking_websocket import connect_websocket

        if ticket is None:
            return connect_websocket(self._address, self._hello)
        return connect_websocket(self._address.with_token(ticket), {})

    async def aconnect(self, ticket: str | None) -> AsyncConnection:
        from warmline.client.transport.async_websocket import AsyncWebSocket

        if ticket is None:
            return await AsyncWebSocket.open(self._address, self._hello)
        return await AsyncWebSocket.open(self._address.with_token(ticket), {})


def find_endpoint(
    config: StrPath | None,
    socket: StrPath | None,
    url: str | None,
    namespace: str | None,
    token: str | None,
    workspace: StrPath | None = None,
) -> SocketEndpoint | UrlEndpoint:
    """Settles the address at once, so that a later change of folder or environment cannot move it."""
    named = given(config=config, socket=socket, url=url)
    if len(named) > 1:
        raise InvalidRequest(f"{'= and '.join(named)}= each say where the daemon is. Give only one.")
    if url is not None:
        if workspace is not None:
            raise InvalidRequest("Only the socket may name a workspace. Leave out workspace= or url=.")
        return UrlEndpoint(url, namespace, token)
    folder = current_folder()
    if workspace is not None:
        folder = os.path.abspath(os.path.expanduser(workspace))
        if not os.path.isdir(folder):
            raise InvalidRequest(f"The workspace {folder} is not a folder. Correct the path.")
    if socket is not None:
        return SocketEndpoint(Path(socket).expanduser().absolute(), namespace, token, folder)
    return SocketEndpoint(locate(config), namespace, token, folder)
