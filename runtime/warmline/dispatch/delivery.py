"""Getting one call to its server: the attempts, the deadline, and what a missing reply means."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from time import perf_counter

from warmline import tracing
from warmline.dispatch.call import Call, Result, ToolFailed, new_key
from warmline.dispatch.source import Source
from warmline.dispatch.tool import Tool
from warmline.errors import (
    OutcomeUnknown,
    Overloaded,
    Timeout,
    TooLarge,
    ToolError,
    Unavailable,
    WarmlineError,
)
from warmline.mcp import protocol, results
from warmline.rpc.peer import Lost, RemoteError, UnreadableReply
from warmline.upstream.retry import Down, pause_after
from warmline.values import Json, Object


class Delivery:
    """`on_doubt` is given for a tool that writes, as in `Connection.call`."""

    __slots__ = ("_call", "_deadline", "_in_doubt", "_on_doubt", "_source", "_tool", "seconds")

    def __init__(
        self,
        tool: Tool,
        call: Call,
        source: Source,
        deadline: float,
        on_doubt: Callable[[asyncio.Future[None]], None] | None = None,
    ) -> None:
        self._tool = tool
        self._call = call
        self._source = source
        self._deadline = deadline
        self._on_doubt = on_doubt
        self._in_doubt = False
        self.seconds = 0.0

    async def run(self) -> Result:
        """Once a write has been sent and not answered, any end, cancellation too, is `OutcomeUnknown`."""
        params: Object = {"name": self._tool.own_name, "arguments": self._call.args}
        if self._on_doubt:
            params["_meta"] = {protocol.KEY: self._call.key or new_key()}
        if tracing.active:
            params["_meta"] = params.get("_meta", {}) | tracing.current()
        started, usage = perf_counter(), self._tool.usage
        try:
            while True:
                try:
                    return await self._attempt(params)
                except (Unavailable, ToolError) as error:
                    await asyncio.sleep(self._pause_after(error))
        except WarmlineError as error:
            failure = self._explain(error)
            usage.errors[failure.kind] += 1
            raise failure from None
        except asyncio.CancelledError:
            if self._in_doubt:
                raise self._unknown("The call was cancelled.") from None
            raise
        finally:
            self.seconds = perf_counter() - started
            usage.time(self.seconds)

    def _explain(self, error: WarmlineError) -> WarmlineError:
        if not isinstance(error, (Unavailable, Timeout, Overloaded)):
            return error
        cause = timed_out(self._tool, self._call) if isinstance(error, Timeout) else error
        running = " It was left running, so it may yet take effect." if isinstance(error, Timeout) else ""
        return self._unknown(cause.message + running) if self._in_doubt else cause

    async def _attempt(self, params: Object) -> Result:
        call, tool = self._call, self._tool
        call.attempts += 1
        pool, connection = await self._source.acquire(call.scope, self._deadline)
        try:
            if self._on_doubt and call.before_write:
                await call.before_write(call, tool)
                call.before_write = None  # Only now, or the next attempt would go out unrecorded.
                if asyncio.get_running_loop().time() >= self._deadline:
                    raise Timeout("Recording it took all its time.")  # Sent now, it could only end unknown.
            on_doubt = self._doubt if self._on_doubt else None
            raw = await connection.call(
                "tools/call", params, self._deadline, progress=call.progress, on_doubt=on_doubt
            )
        except RemoteError as error:
            raise ToolError(
                f"{tool.name} failed: {error.message[:4000]}", code=error.error.get("code")
            ) from None
        except UnreadableReply as error:
            return self._salvage(error)
        finally:
            pool.release(connection)
        return self._interpret(raw)

    def _interpret(self, raw: Json) -> Result:
        if not isinstance(raw, dict):
            cause = ToolError("It is not an MCP result.")
            return self._salvage(UnreadableReply(cause, succeeded=True))
        if raw.get("isError"):
            raise ToolFailed(self._tool, raw)
        return Result(raw)

    def _salvage(self, error: UnreadableReply) -> Result:
        """A write that succeeded is never reported as failed, since its caller would send it again."""
        kind = TooLarge if isinstance(error.cause, TooLarge) else ToolError
        problem = kind(f"The result of {self._tool.name} cannot be passed on. {error.message}")
        if self._on_doubt and error.succeeded:
            return Result(results.from_value(None), warning=problem.brief())
        raise problem from None

    def _pause_after(self, error: WarmlineError) -> float:
        """Seconds until the next attempt. Raises the error if there may be none."""
        retry = self._call.retry or self._tool.policy.retry
        if isinstance(error, ToolError):
            allowed = retry.tool_errors
        elif isinstance(error, Lost):
            allowed = self._tool.policy.traits.repeatable
        else:
            allowed = not isinstance(error, Down)
        pause = pause_after(error, self._call.attempts)
        # A shared call has no deadline of its own, but nobody waits for it longer than the timeout.
        patience = self._call.timeout or self._tool.policy.timeout
        too_late = pause >= min(self._deadline - asyncio.get_running_loop().time(), patience)
        if not allowed or too_late or self._call.attempts >= retry.attempts:
            raise error
        return pause

    def _doubt(self, settled: asyncio.Future[None]) -> None:
        assert self._on_doubt
        self._in_doubt = True
        self._on_doubt(settled)

    def _unknown(self, cause: str) -> OutcomeUnknown:
        return OutcomeUnknown(
            f"{self._tool.name} was sent and no reply came, so it may or may not have taken effect. "
            f"Check before you call it again. {cause}",
            tool=self._tool.name,
        )


def timed_out(tool: Tool, call: Call) -> Timeout:
    seconds = call.timeout or tool.policy.timeout
    return Timeout(f"{tool.name} did not answer within {seconds:g}s. Raise its `timeout` if it needs longer.")
