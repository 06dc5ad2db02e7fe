"""Waiting for a run and reporting it, whoever drives it. Nothing is reported before it is recorded."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from typing import Any

from warmline.base.errors import NotFound, OutcomeUnknown, Unavailable, WarmlineError
from warmline.base.tasks import run_in_thread_if
from warmline.base.values import Object
from warmline.dispatch.questions import Questions
from warmline.results.handles import ResultStore
from warmline.runs import records, remote
from warmline.runs.run import RunState, WithValues
from warmline.runs.runner import Runner
from warmline.store.base import Store

_POLL = 0.02


@dataclass(frozen=True, slots=True)
class RunReporter:
    run: RunState
    """As it was when it was found."""
    runner: Runner | None
    """If this daemon was driving it then."""
    store: Store
    results: ResultStore
    stopping: asyncio.Event
    """Set once this daemon is stopping, and waits for nothing more."""

    @property
    def is_driven_elsewhere(self) -> bool:
        """Another daemon drives it, or it waits for one to take it up."""
        if self.runner:
            return self.runner.journal.lost
        return self.run.head.status == "running"

    async def report(self, wait: float, *, with_values: WithValues = False) -> Object:
        """The run's report, after waiting that long for its end."""
        deadline = time.monotonic() + wait
        if self.runner and (unfinished := await self._follow(self.runner, deadline, with_values)):
            return unfinished
        run = self.run
        may_wait = wait > 0 and not self.stopping.is_set()
        if self.is_driven_elsewhere and (self.runner or may_wait):
            await remote.until_ended(run.partition, self.store, deadline)
            run = await records.load(run.partition, self.store, self.results)
        return await run_in_thread_if(len(run.nodes) > 1000, run.report, values=with_values)

    async def report_started(self, wait: float) -> Object:
        """As `report`, for whoever set the run going, and would take most errors to mean that it had not.

        It does not wait for a store that fails. Its only error is `OutcomeUnknown`, with the run's id.
        """
        try:
            if self.runner and wait == inf:
                await _wait(self.runner.finished, inf)
                journal = self.runner.journal
                if not (journal.ended or journal.lost or self.stopping.is_set()):
                    raise Unavailable(self.runner.problem)
            return await self.report(wait)
        except WarmlineError as error:
            raise may_be_running(self.run.id, error.message) from None
        except asyncio.CancelledError:
            raise may_be_running(self.run.id, "The wait for it was cancelled.") from None

    async def open_question(self, questions: Questions) -> str | None:
        """Wait until the run can go no further without a person, and say what it asks. None if it ends."""
        while asked := await self._until_waiting():
            with suppress(NotFound):
                if (await questions.get(self.run.caller.namespace, asked)).status == "open":
                    return asked
            await asyncio.sleep(_POLL)  # The run has yet to hear the answer.
        return None

    async def _until_waiting(self) -> str | None:
        """A question that the run waits for, once nothing else can go on. None if it ends or is let go."""
        if self.runner and not self.is_driven_elsewhere:
            await self.runner.at_rest.wait()
            if not self.runner.finished.done():
                return self.run.head.waiting_for
        with suppress(Unavailable):
            if self.is_driven_elsewhere:
                return await remote.until_waiting(self.run.partition, self.store, self.stopping)
        return None

    async def watch(
        self, position: int, send: Callable[[Object], None]
    ) -> tuple[Object, Coroutine[Any, Any, None]]:
        """The run's report, and the work of sending each later event. The log had reached `position`."""
        queue: asyncio.Queue[Object | None] = asyncio.Queue()
        live = self.runner if self.run.head.status == "running" else None
        if live:
            live.watchers.add(queue.put_nowait)
            live.journal.closed.add_done_callback(lambda _: queue.put_nowait(None))
        report = await self.report(0)

        async def forward() -> None:
            if live and await _forward_live(live, queue, send):
                return
            if live or "ended" not in report:
                await remote.tail(self.run.partition, self.store, position, send)
            else:
                send({"run": self.run.id, "status": report["status"], "at": report["ended"]})

        return report, forward()

    async def _follow(self, runner: Runner, deadline: float, with_values: WithValues) -> Object | None:
        """Wait for this daemon's runner. None if the run's end is recorded, or another daemon has it."""
        journal = runner.journal
        await _wait(runner.finished, deadline)
        if not runner.finished.done():
            report = self.run.report(values=with_values)
            try:
                await journal.sync()
            except Unavailable as error:
                if journal.lost:
                    return None
                problem = f"Its progress cannot be recorded yet. {error.message}"
                return await self._last_recorded(problem, with_values)
            return report
        if not (journal.ended or self.stopping.is_set()):
            await _wait(journal.closed, deadline)
        if journal.ended or journal.lost:
            return None
        return await self._last_recorded(runner.problem, with_values)

    async def _last_recorded(self, problem: str, with_values: WithValues) -> Object:
        """What the next daemon would find, which is all that can be promised."""
        run = self.run
        if not (self.runner and self.runner.journal.complete):
            try:
                run = await records.load(run.partition, self.store, self.results)
            except Unavailable as error:
                raise may_be_running(run.id, error.message) from None
        report = run.report(values=with_values)
        if run.head.status == "running":
            report["warning"] = Unavailable(problem).brief()
        return report


def is_end(event: Object) -> bool:
    return "step" not in event and event["status"] not in ("running", "waiting")


def may_be_running(run_id: str, cause: str) -> OutcomeUnknown:
    return OutcomeUnknown(
        f"Run '{run_id}' may have sent writes, and may yet send more, so do not start it afresh. "
        f"Look it up by its id. {cause}",
        run=run_id,
    )


async def _forward_live(
    runner: Runner, queue: asyncio.Queue[Object | None], send: Callable[[Object], None]
) -> bool:
    """Whether the run's end was sent. If not, this daemon has let go of the run."""
    try:
        while event := await queue.get():
            send(event)
            if is_end(event):
                return True
        return False
    finally:
        runner.watchers.discard(queue.put_nowait)


async def _wait(event: asyncio.Future[None], deadline: float) -> None:
    left = deadline - time.monotonic()
    if left > 0 and not event.done():
        await asyncio.wait([event], timeout=None if left == inf else left)
