"""Carries out one run's commands, and tells the scheduler what came of them."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Hashable

import structlog

from warmline import paths
from warmline.dispatch.call import Call
from warmline.dispatch.dispatcher import Dispatcher
from warmline.errors import BadReference, Cancelled, Internal, InvalidArgs, OutcomeUnknown, WarmlineError
from warmline.plans.evaluation import Evaluator, is_true
from warmline.plans.plan import Step
from warmline.plans.run import Node, Run, RunStatus
from warmline.plans.scheduler import (
    Began,
    CancelAsked,
    Changed,
    Ended,
    Event,
    Expanded,
    Finish,
    Scheduler,
    Sending,
    Start,
    Stop,
)
from warmline.references import Absent
from warmline.values import Object

_log = structlog.get_logger()


class Runner:
    """Owns the run's tasks. It goes on whether or not anyone waits for it."""

    def __init__(self, run: Run, dispatcher: Dispatcher, max_steps: int) -> None:
        self.run = run
        self.watchers: set[Callable[[Object], None]] = set()
        self._loop = asyncio.get_running_loop()
        self.finished: asyncio.Future[None] = self._loop.create_future()
        """Wait with `asyncio.wait`: never cancel it."""
        self._dispatcher = dispatcher
        self._scheduler = Scheduler(run, self._lane, max_steps)
        self._evaluator = Evaluator(run)
        self._tasks: dict[Node | None, asyncio.Task[None]] = {}

    def start(self) -> None:
        self._feed(Began(time.time()))

    def cancel(self) -> None:
        """Start nothing more, and interrupt all but the writes already sent."""
        self._feed(CancelAsked(time.time()))

    def _feed(self, event: Event) -> None:
        for command in self._scheduler.handle(event):
            match command:
                case Changed(node=node, status=status):
                    if self.watchers:
                        self._announce({"step": node.id, "status": status, "at": event.at})
                case Start(node=node):
                    self._tasks[node] = self._loop.create_task(self._step(node))
                case Stop(node=node):
                    # A task cancelled before its first turn would never run, and so never report.
                    self._loop.call_soon(self._interrupt, node)
                case Finish(status=status):
                    self._tasks[None] = self._loop.create_task(self._finish(status))

    def _announce(self, event: Object) -> None:
        for watcher in list(self.watchers):
            watcher({"run": self.run.id, **event})

    def _interrupt(self, node: Node) -> None:
        if node in self._tasks and not node.sent:
            self._tasks[node].cancel()

    def _lane(self, step: Step) -> tuple[Hashable, int]:
        registry = self._dispatcher.registry
        tool = registry.known(step.tool, self.run.caller)
        if tool is None:
            return step.tool.partition("__")[0], 64
        return tool.server, registry.sources[tool.server].server.concurrency

    async def _step(self, node: Node) -> None:
        step = node.step
        call = Call(self.run.caller, step.tool, {}, self.run.session, step.timeout, step.retry, step.fresh)
        try:
            event = await self._perform(node, call)
        except Absent as absent:
            event = Ended(time.time(), node, "skipped", reason=f"it needs the value of '{absent}'")
        except (asyncio.CancelledError, Cancelled):
            # Only `_interrupt` cancels this task, and this is the report that it asks for.
            event = Ended(time.time(), node, "cancelled", attempts=call.attempts)
        except Exception as error:
            event = self._failure(node, error, call.attempts)
        del self._tasks[node]
        self._feed(event)

    async def _perform(self, node: Node, call: Call) -> Event:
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
        call.args = await evaluate(step.args, names)
        if not isinstance(call.args, dict):
            raise InvalidArgs(f"`args` must be an object, and is {paths.outline(call.args)}.")
        call.before_write = lambda _: self._before_write(node, call)
        outcome = await self._dispatcher.call(call)
        result = outcome.result
        return Ended(
            time.time(),
            node,
            "succeeded",
            result.value,
            warning=result.warning,
            cached=outcome.cached,
            attempts=call.attempts,
        )

    async def _before_write(self, node: Node, call: Call) -> None:
        if self.run.halted:
            raise Cancelled("The run was stopped.")
        self._feed(Sending(time.time(), node))

    def _failure(self, node: Node, error: Exception, attempts: int) -> Ended:
        if not isinstance(error, WarmlineError):
            _log.error("step failed unexpectedly", run=self.run.id, step=node.id, exc_info=error)
            error = (OutcomeUnknown if node.sent else Internal)(
                "An unexpected fault. The log has the details."
            )
        unknown = isinstance(error, OutcomeUnknown)
        return Ended(
            time.time(), node, "unknown" if unknown else "failed", error=error.brief(), attempts=attempts
        )

    async def _finish(self, status: RunStatus) -> None:
        run = self.run
        run.output, fault = await self._evaluator.output()
        run.error = run.error or (fault.brief() if fault else None)
        run.status, run.ended = status, time.time()
        _log.info("run ended", run=run.id, status=status, seconds=round(run.ended - run.started, 3))
        self._announce({"status": status, "at": run.ended})
        self.watchers.clear()
        self.finished.set_result(None)
