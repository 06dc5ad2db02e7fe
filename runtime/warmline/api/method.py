"""What a method is made of, and the connection that its handler is given."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import inf
from types import MethodType
from typing import Annotated, Any, TypeAlias, TypeVar

import msgspec
from msgspec import Meta, Struct

from warmline.base import access, values
from warmline.base.access import Scope
from warmline.base.caller import Caller
from warmline.base.errors import InvalidRequest, did_you_mean
from warmline.base.values import Json, Object
from warmline.rpc.peer import Id
from warmline.rpc.resend import NEVER, Resend

Name: TypeAlias = Annotated[str, Meta(min_length=1, max_length=256)]
Query: TypeAlias = Annotated[str, Meta(max_length=10_000)]
# Budgets, reserves and windows are multiplied by shares, so they must fit a float.
Offset: TypeAlias = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Cursor: TypeAlias = Offset | Annotated[str, Meta(min_length=1, max_length=10_000)]
"""A page's `next`, or how many to skip."""
Limit: TypeAlias = Annotated[int, Meta(ge=1, le=2**63 - 1)]
Duration: TypeAlias = float | str
Wait: TypeAlias = bool | float | str

PAGE_BYTES = 4 * 1024 * 1024


class Params(Struct, kw_only=True, forbid_unknown_fields=True):
    """A method's named parameters."""


P = TypeVar("P", bound=Params)


@dataclass(slots=True, eq=False)
class ClientConnection:
    """One connection to the daemon."""

    caller: Caller
    _notify: Callable[[str, Object], None]
    ask: Callable[[str, Object], Awaitable[Json]] | None = None
    """Sends the client a request, and gives its result. None where only a reply can reach the client."""
    become_mcp: Callable[[str | None, str | None, bool], None] | None = None
    """Hands the connection to the gateway, with a session and the one server to show."""
    via: str = "socket"
    """What carries it, for the call log."""
    request_id: Id | None = None
    """Of the request being started. Read it before the first `await`."""
    cleanups: set[Callable[[], object]] = field(default_factory=set)
    """Called when the connection ends."""
    _waits: set[asyncio.Task[Any]] = field(default_factory=set)
    _may_have_left: bool = False

    def notify(self, method: str, params: Object) -> None:
        if access.may_be_notified(self.caller):
            self._notify(method, params)

    def confine(self, caller: Caller) -> None:
        """Go on as another caller. What the earlier one was watching ends."""
        self.caller = caller
        self._clean_up()

    @contextmanager
    def cancelled_on_close(self) -> Iterator[None]:
        """Around a wait for a person, which must not go on for a client that has left."""
        task = asyncio.current_task()
        assert task
        if self._may_have_left:
            raise asyncio.CancelledError
        self._waits.add(task)
        try:
            yield
        finally:
            self._waits.discard(task)

    def end_waits(self) -> None:
        """The client has closed at least its sending half, and cannot be told from one that has left."""
        self._may_have_left = True
        self._cancel_waits()

    def close(self) -> None:
        """End its watches, and drop the callbacks that refer back to it, so that no cycle is left."""
        self.become_mcp = None
        self._may_have_left = True
        self._clean_up()

    def _cancel_waits(self) -> None:
        for task in self._waits:
            task.cancel()

    def _clean_up(self) -> None:
        self._cancel_waits()
        while self.cleanups:
            cleanup = self.cleanups.pop()
            cleanup()


class Method:
    """One row of the method table.

    `serve` is a function of a class of handlers. It returns the result, or a coroutine if it has to wait, and
    its docstring's first paragraph goes into the reference page. mypy checks that it takes `params`. `needs`
    has each parameter that does what a tool does, with that tool, which a ticket must be granted to give it.
    """

    def __init__(
        self,
        params: type[P],
        serve: Callable[[Any, ClientConnection, P], Json],
        result: str,
        scope: Scope,
        *,
        needs: Mapping[str, str] | None = None,
        resend: Resend = NEVER,
    ) -> None:
        self.params: type[Params] = params
        self.serve: Callable[..., Json] = serve
        self.result = result
        self.scope = scope
        self.needs = needs or {}
        self.resend = resend

    def bind(self, handlers: Sequence[object]) -> Callable[[ClientConnection, Params], Json]:
        """`serve` as a method of the one of `handlers` whose class defines it."""
        for instance in handlers:
            if getattr(type(instance), self.serve.__name__, None) is self.serve:
                return MethodType(self.serve, instance)
        raise LookupError(f"Nothing serves {self.serve.__qualname__}. Construct its class in daemon/root.py.")

    def parse(self, name: str, params: Object) -> Params:
        """Raises `InvalidRequest`."""
        try:
            return msgspec.convert(params, self.params)
        except msgspec.ValidationError as error:
            raise InvalidRequest(self._explain(name, str(error))) from error

    def check_params(self, caller: Caller, params: Any) -> None:
        """Raises `Denied` if the parsed parameters reach beyond the caller's scope."""
        if self.scope in access.WITH_SESSION:
            access.check_session(self.scope, caller, params.session)
        for parameter, tool in self.needs.items():
            if getattr(params, parameter):
                access.check_parameter(caller, parameter, tool)

    def _explain(self, name: str, problem: str) -> str:
        fields = msgspec.structs.fields(self.params)
        takes = ", ".join(f.name if f.required else f"{f.name}?" for f in fields) or "no parameters"
        hint = ""
        if unknown := re.search(r"unknown field `(.*)`$", problem):
            hint = did_you_mean(unknown[1], [f.name for f in fields])
        cause = problem[:300].replace("`$.", "`")
        return f"Bad parameters for {name}: {cause}.{hint} It takes: {takes}."


def seconds_to_wait(wait: Wait) -> float:
    if isinstance(wait, bool):
        return inf if wait else 0
    return values.duration(wait)


def positive_duration(name: str, value: Duration | None) -> float | None:
    if value is None:
        return None
    seconds = values.duration(value)
    if seconds == 0:
        raise InvalidRequest(f"`{name}` must be above zero. Leave it out for the default.")
    return seconds


def page(key: str, items: Sequence[Any], offset: int, limit: int | None) -> Object:
    """One page of a list, bounded by count and by bytes, with `next` if more follows."""
    end = offset
    room = PAGE_BYTES
    while end < len(items) and room > 0 and end - offset != limit:
        room -= len(values.encode(items[end]))
        end += 1
    result: Object = {key: items[offset:end]}
    if end < len(items):
        result["next"] = end
    return result
