"""A short way through the stages, for the commonest call: one that is sent at once, and simply succeeds.

It has no task, and so costs about half of what the dispatcher's way does. It decides nothing by itself. It
asks the dispatcher's own checks, and leaves to the dispatcher, unsent, any call that they do not plainly
pass. Once a call is sent, anything but a plain success hands its attempt to a `Sender`, under the `Settler`
and the log, and from there it goes on as every other call does.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable
from time import perf_counter
from typing import Any, Protocol

from msgspec import Struct

from warmline.base import tracing
from warmline.base.caller import Caller
from warmline.base.errors import WarmlineError
from warmline.base.values import Json
from warmline.dispatch.call import Call, Outcome
from warmline.dispatch.call_log.log import CallLog
from warmline.dispatch.check import check
from warmline.dispatch.dispatcher import Dispatcher
from warmline.dispatch.effects import Reach
from warmline.dispatch.send import Sender, request_of
from warmline.dispatch.tool import RegisteredTool
from warmline.dispatch.upstream_server import UpstreamServer
from warmline.rpc.peer import Id, Underway
from warmline.upstream.connection import Attempt
from warmline.upstream.sending import Sent


class Admission(Protocol):
    """The count of requests in flight."""

    def enter(self) -> bool:
        """Count one more, unless it needs more than counting."""

    def leave(self) -> None: ...


class Door(Protocol):
    """Where a call came in. `asked` is whatever it gave to `DirectCalls.send`."""

    def result_at_once(self, asked: Any, tool: RegisteredTool, success: Outcome) -> Json:
        """If this raises, `result_later` is given the same success."""

    def result_later(self, asked: Any, call: Call, outcome: Awaitable[Outcome]) -> Awaitable[Json]:
        """It must `leave` the admission when it ends."""


class Replier(Protocol):
    """A `Peer`, or what stands in for one."""

    def finish(self, request_id: Id, result: Json) -> None: ...

    def serve_in_task(self, request_id: Id, work: Awaitable[Json]) -> None: ...


class DirectCalls:
    def __init__(self, dispatcher: Dispatcher, log: CallLog, admission: Admission) -> None:
        self.admission = admission
        self.log = log
        self.memo = dispatcher.memo
        self.settler = dispatcher.settler
        self._registry = dispatcher.registry
        self._owners = dispatcher.owners
        self._is_alone = not dispatcher.shares_store
        self._loop = asyncio.get_running_loop()

    def tool_for(self, name: str, caller: Caller) -> RegisteredTool | None:
        """The tool, if this caller's calls of it may go this way."""
        try:
            tool = self._registry.known(name, caller)
        except WarmlineError:
            return None
        if tool is None or not tool.is_plain or caller.ticket or caller.methods is not None or tracing.active:
            return None
        return tool if self._is_alone or not tool.policy.traits.writes else None

    def send(
        self, call: Call, tool: RegisteredTool, door: Door, asked: object, peer: Replier, id: Id
    ) -> Underway | None:
        """For a call with no key and no timeout of its own. None if nothing was done."""
        caller = call.caller
        try:
            if call.session is not None and self._owners.known_caller(caller, call.session) is not caller:
                return None
            if tool.checked(call.args) is not call.args:
                return None
            check(call, tool)
        except WarmlineError:
            return None
        request = request_of(call, tool, self._loop.time() + tool.policy.timeout)
        if request.writes and self.log.holds_next_write():
            return None
        server = self._registry.sources[tool.server]
        connection = server.take_free(request)
        if connection is None:
            return None
        if not self.admission.enter():
            connection.release()
            return None
        started = perf_counter()
        try:
            attempt = connection.start(request)
        except WarmlineError:
            connection.release()
            self.admission.leave()
            return None
        reach = tool.policy.reach if request.writes else None
        if reach:
            self.memo.begin_write(reach)
        began = self.log.begin(call, tool)
        sent = _DirectCall(self, door, asked, peer, id, call, tool, server, attempt, reach, started, began)
        attempt.reply.add_done_callback(sent.on_reply)
        return sent


class _DirectCall(Struct, Underway, eq=False):
    """To the `Sender` that takes it over, it is the channel of the first attempt."""

    calls: DirectCalls
    door: Door
    asked: object
    peer: Replier
    id: Id
    call: Call
    tool: RegisteredTool
    server: UpstreamServer
    attempt: Attempt
    reach: Reach | None
    """What it keeps out of the memo, if it is a write."""
    started: float
    began: int
    """As the log has it."""
    is_handed_over: bool = False

    def on_reply(self, _: object) -> None:
        if self.is_handed_over:
            return
        attempt = self.attempt
        answer = attempt.connection.end_if_plain(attempt)
        if answer is None:
            self.hand_over()
            return
        seconds = perf_counter() - self.started
        calls = self.calls
        tool = self.tool
        request = attempt.request
        if self.reach:
            calls.memo.end_write(self.reach)
        reset = request.session is not None and self.server.was_reset(request.scope)
        outcome = Outcome(answer, request.writes, 1, False, reset)
        attempt.connection.release()
        try:
            result = self.door.result_at_once(self.asked, tool, outcome)
        except Exception:
            self._go_on(_given(outcome))
        else:
            calls.admission.leave()
            self.peer.finish(self.id, result)
        tool.usage.time(seconds)
        calls.log.succeeded(self.call, tool, self.began)
        if not request.writes and tool.policy.effect == "read":
            calls.settler.compare(tool, request, answer, seconds)

    def hand_over(self) -> None:
        self.is_handed_over = True
        outcome = self._settle()
        if self.began:
            outcome = self.calls.log.follow(self.call, self.tool, outcome, self.began)
        self._go_on(outcome)

    def _go_on(self, outcome: Awaitable[Outcome]) -> None:
        self.peer.serve_in_task(self.id, self.door.result_later(self.asked, self.call, outcome))

    async def _settle(self) -> Outcome:
        tool = self.tool
        sender = Sender.of_request(self.server, self.call, tool, self.attempt.request)
        sender.begun = self, self.started
        if self.reach is None:
            return await self.calls.settler.read(tool, sender)
        try:
            return await self.calls.settler.write(tool, sender)
        finally:
            self.calls.memo.end_write(self.reach)

    async def send(self, request: object) -> Sent:
        return await self.attempt.connection.send(self.attempt.request, self.attempt)

    def release(self) -> None:
        self.attempt.connection.release()


async def _given(outcome: Outcome) -> Outcome:
    return outcome
