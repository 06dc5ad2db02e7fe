"""Answering a model's tool calls: reads in parallel, writes in order, and each result appended once."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby

from warmline import values
from warmline.caller import Caller
from warmline.context.assembler import READ_RESULT
from warmline.context.scene import shortened
from warmline.dispatch.call import Call
from warmline.dispatch.dispatcher import Dispatcher
from warmline.dispatch.keys import Keys
from warmline.errors import Conflict, InvalidArgs, OutcomeUnknown, UnknownTool, WarmlineError
from warmline.mcp.results import text_of
from warmline.results.view import View
from warmline.sessions import formats
from warmline.sessions.catalog import Sessions
from warmline.sessions.history import Addition, History, parse
from warmline.sessions.identity import Session
from warmline.sessions.message import Format, Media, Text, ToolCall, ToolResult
from warmline.sessions.pairing import OpenCall
from warmline.values import Json, Object

_LAST = "answered"
"""The record of the last request that had a `key`, and its results."""


@dataclass(slots=True)
class _Job:
    open: OpenCall
    call: ToolCall
    format: Format
    writes: bool = False
    refused: bool = False
    report: Object = field(default_factory=dict)
    result: ToolResult | None = None


class Answering:
    def __init__(self, sessions: Sessions, history: History, dispatcher: Dispatcher, keys: Keys) -> None:
        self._sessions = sessions
        self._history = history
        self._dispatcher = dispatcher
        self._keys = keys

    async def run_tools(
        self,
        caller: Caller,
        session: Session,
        max_tokens: int | None,
        key: str | None,
        tools: tuple[str, ...] | None,
    ) -> list[Json]:
        """A write has a key made from its place in the history, so after a crash its outcome is read back."""
        async with self._sessions.turn(session, "tools"):
            [last] = await self._sessions.read(session, _LAST)
            if key is not None and last and (earlier := values.decode(last.value))["key"] == key:
                return list(earlier["results"])
            jobs = await self._jobs(caller, session, tools)
            for writes, batch in groupby(jobs, lambda job: job.writes):
                if not writes:
                    await asyncio.gather(*(self._perform(job, caller, session, max_tokens) for job in batch))
                    continue
                for job in batch:
                    await self._perform(job, caller, session, max_tokens)
                    _stop_if_cancelled()
            reports = await self._append(session, jobs, key) if jobs else []
            for job in jobs:
                if job.writes:
                    await self._keys.seal(caller.namespace, _key(session, job.open))
            return reports

    async def forget(self, session: Session) -> None:
        """Erase the outcomes that a crash left recorded but not appended."""
        for call in (await self._history.head(session)).waiting:
            await self._keys.seal(session.partition.namespace, _key(session, call))

    async def _jobs(self, caller: Caller, session: Session, tools: tuple[str, ...] | None) -> list[_Job]:
        jobs = []
        for index, waiting in groupby((await self._history.head(session)).waiting, lambda call: call.message):
            for message in await self._history.messages(session, index, index + 1):
                jobs += [
                    _Job(call, message.calls[call.place], message.format or "openai") for call in waiting
                ]
        for job in jobs:
            # What cannot be looked up counts as a write, as it may have been one before a crash.
            job.writes = True
            name = job.call.name
            with suppress(WarmlineError):
                tool = await self._dispatcher.registry.find(name, caller)
                job.writes, name = tool.policy.traits.writes, tool.full_name
            job.refused = tools is not None and not values.matches(name, (*tools, READ_RESULT))
        return jobs

    async def _perform(self, job: _Job, caller: Caller, session: Session, max_tokens: int | None) -> None:
        job.report = {"call_id": job.call.id, "tool": job.call.name}
        try:
            if not isinstance(job.call.args, dict):
                sent = values.as_text(job.call.args)[:200]
                raise InvalidArgs(
                    f"The arguments are not a JSON object, so nothing was run. You sent: {sent}"
                )
            if job.refused:
                raise UnknownTool(f"There is no tool '{job.call.name[:200]}' here. Use one of those offered.")
            call = Call(caller, job.call.name, job.call.args, session.partition.name)
            keyed = job.writes and self._keys.call(call, _key(session, job.open), session.partition)
            outcome = await (keyed or self._dispatcher.call(call))
        except WarmlineError as error:
            job.report["error"] = error.brief()
            text = Text(f"Error ({error.kind}): {job.report['error']['message']}")
            job.result = ToolResult(job.call.id, (text,), is_error=True)
            return
        result = outcome.result
        value = (
            (text_of(result.raw) or "") if result.content and result.value is result.content else result.value
        )
        shown = {"value": value, "content": result.content, "warning": result.warning}
        if max_tokens is not None:
            view, results = View(None, max_tokens, caller.handoff), self._sessions.results
            shown |= await view.of(
                value, results, caller.namespace, content=result.content, holder=session.partition
            )
        job.report |= {"value": shown["value"], "cached": outcome.cached}
        job.report |= {name: shown[name] for name in ("handle", "warning") if shown.get(name)}
        job.result = ToolResult(job.call.id, tuple(_content(shown)))

    async def _append(self, session: Session, jobs: list[_Job], key: str | None) -> list[Json]:
        """Append the results of the calls that are still unanswered, with nothing slipping in between."""
        while True:
            head = await self._history.head(session)
            # A result answers the latest call with its id, so the latest message's results go first.
            due = sorted((job for job in jobs if job.open in head.waiting), key=lambda job: -job.open.message)
            messages = []
            for (_, format), group in groupby(due, lambda job: (job.open.message, job.format)):
                messages += parse(
                    format, formats.result_messages(format, [j.result for j in group if j.result])
                )
            reports = [job.report for job in jobs]
            puts = {} if key is None else {_LAST: values.encode({"key": key, "results": reports})}
            with suppress(Conflict):
                await self._history.append(session, Addition(messages, if_length=head.length, puts=puts))
                return reports


def _key(session: Session, call: OpenCall) -> str:
    return f"session/{session.uid}/{call.message}/{call.place}"


def _stop_if_cancelled() -> None:
    """A cancelled write gives an unknown outcome in place of the cancellation, which must still stop us."""
    task = asyncio.current_task()
    if task and task.cancelling():
        raise OutcomeUnknown(
            "It was cancelled, and some calls may have been made. Ask again: none is repeated."
        )


def _content(shown: Object) -> Iterator[Text | Media]:
    text = values.as_text(shown["value"])
    for name in ("handle", "content_handle"):
        if name in shown:
            text += shortened(shown[name])
    if shown["warning"]:
        text += f"\n[The call succeeded. {shown['warning']['message']}]"
    media = []
    for block in shown["content"] or ():
        kind = block.get("type") if isinstance(block, dict) else None
        if kind == "image" and isinstance(block.get("data"), str):
            media.append(Media("image", str(block.get("mimeType")), block["data"]))
        elif kind == "audio" or (kind == "resource" and "blob" in (block.get("resource") or ())):
            text += f"\n[The result also holds binary {kind} content, which a model cannot be shown.]"
        elif kind != "text":
            text += f"\n{values.as_text(block)}"
    if text or not media:
        yield Text(text)
    yield from media
