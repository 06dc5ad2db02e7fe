"""The record and send stages: one request's attempts on a backend, and what they come to.

A write is recorded only once its place in the backend is in hand. So one that a crash catches in a queue
was never recorded, and is not in doubt.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from time import perf_counter

import structlog
from msgspec import Struct
from msgspec.structs import replace

from warmline.base import tracing
from warmline.base.backoff import backoff
from warmline.base.caller import Caller
from warmline.base.errors import Cancelled, Internal, Timeout, Unavailable, WarmlineError
from warmline.base.values import Object
from warmline.config.settings import Retry
from warmline.dispatch.call import Call, in_doubt, new_key, still_in_doubt
from warmline.dispatch.tool import RegisteredTool
from warmline.dispatch.usage import Usage
from warmline.mcp import protocol
from warmline.mcp.input import InputSource, not_given
from warmline.mcp.logs import LogListener
from warmline.upstream.input import ask_caller
from warmline.upstream.retry import Down, pause_after
from warmline.upstream.sending import (
    Answered,
    Backend,
    BackendChannel,
    BackendRequest,
    NeedsInput,
    NotSent,
    Sent,
    Unknown,
)

MAX_ROUNDS = 32
"""How often a server may answer one request by asking for input."""

_ASK_TIMEOUT = 60.0
_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 1.0

_log = structlog.get_logger()


class Sender(Struct, eq=False):
    """Sends one request, and again while that is safe and may help."""

    backend: Backend
    request: BackendRequest
    retry: Retry
    repeatable: bool
    record: Callable[[], Awaitable[None]] | None = None
    usage: Usage | None = None
    attempts: int = 0
    seconds: float = 0.0
    """How long the latest attempt took."""
    doubts: tuple[Unknown, ...] = ()
    """The attempts that got no answer, and may still be running."""
    begun: tuple[BackendChannel, float] | None = None
    """The first attempt, if it is under way already, and its start on `perf_counter`."""

    @classmethod
    def of_call(cls, backend: Backend, call: Call, tool: RegisteredTool, deadline: float) -> Sender:
        return cls.of_request(backend, call, tool, request_of(call, tool, deadline))

    @classmethod
    def of_request(
        cls, backend: Backend, call: Call, tool: RegisteredTool, request: BackendRequest
    ) -> Sender:
        policy = tool.policy
        record = None
        if call.recorder and request.writes:
            record = partial(call.recorder.record, call, tool)
        return cls(backend, request, call.retry or policy.retry, policy.traits.repeatable, record, tool.usage)

    async def run(self) -> Sent:
        """Never raises: a cancellation becomes the result too. `NotSent` means that no attempt was sent."""
        delivered: Sent | None = None
        while True:
            self.attempts += 1
            started = self.begun[1] if self.begun else perf_counter()
            sent = await self._attempt()
            self.seconds = perf_counter() - started
            if self.usage and type(sent) is not NotSent:
                self.usage.time(self.seconds)
                if delivered:
                    self.usage.retries += 1
            if sent.error is None:
                return sent
            if isinstance(sent, NeedsInput):
                sent = await self._give_input(sent)
                if sent.error is None:
                    return sent
            if isinstance(sent, Unknown):
                self.doubts += (sent,)
            if not isinstance(sent, NotSent):
                delivered = sent
            pause = self._pause_after(sent)
            if pause is None:
                break
            try:
                await asyncio.sleep(pause)
            except asyncio.CancelledError as error:
                sent = NotSent(_as_error(error))
                break
        if not self.request.writes:
            return self._explained(sent)
        earlier_attempt_in_doubt = any(doubt is not sent for doubt in self.doubts)
        if earlier_attempt_in_doubt:
            return still_in_doubt(self.request.label, self._explained(sent), self.doubts[-1].late)
        return self._explained(delivered or sent)

    async def _attempt(self) -> Sent:
        request = self.request
        try:
            if self.begun:
                channel, _ = self.begun
                self.begun = None
            else:
                channel = self.backend.take_free(request) or await self.backend.acquire(request)
        except (Exception, asyncio.CancelledError) as error:
            transient = isinstance(error, Unavailable) and not isinstance(error, Down)
            return NotSent(_as_error(error), transient)
        try:
            if self.record and (refusal := await self._recorded(self.record)):
                return refusal
            return await channel.send(request)
        except (Exception, asyncio.CancelledError) as error:
            return Unknown(_as_error(error))
        finally:
            channel.release()

    async def _give_input(self, sent: Sent) -> Sent:
        """Repeat the request with its caller's answers, for as long as a stateless server asks for more.

        No connection is held while the caller is asked, and that time does not count.
        """
        params = self.request.params
        label = self.request.label
        rounds = 0
        while isinstance(sent, NeedsInput) and sent.result:
            rounds += 1
            if rounds > MAX_ROUNDS:
                return NeedsInput(not_given(label, f"It was still asking after {MAX_ROUNDS} rounds."))
            try:
                answers = await self._answers_to(sent.result, sent.roots, rounds)
            except (Exception, asyncio.CancelledError) as error:
                return NeedsInput(_as_error(error))
            if not answers:
                return NeedsInput(sent.error)
            self.request = replace(self.request, params=params | answers, continues_on=sent.channel)
            sent = await self._attempt()
            if isinstance(sent, NotSent):
                return NeedsInput(not_given(label, f"The answer could not be sent. {sent.error.message}"))
        if isinstance(sent, (Answered, Unknown)):
            sent.asked = True
        return sent

    async def _answers_to(self, result: Object, roots: Object | None, rounds: int) -> Object:
        """What the next round adds to the request. Empty if the result asks for nothing."""
        answers: Object = {}
        requests = result.get("inputRequests")
        if isinstance(result.get("requestState"), str):
            answers["requestState"] = result["requestState"]
        if requests and isinstance(requests, dict):
            loop = asyncio.get_running_loop()
            left = self.request.deadline - loop.time()
            answers["inputResponses"] = await ask_caller(self.request, requests, roots)
            self.request = replace(self.request, deadline=loop.time() + left)
        elif answers:
            await asyncio.sleep(backoff(rounds - 1, _FIRST_PAUSE, _LONGEST_PAUSE))
        return answers

    async def _recorded(self, record: Callable[[], Awaitable[None]]) -> NotSent | None:
        try:
            await record()
        except Unavailable as error:
            # Whether the record was stored may be uncertain. That the write was not sent is certain.
            return NotSent(Unavailable(error.message), transient=True)
        except (Exception, asyncio.CancelledError) as error:
            return NotSent(_as_error(error))
        if asyncio.get_running_loop().time() >= self.request.deadline:
            return NotSent(Timeout("Recording it took all its time."))  # Sent now, it could only end unknown.
        return None

    def _pause_after(self, sent: Sent) -> float | None:
        """Seconds until the next attempt. None if there may be none."""
        if isinstance(sent, NotSent):
            allowed = sent.transient
        elif isinstance(sent, Unknown):
            allowed = sent.transient and self.repeatable and not sent.asked
        else:
            allowed = isinstance(sent, Answered) and self.retry.tool_errors and not sent.asked
        if not allowed or self.attempts >= self.retry.attempts:
            return None
        assert sent.error
        pause = pause_after(sent.error, self.attempts)
        # A shared call has no deadline of its own, but nobody waits for it longer than the timeout.
        left = min(self.request.deadline - asyncio.get_running_loop().time(), self.request.timeout)
        return pause if pause < left else None

    def _explained(self, sent: Sent) -> Sent:
        request = self.request
        if not isinstance(sent, (NotSent, Unknown)):
            return sent
        is_timeout = isinstance(sent.error, Timeout)
        error = sent.error
        if is_timeout:
            error = timed_out(request.label, request.timeout)
        if isinstance(sent, NotSent):
            return NotSent(error)
        if not request.writes:
            return Unknown(error, asked=sent.asked)
        running = ""
        if is_timeout:
            running = " It was left running, so it may yet take effect."
        doubt = in_doubt(request.label, error.message + running, sent.late)
        if "run" in error.data:
            doubt.error.data["run"] = error.data["run"]
        return doubt


async def ask(
    backend: Backend,
    method: str,
    params: Object,
    caller: Caller,
    session: str | None,
    source: InputSource | None = None,
    progress: Callable[[Object], None] | None = None,
    log: LogListener | None = None,
) -> Object:
    """Send a request that is not a tool call, retried as a read is. Raises a server's error as it came."""
    deadline = asyncio.get_running_loop().time() + _ASK_TIMEOUT
    request = BackendRequest(
        method,
        params,
        method,
        caller,
        session,
        _ASK_TIMEOUT,
        deadline,
        input=source,
        progress=progress,
        log=log,
    )
    sent = await Sender(backend, request, Retry(), repeatable=True).run()
    if isinstance(sent.error, Cancelled):
        raise asyncio.CancelledError
    if sent.error:
        raise sent.error
    assert isinstance(sent, Answered)
    return sent.result


