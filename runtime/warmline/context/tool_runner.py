"""Answering a model's tool calls: reads in parallel, writes in order, and each result appended once."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import groupby

import msgspec

from warmline.base import values
from warmline.base.caller import READ_RESULT, Caller
from warmline.base.errors import (
    Cancelled,
    InvalidArgs,
    OutcomeUnknown,
    Unavailable,
    UnknownTool,
    WarmlineError,
)
from warmline.base.formats import Format
from warmline.base.values import Json, Object
from warmline.context.call_records import CallRecord, CallRecords, key_of, record_name
from warmline.context.loading import shortened_notice
from warmline.dispatch import resolve
from warmline.dispatch.call import Call, Key, Outcome
from warmline.dispatch.dispatcher import Dispatcher, Waiting
from warmline.dispatch.shapes import SEARCH_AND_CALL
from warmline.dispatch.tool import legal_name
from warmline.mcp.input import InputSource
from warmline.mcp.results import blocks_beyond, is_block
from warmline.results.view import View
from warmline.sessions import formats, records
from warmline.sessions.catalog import SessionCatalog
from warmline.sessions.history import Addition, HistoryStore, parse
from warmline.sessions.identity import Session
from warmline.sessions.message import Media, Text, ToolCall, ToolResult
from warmline.sessions.pairing import OpenCall
from warmline.store.base import Commit, Record, StoredRecord, retry_on_conflict

_LAST_REQUEST = "answered"
_UNSEALED = "unsealed"
_ANSWERED_BEFORE = (
    "This call was answered before the session was forked or cut, and its result is not kept. "
    "It was not sent again. Check whether it took effect."
)


class _LastToolRequest(StoredRecord, tag="tool-request"):
    """The last request that had a `key`, so that a repeat gets the same results."""

    key: str
    results: list[Json]
    questions: list[str] = msgspec.field(default_factory=list)


class _UnsealedKeys(StoredRecord, tag="unsealed-keys"):
    """Keys whose outcomes are in the history, and have yet to be erased from the keys' own records."""

    keys: list[str]


def _read_unsealed(record: Record | None) -> list[str]:
    if record is None:
        return []
    stored = values.decode(record.value)
    if isinstance(stored, list):  # Format 1.
        return stored
    return msgspec.convert(stored, _UnsealedKeys).keys


@dataclass(frozen=True, slots=True)
class ToolRequest:
    """A request to run a session's unanswered calls."""

    caller: Caller
    session: Session
    max_tokens: int | None
    key: str | None
    tools: tuple[str, ...] | None
    """The globs offered, if they are not those of the last assembly."""
    input: InputSource | None
    waiting: Waiting | None
    """None if it does not wait for a person."""


@dataclass(slots=True)
class _PendingCall:
    """A call that the model made, and what has come of it so far."""

    open: OpenCall
    call: ToolCall
    format: Format
    record: CallRecord
    writes: bool = False
    refusal: WarmlineError | None = None
    """Why it is not to be run."""
    failure: Object | None = None
    report: Object = field(default_factory=dict)
    result: ToolResult | None = None
    """None while it stays unanswered."""
    question: str | None = None


