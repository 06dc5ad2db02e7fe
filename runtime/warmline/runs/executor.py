"""Makes the call of one step, or of its undo, and says how it went."""

from __future__ import annotations

import asyncio
import dataclasses
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Protocol, TypeAlias

import structlog
from msgspec import Struct
from msgspec.structs import replace

from warmline.base import paths, references, values, workers
from warmline.base.errors import (
    BadReference,
    Cancelled,
    Internal,
    InvalidArgs,
    NotFound,
    TooLarge,
    WarmlineError,
)
from warmline.base.references import Absent, Location
from warmline.base.values import Json, Object
from warmline.config.settings import UndoSpec
from warmline.dispatch.call import Call, Outcome, RunStep, in_doubt, new_key, refused
from warmline.dispatch.tool import RegisteredTool
from warmline.mcp.input import InputSource
from warmline.runs.evaluation import Evaluator, is_true
from warmline.runs.events import Asked, Ended, Expanded, UndoEnded
from warmline.runs.nesting import InnerRuns
from warmline.runs.run import Intent, Node, RunState, Undoing
from warmline.upstream.sending import Answered

RecordIntent: TypeAlias = Callable[[Intent], Awaitable[None]]
"""Makes the intent durable, or raises, in which case the write is not sent."""

_LEAST_ROOM = 256 * 2**20
"""Bytes of JSON that a run's steps may give in all, unless four of the largest messages are more."""

_log = structlog.get_logger()


class CallPath(Protocol):
    """The dispatcher, or a preview's stand-in for it."""

    def begin(self, call: Call) -> Outcome | Awaitable[Outcome]:
        """The outcome, if it is known at once."""


class _Recorder(Struct):
    """Turns the call that is really sent into an intent, for the journal."""

    write: RecordIntent
    undo: UndoSpec | None
    intent: Intent | None
    """Set once the write may have been sent, by this daemon or an earlier one."""

    async def record(self, call: Call, tool: RegisteredTool) -> None:
        assert call.upstream_key
        undo = self.undo or tool.policy.undo
        intent = self.intent or Intent(
            tool.name, call.args, tool.policy.effect, call.upstream_key, undo, self.undo is not None
        )
        await self.write(intent)
        self.intent = intent


