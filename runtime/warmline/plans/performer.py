"""Makes the call of one step, or of its undo, and says how it went."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeAlias

import structlog

from warmline import paths, references
from warmline.config.settings import Undo
from warmline.dispatch.call import Call, Outcome, new_key
from warmline.dispatch.dispatcher import Dispatcher
from warmline.dispatch.tool import Tool
from warmline.errors import (
    BadReference,
    Cancelled,
    Internal,
    InvalidArgs,
    NotFound,
    OutcomeUnknown,
    ToolError,
    WarmlineError,
)
from warmline.plans.evaluation import Evaluator, is_true
from warmline.plans.run import Intent, Node, Run, StepStatus, Undoing
from warmline.plans.scheduler import Ended, Expanded
from warmline.references import Absent, Location
from warmline.values import Json, Object

Record: TypeAlias = Callable[[Intent], Awaitable[None]]
"""Makes the intent durable, or raises, in which case the write is not sent."""

_log = structlog.get_logger()


class Performer:
    """No method raises: a failure, and a cancellation of its task, becomes part of the result."""

    def __init__(self, run: Run, dispatcher: Dispatcher, evaluator: Evaluator) -> None:
        self._run = run
        self._dispatcher = dispatcher
        self._evaluator = evaluator

    async def step(self, node: Node, record: Record) -> Ended | Expanded:
        step, earlier = node.step, node.intent
        fresh = step.fresh or (node.parent or node).fresh or node.fresh
        call = Call(self._run.caller, step.tool, {}, self._run.session, step.timeout, step.retry, fresh)
        try:
            if earlier is None and (event := await self._prepare(node, call)):
                return event
            outcome = await self._send(call, earlier, step.undo, record)
        except Absent as absent:
            return Ended(time.time(), node, "skipped", reason=f"it needs the value of '{absent}'")
        except (Exception, asyncio.CancelledError) as error:
            failure = self._explain(error, node, in_doubt=earlier is not None)
            if isinstance(failure, Cancelled):
                return Ended(time.time(), node, "cancelled", attempts=call.attempts)
            unknown = isinstance(failure, OutcomeUnknown)
            status: StepStatus = "unknown" if unknown else "failed"
            return Ended(time.time(), node, status, error=failure.brief(), attempts=call.attempts)
        result = outcome.result
        ended = Ended(time.time(), node, "succeeded", result.value, warning=result.warning)
        ended.cached, ended.attempts = outcome.cached, call.attempts
        return ended

    async def undo(self, node: Node, record: Record) -> Undoing:
        assert node.intent
        undo, earlier = node.intent.undo, node.undoing.intent if node.undoing else None
        if undo is None:
            error = NotFound(
                f"{node.intent.tool} has no undo. Undo it yourself, then settle it as succeeded."
            )
            return Undoing("missing", error=error.brief())
        call = Call(self._run.caller, undo.tool, {}, self._run.session, fresh=True)
        try:
            if earlier is None:
                call.args = _arguments(await self._undo_arguments(node, node.intent, undo))
            await self._send(call, earlier, None, record)
        except (Exception, asyncio.CancelledError) as error:
            failure = self._explain(error, node, in_doubt=earlier is not None)
            sent = node.undoing.intent if node.undoing else None
            return Undoing(
                "unknown" if isinstance(failure, OutcomeUnknown) else "failed", sent, failure.brief()
            )
        return Undoing("succeeded")

    async def _prepare(self, node: Node, call: Call) -> Ended | Expanded | None:
        """Fill in the call's arguments, unless the step makes no call."""
        step, evaluate = node.step, self._evaluator.evaluate
        names = {"item": node.item} if node.parent else {}
        asks_when = step.when_per_item == (node.parent is not None)
        if step.when and asks_when and not is_true(await evaluate(step.when, names)):
            return Ended(time.time(), node, "skipped", reason="its `when` is false")
        if step.for_each and node.parent is None:
            items = paths.unquote(await evaluate(step.for_each, names))
            if not isinstance(items, list):
                raise BadReference(f"`for_each` needs a list and got {paths.outline(items)}. Add a `path`.")
            return Expanded(time.time(), node, items)
        call.args = _arguments(await evaluate(step.args, names))
        return None

    async def _undo_arguments(self, node: Node, intent: Intent, undo: Undo) -> Json:
        names = {"args": intent.args, "result": node.value}
        template = references.parse(undo.args, ("undo", "args"), _refuse)
        for reference in references.references(template):
            if not intent.undo_from_plan and (reference.stored or reference.source not in names):
                _refuse(reference.at, "A tool's own undo can read only `args` and `result`.")
        return await self._evaluator.evaluate(template, names | {"item": node.item})

    def _send(
        self, call: Call, earlier: Intent | None, undo: Undo | None, record: Record
    ) -> Awaitable[Outcome]:
        if earlier:
            call.tool, call.args, call.key = earlier.tool, earlier.args, earlier.key
        key = call.key = call.key or new_key()

        # It is handed the call: holding it would make a cycle, which would keep the whole run in memory.
        def before_write(sent: Call, tool: Tool) -> Awaitable[None]:
            own = Intent(
                tool.name, sent.args, tool.policy.effect, key, undo or tool.policy.undo, undo is not None
            )
            return record(earlier or own)

        call.before_write = before_write
        return self._dispatcher.call(call)

    def _explain(self, error: BaseException, node: Node, *, in_doubt: bool) -> WarmlineError:
        if isinstance(error, asyncio.CancelledError):
            error = Cancelled("It was interrupted.")
        elif isinstance(error, Absent):
            error = BadReference(f"It needs the value of '{error}', which has none.")
        if not isinstance(error, WarmlineError):
            _log.error("step failed unexpectedly", run=self._run.id, step=node.id, exc_info=error)
            return (OutcomeUnknown if node.intent else Internal)(
                "An unexpected fault. The log has the details."
            )
        if in_doubt and not isinstance(error, (ToolError, OutcomeUnknown)):
            return OutcomeUnknown(
                f"An earlier attempt got no reply, and this one was not sent. {error.message}"
            )
        return error


def _arguments(value: Json) -> Object:
    if not isinstance(value, dict):
        raise InvalidArgs(f"`args` must be an object, and is {paths.outline(value)}.")
    return value


def _refuse(at: Location, message: str) -> None:
    raise BadReference(f"{'.'.join(map(str, at))}: {message}")
