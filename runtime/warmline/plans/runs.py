"""All runs, by namespace and id."""

from __future__ import annotations

import asyncio
import time
import uuid
from collections.abc import Callable
from math import inf

from warmline import values
from warmline.caller import Caller
from warmline.config.settings import Settings
from warmline.dispatch.dispatcher import Dispatcher
from warmline.errors import Conflict, NotFound
from warmline.plans.admission import admit
from warmline.plans.run import Run
from warmline.plans.runner import Runner
from warmline.values import Json, Object

KEPT = 1000
"""Finished runs that are remembered."""


class Runs:
    def __init__(self, dispatcher: Dispatcher, settings: Callable[[], Settings]) -> None:
        self._dispatcher = dispatcher
        self._settings = settings
        self._runners: dict[tuple[str, str], Runner] = {}
        self._active: set[Runner] = set()

    async def start(
        self, caller: Caller, text: Json, inputs: Object, run_id: str | None, session: str | None
    ) -> Runner:
        """Start a run, or find the one that this id already names."""
        key = caller.namespace, run_id or uuid.uuid4().hex
        fingerprint = values.digest([text, inputs, session])
        max_steps = self._settings().limits.steps
        if key not in self._runners:
            plan = await admit(text, caller, self._dispatcher.registry, max_steps)
            if key not in self._runners:
                run = Run(key[1], caller, plan, plan.inputs | inputs, session, fingerprint, time.time())
                self._runners[key] = runner = Runner(run, self._dispatcher, max_steps)
                self._active.add(runner)
                runner.finished.add_done_callback(lambda _: self._retire(runner))
                runner.start()
        if self._runners[key].run.fingerprint != fingerprint:
            raise Conflict(f"Run '{key[1]}' has another plan, inputs or session. Choose a new id.")
        return self._runners[key]

    def find(self, caller: Caller, run_id: str) -> Runner:
        runner = self._runners.get((caller.namespace, run_id))
        if runner is None:
            raise NotFound(f"There is no run '{run_id}' in namespace '{caller.namespace}'.")
        return runner

    def summaries(self, caller: Caller, status: str | None) -> list[Object]:
        runs = (runner.run for key, runner in reversed(self._runners.items()) if key[0] == caller.namespace)
        return [run.summary() for run in runs if status in (None, run.status)]

    async def drain(self) -> None:
        while self._active:
            await asyncio.wait([runner.finished for runner in self._active])

    def cancel_all(self) -> None:
        for runner in self._active:
            runner.cancel()

    def _retire(self, runner: Runner) -> None:
        self._active.discard(runner)
        if len(self._runners) - len(self._active) > KEPT:
            del self._runners[next(key for key, old in self._runners.items() if old not in self._active)]


async def wait_for(runner: Runner, seconds: float) -> None:
    if seconds and not runner.finished.done():
        await asyncio.wait([runner.finished], timeout=None if seconds == inf else seconds)