class StepExecutor:
    """No method raises: a failure, and a cancellation of its task, becomes part of the result."""

    def __init__(
        self, run: RunState, dispatcher: CallPath, evaluator: Evaluator, inner_runs: InnerRuns
    ) -> None:
        self._run = run
        self._dispatcher = dispatcher
        self._evaluator = evaluator
        self._inner_runs = inner_runs
        self._unmeasured: list[Json] = []
        self._size = 0
        self._measuring = asyncio.Lock()

    async def step(
        self, node: Node, record: RecordIntent, input: InputSource | None
    ) -> Ended | Expanded | Asked:
        step = node.step
        try:
            args = node.intent.args if node.intent else await self._prepare(node)
        except Absent as absent:
            return Ended(time.time(), node, "skipped", reason=f"it needs the value of '{absent}'")
        except (Exception, asyncio.CancelledError) as error:
            return _ended(node, refused(self._explain(error, node)))
        if not isinstance(args, dict):
            return args
        fresh = step.fresh or (node.parent or node).fresh or node.fresh
        call = Call(
            self._run.caller,
            step.tool,
            args,
            self._run.session,
            step.timeout,
            step.retry,
            fresh,
            via="run",
            input=input,
        )
        outcome = await self._send(node, call, _Recorder(record, step.undo, node.intent))
        if outcome.sent.error and outcome.waits_for:
            return Asked(time.time(), node, outcome.waits_for)
        ended = _ended(node, outcome, args)
        if values.is_large(ended.value):
            self._unmeasured.append(ended.value)
        else:
            self._size += len(values.encode(ended.value))
        return ended

    async def undo(self, node: Node, record: RecordIntent, input: InputSource | None) -> UndoEnded | Asked:
        assert node.intent
        undo = node.intent.undo
        earlier = node.undoing.intent if node.undoing else None
        if node.intent.is_undone_by_its_run:
            return await self._undo_run(node, node.intent, record, begun=earlier is not None)
        if undo is None:
            missing = NotFound(
                f"{node.intent.tool} has no undo. Undo it yourself, then settle it as succeeded."
            )
            return UndoEnded(time.time(), node, Undoing("missing", error=missing.brief()))
        try:
            if earlier:
                args = earlier.args
            else:
                args = _arguments(await self._undo_arguments(node, node.intent, undo))
        except (Exception, asyncio.CancelledError) as error:
            return UndoEnded(time.time(), node, Undoing("failed", error=self._explain(error, node).brief()))
        recorder = _Recorder(record, None, earlier)
        caller = self._run.caller
        if not node.intent.undo_from_plan:  # The tool names it and no model did, so it need not be offered.
            caller = dataclasses.replace(caller, offered=None)
        call = Call(caller, undo.tool, args, self._run.session, fresh=True, via="rollback", input=input)
        outcome = await self._send(node, call, recorder)
        if outcome.waits_for:
            return Asked(time.time(), node, outcome.waits_for)
        if outcome.failure is None:
            undoing = Undoing("succeeded")
        elif outcome.in_doubt:
            undoing = Undoing("unknown", recorder.intent, outcome.failure)
        else:
            undoing = Undoing("failed", recorder.intent, outcome.failure)
        return UndoEnded(time.time(), node, undoing, outcome.late)

    async def _undo_run(
        self, node: Node, intent: Intent, record: RecordIntent, *, begun: bool
    ) -> UndoEnded | Asked:
        """The intent that this records says only that the inner run's rollback has begun."""
        on_begun = None
        if not begun:
            on_begun = partial(record, Intent(intent.tool, {}, intent.effect, intent.key))
        try:
            question = await self._inner_runs.undo_inner(self._run.caller, intent.key, on_begun)
        except (Exception, asyncio.CancelledError) as error:
            return UndoEnded(time.time(), node, Undoing("failed", error=self._explain(error, node).brief()))
        if question:
            return Asked(time.time(), node, question)
        return UndoEnded(time.time(), node, Undoing("succeeded"))

    async def _prepare(self, node: Node) -> Object | Ended | Expanded:
        """The arguments of the step's call, or else why it makes none."""
        await self._check_room()
        step = node.step
        evaluate = self._evaluator.evaluate
        names = {"item": node.item} if node.parent else {}
        asks_when = step.when_per_item == (node.parent is not None)
        if step.when and asks_when and not is_true(await evaluate(step.when, names)):
            return Ended(time.time(), node, "skipped", reason="its `when` is false")
        if step.for_each and node.parent is None:
            items = await evaluate(step.for_each, names)
            if isinstance(items, str):
                items = await self._evaluator.unquote(node.id, items)
            if not isinstance(items, list):
                raise BadReference(f"`for_each` needs a list and got {paths.outline(items)}. Add a `path`.")
            return Expanded(time.time(), node, items)
        return _arguments(await evaluate(step.args, names))

    async def _check_room(self) -> None:
        """Checked before a call and not after it, so that no write which succeeded is reported as failed."""
        if self._unmeasured or self._measuring.locked():
            async with self._measuring:
                while self._unmeasured:
                    size = await asyncio.to_thread(values.json_size, self._unmeasured.pop())
                    self._size += size
        room = max(_LEAST_ROOM, 4 * workers.pool.largest)
        if self._size > room:
            raise TooLarge(f"The run's values are over {room:,} bytes. Split it, or raise limits.message.")

    async def _undo_arguments(self, node: Node, intent: Intent, undo: UndoSpec) -> Json:
        names = {"args": intent.args, "result": node.value}
        template = references.parse(undo.args, ("undo", "args"), _refuse)
        for reference in references.references(template):
            if not intent.undo_from_plan and (reference.stored or reference.source not in names):
                _refuse(reference.at, "A tool's own undo can read only `args` and `result`.")
        return await self._evaluator.evaluate(template, names | {"item": node.item})

    async def _send(self, node: Node, call: Call, recorder: _Recorder) -> Outcome:
        earlier = recorder.intent
        head = self._run.head
        step = RunStep(self._run.id, node.id, (head.started, head.resumes, head.rolling_back))
        if earlier:
            call = replace(call, tool=earlier.tool, sent_before=earlier.may_follow_crash)
        call = replace(call, upstream_key=earlier.key if earlier else new_key(), recorder=recorder, step=step)
        try:
            outcome = self._dispatcher.begin(call)
            if not isinstance(outcome, Outcome):
                outcome = await outcome
        except (Exception, asyncio.CancelledError) as error:
            fault = self._explain(error, node)
            if recorder.intent:
                return Outcome(in_doubt(call.tool, fault.message), writes=True)
            return refused(fault)
        if earlier:
            return outcome.after_lost_attempt(call.tool)
        return outcome

    def _explain(self, error: BaseException, node: Node) -> WarmlineError:
        if isinstance(error, WarmlineError):
            return error
        if isinstance(error, asyncio.CancelledError):
            return Cancelled("It was interrupted.")
        if isinstance(error, Absent):
            return BadReference(f"It needs the value of '{error}', which has none.")
        _log.error("step failed unexpectedly", run=self._run.id, step=node.id, exc_info=error)
        return Internal("An unexpected fault. The log has the details.")


def _ended(node: Node, outcome: Outcome, args: Object | None = None) -> Ended:
    """The event that a call's outcome is to its step."""
    event = Ended(time.time(), node, "succeeded", attempts=outcome.attempts)
    failure = outcome.failure
    if failure is None:
        assert isinstance(outcome.sent, Answered)
        event.value = outcome.sent.value
        event.warning = outcome.sent.warning
        event.cached = outcome.cached
    elif outcome.in_doubt:
        event.status = "unknown"
        event.error = failure
        event.late = outcome.late
    elif failure["kind"] == Cancelled.kind:
        event.status = "cancelled"
    else:
        event.status = "failed"
        event.args = args
        event.error = failure
    return event


def _arguments(value: Json) -> Object:
    if not isinstance(value, dict):
        raise InvalidArgs(f"`args` must be an object, and is {paths.outline(value)}.")
    return value


def _refuse(at: Location, message: str) -> None:
    raise BadReference(f"{'.'.join(map(str, at))}: {message}")
