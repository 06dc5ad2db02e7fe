"""The one path of every call, whichever door it came through, and whatever serves it.

| Stage | File | Decides |
|---|---|---|
| resolve | `resolve.py` | which tool; whether this caller may use it, in which session, for which owner |
| check | `tool.py`, `check.py` | the arguments' own names and types; whether they fit, and pass `deny` |
| reuse | `keys.py`, `reuse.py` | whether there is an answer already |
| approve | `approve.py` | whether a person has accepted it, where an `ask` rule holds |
| record, send | `send.py` | the journal before a write, then attempts on the backend |
| settle | `settle.py` | around the send: invalidation and counts. `call_log/` notes how each call ended |

A key is looked up first of all, since its outcome stands even if its tool is gone. A call that needs
approval passes the memo by, since an acceptance covers one call.

`direct.py` takes the commonest calls through the same stages without a task.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, TypeAlias

from msgspec.structs import replace

from warmline.base import tracing
from warmline.base.caller import CALL_BY_NAME, STARTS_RUN
from warmline.base.errors import Cancelled, Denied, InvalidArgs, NotFound, Timeout, Unavailable, WarmlineError
from warmline.base.workers import TooSlow
from warmline.dispatch import resolve
from warmline.dispatch.approve import Approver, needs_approval
from warmline.dispatch.archive import Archive
from warmline.dispatch.call import Call, Key, Outcome, counted, refused
from warmline.dispatch.call_log.log import CallLog
from warmline.dispatch.check import check, checked_in_worker
from warmline.dispatch.effects import Reach, group_of
from warmline.dispatch.epochs import Epochs
from warmline.dispatch.keys import Keys
from warmline.dispatch.questions import Questions
from warmline.dispatch.registry import Registry
from warmline.dispatch.reuse import ResultMemo, Reuse, key_of
from warmline.dispatch.send import Sender
from warmline.dispatch.settle import Settler
from warmline.dispatch.tool import RegisteredTool
from warmline.upstream.sending import NotSent

Pending: TypeAlias = Outcome | Coroutine[Any, Any, Outcome]
Waiting: TypeAlias = Callable[[], AbstractContextManager[None]]
"""Entered for as long as a call waits for a person."""


class Dispatcher:
    """A call's failure, and its cancellation, are in its outcome.

    Only a keyed call raises: `Unavailable` if its key cannot be read, as nothing is then known of it.
    """

    def __init__(
        self,
        registry: Registry,
        memo: ResultMemo,
        archive: Archive,
        keys: Keys,
        questions: Questions,
        log: CallLog,
        owners: resolve.SessionOwners,
        epochs: Epochs | None = None,
    ) -> None:
        """`epochs` is given when other daemons share the store."""
        self.registry = registry
        self.memo = memo
        self.archive = archive
        self.keys = keys
        self.owners = owners
        self.settler = Settler(registry, memo, epochs)
        self._reuse = Reuse(memo, archive, epochs, self.settler)
        self._questions = questions
        self._log = log
        self._approver = Approver(questions, registry)
        self.shares_store = epochs is not None
        self._loop = asyncio.get_running_loop()

    def begin(self, call: Call) -> Pending:
        """The outcome if it is known at once, which needs no task; otherwise a coroutine to await."""
        if call.session is not None:
            try:
                caller = self.owners.known_caller(call.caller, call.session)
            except Denied as error:
                return self._refuse_session(call, error)
            if caller is None:
                return self._find_owner_then_begin(call, call.session)
            if caller is not call.caller:
                call = replace(call, caller=caller)
        return self._begin_for_owner(call)

    async def _find_owner_then_begin(self, call: Call, session: str) -> Outcome:
        try:
            caller = await self.owners.caller_in(call.caller, session)
        except Denied as error:
            return self._refuse_session(call, error)
        except asyncio.CancelledError:
            return self.refuse(call, Cancelled("The call was cancelled."))
        except Unavailable as error:
            if call.key:
                raise
            if resolve.needs_owner(self.registry, call):
                return self.refuse(call, Unavailable(f"The session's owner cannot be read. {error.message}"))
            caller = call.caller
        outcome = self._begin_for_owner(replace(call, caller=caller))
        if isinstance(outcome, Outcome):
            return outcome
        return await outcome

    def _refuse_session(self, call: Call, error: Denied) -> Outcome:
        """The call is not logged as one of that session."""
        return self.refuse(replace(call, session=None), error)

    def _begin_for_owner(self, call: Call) -> Pending:
        try:
            if call.key and not (call.key.writes_only and resolve.only_reads(self.registry, call)):
                self.registry.check_grant(call.tool, call.caller)
                return self._call_once(call, call.key)
            if call.caller.ticket or call.tool == CALL_BY_NAME:
                call = resolve.unwrap(self.registry, call)
            if tracing.active:
                return self._trace(tracing.active, call)
            tool = self.registry.known(call.tool, call.caller)
        except WarmlineError as error:
            return self.refuse(call, error)
        if tool:
            return self._proceed(call, tool)
        return self._find_then_proceed(call)

    async def call(self, call: Call) -> Outcome:
        outcome = self.begin(call)
        if isinstance(outcome, Outcome):
            return outcome
        return await outcome

    def refuse(self, call: Call, error: WarmlineError) -> Outcome:
        """End a call that is not to be made, and log it."""
        return self._unsent(call, refused(error))

    def set_quarantine(self, seconds: float) -> None:
        """How long a write with no reply counts as still running."""
        self.settler.quarantine = seconds

    def cancel_tasks(self) -> None:
        """Cancel the work that has outlived its request. For a daemon that is stopping."""
        self.keys.tasks.cancel()
        self.settler.tasks.cancel()

    async def wait_through(self, call: Call, outcome: Outcome, waiting: Waiting = nullcontext) -> Outcome:
        """Make the call again each time that the question it waits for is answered, until it ends.

        Raises `Unavailable` if the daemon stops, and lets a cancellation through: nothing is in flight then.
        """
        while outcome.waits_for:
            try:
                with waiting():
                    question = await self._questions.wait(call.caller.namespace, outcome.waits_for)
            except NotFound:
                erased = Denied(f"{call.tool} was not sent: its question was erased with its session.")
                return counted(self.registry.usage_of(call.tool), refused(erased))
            if call.caller.ticket:
                call.caller.ticket.check()
            declined = question if question.status == "declined" else None
            outcome = await self.call(replace(call, declined=declined))
        return outcome

    def distrust(self, name: str) -> None:
        """An earlier daemon left a write to this tool in flight. Only its own children died with it."""
        source = self.registry.sources.get(self.registry.lane(name)[0])
        # In a fleet, its notice in the shared epoch does this.
        if source and (source.server.url or source.server.openapi) and not self.shares_store:
            tool = self.registry.last_known(name)
            self.settler.distrust((tool and tool.policy.reach) or Reach(group_of(source.server)))

    def _unsent(self, call: Call, outcome: Outcome, began: int = 0) -> Outcome:
        """Log and count a call that ends before it gets to `_proceed`."""
        with suppress(WarmlineError):
            call = resolve.unwrap(self.registry, call)
        self._log.note(call, self.registry.last_known(call.tool), outcome, began)
        return counted(self.registry.usage_of(call.tool), outcome)

    async def _call_once(self, call: Call, key: Key) -> Outcome:
        performed = False

        def perform(keyless: Call) -> Awaitable[Outcome]:
            nonlocal performed
            performed = True
            return self.call(keyless)

        began = time.time_ns()
        outcome = await self.keys.call_once(call, key, perform, resolve.workspace_of(self.registry, call))
        if not performed:  # It got the outcome of another call with the key, or was refused.
            reused = not isinstance(outcome.sent, NotSent)
            self._unsent(call, replace(outcome, cached=reused), began)
        return outcome

    def _proceed(self, call: Call, tool: RegisteredTool, started: float | None = None) -> Pending:
        """The call's timeout counts from `started`, by default from now."""
        try:
            if call.verdicts is None:
                args = tool.checked(call.args)
                if args is not call.args:
                    call = replace(call, args=args)
            pending = self._pass_stages(call, tool, started)
        except InvalidArgs as error:
            return self.refuse(call, error)
        except TooSlow:
            return self._check_then_proceed(call, tool, started or self._loop.time())
        log = self._log
        if isinstance(pending, Outcome):
            if not pending.cached:  # A memo hit was noted where its key was at hand.
                log.note(call, tool, pending)
        elif tool.policy.traits.writes:
            if log.keeps_writes:
                return log.follow_write(call, tool, pending)
        elif log.keeps_reads:
            return log.follow(call, tool, pending)
        return pending

    async def _check_then_proceed(self, call: Call, tool: RegisteredTool, started: float) -> Outcome:
        try:
            async with asyncio.timeout_at(started + (call.timeout or tool.policy.timeout)):
                call = await checked_in_worker(call, tool)
        except WarmlineError as error:
            return self.refuse(call, error)
        except TimeoutError:
            late = f"The arguments for {tool.name} were still being checked at its timeout. Send less."
            return self.refuse(call, Timeout(late))
        except asyncio.CancelledError:
            return self.refuse(call, Cancelled("The call was cancelled."))
        try:
            current = self.registry.known(call.tool, call.caller)
        except WarmlineError as error:
            return self.refuse(call, error)
        if current is not None and current.policy != tool.policy:  # A reload has changed its rules meanwhile.
            return await self._check_then_proceed(call, current, started)
        outcome = self._proceed(call, tool, started)
        if isinstance(outcome, Outcome):
            return outcome
        return await outcome

    def _pass_stages(self, call: Call, tool: RegisteredTool, started: float | None) -> Pending:
        try:
            check(call, tool)
        except TooSlow:
            raise
        except WarmlineError as error:
            return counted(tool.usage, refused(error))
        policy = tool.policy
        asks = (policy.ask or call.must_ask) and needs_approval(call, tool)
        if tool.full_name in STARTS_RUN:
            return self._approver.start_run(call, tool, self._send_approved)
        if asks:
            return self._approver.call(call, tool, self._send_approved)
        memo_key = None
        if policy.lifetime:
            memo_key = key_of(call, tool)
            if hit := self._reuse.hit(call, tool, memo_key):
                if self._log.keeps_reads:
                    self._log.note_hit(call, tool, memo_key)
                return hit
        backend = self.registry.backend(tool)
        deadline = (started or self._loop.time()) + (call.timeout or policy.timeout)
        if memo_key:
            return self._reuse.share(backend, call, tool, memo_key, deadline)
        sender = Sender.of_call(backend, call, tool, deadline)
        if sender.request.writes:
            return self.settler.write(tool, sender)
        return self.settler.read(tool, sender, compare=policy.effect == "read" and not call.fresh)

    async def _send_approved(self, call: Call, tool: RegisteredTool) -> Outcome:
        try:
            backend = self.registry.backend(tool)
        except Unavailable as error:
            return counted(tool.usage, refused(error))
        sender = Sender.of_call(
            backend, call, tool, self._loop.time() + (call.timeout or tool.policy.timeout)
        )
        if sender.request.writes:
            return await self.settler.write(tool, sender)
        return await self.settler.read(tool, sender)

    async def _find_then_proceed(self, call: Call) -> Outcome:
        started = self._loop.time()
        began = time.time_ns()
        try:
            tool = await resolve.find_tool(self.registry, call)
        except Unavailable as error:
            last = self.registry.last_known(call.tool)
            unruled = last and not (last.policy.deny or last.policy.ask or call.must_ask)
            stored = last and unruled and await self._reuse.stored(call, last)
            if stored:
                return self._unsent(call, Outcome(stored, cached=True), began)
            return self._unsent(call, refused(error), began)
        except WarmlineError as error:
            return self._unsent(call, refused(error), began)
        except asyncio.CancelledError:
            return self._unsent(call, refused(Cancelled("The call was cancelled.")), began)
        outcome = self._proceed(call, tool, started if call.timeout else None)
        if isinstance(outcome, Outcome):
            return outcome
        return await outcome

    async def _trace(self, traces: tracing.Tracing, call: Call) -> Outcome:
        tool = self.registry.last_known(call.tool)
        name = tool.name if tool else "(unlisted)"
        attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}
        with traces.span(f"execute_tool {name}", attributes) as span:
            outcome = await self._find_then_proceed(call)
            span.set_attributes({"warmline.cached": outcome.cached, "warmline.attempts": outcome.attempts})
            if outcome.sent.error:
                traces.fail(span, outcome.sent.error.kind)
            return outcome
