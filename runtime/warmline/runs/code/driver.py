"""Carries a run's code to its end, in as many workers as that takes.

Code gives its worker up while it waits for a person, or waits for a call while other code needs one.
"""

from __future__ import annotations

import time
from collections.abc import Callable

import structlog

from warmline.base.errors import CodeError, Internal, WarmlineError
from warmline.base.tasks import run_in_thread_if
from warmline.runs.code.admission import LONG_SOURCE
from warmline.runs.code.inbox import Inbox
from warmline.runs.code.source import Source
from warmline.runs.code.workers import CRASHES, Workers
from warmline.runs.events import CodeEnded, Event
from warmline.runs.run import RunState
from warmline.runs.script import ScriptState

_A_WHILE = 3600.0

_log = structlog.get_logger()


class CodeDriver:
    def __init__(
        self, run: RunState, state: ScriptState, workers: Workers, feed: Callable[[Event], None]
    ) -> None:
        self._run = run
        self._state = state
        self._workers = workers
        self._feed = feed
        told = state.positions()
        untold = [node for node in run.nodes.values() if node.is_over and node.id not in told]
        untold.sort(key=lambda node: node.turn)
        self.inbox = Inbox([node.id for node in untold])

    async def drive(self) -> None:
        """Ends with a `CodeEnded`, unless it is cancelled. It holds no worker by then."""
        try:
            ended = await self._to_end()
        except WarmlineError as error:
            ended = CodeEnded(time.time(), "failed", error=error.brief())
        except Exception:
            _log.exception("code failed unexpectedly", run=self._run.id)
            fault = Internal("An unexpected fault. The log has the details.")
            ended = CodeEnded(time.time(), "failed", error=fault.brief())
        self._feed(ended)

    async def _to_end(self) -> CodeEnded:
        await self._workers.start()
        from pydantic_monty import MontyCrashedError

        from warmline.runs.code.execution import Execution, WorkerReleased

        text = self._state.script.source
        source = await run_in_thread_if(len(text) > LONG_SOURCE, Source, text)
        crashes = 0
        while True:
            try:
                async with self._workers.checkout(self._run.caller.namespace, self._state.seed) as session:
                    execution = Execution(
                        self._run, self._state, source, self.inbox, self._workers, self._feed
                    )
                    return await execution.run(session)
            except WorkerReleased:
                while not self.inbox.has_news():
                    await self.inbox.wait(_A_WHILE)
            except MontyCrashedError as error:
                _log.warning("a sandbox worker died", run=self._run.id, error=str(error))
                crashes += 1
                if crashes == CRASHES:
                    raise CodeError(f"The sandbox crashed {CRASHES} times under this code: {error}") from None
