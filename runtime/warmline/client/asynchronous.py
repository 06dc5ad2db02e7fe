"""The asyncio client."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any, Self, TypeAlias

from warmline.client.endpoint import StrPath, find_endpoint
from warmline.client.input import OnInput
from warmline.client.methods.client import ClientMethods
from warmline.client.methods.sessions import SessionMethods
from warmline.client.transport.async_link import AsyncLink

AsyncSession: TypeAlias = SessionMethods[AsyncLink]
"""What `AsyncClient.session` returns, for annotations."""


class AsyncClient(ClientMethods[AsyncLink]):
    """What `aconnect` returns. It belongs to one event loop, whose tasks may all share it."""

    async def close(self) -> None:
        """Close the connections. Calls in flight fail as if the daemon had gone, but it stays."""
        await self._link.close()

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        try:
            await self._link.open()
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()


def aconnect(
    *,
    config: StrPath | None = None,
    socket: StrPath | None = None,
    url: str | None = None,
    namespace: str | None = None,
    token: str | None = None,
    workspace: StrPath | None = None,
    on_input: OnInput | None = None,
) -> AsyncClient:
    """As `connect`, for asyncio. Await it, or enter it with `async with`. `on_input` may be async."""
    endpoint = find_endpoint(config, socket, url, namespace, token, workspace)
    return AsyncClient(AsyncLink(endpoint.aconnect, on_input))
