"""The runs that this daemon drives, and what reaches them from outside: late replies and cancels."""

from __future__ import annotations

import asyncio
import time
from collections import Counter
from contextlib import suppress

import structlog

from warmline.base.errors import (
    Unavailable,
)
from warmline.base.tasks import Tasks
from warmline.dispatch.call import Outcome
from warmline.dispatch.dispatcher import Dispatcher
from warmline.dispatch.questions import Questions
from warmline.results.handles import ResultStore
from warmline.runs import late, remote
from warmline.runs.code.workers import Workers
from warmline.runs.events import (
    AnsweredLate,
)
from warmline.runs.journal import Journal
from warmline.runs.nesting import InnerRuns
from warmline.runs.reporter import RunReporter
from warmline.runs.run import Node, RunState
from warmline.runs.runner import Runner
from warmline.store.base import Partition, Store
from warmline.upstream.sending import LateReply

_log = structlog.get_logger()


class ActiveRuns:
    """Has a runner for each run from its launch until its journal closes."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        store: Store,
        results: ResultStore,
        questions: Questions,
        workers: Workers,
        inner_runs: InnerRuns,
    ) -> None:
        self.runners: dict[Partition, Runner] = {}
        self.ended: Counter[str] = Counter()
        self.tasks = Tasks()
        """Work that must not be left half done."""
        self._dispatcher = dispatcher
        self._store = store
        self._results = results
        self._questions = questions
        self._workers = workers
        self._inner_runs = inner_runs
        self._late_answers = Tasks()
        self._stopping = asyncio.Event()
        store.subscribe(self._on_notice)

    def reporter(self, run: RunState, runner: Runner | None) -> RunReporter:
        return RunReporter(run, runner, self._store, self._results, self._stopping)

    def launch(self, run: RunState, fence: int) -> RunReporter:
        journal = Journal(run, fence, self._store, self._results)
        runner = Runner(
            run,
            journal,
            self._dispatcher,
            self._results,
            self._questions,
            self._workers,
            self._inner_runs,
            self._on_unknown,
        )
        self.runners[run.partition] = runner
        journal.closed.add_done_callback(lambda _: self._retire(runner))
        runner.start()
        return self.reporter(run, runner)

    def stop_waiting(self) -> None:
        """The daemon is stopping, so nobody waits any longer for a run's end or for a late reply."""
        self._stopping.set()
        self._late_answers.cancel()

    def _retire(self, runner: Runner) -> None:
        if runner.journal.ended:
            self.ended[runner.run.head.status] += 1
        if self.runners.get(runner.run.partition) is runner:
            del self.runners[runner.run.partition]
        if runner.journal.lost:
            _log.warning("run was taken over by another daemon", run=runner.run.id)
            self.tasks.spawn(runner.let_go())

    def _on_unknown(self, run: RunState, node: Node, reply: LateReply) -> None:
        intent = node.latest_intent
        if intent and not self._stopping.is_set():
            self._late_answers.spawn(self._await_late(run.partition, node.id, node.turn, intent.key, reply))

    async def _await_late(
        self, partition: Partition, step: str, turn: int, key: str, reply: LateReply
    ) -> None:
        await asyncio.wait([reply])
        answer = None if reply.cancelled() else reply.result()
        if answer is None:
            return
        outcome = Outcome(answer, writes=True)
        if outcome.in_doubt:
            return
        event = AnsweredLate(time.time(), step, turn, key, answer.value, outcome.failure, answer.warning)
        runner = self.runners.get(partition)
        if not (runner and runner.settle(event)):
            await late.record(partition, event, self._store, self._results)

    def _on_notice(self, partition: Partition) -> None:
        runner = self.runners.get(partition)
        if runner and runner.run.head.status == "running":
            self.tasks.spawn(self._cancel_if_asked(runner))

    async def _cancel_if_asked(self, runner: Runner) -> None:
        with suppress(Unavailable):
            [asked] = await self._store.get(runner.run.partition, [remote.CANCEL])
            if asked:
                runner.cancel()
