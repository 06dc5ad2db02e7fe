"""Where every listener hands in its requests: access, admission, logging and draining."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from types import CoroutineType
from typing import TypeVar

import structlog

from warmline.api.method import ClientConnection
from warmline.api.table import METHODS
from warmline.base import access, tracing
from warmline.base.caller import request_number, working_for
from warmline.base.errors import (
    OutcomeUnknown,
    Overloaded,
    Unavailable,
    UnknownMethod,
    WarmlineError,
    did_you_mean,
)
from warmline.base.redaction import Secrets
from warmline.base.values import Json, Object
from warmline.config.settings import Settings

C = TypeVar("C")
R = TypeVar("R")

_PRIVATE_KINDS = frozenset({"invalid_args", "invalid_plan", "invalid_request", "tool_error", "bad_reference"})
"""Errors whose messages quote arguments and results, which may hold secrets that no config names."""

_log = structlog.get_logger()


class RequestHandler:
    def __init__(self, handlers: Sequence[object], secrets: Secrets, settings: Settings) -> None:
        """`handlers` has an instance of each class of handlers that the method table names."""
        self._handlers = {name: method.bind(handlers) for name, method in METHODS.items()}
        self._secrets = secrets
        self.configure(settings)
        self.count = 0
        self.in_flight = 0
        self.failures: Counter[str] = Counter()
        self._unstarted = 0
        """Admitted requests whose tasks have yet to take their first turn."""
        self._drained: asyncio.Event | None = None
        """None until `drain` is called."""

    def configure(self, settings: Settings) -> None:
        self._logs_every_request = settings.log.level == "debug"
        self._max_in_flight = settings.limits.in_flight

    @property
    def draining(self) -> bool:
        return self._drained is not None

    def invoke(self, client: ClientConnection, name: str, params: Object) -> Json:
        """The method's result, or a coroutine that must be awaited for it."""
        return self.admit(self._start, client, name, params)

    def admit(self, serve: Callable[[C, str, R], Json], client: C, name: str, request: R) -> Json:
        """Count, admit and log one request of any protocol, around `serve`."""
        self.count += 1
        request_number.set(self.count)
        if self._logs_every_request:
            _log.debug("request", method=name[:200])
        try:
            if self._drained or self.in_flight >= self._max_in_flight:
                self._refuse_work(name)
            result = serve(client, name, request)
        except WarmlineError as error:
            self.record_failure(name, error)
            raise
        if type(result) is not CoroutineType:
            return result
        self.in_flight += 1
        self._unstarted += 1
        return self.follow(name, result, is_new=True)

    def refuse_new_work(self) -> None:
        self._drained = self._drained or asyncio.Event()

    async def wait_drained(self) -> None:
        """After `refuse_new_work`, return when no request is in flight."""
        if self._drained and self.in_flight:
            await self._drained.wait()

    def _start(self, client: ClientConnection, name: str, params: Object) -> Json:
        method = METHODS.get(name)
        if method is None:
            raise UnknownMethod(f"There is no method '{name[:200]}'.{did_you_mean(name, METHODS)}")
        caller = client.caller
        working_for.set(caller.namespace)
        if caller.ticket or not caller.on_socket:  # The socket may call everything.
            access.check_caller(name, method.scope, caller)
        parsed = method.parse(name, params)
        if tracing.active:
            tracing.adopt(params.get("traceparent"))
        if caller.ticket:
            method.check_params(caller, parsed)
        return self._handlers[name](client, parsed)

    def _refuse_work(self, name: str) -> None:
        """`status` is always served, and `hello` unless the daemon is stopping."""
        if self._drained and name != "status":
            raise Unavailable("The daemon is stopping, and did nothing. Connect again.", draining=True)
        if name not in ("status", "hello"):
            raise Overloaded(
                f"{self.in_flight:,} requests are in flight. Try again, or raise limits.in_flight."
            )

    def enter(self) -> bool:
        """Count a request that passes `admit` by, unless that would refuse or log it.

        Nor may it overtake one that came just before it, as a read would the write that it follows.
        """
        if (
            self._unstarted
            or self._drained
            or self._logs_every_request
            or self.in_flight >= self._max_in_flight
        ):
            return False
        self.count += 1
        self.in_flight += 1
        request_number.set(self.count)
        return True

    def leave(self) -> None:
        self.in_flight -= 1
        if self._drained and not self.in_flight:
            self._drained.set()

    async def follow(self, name: str, work: Awaitable[Json], *, is_new: bool = False) -> Json:
        """The rest of a request that is counted as in flight."""
        self._unstarted -= is_new
        try:
            return await work
        except WarmlineError as error:
            self.record_failure(name, error)
            if error.data.get("uncertain"):  # The store may have applied it.
                raise OutcomeUnknown(error.message, **error.data) from error
            raise
        finally:
            self.leave()

    def record_failure(self, name: str, error: WarmlineError) -> None:
        """Log a failure, and take any secret out of its message."""
        self.failures[error.kind] += 1
        error.message = self._secrets.hide(error.message)
        if error.kind in _PRIVATE_KINDS:
            _log.info("request failed", method=name[:200], kind=error.kind, tool=error.data.get("tool"))
        else:
            _log.info("request failed", method=name[:200], kind=error.kind, error=error.message[:1000])