class ToolRunner:
    def __init__(
        self, sessions: SessionCatalog, history: HistoryStore, dispatcher: Dispatcher, calls: CallRecords
    ) -> None:
        self._calls = calls
        self._sessions = sessions
        self._history = history
        self._dispatcher = dispatcher
        self._keys = dispatcher.keys

    async def run_tools(self, request: ToolRequest) -> tuple[list[Json], list[str]]:
        """The reports of the calls that were answered, and the questions that others wait for.

        A write has a key made from its place in the history, so after a crash its outcome is read back.
        """
        session = request.session
        async with self._sessions.lock(session, "tools"):
            last, leftover, offer = await self._sessions.read(
                session, _LAST_REQUEST, _UNSEALED, records.OFFER
            )
            if request.key is not None and last:
                earlier = msgspec.json.decode(last.value, type=_LastToolRequest)
                if earlier.key == request.key:
                    return earlier.results, earlier.questions
            assembled = records.read_offer(offer)
            # The assembly's own list means what it did there, where it was over the provider's limit.
            if request.tools and assembled == (*request.tools, *SEARCH_AND_CALL):
                request = replace(request, tools=assembled)
            offered = assembled if request.tools is None else request.tools
            caller = request.caller.in_session(session.partition.name, session.owner)
            request = replace(request, caller=self._dispatcher.registry.hold_to_offer(caller, offered))
            calls = await self._pending_calls(request)
            unsealed = _read_unsealed(leftover)
            try:
                await self._perform_all(calls, request)
                answered = [pending for pending in calls if pending.result]
                done = _LastToolRequest(
                    request.key or "",
                    [pending.report for pending in answered],
                    [pending.question for pending in calls if pending.question],
                )
                for pending in answered:
                    if pending.writes or pending.record.shared_key:
                        unsealed.append(key_of(session, pending.open, pending.record))
                if answered:
                    await self._append(session, answered, done, unsealed)
            except (Unavailable, asyncio.CancelledError) as error:
                stopping = isinstance(error, Unavailable) and error.data.get("draining")
                if stopping or not any(pending.writes for pending in calls):
                    raise
                cause = str(error) or "It was cancelled."
                raise OutcomeUnknown(
                    f"Some calls may have been made. Ask again: none is repeated. {cause}"
                ) from None
            with suppress(WarmlineError, asyncio.CancelledError):  # The results are in the history now.
                await self._seal(session, unsealed)
            return done.results, done.questions

    async def forget(self, session: Session, start: int = 0) -> None:
        """Erase the outcomes that are left under the keys of its calls, from the message at `start`."""
        [leftover] = await self._sessions.read(session, _UNSEALED)
        await self._seal(session, await self._calls.held_keys(session, start) + _read_unsealed(leftover))

    async def _seal(self, session: Session, keys: list[str]) -> None:
        for key in keys:
            await self._keys.seal(session.partition.namespace, key, session.alias)
        if keys:
            await self._sessions.write(session, Commit(session.partition, deletes=[_UNSEALED], durable=False))

    async def _pending_calls(self, request: ToolRequest) -> list[_PendingCall]:
        session = request.session
        calls = []
        waiting = (await self._history.head(session)).waiting
        known = dict(zip(waiting, await self._calls.read(session, waiting), strict=True))
        for index, of_message in groupby(waiting, lambda call: call.message):
            for message in await self._history.messages(session, index, index + 1):
                calls += [
                    _PendingCall(call, message.calls[call.place], message.format or "openai", known[call])
                    for call in of_message
                ]
        for pending in calls:
            name = await self._look_up(pending, request.caller)
            if not isinstance(pending.call.args, dict):
                sent = values.as_text(pending.call.args)[:200]
                pending.refusal = InvalidArgs(
                    f"The arguments are not a JSON object, so nothing was run. You sent: {sent}"
                )
            elif not _may_be_called(request, name):
                pending.refusal = UnknownTool(
                    f"There is no tool '{pending.call.name[:200]}' here. Use one of those offered."
                )
        return calls

    async def _look_up(self, pending: _PendingCall, caller: Caller) -> str:
        """Find out whether the call writes, and give its tool's full name."""
        registry = self._dispatcher.registry
        name = pending.call.name
        args = pending.call.args if isinstance(pending.call.args, dict) else {}
        try:
            # A read that was not offered is still a read, and holds back no write.
            unheld = replace(caller, offered=None)
            name = (await registry.find(name, unheld)).full_name
            target = resolve.unwrap(registry, Call(unheld, name, args))
            pending.writes = (await registry.find(target.tool, unheld)).policy.traits.writes
        except WarmlineError as error:
            pending.writes = True  # It may have been one before a crash.
            pending.refusal = error
        return name

    async def _perform_all(self, calls: list[_PendingCall], request: ToolRequest) -> None:
        """The model wrote each call before it saw any result, so no write follows one that failed."""
        failed_write: _PendingCall | None = None
        for writes, batch in groupby(calls, lambda pending: pending.writes):
            if not writes:
                await self._perform_reads(list(batch), request)
                continue
            for pending in batch:
                if failed_write and not pending.refusal:
                    pending.refusal = _not_sent_after(failed_write)
                elif not failed_write and any(earlier.question for earlier in calls):
                    continue
                await self._perform(pending, request)
                _stop_if_cancelled()
                if pending.failure and not failed_write:
                    failed_write = pending

    async def _perform_reads(self, reads: list[_PendingCall], request: ToolRequest) -> None:
        for error in await asyncio.gather(
            *(self._perform(read, request) for read in reads), return_exceptions=True
        ):
            if error:
                raise error
        _stop_if_cancelled()

    async def _call(self, pending: _PendingCall, request: ToolRequest) -> Outcome:
        session = request.session
        key = Key(key_of(session, pending.open, pending.record), session.alias)
        call_key = key if pending.writes else None
        call = Call(
            request.caller,
            pending.call.name,
            pending.call.args,
            session.partition.name,
            key=call_key,
            via="run_tools",
            input=request.input,
        )
        # What was sent before a crash has its recorded outcome, whatever would refuse it now.
        if pending.refusal and not (pending.writes and await self._keys.is_used(call, key)):
            return self._dispatcher.refuse(call, pending.refusal)
        outcome = await self._dispatcher.call(call)
        if request.waiting:
            outcome = await self._dispatcher.wait_through(call, outcome, request.waiting)
        return outcome

    async def _perform(self, pending: _PendingCall, request: ToolRequest) -> None:
        record = pending.record
        cached = False
        if not (record.error or record.shown):
            if record.answered and pending.writes:
                record.error = record.failure = OutcomeUnknown(_ANSWERED_BEFORE).brief()
            else:
                outcome = await self._call(pending, request)
                if outcome.waits_for:
                    pending.question = outcome.waits_for
                    return
                cached = outcome.cached
                record.failure = outcome.failure
                if outcome.sent.error:
                    record.error = outcome.sent.error.brief()
                else:
                    record.shown = await self._shown(outcome, request)
        _answer(pending, cached)

    async def _shown(self, outcome: Outcome, request: ToolRequest) -> Object:
        result = outcome.answer()
        value = result.value
        if result.content and value is result.content:
            value = ""
        content = blocks_beyond(value, result.content) if result.content else None
        shown = {"value": value, "content": content, "warning": result.warning}
        if request.max_tokens is not None:
            caller = request.caller
            view = View(None, request.max_tokens, caller.handoff, caller.owner)
            holder = request.session.partition
            shown |= await view.of(
                value, self._sessions.results, caller.namespace, content=content, holder=holder
            )
        return shown

    async def _append(
        self, session: Session, calls: list[_PendingCall], done: _LastToolRequest, unsealed: list[str]
    ) -> None:
        """Append the results of the calls that are still unanswered, with nothing slipping in between."""
        puts = {}
        if done.key:
            puts[_LAST_REQUEST] = values.encode(done)
        if unsealed:
            puts[_UNSEALED] = values.encode(_UnsealedKeys(unsealed))

        async def attempt() -> None:
            head = await self._history.head(session)
            due = [pending for pending in calls if pending.open in head.waiting]
            if len({pending.call.id for pending in due}) < len(due):
                # A result answers the latest call with its id, so the latest message's results go first.
                due.sort(key=lambda pending: -pending.open.message)
            kept = {}
            for pending in due:
                if pending.writes:
                    record = msgspec.structs.replace(pending.record, shared_key=None, answered=True)
                    kept[record_name(pending.open)] = values.encode(record)
            messages = []
            for (_, format), group in groupby(due, lambda pending: (pending.open.message, pending.format)):
                results = [pending.result for pending in group if pending.result]
                messages += parse(format, formats.result_messages(format, results))
            await self._history.append_after(session, head, Addition(messages, puts=puts | kept))

        await retry_on_conflict(attempt)


