"""Noting each call as it ends, and storing the notes in batches, off the path of the calls.

Calls are stored every `_INTERVAL`, unsynced. Writes that are few enough, as an agent's are, get more: each is
stored as in flight when it begins, and with its outcome before it is answered.

A call has one entry, however many attempts it took. That of its outcome replaces the one it had while it
waited for a person. A plan that is refused for naming a denied tool leaves one `denied` entry, for that
tool.
"""

from __future__ import annotations

import asyncio
import os
from collections import defaultdict, deque
from collections.abc import Awaitable, Hashable
from contextlib import suppress
from itertools import chain
from time import time_ns
from typing import TypeAlias

import structlog
from msgspec import Raw

from warmline.base import values
from warmline.base.caller import RECALL, REMEMBER, STARTS_RUN
from warmline.base.errors import OutcomeUnknown, WarmlineError
from warmline.base.redaction import Secrets
from warmline.base.tasks import Tasks
from warmline.base.values import encode
from warmline.config.settings import Settings
from warmline.dispatch.call import Call, Outcome
from warmline.dispatch.call_log.entries import (
    MAX_ARGS,
    AlikeCall,
    CallBatch,
    CallEntry,
    CallGroup,
    beginning,
    call_id,
    encode_batch,
    groups_of,
    halves,
    shorten,
)
from warmline.dispatch.call_log.segments import EncodedBatch, Segments, without
from warmline.dispatch.call_log.undo import write_undo
from warmline.dispatch.effects import TRAITS
from warmline.dispatch.registry import Registry
from warmline.dispatch.tool import RegisteredTool
from warmline.store.base import Commit, Partition, Store
from warmline.upstream.sending import Answered

_INTERVAL = 0.1
_PROMPT_BURST = 50
_PROMPT_RATE = 20
"""Writes a second that are stored at once, after a burst. More would cost a busy daemon its throughput."""
_QUICK = 0.002
"""A write that ends sooner is stored only once, so its answer waits for one commit and not two."""
_PATIENCE = 0.25
"""The longest that an answer waits for the log."""
_RETRY = 1.0
_MAX_SUCCESSES = 256
_MAX_UNSTORED_BYTES = 32 * 1024 * 1024
_ERASURE = "calls-erasure"
"""The kind of the notice that tells other daemons of an erasure. Nothing is stored under it."""

_MEMORY_TOOLS = frozenset({REMEMBER, RECALL})
"""What they are given is not logged, since `memory.forget` must leave no copy of a fact."""
_WRITE_EFFECTS = frozenset(effect for effect, traits in TRAITS.items() if traits.writes)

_Success: TypeAlias = tuple[Call, RegisteredTool, int, int]
"""With when it began and ended."""

_log = structlog.get_logger()


