"""Finding the workspace of an MCP client on the socket, by asking for its roots."""

from __future__ import annotations

import asyncio

from warmline.base.errors import Unavailable, WarmlineError
from warmline.base.workspace import Workspace
from warmline.mcp import roots
from warmline.mcp.input import ROOTS
from warmline.mcp.server import McpRequest
from warmline.rpc.peer import RemoteError

_PATIENCE = 5.0
_NO_ANSWER = (
    "The client offers roots and did not list them, so its project is not known. "
    "Try again, or start `warmline mcp` with --workspace."
)


class ClientRoots:
    """A client of the handshake era is asked once, and again after it has announced a change.

    A stateless client announces nothing, so it is asked with each request that can ask.
    """

    def __init__(self, default: Workspace | None) -> None:
        self._default = default
        self._changes = 0
        self._answered_at: int | None = None
        self._workspace = default
        self._turn = asyncio.Lock()

    def note_change(self) -> None:
        self._changes += 1

    def must_ask(self, accepts: frozenset[str], request: McpRequest) -> bool:
        """`accepts` is what the client offered in its handshake."""
        if request.stateless:
            return request.input is not None and "roots" in request.input.accepts
        return "roots" in accepts and self._answered_at != self._changes

    async def ask(self, request: McpRequest) -> Workspace | None:
        """Raises `WarmlineError` if no answer comes. To guess would be to work in the wrong project."""
        if request.stateless:
            assert request.input
            answers = await request.input.ask("Warmline", {}, {"roots": {"method": ROOTS, "params": {}}})
            return roots.workspace_of(answers["roots"]) or self._default
        try:
            async with asyncio.timeout(_PATIENCE), self._turn:
                while self._answered_at != self._changes:
                    changes = self._changes
                    self._workspace = await self._list(request)
                    self._answered_at = changes
        except (TimeoutError, WarmlineError):
            raise Unavailable(_NO_ANSWER) from None
        return self._workspace

    async def _list(self, request: McpRequest) -> Workspace | None:
        try:
            return roots.workspace_of(await request.ask(ROOTS, {})) or self._default
        except RemoteError:
            return self._default  # It has none after all.