def _may_be_called(request: ToolRequest, full_name: str) -> bool:
    """Whether the model may name the tool itself. A list given with the request is always taken as it is."""
    globs = request.caller.offered if request.tools is None else request.tools
    if globs is None or full_name == READ_RESULT:
        return True
    return values.matches(full_name, globs) or values.matches(legal_name(full_name), globs)


def _answer(pending: _PendingCall, cached: bool) -> None:
    """Give it the report and the result of the outcome in its record."""
    record = pending.record
    pending.failure = record.failure
    pending.report = {"call_id": pending.call.id, "tool": pending.call.name}
    if record.error:
        pending.report["error"] = record.error
        text = Text(f"Error ({record.error['kind']}): {record.error['message']}")
        pending.result = ToolResult(pending.call.id, (text,), is_error=True)
        return
    shown = record.shown
    assert shown
    pending.report |= {"value": shown["value"], "cached": cached}
    pending.report |= {name: shown[name] for name in ("handle", "warning") if shown.get(name)}
    pending.result = ToolResult(pending.call.id, tuple(_content(shown)))


def _not_sent_after(failed_write: _PendingCall) -> Cancelled:
    assert failed_write.failure
    fate = "did not succeed"
    if failed_write.failure["kind"] == OutcomeUnknown.kind:
        fate = "has an unknown outcome"
    return Cancelled(
        f"This was not sent, because the call of {failed_write.call.name[:200]} before it {fate}. "
        "Read that result first, and call this again only if it is still right."
    )


def _stop_if_cancelled() -> None:
    """The dispatcher makes a cancellation a call's outcome. It must still stop the calls that follow."""
    task = asyncio.current_task()
    if task and task.cancelling():
        raise asyncio.CancelledError


def _content(shown: Object) -> Iterator[Text | Media]:
    text = values.as_text(shown["value"])
    for block in shown["content"] or ():
        if is_block(block) and block["type"] == "text":
            text += f"\n{block['text']}"
    for name in ("handle", "content_handle"):
        if name in shown:
            text += shortened_notice(shown[name])
    if shown["warning"]:
        text += f"\n[The call succeeded. {shown['warning']['message']}]"
    media = []
    for block in shown["content"] or ():
        kind = block["type"] if is_block(block) else None
        if kind == "image":
            media.append(Media("image", block["mimeType"], block["data"]))
        elif kind == "audio" or (kind == "resource" and "blob" in block["resource"]):
            text += f"\n[The result also holds binary {kind} content, which a model cannot be shown.]"
        elif kind != "text":
            text += f"\n{values.as_text(block)}"
    if text or not media:
        yield Text(text)
    yield from media
