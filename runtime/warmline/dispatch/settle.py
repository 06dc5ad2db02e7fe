"""The settle stage: what a sent call changes in Warmline. It is counted, and a write drops memoized reads."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from warmline.base import values
from warmline.base.caller import RUN_PLAN
from warmline.base.errors import Cancelled, OutcomeUnknown, Unavailable
from warmline.base.tasks import Tasks
from warmline.dispatch.call import Outcome, counted, refused
from warmline.dispatch.effects import Reach
from warmline.dispatch.epochs import Announcement, Epochs
from warmline.dispatch.memo import Memo
from warmline.dispatch.registry import Registry
from warmline.dispatch.send import Sender
from warmline.dispatch.tool import RegisteredTool
from warmline.upstream.sending import Answered, BackendRequest, LateReply, Sent, Unknown


class Settler:
    """Runs a sender, with what must surround it. Nothing here changes how a call that was sent has ended."""

    def __init__(self, registry: Registry, memo: Memo[Any, Any], epochs: Epochs | None) -> None:
        self.tasks = Tasks()
        self.quarantine = 0.0
        """Seconds for which a write that got no answer is taken to be running."""
        self._registry = registry
        self._memo = memo
        self._epochs = epochs
        self._loop = asyncio.get_running_loop()

    async def read(self, tool: RegisteredTool, sender: Sender, *, compare: bool = False) -> Outcome:
        sent = await sender.run()
        if compare and isinstance(sent, Answered) and not (sent.error or sent.asked):
            # After the reply.
            self._loop.call_soon(self.compare, tool, sender.request, sent, sender.seconds)
        outcome = outcome_of(sender, sent)
        if sent.error:
            counted(tool.usage, outcome)
        return outcome

    async def write(self, tool: RegisteredTool, sender: Sender) -> Outcome:
        """No read that the write reaches is memoized from its start until it is known to have ended."""
        reach = tool.policy.reach
        announcement = None
        if reach is None:  # It reaches no memoized read.
            return _counted_outcome(tool, sender, await sender.run())
        self._memo.begin_write(reach)
        try:
            if self._epochs:
                announcement = self._epochs.prepare(reach, self._registry.groups())
                longest = sender.request.deadline - self._loop.time() + self.quarantine
                if refusal := await _announce(self._epochs, announcement, longest):
                    return counted(tool.usage, refusal)
            sent = await sender.run()
            outcome = outcome_of(sender, sent)
            if sent.error:
                counted(tool.usage, outcome)
            if isinstance(sent, Answered) and (sent.error or "_meta" in sent.result) and outcome.in_doubt:
                sender.doubts += (Unknown(OutcomeUnknown("A write of its plan may still be running.")),)
            return outcome
        finally:
            running = self._quarantine(reach, sender.doubts) if sender.doubts else []
            self._memo.end_write(reach)
            if self._epochs and announcement:
                await self._announce_end(self._epochs, announcement, running)

    def distrust(self, reach: Reach) -> None:
        """An earlier daemon left a write in flight."""
        self._hold(reach, self._loop.create_future())

    def _quarantine(self, reach: Reach, doubts: Iterable[Unknown]) -> list[LateReply]:
        running = [doubt.late or self._loop.create_future() for doubt in doubts]
        for write in running:
            self._hold(reach, write)
        return running

    def _hold(self, reach: Reach, write: LateReply) -> None:
        """Count a write as still running until it is known to have ended, or the quarantine passes."""
        self._memo.begin_write(reach)
        timer = self._loop.call_later(self.quarantine, write.cancel)

        def lift(_: object) -> None:
            timer.cancel()
            self._memo.end_write(reach)

        write.add_done_callback(lift)

    async def _announce_end(self, epochs: Epochs, write: Announcement, running: list[LateReply]) -> None:
        """Tell the fleet before the caller, if that can be done now."""

        async def keep_trying() -> None:
            if running:
                await asyncio.wait(running)
            give_up = self._loop.time() + self.quarantine
            while not await epochs.end(write) and self._loop.time() < give_up:
                tried.set()
                await asyncio.sleep(1)
            tried.set()

        tried = asyncio.Event()
        self.tasks.spawn(keep_trying())
        if not running:
            with suppress(asyncio.CancelledError):  # The call is over, so there is nothing left to stop.
                await tried.wait()

    def compare(
        self, tool: RegisteredTool, request: BackendRequest, answer: Answered, seconds: float
    ) -> None:
        """Gather the evidence for `warmline tools --advice`."""
        args = request.params["arguments"]
        reach = tool.policy.reach
        if reach is None or values.is_large([args, answer.value]):
            return
        asked = hash((request.caller.namespace, values.canonical(args)))
        answered = hash(values.encode(answer.value))
        tool.usage.compare(asked, answered, self._memo.writes_begun[reach.group], seconds, self._loop.time())


async def _announce(epochs: Epochs, write: Announcement, longest: float) -> Outcome | None:
    try:
        await epochs.begin(write, longest)
    except Unavailable as error:
        return refused(Unavailable(error.message))
    except asyncio.CancelledError:
        return refused(Cancelled("The call was cancelled."))
    return None


def _counted_outcome(tool: RegisteredTool, sender: Sender, sent: Sent) -> Outcome:
    outcome = outcome_of(sender, sent)
    if sent.error or tool.full_name == RUN_PLAN:  # A plan that failed is answered with its report.
        counted(tool.usage, outcome)
    return outcome


def outcome_of(sender: Sender, sent: Sent) -> Outcome:
    request = sender.request
    reset = sent.error is None and request.session is not None and sender.backend.was_reset(request.scope)
    return Outcome(sent, request.writes, sender.attempts, reset=reset)