def request_of(call: Call, tool: RegisteredTool, deadline: float) -> BackendRequest:
    policy = tool.policy
    writes = policy.traits.writes
    params: Object = {"name": tool.own_name, "arguments": call.args}
    if "execution" in tool.definition and protocol.needs_task(tool.definition):
        params["task"] = {}
    if writes:
        params["_meta"] = {protocol.KEY: call.upstream_key or new_key()}
    if call.meta or policy.sees_caller or tracing.active:
        params["_meta"] = _with_context(params.get("_meta", {}), call, tool)
    return BackendRequest(
        "tools/call",
        params,
        tool.name,
        call.caller,
        call.session,
        call.timeout or policy.timeout,
        deadline,
        writes,
        call.progress,
        call.input,
        call.log,
    )


def _with_context(meta: Object, call: Call, tool: RegisteredTool) -> Object:
    """With what the client gave, who is calling, and the trace."""
    meta = (call.meta or {}) | meta
    if tool.policy.sees_caller:
        meta[protocol.CALLER] = {"namespace": call.caller.namespace, "session": call.session}
        if call.caller.owner is not None:
            meta[protocol.CALLER]["owner"] = call.caller.owner
    if tracing.active:
        meta |= tracing.current()
    return meta


def timed_out(label: str, seconds: float) -> Timeout:
    return Timeout(f"{label} did not answer within {seconds:g}s. Raise its `timeout` if it needs longer.")


def _as_error(error: BaseException) -> WarmlineError:
    if isinstance(error, WarmlineError):
        return error
    if isinstance(error, asyncio.CancelledError):
        return Cancelled("The call was cancelled.")
    _log.error("call failed unexpectedly", exc_info=error)
    return Internal(f"Unexpected {type(error).__name__}. This is a bug; the log has the details.")
