"""A request to a backend, and the four ways in which sending it can end.

`NotSent` needs proof, and anything unforeseen is `Unknown`. Retries, keys, the journal and the doors go by
these values, and never by the class of an exception.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from msgspec import UNSET, Struct, UnsetType

from warmline.base.caller import Caller
from warmline.base.errors import WarmlineError
from warmline.base.values import Json, Object, is_heavy
from warmline.mcp import results
from warmline.mcp.input import InputSource
from warmline.mcp.logs import LogListener


class BackendRequest(Struct, frozen=True):
    """One MCP request, as every attempt sends it."""

    method: str
    params: Object
    label: str
    """What messages call it: the tool's name, or else the method."""
    caller: Caller
    session: str | None
    timeout: float
    """The seconds that its caller allowed."""
    deadline: float
    """On the loop's clock."""
    writes: bool = False
    progress: Callable[[Object], None] | None = None
    input: InputSource | None = None
    log: LogListener | None = None
    continues_on: Hashable = None
    """The `channel` of the `NeedsInput` that it answers."""

    @property
    def scope(self) -> tuple[str, str] | None:
        """Its session, told apart from those of the same name in other namespaces."""
        if self.session is None:
            return None
        return (self.caller.namespace, self.session)


@dataclass(slots=True)
class NotSent:
    """There is proof that the backend did nothing."""

    error: WarmlineError
    transient: bool = False
    """Another attempt may get through."""


class Answered(Struct, eq=False):
    """The backend said how it went. This may be shared through the memo, so nobody changes it."""

    result: Object
    """As it came. Empty if the failure was not a result."""
    error: WarmlineError | None = None
    """The failure that it reported."""
    warning: Object | None = None
    """What is amiss with a write that succeeded, such as a value too large to pass on."""
    asked: bool = False
    """It may rest on what its caller was asked, so it is that caller's alone."""
    value: Json = None
    is_text: bool = True
    """Its value is a text that is not large, and the result holds nothing else."""
    _content: list[Json] | UnsetType | None = UNSET
    _is_light: bool | None = None

    def __post_init__(self) -> None:
        self.value = results.only_text(self.result)
        if self.value is None:
            self.is_text = False
            self.value = results.value_of(self.result)

    @property
    def content(self) -> list[Json] | None:
        """The blocks, if they add to the value. Finding out may parse them, which plans and relays skip."""
        if self._content is UNSET:
            self._content = results.content_of(self.result, self.value)
        return self._content

    @property
    def is_light(self) -> bool:
        """Whether the result is quick to encode. One that is memoized is weighed only once."""
        if self._is_light is None:
            self._is_light = not is_heavy(self.result)
        return self._is_light


@dataclass(slots=True)
class NeedsInput:
    """The backend cannot go on without an answer from a person or a model."""

    error: WarmlineError
    question: str | None = None
    """The open question that it waits for. Once that is answered, the same call goes on."""
    result: Object | None = None
    """The server's `input_required` result, while the request can still be repeated with the answers."""
    channel: Hashable = None
    """Where it came from. A server's other processes may be unable to read its `requestState`."""
    roots: Object | None = None
    """The answer to `roots/list`, if the channel is a workspace's own."""


@dataclass(slots=True)
class Unknown:
    """The backend may or may not have acted."""

    error: WarmlineError
    transient: bool = False
    """Another attempt may get an answer."""
    late: LateReply | None = None
    asked: bool = False
    """Its caller may have been asked for input, so it is not sent again."""


Sent: TypeAlias = NotSent | Answered | NeedsInput | Unknown

LateReply: TypeAlias = asyncio.Future[Answered | None]
"""Resolves once a write is known to have ended, with its answer if one came. Cancel it to stop listening."""


class BackendChannel(Protocol):
    """A place in a backend, for one request."""

    async def send(self, request: BackendRequest) -> Sent:
        """Sends at once, before its first `await`. Whatever it raises counts as `Unknown`."""

    def release(self) -> None: ...


class Backend(Protocol):
    """What serves tools, resources and prompts: an MCP server, or Warmline itself."""

    def take_free(self, request: BackendRequest) -> BackendChannel | None:
        """As `acquire`, if that need not wait."""

    async def acquire(self, request: BackendRequest) -> BackendChannel:
        """Wait for a place, until the request's deadline. This sends nothing, whatever it raises."""

    def was_reset(self, scope: Hashable) -> bool:
        """Whether the backend may have lost the state of a request's `scope` since it last said so."""
