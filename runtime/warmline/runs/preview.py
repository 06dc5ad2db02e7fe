"""What a resume, a rollback or a cancel would send, if every call succeeded.

The real scheduler and executor drive a copy of the run. Only the dispatcher is replaced, by one that lists
each call and sends none.

A result that is yet to come stays a `$from` in a step's `args`, and `maybe` says that it decides the step's
`when` or `for_each`. `wait` is for a write that is already sent, `keep` for one that stays as it is, and
`fail` for a step that would fail unsent. The status is null for code that goes on, since only its next
calls are known.
"""

from __future__ import annotations

import asyncio
import time
from collections import Counter, deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from warmline.base.caller import Caller
from warmline.base.errors import ToolError
from warmline.base.references import Mapping, Reference, Sequence, Template, references
from warmline.base.values import Json, Object
from warmline.dispatch.call import Call, Outcome
from warmline.dispatch.registry import Registry
from warmline.mcp.results import from_value
from warmline.results.handles import ResultStore
from warmline.runs import events, records
from warmline.runs.code.driver import CodeDriver
from warmline.runs.code.workers import Workers
from warmline.runs.evaluation import Evaluator
from warmline.runs.executor import StepExecutor
from warmline.runs.run import KIND, Intent, Node, RunState, RunStatus
from warmline.runs.scheduler import Scheduler, revise
from warmline.runs.scheduler.steps import stop_waiting_to_undo
from warmline.runs.script import ScriptState
from warmline.store.base import Partition, Store
from warmline.upstream.sending import Answered

_STEPS_PER_TURN = 100


@dataclass(slots=True)
class Forecast:
    """What would become of one step."""

    step: str
    action: Literal["call", "undo", "wait", "stop", "keep", "fail"]
    tool: str
    writes: bool = False
    args: Object | None = None
    needs: list[str] = field(default_factory=list)
    """The steps whose new results it reads. Its `args` have references in their place."""
    maybe: bool = False
    """Those results decide whether it is called, or how often."""
    reason: str | None = None
    run: str | None = None
    """If it is a step of a run that a step started."""

    def describe(self) -> Object:
        given = {name: getattr(self, name) for name in self.__slots__}
        return {name: value for name, value in given.items() if value not in (None, False, [])}


@dataclass(slots=True)
class Preview:
    status: RunStatus | None = None
    """How the run would end. None if its code goes on to calls that cannot be told yet."""
    steps: list[Forecast] = field(default_factory=list)

    def totals(self) -> list[Object]:
        counts = Counter((each.action, each.tool, each.writes) for each in self.steps)
        return [
            {"action": action, "tool": tool, "writes": writes, "count": count}
            for (action, tool, writes), count in counts.items()
        ]


@dataclass(frozen=True, slots=True)
class Previewer:
    store: Store
    results: ResultStore
    registry: Registry
    workers: Workers

    async def preview(self, run: RunState, *, cancel: bool = False) -> Preview:
        """`run` must be a copy that nobody drives. It is left as it would end."""
        return await _DryRun(run, self).drive(cancel)


class _PartialEvaluator(Evaluator):
    """Leaves a reference as it is if it reads a result that is yet to come."""

    def __init__(self, run: RunState, results: ResultStore) -> None:
        super().__init__(run, results)
        self.to_come: set[str] = set()
        self.conditional: set[str] = set()
        """The steps whose `when` or `for_each` reads such a result."""
        self.needs: set[str] = set()
        self.node: Node | None = None
        self._names_to_come: set[str] = set()
        self._unexpanded: set[str] = set()

    def turn_to(self, node: Node) -> None:
        self.needs = set()
        self.node = node
        self._names_to_come = set()
        if node.id in self.to_come:
            self._names_to_come.add("result")
        if node.parent and node.step.id in self._unexpanded:
            self.needs = self._sources_to_come(node.step.for_each)
            self._names_to_come.add("item")

    async def evaluate(self, template: Template, names: Object) -> Json:
        assert self.node
        step = self.node.step
        sources = self._sources_to_come(template)
        if not sources:
            return await super().evaluate(template, names)
        self.needs |= sources - self._names_to_come
        if template is step.when or template is step.for_each:
            self.conditional.add(step.id)
            if template is step.for_each:
                self._unexpanded.add(step.id)
            return [None]  # True as a condition, and one item that stands for all.
        if isinstance(template, Mapping):
            return {name: await self.evaluate(part, names) for name, part in template.fields.items()}
        if isinstance(template, Sequence):
            parts = [await self.evaluate(part, names) for part in template.parts]
            return {"$text": parts} if template.joined else parts
        assert isinstance(template, Reference)
        if template.path:
            return {"$from": template.source, "path": template.path.text}
        return {"$from": template.source}

    def _sources_to_come(self, template: Template | None) -> set[str]:
        sources = {reference.source for reference in references(template) if not reference.stored}
        return (sources & self.to_come) | (sources & self._names_to_come)


