"""Drives one run: tells the scheduler what happens, and carries out its commands.

On SIGTERM a run goes on for half of `drain`. It then starts nothing new, and the next daemon does the rest.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import structlog

from warmline.base import tracing
from warmline.base.errors import Cancelled, NotFound, Unavailable
from warmline.base.tasks import Tasks
from warmline.base.values import Object
from warmline.dispatch.dispatcher import Dispatcher
from warmline.dispatch.questions import Questions
from warmline.results.handles import ResultStore
from warmline.runs import events, nesting
from warmline.runs.code.driver import CodeDriver
from warmline.runs.code.workers import Workers
from warmline.runs.evaluation import Evaluator
from warmline.runs.executor import StepExecutor
from warmline.runs.input import StepInput
from warmline.runs.journal import Journal
from warmline.runs.nesting import InnerRuns
from warmline.runs.run import Intent, Node, RunState, RunStatus
from warmline.runs.scheduler import Scheduler
from warmline.upstream.sending import LateReply

_POLL = 0.1

_log = structlog.get_logger()


class Runner:
    """Owns the run's tasks. It goes on whether or not anyone waits for it."""

    def __init__(
        self,
        run: RunState,
        journal: Journal,
        dispatcher: Dispatcher,
        results: ResultStore,
        questions: Questions,
        workers: Workers,
        inner_runs: InnerRuns,
        on_unknown: Callable[[RunState, Node, LateReply], None],
    ) -> None:
        """`on_unknown` is told of each unknown write whose answer may yet come."""
        self.run = run
        self.journal = journal
        self.watchers: set[Callable[[Object], None]] = set()
        self._loop = asyncio.get_running_loop()
        self.finished: asyncio.Future[None] = self._loop.create_future()
        """Resolves when the run has ended, recorded or not, or been let go. Never cancel it."""
        self.problem = ""
        """Once it has finished: why its end is not recorded, if it is not."""
        self._scheduler = Scheduler(run, dispatcher.registry.lane, workers.limits().steps)
        self._evaluator = Evaluator(run, results)
        self._registry = dispatcher.registry
        self._executor = StepExecutor(run, dispatcher, self._evaluator, inner_runs)
        self._inner_runs = inner_runs
        self._driver = None
        if run.code:
            self._driver = CodeDriver(run, run.code, workers, self._feed)
        self._code = Tasks()
        self._on_unknown = on_unknown
        self._questions = questions
        self._waits = Tasks()
        """For answers. Nothing is in flight for these, so they hold up no stop."""
        self.at_rest = asyncio.Event()
        """Set while it waits for a person, and once it has finished."""
        self._tasks: dict[Node | None, asyncio.Task[None]] = {}
        """By step. The task that ends the run has none."""
        self._paused = False
        self._span = None
        self._trace_parent = None
        if tracing.active:
            self._span, self._trace_parent = tracing.active.start("run", {"warmline.run": run.id})

    def start(self) -> None:
        self._feed(events.Began(time.time()))

    def cancel(self) -> None:
        """Start nothing more, and interrupt all but the writes already sent."""
        self._feed(events.CancelAsked(time.time()))

    def settle(self, answer: events.AnsweredLate) -> bool:
        """Apply a late answer, unless the run has stopped going forward."""
        if self._scheduler.finished or self.run.head.rolling_back or self.journal.closed.done():
            return False
        self._feed(answer)
        return True

    async def pause(self) -> None:
        """Start nothing more, and return when the calls in flight have ended or wait for a person.

        The run stays `running`.
        """
        self._paused = True
        while tasks := [
            task for node, task in self._tasks.items() if not (task.done() or (node and node.awaits_input))
        ]:
            await asyncio.wait(tasks, timeout=_POLL)

    async def let_go(self) -> None:
        """Record what is known and stop at once, as a crash would. The next daemon carries on."""
        self._paused = True
        with suppress(Unavailable):
            await self.journal.sync()
        self.journal.close()
        self._waits.cancel()
        self._code.cancel()
        for task in self._tasks.values():
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks.values())
        await self._code.wait()
        self.problem = "The daemon is stopping. The run goes on at its next start."
        self._finish()

    def _feed(self, event: events.Event) -> None:
        if self.journal.closed.done():
            return
        for command in self._scheduler.handle(event):
            match command:
                case events.Announce(node=node, status=status):
                    # That a read has started need not be known after a crash: it just starts again.
                    if status != "running":
                        self.journal.note(node)
                    if self._driver and status not in ("running", "waiting"):
                        self._driver.inbox.add(node.id)
                    self._announce(node.id, status, event.at)
                case events.Start(node=node) if not self._paused:
                    self._tasks[node] = self._loop.create_task(self._step(node))
                case events.RecordStep(node=node, expanded=expanded):
                    self.journal.note(node, expanded=expanded)
                case events.StartUndo(node=node) if not self._paused:
                    self._tasks[node] = self._loop.create_task(self._undo(node))
                case events.Stop(node=node):
                    # A task cancelled before its first turn would never run, and so never report.
                    self._loop.call_soon(self._interrupt, node)
                case events.StartCode() if self._driver:
                    self._code.spawn(self._driver.drive())
                case events.StopCode():
                    self._code.cancel()
                case events.StopInnerRun(run=inner):
                    self._inner_runs.stop_inner(self.run.caller, inner)
                case events.AwaitAnswer(node=node, question=question):
                    self._waits.spawn(self._await_answer(node, question))
                case events.Withdraw(question=question, why=why):
                    self._waits.spawn(self._withdraw(question, why))
                case events.AnnounceRun(status=run_status):
                    self._on_waiting(run_status == "waiting")
                    self._announce(None, run_status, event.at)
                case events.RecordHead():
                    self.journal.note_head()
                case events.Finish(status=status):
                    self._tasks[None] = self._loop.create_task(self._end_run(status))

    def _announce(self, step: str | None, status: str, at: float) -> None:
        if not self.watchers:
            return
        event = {"run": self.run.id, "status": status, "at": at}
        if step is not None:
            event["step"] = step
        for watcher in self.watchers:
            self.journal.then(partial(watcher, event))

    def _on_waiting(self, waiting: bool) -> None:
        if waiting:
            self.at_rest.set()
            if self._driver:
                self._driver.inbox.interrupt()  # It gives up its worker.
        else:
            self.at_rest.clear()

    async def _await_answer(self, node: Node, question: str) -> None:
        try:
            # Or after a crash the reads before it could give other arguments than a person has seen.
            with suppress(Unavailable):
                await self.journal.sync()
            with suppress(NotFound):
                await self._questions.wait(self.run.caller.namespace, question)
        except Unavailable:
            return  # The daemon is stopping.
        self._feed(events.QuestionClosed(time.time(), node))

    async def _withdraw(self, question: str, why: str) -> None:
        while not self.finished.done():
            with suppress(Unavailable):
                await self._questions.withdraw(self.run.caller.namespace, question, why)
                return
            await asyncio.sleep(1)

    def _interrupt(self, node: Node) -> None:
        if node in self._tasks and node.intent is None:
            self._tasks[node].cancel()

    def _input_for(self, node: Node) -> StepInput:
        return StepInput(self.run, node, self._questions, self._registry, self._feed)

    async def _step(self, node: Node) -> None:
        nesting.depth.set(self.run.head.depth + 1)
        work = self._executor.step(node, partial(self._record_write, node), self._input_for(node))
        if tracing.active:
            work = self._traced(tracing.active, node, work)
        event = await work
        del self._tasks[node]
        self._feed(event)
        if isinstance(event, events.Ended) and event.late:
            self._on_unknown(self.run, node, event.late)

    async def _undo(self, node: Node) -> None:
        nesting.depth.set(self.run.head.depth + 1)
        event = await self._executor.undo(node, partial(self._record_write, node), self._input_for(node))
        del self._tasks[node]
        self._feed(event)
        if isinstance(event, events.UndoEnded) and event.late:
            self._on_unknown(self.run, node, event.late)

    async def _traced(
        self,
        traces: tracing.Tracing,
        node: Node,
        work: Awaitable[events.Ended | events.Expanded | events.Asked],
    ) -> events.Ended | events.Expanded | events.Asked:
        with traces.span(f"step {node.step.id}", {"warmline.step": node.id}, self._trace_parent) as span:
            event = await work
            if isinstance(event, events.Ended) and event.error:
                traces.fail(span, event.error["kind"])
            return event

    async def _record_write(self, node: Node, intent: Intent) -> None:
        if self.run.head.halted and node.intent is None:
            raise Cancelled("The run was stopped.")
        self._feed(events.AboutToWrite(time.time(), node, intent))
        await self.journal.sync_under_lease()

    async def _end_run(self, status: RunStatus) -> None:
        run = self.run
        await self._code.wait()
        run.output, fault = await self._evaluator.output()
        run.explain_end(status, fault)
        run.head.status = status
        run.head.ended = ended = time.time()
        self.journal.note_head()
        self._announce(None, status, ended)
        try:
            await self.journal.sync()
        except Unavailable as error:
            self.problem = f"Its progress cannot be recorded yet. {error.message}"
        _log.info("run ended", run=run.id, status=status, seconds=round(ended - run.head.started, 3))
        self._finish()

    def _finish(self) -> None:
        if self.finished.done():
            return
        self._driver = None  # It holds this runner, and a cycle would keep the run's values.
        self.finished.set_result(None)
        self.at_rest.set()
        if self._span:
            self._span.set_attribute("warmline.status", self.run.head.status)
            self._span.end()