class CallLog:
    """Nothing here raises into a call, or changes how it ended."""

    def __init__(self, store: Store, segments: Segments, secrets: Secrets, registry: Registry) -> None:
        self.keeps_reads = False
        self.keeps_writes = False
        self._store = store
        self._segments = segments
        self._secrets = secrets
        self._registry = registry
        self._daemon = os.urandom(2).hex()
        self._loop = asyncio.get_running_loop()
        self._tasks = Tasks()

        self._running: dict[int, tuple[Call, RegisteredTool]] = {}
        """By when each began. An erasure takes a call out, and its end is then not noted."""
        self._flushed_at = 0
        self._flush_due = False
        self._successes: list[_Success] = []
        self._hits: dict[Hashable, tuple[Call, RegisteredTool, list[int]]] = {}
        """The first of some equal memo hits, and the time of each."""
        self._entries: dict[str, list[CallEntry]] = defaultdict(list)
        self._timer: asyncio.TimerHandle | None = None

        self._unstored: deque[EncodedBatch] = deque()
        self._unstored_bytes = 0
        self._storing: asyncio.Task[None] | None = None
        self._store_lock = asyncio.Lock()
        self._waiters: list[asyncio.Future[None]] = []
        self._failing = False
        self._dropped = 0
        self._prompt_credit = float(_PROMPT_BURST)
        self._credited_at = 0.0
        store.subscribe(self._on_notice)

    def configure(self, settings: Settings) -> None:
        self.keeps_reads = settings.calls == "all"
        self.keeps_writes = settings.calls != "off"

    # Noting calls.

    def note_hit(self, call: Call, tool: RegisteredTool, memo_key: Hashable) -> None:
        """As `note`, for a memo hit. Equal hits share an entry, so that each costs little but its time."""
        alike = (tool, memo_key, call.via, call.caller.name, call.caller.owner, call.session, call.step)
        hits = self._hits.get(alike)
        if hits is None:
            hits = self._hits[alike] = call, tool, []
            self._flush_later()
        hits[2].append(time_ns())

    def note(self, call: Call, tool: RegisteredTool | None, outcome: Outcome, began: int = 0) -> None:
        """A call has ended that was not sent."""
        writes = tool is not None and tool.policy.traits.writes
        if self.keeps_reads or (writes and self.keeps_writes):
            self._add(call, self._entry(call, tool, began or time_ns()), outcome)

    def begin(self, call: Call, tool: RegisteredTool) -> int:
        """A call is under way, until `succeeded` or `follow`. When it began, or zero if it is not logged."""
        if tool.policy.traits.writes:
            if not self.keeps_writes:
                return 0
            if self._timer is None:
                self._flush_later()
            if call.step is None:  # A step is in its run's journal.
                self._prompt_credit -= 1
        elif not self.keeps_reads:
            return 0
        began = time_ns()
        self._running[began] = call, tool
        return began

    def holds_next_write(self) -> bool:
        """Whether its answer must wait for the log, and so go through `follow_write`."""
        if not self.keeps_writes:
            return False
        if self._timer is None:
            self._flush_later()
        return self._prompt_credit >= 1

    def succeeded(self, call: Call, tool: RegisteredTool, began: int) -> None:
        """Plain successes are most calls, and cost less when many are turned into entries together."""
        if self._running.pop(began, None) is None:
            return
        self._successes.append((call, tool, began, time_ns()))
        if self._timer is None:
            self._flush_later()
        elif len(self._successes) >= _MAX_SUCCESSES:
            self._collect_successes()

    async def follow(
        self, call: Call, tool: RegisteredTool, pending: Awaitable[Outcome], began: int = 0
    ) -> Outcome:
        """For a call whose answer does not wait for the log. It begins now, unless it has `began`."""
        began = began or self.begin(call, tool)
        try:
            outcome = await pending
            self._note_end(call, tool, began, outcome)
        finally:
            self._running.pop(began, None)
        return outcome

    async def follow_write(self, call: Call, tool: RegisteredTool, pending: Awaitable[Outcome]) -> Outcome:
        began = self.begin(call, tool)
        prompt = bool(began) and call.step is None and self._prompt_credit >= 0
        in_flight = self._loop.call_later(_QUICK, self._flush_soon) if prompt else None
        try:
            outcome = await pending
            entry = None
            if tool.policy.undo and call.step is None and outcome.failure is None:
                entry = await self._undoable_entry(call, tool, began, outcome.answer())
            if began not in self._running:
                return outcome
            self._note_end(call, tool, began, outcome, entry)
        finally:
            if in_flight:
                in_flight.cancel()
            self._running.pop(began, None)
        if prompt and not self._failing:
            with suppress(asyncio.CancelledError):  # The call is over, so there is nothing left to stop.
                self._flush_soon()
                await self._wait_for_store(_PATIENCE)
        return outcome

    def is_running(self, call: str, entry: CallEntry) -> bool:
        return entry.at in self._running and call == call_id(entry.at, self._daemon)

    def _note_end(
        self, call: Call, tool: RegisteredTool, began: int, outcome: Outcome, entry: CallEntry | None = None
    ) -> None:
        is_plain = not (entry or outcome.sent.error or outcome.cached or outcome.question)
        if is_plain and tool.full_name not in STARTS_RUN:
            self.succeeded(call, tool, began)
        elif began in self._running:
            self._add(call, entry or self._entry(call, tool, began), outcome)

    def _entry(self, call: Call, tool: RegisteredTool | None, began: int) -> CallEntry:
        args = encode(call.args)
        name = tool.full_name if tool else beginning(call.tool, self._secrets)
        entry = CallEntry(
            began, name, Raw(args), call.via, call.caller.name, None, call.session, call.caller.owner
        )
        if tool:
            entry.effect = tool.policy.effect
        if name in _MEMORY_TOOLS:
            entry.args = Raw(b"{}")
            entry.shortened = True
        elif len(args) > MAX_ARGS:
            entry.args = Raw(shorten(call.args, self._secrets))
            entry.shortened = True
        if call.step:
            entry.run = call.step.run
            entry.step = call.step.step
        return entry

    def _add(self, call: Call, entry: CallEntry, outcome: Outcome) -> None:
        entry.micros = (time_ns() - entry.at) // 1000
        entry.cached = outcome.cached
        entry.question = outcome.question
        if outcome.sent.error or entry.tool in STARTS_RUN:
            if entry.tool in STARTS_RUN and outcome.waits_for not in (None, outcome.question):
                return  # The step that waits has an entry, and the plan gets its own when it ends.
            entry.question = outcome.waits_for or outcome.question
            if failure := outcome.failure:
                entry.status = failure["kind"]
                if entry.tool not in _MEMORY_TOOLS:
                    entry.error = beginning(failure["message"], self._secrets)
        self._entries[call.caller.namespace].append(entry)
        if self._timer is None:
            self._flush_later()

    async def _undoable_entry(
        self, call: Call, tool: RegisteredTool, began: int, answer: Answered
    ) -> CallEntry:
        spec = tool.policy.undo
        assert spec
        entry = self._entry(call, tool, began)
        entry.workspace = call.caller.workspace
        if not self._registry.may_have(spec.tool):
            reason = f"There is no tool '{spec.tool}'. `undo.tool` takes a full name, as in SERVER__TOOL."
            entry.no_undo = beginning(reason, self._secrets)
            return entry
        try:
            entry.undo = await write_undo(
                spec, call.args, answer.value, call.caller.namespace, self._secrets, entry.at
            )
        except WarmlineError as error:
            entry.no_undo = beginning(error.message, self._secrets)
        except asyncio.CancelledError:
            entry.no_undo = "The call was cancelled just as it was answered."
        return entry

    # Storing them.

    async def stored(self, patience: float | None = None) -> None:
        """Return once all that is noted by now is in the store, or the store has failed."""
        self._flush()
        await self._wait_for_store(patience)

    async def _wait_for_store(self, patience: float | None) -> None:
        if self._storing:
            waiter = self._loop.create_future()
            self._waiters.append(waiter)
            await asyncio.wait([waiter], timeout=patience)

    async def close(self) -> None:
        await self.stored(2 * _RETRY)
        self.keeps_reads = self.keeps_writes = False
        self._running.clear()
        self._tasks.cancel()
        await self._tasks.wait()

    def _flush_soon(self) -> None:
        """As soon as a batch could be stored, so that the writes of a burst share their commits."""
        self._flush_due = True
        if self._storing is None:
            self._storing = self._tasks.spawn(self._store_all())

    def _flush_later(self) -> None:
        if self._timer is None:
            self._timer = self._loop.call_later(_INTERVAL, self._flush)
            self._earn_credit()

    def _earn_credit(self) -> None:
        """Every write spends credit, even when there is none, so a daemon that stays busy never has any."""
        now = self._loop.time()
        credit = self._prompt_credit + (now - self._credited_at) * _PROMPT_RATE
        if now - self._credited_at > 2 * _INTERVAL:  # The busy spell is over.
            credit -= min(self._prompt_credit, 0)
        self._prompt_credit = min(max(credit, 0), _PROMPT_BURST)
        self._credited_at = now

    def _flush(self) -> None:
        """Turn what is noted into batches, and see that they are being stored."""
        self._flush_due = False
        self._collect_in_flight()
        self._collect_successes()
        self._collect_hits()
        if self._timer:
            self._timer.cancel()
            self._timer = None
        for namespace, entries in self._entries.items():
            self._queue(namespace, True, [entry for entry in entries if entry.effect in _WRITE_EFFECTS])
            self._queue(namespace, False, [entry for entry in entries if entry.effect not in _WRITE_EFFECTS])
        self._entries.clear()
        if self._unstored and self._storing is None:
            self._storing = self._tasks.spawn(self._store_all())

    def _collect_in_flight(self) -> None:
        """The writes that began since the last flush. Not a plan, which may stop at many questions."""
        for began, (call, tool) in reversed(self._running.items()):
            if began < self._flushed_at:
                break
            if tool.policy.traits.writes and tool.full_name not in STARTS_RUN:
                entry = self._entry(call, tool, began)
                entry.in_flight = True
                entry.status = OutcomeUnknown.kind
                self._entries[call.caller.namespace].append(entry)
        self._flushed_at = time_ns()

    def _collect_successes(self) -> None:
        groups: dict[object, list[AlikeCall]] = {}
        for call, tool, began, ended in self._successes:
            caller = call.caller
            step = call.step
            run = step.run if step else None
            shared = (caller.namespace, tool, call.via, caller.name, caller.owner, call.session, run)
            alike = groups.get(shared)
            micros = (ended - began) // 1000
            if alike is not None and len(args := encode(call.args)) <= MAX_ARGS:
                alike.append(AlikeCall(began, micros, Raw(args), step.step if step else None))
                continue
            entry = self._entry(call, tool, began)
            entry.micros = micros
            if not entry.shortened:
                entry.alike = groups[shared] = []
            self._entries[caller.namespace].append(entry)
        self._successes.clear()

    def _collect_hits(self) -> None:
        for call, tool, times in self._hits.values():
            entry = self._entry(call, tool, times.pop())
            entry.cached = True
            entry.again = times
            self._entries[call.caller.namespace].append(entry)
        self._hits.clear()

    def _queue(self, namespace: str, writes: bool, entries: list[CallEntry]) -> None:
        if not entries:
            return
        data = encode_batch(CallBatch(self._daemon, entries), self._secrets)
        if len(data) > self._segments.segment_size() and (parts := halves(entries)):
            for part in parts:
                self._queue(namespace, writes, part)
            return
        times = list(chain.from_iterable(map(CallEntry.times, entries)))
        # Reads may fill only half of the room, which keeps the rest for writes.
        if self._unstored_bytes > _MAX_UNSTORED_BYTES // (1 if writes else 2):
            self._dropped += len(times)
            return
        groups = {group for entry in entries for group in groups_of(entry.session, entry.owner)}
        self._unstored.append(EncodedBatch(namespace, writes, data, min(times), max(times), groups))
        self._unstored_bytes += len(data)

    async def _store_all(self) -> None:
        try:
            while self._unstored or self._flush_due:
                if self._flush_due:
                    self._flush()
                waiters = self._waiters
                self._waiters = []
                await self._store_queued()
                _wake(waiters)
                if self._failing:
                    await asyncio.sleep(_RETRY)
        finally:
            self._storing = None
            _wake(self._waiters)

    async def _store_queued(self) -> None:
        try:
            async with self._store_lock:
                for _ in range(len(self._unstored)):
                    await self._segments.append(self._unstored[0])
                    self._unstored_bytes -= len(self._unstored.popleft().data)
        except WarmlineError as error:
            if not self._failing:
                _log.warning("cannot store the call log yet", error=error.message)
            self._failing = True
            return
        self._failing = False
        if self._dropped:
            _log.error("calls are missing from the call log, as the store fell behind", count=self._dropped)
            self._dropped = 0

    # Erasing them.

    async def erase(self, namespace: str, group: CallGroup) -> bool:
        """Erase its calls: stored, not yet stored, and still running. Whether there were any.

        Raises `Unavailable`. The caller purges the store.
        """
        digest = values.digest(group)
        if self._store.shared:
            notice = Partition(_ERASURE, namespace, f"{digest}/{time_ns()}/{self._daemon}")
            await self._store.commit(Commit(notice, drop=True, durable=False, notify=True))
            await asyncio.sleep(
                1.5 * _INTERVAL
            )  # A daemon that misses the notice has stored its calls by then.
        return await self._erase(namespace, digest, None)

    async def _erase(self, namespace: str, digest: str, until: int | None) -> bool:
        def is_erased(groups: list[CallGroup], began: int) -> bool:
            in_time = until is None or began <= until
            return in_time and digest in map(values.digest, groups)

        def is_erased_entry(entry: CallEntry) -> bool:
            return is_erased(groups_of(entry.session, entry.owner), min(entry.times()))

        erased = False
        async with self._store_lock:
            for began, (call, _) in list(self._running.items()):
                groups = groups_of(call.session, call.caller.owner)
                if call.caller.namespace == namespace and is_erased(groups, began):
                    del self._running[began]
            self._flush()
            for place, batch in enumerate(list(self._unstored)):
                if batch.namespace == namespace and batch.groups:
                    data = without(batch.data, is_erased_entry)
                    erased |= data != batch.data
                    self._unstored[place] = batch._replace(data=data)
                    self._unstored_bytes -= len(batch.data) - len(data)
        return await self._segments.erase(namespace, digest, is_erased_entry) or erased

    def _on_notice(self, partition: Partition) -> None:
        if partition.kind != _ERASURE:
            return
        digest, until, daemon = partition.name.split("/")
        if daemon != self._daemon:
            self._tasks.spawn(self._erase_for_another(partition.namespace, digest, int(until)))

    async def _erase_for_another(self, namespace: str, digest: str, until: int) -> None:
        while True:
            try:
                if await self._erase(namespace, digest, until):
                    await self._store.purge()
                return
            except WarmlineError:
                await asyncio.sleep(_RETRY)


def _wake(waiters: list[asyncio.Future[None]]) -> None:
    while waiters:
        waiters.pop().set_result(None)
