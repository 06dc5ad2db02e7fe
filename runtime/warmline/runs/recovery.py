"""Carrying on the runs whose daemon is gone. `recoveries.py` counts the tries."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import structlog

from warmline.base.errors import (
    WarmlineError,
)
from warmline.base.tasks import Tasks
from warmline.config.settings import Settings
from warmline.dispatch.dispatcher import Dispatcher
from warmline.results.handles import ResultStore
from warmline.runs import recoveries, remote
from warmline.runs.active import ActiveRuns
from warmline.runs.events import (
    Recovered,
)
from warmline.runs.recoveries import Recoveries
from warmline.runs.run import KIND, RunState
from warmline.runs.runner import Runner
from warmline.runs.takeover import take_over
from warmline.store.base import CheckFailed, Leased, Partition, Store

_LOADS = 2
"""Tries at giving a run up. If even reading it ends the daemon, it is left alone."""

_log = structlog.get_logger()


class RunRecovery:
    def __init__(
        self,
        dispatcher: Dispatcher,
        store: Store,
        results: ResultStore,
        active: ActiveRuns,
        settings: Callable[[], Settings],
    ) -> None:
        self._dispatcher = dispatcher
        self._store = store
        self._results = results
        self._active = active
        self._settings = settings
        self._tasks = Tasks()
        self._delayed: asyncio.Task[None] | None = None

    async def recover(self) -> None:
        """Carry on every run whose daemon is gone. One that cannot be read does not hold up the others."""
        delayed = []
        for partition in await self._store.orphans(KIND):
            counted, versions = await recoveries.read(partition, self._store)
            if not counted.delay:
                await self._recover(partition, counted, versions)
            elif counted.count <= self._settings().limits.recoveries + _LOADS:
                delayed.append((partition, counted, versions))
        if delayed and (self._delayed is None or self._delayed.done()):
            self._delayed = self._tasks.spawn(self._recover_later(delayed))

    def cancel_delayed(self) -> None:
        if self._delayed:
            self._delayed.cancel()

    async def close(self, runners: Sequence[Runner]) -> None:
        """Call with the runners that the daemon has let go of in good order."""
        await asyncio.gather(*(self._clear_recoveries(runner) for runner in runners))
        self._tasks.cancel()

    async def _recover_later(self, delayed: list[tuple[Partition, Recoveries, dict[str, int]]]) -> None:
        """One at a time, the last tried first: if it is the cause, the others are not counted."""
        delayed.sort(key=lambda each: each[1].latest, reverse=True)
        await asyncio.sleep(delayed[0][1].delay)
        for partition, counted, versions in delayed:
            await self._recover(partition, counted, versions)
            if runner := self._active.runners.get(partition):
                with suppress(TimeoutError):
                    await asyncio.wait_for(runner.at_rest.wait(), 1)

    async def _recover(self, partition: Partition, before: Recoveries, versions: dict[str, int]) -> None:
        counted = before.next()
        try:
            # Before it is loaded, since that too may end the daemon.
            await recoveries.write(partition, self._store, counted, versions)
            event_for = partial(self._recovered, counted)
            found = await self._active.tasks.finish(
                take_over(partition, event_for, self._store, self._results, self._active)
            )
        except (Leased, CheckFailed):
            return  # Another daemon was quicker.
        except WarmlineError as error:
            _log.warning("cannot recover a run yet", run=partition.name, error=error.message)
            with suppress(WarmlineError):
                await recoveries.write(partition, self._store, before, {"head": versions["head"]})
            return
        if found.runner:
            self._tasks.spawn(self._clear_recoveries_at_rest(found.runner))

    async def _clear_recoveries_at_rest(self, runner: Runner) -> None:
        await runner.at_rest.wait()
        if not runner.finished.done():
            await self._clear_recoveries(runner)

    async def _clear_recoveries(self, runner: Runner) -> None:
        """A run that waits for a person, or whose daemon stops in good order, has brought nothing down."""
        with suppress(WarmlineError):
            await recoveries.clear(runner.run.partition, self._store)

    async def _recovered(self, counted: Recoveries, run: RunState) -> Recovered:
        if run.head.status != "running":
            raise Leased("It has ended meanwhile.")
        [cancel] = await self._store.get(run.partition, [remote.CANCEL])
        in_flight = [node.write_in_flight for node in run.every_node() if node.write_in_flight]
        for intent in in_flight:
            self._dispatcher.distrust(intent.tool)
        since_progress = counted.given(run)
        if since_progress is not counted:
            await recoveries.write(run.partition, self._store, since_progress, {})
        given_up = since_progress.count > self._settings().limits.recoveries
        if given_up:
            _log.error("run given up; the daemon kept dying while it ran", run=run.id)
        else:
            _log.info("run recovered", run=run.id, in_flight=len(in_flight))
        return Recovered(cancel_asked=cancel is not None, given_up=given_up)
