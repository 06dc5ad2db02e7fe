"""The reuse stage for reads: a memoized result, a stored one, or an equal call in flight.

Writes are reused only through a key, in `keys.py`.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from functools import partial
from hashlib import blake2b
from math import inf
from typing import Any, TypeAlias

from msgspec.structs import replace

from warmline.base import clock, values
from warmline.base.errors import Cancelled, Timeout
from warmline.base.tasks import run_in_thread_if
from warmline.dispatch.archive import Archive
from warmline.dispatch.call import Call, Outcome, counted
from warmline.dispatch.epochs import Epochs
from warmline.dispatch.memo import Memo
from warmline.dispatch.send import Sender, timed_out
from warmline.dispatch.settle import Settler, outcome_of
from warmline.dispatch.tool import RegisteredTool
from warmline.mcp.input import InputSource, not_given
from warmline.mcp.meta import bearing_on_result
from warmline.upstream.deadlines import Deadlines
from warmline.upstream.sending import Answered, Backend, NeedsInput, Unknown

_LONG_KEY = 256


class SharedCall:
    """A memoizable call on its way, shared by equal calls. It lasts as long as one of them waits."""

    __slots__ = ("sender", "task", "waiters")

    sender: Sender
    task: asyncio.Task[Outcome]

    def __init__(self) -> None:
        self.waiters: dict[asyncio.Future[Outcome], Call] = {}

    def report(self, update: values.Object) -> None:
        for call in self.waiters.values():
            if call.progress:
                call.progress(update)

    def finish(self, task: asyncio.Task[Outcome]) -> None:
        del self.sender  # Through `report` it holds this, which would make a reference cycle.
        for waiter in self.waiters:
            if waiter.done():
                continue
            if task.cancelled():
                waiter.cancel()
            elif error := task.exception():
                waiter.set_exception(error)
            else:
                waiter.set_result(task.result())


class _FirstCallerInput:
    """A shared call that asks for input stops being shared. Only the caller that started it is asked."""

    def __init__(
        self,
        source: InputSource,
        waiter: asyncio.Future[Outcome],
        deadlines: Deadlines,
        unshare: Callable[[], None],
    ) -> None:
        self.accepts = source.accepts
        self._source = source
        self._waiter = waiter
        self._deadlines = deadlines
        self._unshare = unshare

    async def ask(self, tool: str, args: values.Object, requests: values.Object) -> values.Object:
        self._unshare()
        if self._waiter.done():
            raise not_given(tool, "Its caller has left.")
        with self._deadlines.paused(self._waiter):
            return await self._source.ask(tool, args, requests)


ResultMemo: TypeAlias = Memo[Answered, SharedCall]


def key_of(call: Call, tool: RegisteredTool) -> Hashable:
    """What equal calls of one tool have in common."""
    args = values.canonical(call.args)
    if call.meta and (meta := bearing_on_result(call.meta)):
        args += values.canonical(meta)
    if len(args) >= _LONG_KEY:
        args = blake2b(args).digest()
    workspace = call.caller.workspace if tool.policy.per_workspace else None
    if tool.policy.isolated or tool.policy.sees_caller:
        return call.caller.namespace, workspace, call.session, call.caller.owner, args
    return call.caller.namespace, workspace, args


class Reuse:
    def __init__(self, memo: ResultMemo, archive: Archive, epochs: Epochs | None, settler: Settler) -> None:
        self._memo = memo
        self._archive = archive
        self._epochs = epochs
        self._settler = settler
        self._deadlines = Deadlines()
        self._loop = asyncio.get_running_loop()

    def hit(self, call: Call, tool: RegisteredTool, key: Hashable) -> Outcome | None:
        """A memoized result, if one can be had without asking the store."""
        if call.fresh or (self._epochs and tool.policy.effect == "read"):
            return None
        answer = self._memo.get(tool, key, clock.now())
        if answer is None:
            return None
        return Outcome(answer, cached=True)

    def share(
        self, backend: Backend, call: Call, tool: RegisteredTool, key: Hashable, deadline: float
    ) -> Coroutine[Any, Any, Outcome]:
        """Join an equal call, or make one that others can join."""
        if self._epochs and tool.policy.effect == "read":
            return self._share_in_epoch(self._epochs, backend, call, tool, key, deadline)
        return self._share(backend, call, tool, key, deadline)

    async def stored(self, call: Call, tool: RegisteredTool) -> Answered | None:
        """The result that the store keeps for a tool with a `cache_version`."""
        if call.fresh or not tool.policy.cache_version:
            return None
        return await self._archive.result(tool, call)

    async def _share_in_epoch(
        self,
        epochs: Epochs,
        backend: Backend,
        call: Call,
        tool: RegisteredTool,
        key: Hashable,
        deadline: float,
    ) -> Outcome:
        try:
            marks = await epochs.current(tool)
        except asyncio.CancelledError:
            return _cancelled()
        if marks is None:
            self._memo.misses += 1
            return await self._settler.read(tool, Sender.of_call(backend, call, tool, deadline))
        self._memo.enter_epoch(tool, marks)
        return await self._share(backend, call, tool, (key, marks), deadline)

    async def _share(
        self, backend: Backend, call: Call, tool: RegisteredTool, key: Hashable, deadline: float
    ) -> Outcome:
        joined = None
        if not call.fresh:
            # An equal call may have been stored since `hit` looked.
            if answer := self._memo.get(tool, key, clock.now()):
                return Outcome(answer, cached=True)
            joined = self._memo.join(tool, key)
        waiter: asyncio.Future[Outcome] = self._loop.create_future()
        shared = joined or self._start(backend, call, tool, key, waiter)
        sender = shared.sender
        shared.waiters[waiter] = call
        self._deadlines.add(waiter, deadline)
        try:
            outcome = await waiter
        except Timeout:
            self._memo.abandon(tool, key, shared)  # It may be stuck, so later calls try afresh.
            outcome = Outcome(Unknown(timed_out(tool.name, call.timeout or tool.policy.timeout)))
        except asyncio.CancelledError:
            outcome = _cancelled()
        finally:
            self._deadlines.remove(waiter)
            del shared.waiters[waiter]
            if not shared.waiters:
                self._memo.abandon(tool, key, shared)
                shared.task.cancel()
        if joined and outcome.asked_for_input:
            return await self._settler.read(tool, Sender.of_call(backend, call, tool, deadline))
        attempts = 0 if joined else sender.attempts
        if outcome.sent.error:
            return counted(tool.usage, Outcome(outcome.sent, attempts=attempts))
        if joined:
            self._memo.hits += 1
            scope = None if call.session is None else (call.caller.namespace, call.session)
            outcome = Outcome(outcome.sent, cached=True, reset=backend.was_reset(scope))
        if outcome.cached:
            tool.usage.hits += 1
        return outcome

    def _start(
        self,
        backend: Backend,
        call: Call,
        tool: RegisteredTool,
        key: Hashable,
        waiter: asyncio.Future[Outcome],
    ) -> SharedCall:
        shared = SharedCall()
        if call.progress:
            call = replace(call, progress=shared.report)
        if call.input:
            unshare = partial(self._unshare, tool, key, shared, waiter)
            call = replace(call, input=_FirstCallerInput(call.input, waiter, self._deadlines, unshare))
        shared.sender = Sender.of_call(backend, call, tool, inf)
        shared.task = self._loop.create_task(self._fetch(call, tool, key, shared))
        shared.task.add_done_callback(shared.finish)
        self._memo.start(tool, key, shared)
        return shared

    def _unshare(
        self, tool: RegisteredTool, key: Hashable, shared: SharedCall, first: asyncio.Future[Outcome]
    ) -> None:
        """Those who joined the call now make their own."""
        self._memo.abandon(tool, key, shared)
        for waiter in shared.waiters:
            if waiter is not first and not waiter.done():
                waiter.set_result(Outcome(NeedsInput(not_given(tool.name, "It asked another caller."))))

    async def _fetch(self, call: Call, tool: RegisteredTool, key: Hashable, shared: SharedCall) -> Outcome:
        started = clock.now()
        try:
            stored = await self.stored(call, tool)
            if stored:
                outcome = Outcome(stored, cached=True)
            else:
                outcome = outcome_of(shared.sender, await shared.sender.run())
            answer = outcome.sent
            if isinstance(answer, Answered) and answer.error is None and not answer.asked:
                if tool.policy.cache_version and not stored:
                    await self._archive.keep_result(tool, call, answer)
                size = await run_in_thread_if(values.is_large(answer.result), _memory_size, answer)
                self._memo.store(tool, key, shared, answer, size, started)
            return outcome
        finally:
            self._memo.abandon(tool, key, shared)


def _memory_size(answer: Answered) -> int:
    if isinstance(answer.value, str):  # It is a copy, if it was joined from several blocks.
        return values.memory_size(answer.result, answer.value)
    return values.memory_size(answer.result)


def _cancelled() -> Outcome:
    return Outcome(Unknown(Cancelled("The call was cancelled.")))
