"""Where every call ends up, whichever door it came through."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine, Hashable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from math import inf
from typing import Any, TypeAlias

from warmline import tracing, values
from warmline.dispatch.archive import Archive
from warmline.dispatch.call import Call, Outcome, Result
from warmline.dispatch.delivery import Delivery, timed_out
from warmline.dispatch.effects import Reach
from warmline.dispatch.epochs import Announced, Epochs
from warmline.dispatch.memo import Memo
from warmline.dispatch.registry import Registry
from warmline.dispatch.source import Source
from warmline.dispatch.tool import Tool
from warmline.effort import Tasks
from warmline.errors import Timeout, Unavailable

_LONG_KEY = 256


@dataclass(slots=True, eq=False)
class Flight:
    """A memoizable call on its way, shared by equal calls. It lasts as long as one of them waits."""

    task: asyncio.Task[Outcome] = field(init=False)
    call: Call = field(init=False)
    passengers: set[Call] = field(default_factory=set)

    def report(self, update: values.Object) -> None:
        for call in self.passengers:
            if call.progress:
                call.progress(update)


ResultMemo: TypeAlias = Memo[Result, Flight]


class Dispatcher:
    def __init__(
        self,
        registry: Registry,
        memo: ResultMemo,
        archive: Archive,
        quarantine: float,
        epochs: Epochs | None = None,
    ) -> None:
        """`epochs` is given when other daemons share the store."""
        self.tasks = Tasks()
        self._epochs = epochs
        self.registry = registry
        self.memo = memo
        self.archive = archive
        self.quarantine = quarantine
        self._loop = asyncio.get_running_loop()

    def begin(self, call: Call) -> Outcome | Coroutine[Any, Any, Outcome]:
        """The outcome of a memo hit, which so needs no task; otherwise a coroutine that must be awaited."""
        if tracing.active:
            return self._trace(tracing.active, call)
        tool = self.registry.known(call.tool, call.caller)
        return self._begin(tool, call, self._loop.time()) if tool else self._find_then_begin(call)

    async def call(self, call: Call) -> Outcome:
        outcome = self.begin(call)
        return outcome if isinstance(outcome, Outcome) else await outcome

    def distrust(self, name: str) -> None:
        """An earlier daemon left a write to this tool in flight. Only its own children died with it."""
        tool, server = self.registry.last_known(name), self.registry.lane(name)[0]
        # In a fleet, its notice in the shared epoch does this.
        if not self._epochs and server in self.registry.sources and self.registry.sources[server].server.url:
            self._hold(tool.policy.reach if tool else Reach(server), self._loop.create_future())

    async def _trace(self, traces: tracing.Tracing, call: Call) -> Outcome:
        tool = self.registry.last_known(call.tool)
        name = tool.name if tool else "(unlisted)"
        attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}
        with traces.span(f"execute_tool {name}", attributes) as span:
            outcome = await self._find_then_begin(call)
            span.set_attributes({"warmline.cached": outcome.cached, "warmline.attempts": call.attempts})
            return outcome

    async def _find_then_begin(self, call: Call) -> Outcome:
        started = self._loop.time()
        try:
            async with asyncio.timeout(call.timeout):
                tool = await self.registry.find(call.tool, call.caller)
        except TimeoutError:
            raise Timeout(
                f"The server of {call.tool} is still starting. Raise `timeout`, or try again."
            ) from None
        except Unavailable:
            last = self.registry.last_known(call.tool)
            if last and (result := await self._archived(last, call)):
                return Outcome(result, cached=True)
            raise
        outcome = self._begin(tool, call, started if call.timeout else self._loop.time())
        return outcome if isinstance(outcome, Outcome) else await outcome

    def _begin(self, tool: Tool, call: Call, now: float) -> Outcome | Coroutine[Any, Any, Outcome]:
        if call.caller.ticket:
            call.session = call.caller.ticket.session  # Whatever door it came through, it has no other.
        tool.validate(call.args)
        if tool.perform:
            return tool.perform(call)
        policy, owner = tool.policy, self._source(tool).owner(call.session)
        deadline = now + (call.timeout or policy.timeout)
        if not policy.lifetime:
            return (
                self._write(tool, call, deadline)
                if policy.traits.writes
                else self._read(tool, call, deadline)
            )
        args = values.canonical(call.args)
        key = (call.caller.namespace, owner, args if len(args) < _LONG_KEY else blake2b(args).digest())
        if self._epochs and policy.effect == "read":
            return self._share_in_epoch(self._epochs, tool, call, key, deadline)
        result = None if call.fresh else self.memo.get(tool, key, self._loop.time())
        return Outcome(result, cached=True) if result else self._share(tool, call, key, deadline)

    async def _read(self, tool: Tool, call: Call, deadline: float) -> Outcome:
        source = self._source(tool)
        result = await (delivery := Delivery(tool, call, source, deadline)).run()
        if tool.policy.effect == "read" and not call.fresh:
            self._loop.call_soon(
                self._compare, tool, call, result, delivery.seconds
            )  # After the reply is out.
        return Outcome(result, reset=source.resets.take(call.scope))

    def _compare(self, tool: Tool, call: Call, result: Result, seconds: float) -> None:
        """Gather the evidence for `warmline tools --advice`. Large values are not worth the loop's time."""
        if not (tool.policy.lifetime or values.is_large(result.value) or values.is_large(call.args)):
            asked = hash((call.caller.namespace, values.canonical(call.args)))
            answer, writes = hash(values.encode(result.value)), self.memo.writes_begun[tool.server]
            tool.usage.compare(asked, answer, writes, seconds, self._loop.time())

    async def _write(self, tool: Tool, call: Call, deadline: float) -> Outcome:
        reach, source = tool.policy.reach, self._source(tool)
        doubts: list[asyncio.Future[None]] = []

        def on_doubt(doubt: asyncio.Future[None]) -> None:
            doubts.append(doubt)
            self._hold(reach, doubt)

        announced = self._epochs.prepare(reach, self.registry.sources) if self._epochs else None
        self.memo.begin_write(reach)
        try:
            if self._epochs and announced:
                await self._epochs.begin(announced, deadline - self._loop.time() + self.quarantine)
            result = await Delivery(tool, call, source, deadline, on_doubt).run()
            return Outcome(result, reset=source.resets.take(call.scope))
        finally:
            self.memo.end_write(reach)
            if self._epochs and announced:
                await self._announce_end(self._epochs, announced, doubts)

    async def _announce_end(
        self, epochs: Epochs, write: Announced, doubts: list[asyncio.Future[None]]
    ) -> None:
        """Tell the fleet before the caller, if that can be done now. Nothing here changes the outcome."""

        async def keep_trying() -> None:
            if doubts:
                await asyncio.wait(doubts)
            give_up = self._loop.time() + self.quarantine
            while not await epochs.end(write) and self._loop.time() < give_up:
                tried.set()
                await asyncio.sleep(1)
            tried.set()

        tried = asyncio.Event()
        self.tasks.spawn(keep_trying())
        if not doubts:
            with suppress(asyncio.CancelledError):
                await tried.wait()

    async def _share_in_epoch(
        self, epochs: Epochs, tool: Tool, call: Call, key: Hashable, deadline: float
    ) -> Outcome:
        marks = await epochs.current(tool)
        if marks is None:
            self.memo.misses += 1
            return await self._read(tool, call, deadline)
        self.memo.enter_epoch(tool, marks)
        return await self._share(tool, call, (key, marks), deadline)

    def _hold(self, reach: Reach, doubt: asyncio.Future[None]) -> None:
        """Count a write as still running until it is known to have ended, or the quarantine passes."""
        self.memo.begin_write(reach)
        timer = self._loop.call_later(self.quarantine, doubt.cancel)

        def lift(_: object) -> None:
            timer.cancel()
            self.memo.end_write(reach)

        doubt.add_done_callback(lift)

    async def _share(self, tool: Tool, call: Call, key: Hashable, deadline: float) -> Outcome:
        joined = None
        if not call.fresh:
            # An equal call may have landed between `begin` and now.
            if result := self.memo.get(tool, key, self._loop.time()):
                return Outcome(result, cached=True)
            joined = self.memo.join(tool, key)
        source = self._source(tool)
        flight = joined or self._depart(tool, call, key, source)
        flight.passengers.add(call)
        try:
            await asyncio.wait([flight.task], timeout=deadline - self._loop.time())
            if flight.task.done():
                landed = flight.task.result()
                cached = landed.cached or joined is not None
                return Outcome(landed.result, cached, reset=source.resets.take(call.scope))
            self.memo.abandon(tool, key, flight)  # It may be stuck, so later calls try afresh.
            raise timed_out(tool, call)
        finally:
            call.attempts = 0 if joined else flight.call.attempts
            flight.passengers.remove(call)
            if not flight.passengers:
                self.memo.abandon(tool, key, flight)
                flight.task.cancel()

    def _depart(self, tool: Tool, call: Call, key: Hashable, source: Source) -> Flight:
        flight = Flight()
        flight.call = replace(call, progress=flight.report if call.progress else None)
        flight.task = self._loop.create_task(self._fly(tool, key, flight, source))
        flight.task.add_done_callback(lambda task: task.cancelled() or task.exception())
        self.memo.depart(tool, key, flight)
        return flight

    async def _fly(self, tool: Tool, key: Hashable, flight: Flight, source: Source) -> Outcome:
        departed = self._loop.time()
        try:
            kept = await self._archived(tool, flight.call)
            result = kept or await Delivery(tool, flight.call, source, inf).run()
            if tool.policy.cache_version and not kept:
                await self.archive.keep_result(tool, flight.call, source.owner(flight.call.session), result)
            self.memo.land(tool, key, flight, result, len(values.encode(result.raw)), departed)
        finally:
            self.memo.abandon(tool, key, flight)
        return Outcome(result, cached=kept is not None)

    async def _archived(self, tool: Tool, call: Call) -> Result | None:
        if call.fresh or not tool.policy.cache_version:
            return None
        return await self.archive.result(tool, call, self._source(tool).owner(call.session))

    def _source(self, tool: Tool) -> Source:
        source = self.registry.sources.get(tool.server)
        if source is None:
            raise Unavailable(f"Server '{tool.server}' was removed before the call was sent.")
        return source