class _DryRun:
    """Stands in for the runner, the dispatcher and the inner runs."""

    def __init__(self, run: RunState, parts: Previewer) -> None:
        self._run = run
        self._parts = parts
        steps = parts.workers.limits().steps
        self._scheduler = Scheduler(run, lambda tool: (None, steps), steps)
        self._evaluator = _PartialEvaluator(run, parts.results)
        self._executor = StepExecutor(run, self, self._evaluator, self)
        self._steps: list[Forecast] = []
        self._status: RunStatus | None = None
        self._work: deque[events.Start | events.StartUndo] = deque()
        self._failures: deque[events.Ended] = deque()
        """Told last, since whatever does not depend on a failure may be sent before it."""
        self._stopped: set[Node] = set()
        self._in_flight = {node.id for node in run.every_node() if node.write_in_flight}
        self._code_is_going = False

    async def drive(self, cancel: bool) -> Preview:
        unfinished = [node for node in self._run.every_node() if not node.is_over]
        stop_waiting_to_undo(self._run)
        self._feed(events.Began(time.time()))
        if cancel:
            self._feed(events.CancelAsked(time.time()))
        if self._run.code and self._code_is_going:
            await self._replay(self._run.code)
        done = 0
        while self._work or self._failures:
            await self._next()
            done += 1
            if done % _STEPS_PER_TURN == 0:
                await asyncio.sleep(0)
        if cancel:
            stopped = [node for node in unfinished if node.status == "cancelled" and node.items is None]
            self._steps += [Forecast(node.id, "stop", node.step.tool) for node in stopped]
        self._steps += self._kept()
        # What goes wrong comes first, so that no page hides it.
        self._steps.sort(key=lambda each: each.action not in ("keep", "fail"))
        return Preview(self._status, self._steps)

    def _feed(self, event: events.Event) -> None:
        for command in self._scheduler.handle(event):
            match command:
                case events.Start() | events.StartUndo():
                    self._work.append(command)
                case events.Stop(node=node):
                    self._stopped.add(node)
                case events.StartCode():
                    self._code_is_going = True
                case events.StopCode():
                    self._code_is_going = False
                case events.Finish(status=status):
                    self._status = status

    async def _next(self) -> None:
        if not self._work:
            self._feed(self._failures.popleft())
            return
        command = self._work.popleft()
        node = command.node
        self._evaluator.turn_to(node)
        record = partial(self._record, node)
        if isinstance(command, events.StartUndo):
            if self._run.head.halted == "cancel" and node.undoing is None:
                # Nothing is in flight, so it waits for a person, and the cancel withdraws the question.
                self._feed(events.Asked(time.time(), node, ""))
                self._feed(events.QuestionClosed(time.time(), node))
            else:
                self._feed(await self._executor.undo(node, record, None))
        elif node in self._stopped:
            self._feed(events.Ended(time.time(), node, "cancelled"))
        else:
            event = await self._executor.step(node, record, None)
            if isinstance(event, events.Ended) and event.error:
                self._steps.append(Forecast(node.id, "fail", node.step.tool, reason=event.error["message"]))
                self._failures.append(event)
            else:
                self._feed(event)

    async def _record(self, node: Node, intent: Intent) -> None:
        self._feed(events.AboutToWrite(time.time(), node, intent))

    async def begin(self, call: Call) -> Outcome:
        assert call.step
        assert call.recorder
        name = call.step.step
        evaluator = self._evaluator
        tool = self._parts.registry.last_known(call.tool)
        writes = tool is None or tool.policy.traits.writes
        forecast = Forecast(name, "call", call.tool, writes, call.args, sorted(evaluator.needs))
        if name in self._in_flight:
            self._in_flight.remove(name)
            forecast.action = "wait"
        elif call.via == "rollback":
            forecast.action = "undo"
        if call.via != "rollback":
            assert evaluator.node
            step = evaluator.node.step
            if evaluator.conditional.intersection(step.needs):
                evaluator.conditional.add(step.id)
            forecast.maybe = step.id in evaluator.conditional
            evaluator.to_come |= {name, step.id}
        self._steps.append(forecast)
        if tool and writes:
            await call.recorder.record(call, tool)
        return Outcome(Answered(from_value(None)), writes)

    def _kept(self) -> list[Forecast]:
        """The writes that would stay in doubt, and those that a rollback would not undo."""
        kept = []
        for node in self._run.every_node():
            if not (node.stands and node.intent):
                continue
            if node.undoing and node.undoing.error:
                reason = node.undoing.error["message"]
            elif node.status == "unknown":
                reason = "Nobody knows whether it took effect. Settle it first."
            elif not self._run.head.rolling_back:
                continue
            elif self._run.head.halted == "cancel":
                reason = "The rollback stops before it."
            elif self._status == "rolled_back":
                reason = f"It does not follow '{self._run.head.back_to}'."
            else:
                reason = "The rollback does not reach it."
            kept.append(Forecast(node.id, "keep", node.intent.tool, True, node.intent.args, reason=reason))
        return kept

    # Code is replayed for real, up to the first result that is yet to come.

    async def _replay(self, code: ScriptState) -> None:
        def feed(event: events.Event) -> None:
            self._feed(event)
            if isinstance(event, events.CodeWaits) and not driver.inbox.steps:
                replay.cancel()

        driver = CodeDriver(self._run, code, self._parts.workers, feed)
        async with asyncio.TaskGroup() as tasks:
            replay = tasks.create_task(driver.drive())

    # Runs that its steps have started.

    def stop_inner(self, caller: Caller, run_id: str) -> None:
        """The step is listed as one that is waited for."""

    async def undo_inner(
        self, caller: Caller, run_id: str, on_begun: Callable[[], Awaitable[None]] | None
    ) -> None:
        parts = self._parts
        inner = await records.load(Partition(KIND, caller.namespace, run_id), parts.store, parts.results)
        if not (inner.head.status == "running" and inner.head.rolling_back):
            if inner.head.status == "running":
                await parts.preview(inner, cancel=True)
            revise(inner, events.RollbackAsked(None, {}))
        preview = await parts.preview(inner)
        for forecast in preview.steps:
            forecast.run = forecast.run or run_id
        self._steps += preview.steps
        if preview.status != "rolled_back":
            raise ToolError(f"Not all of its run '{run_id}' can be undone.")
