"""A session's stored messages, each with what a model saw of it in one assembly, and why."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from warmline.base.caller import Caller
from warmline.base.errors import NotFound
from warmline.base.values import Object
from warmline.context.assembler import Assembler
from warmline.context.assemblies import Assemblies, AssemblyRecord
from warmline.context.loading import shortened_from
from warmline.context.turns import index_of
from warmline.context.view import ViewMessage, part_key, without_signed_thinking
from warmline.memory.messages import locate
from warmline.sessions import records
from warmline.sessions.catalog import SessionCatalog
from warmline.sessions.history import HistoryStore
from warmline.sessions.identity import Session
from warmline.sessions.message import CallRef, Message, Text, ToolResult
from warmline.sessions.readable import ReadableWriter

_STALE_THINKING = "thinking was left out: it is signed for a request that began otherwise"
_NOT_CONTENT = "cachePoint"


@dataclass(frozen=True, slots=True)
class TranscriptRequest:
    assembly: str | None
    offset: int
    limit: int
    max_chars: int


class _LoadedAssembly(NamedTuple):
    id: str
    record: AssemblyRecord
    view: list[ViewMessage]


class _WhatWasSeen:
    """What one assembly made of each message. No I/O."""

    def __init__(
        self, uid: str, record: AssemblyRecord, view: Sequence[ViewMessage], writer: ReadableWriter
    ) -> None:
        self._record = record
        self._writer = writer
        self._shown = {each.message.index: each.message for each in view if not each.milestone}
        self._left_out: dict[int, list[str]] = defaultdict(list)
        for block in record.request(view).left_out:
            if block["kind"] != _NOT_CONTENT:
                self._left_out[block["index"]].append(f"{block['kind']} was left out: {block['reason']}")
        self._dropped_thinking = set(record.replay.dropped_thinking if record.replay else ())
        self._recalled: dict[int, str] = {}
        for line in record.lines:
            place = locate(line.origin or "")
            if place and place[0] == uid and line.reason is None:
                self._recalled[place[1]] = line.text

    def of_system(self, system: Message) -> Object:
        earlier = self._record.system_message()
        if earlier is None or earlier.text != system.text:
            return {"seen": "none", "why": ["it was set after this assembly"]}
        return {"seen": "whole", "why": []}

    def of(self, stored: Message) -> Object:
        index = index_of(stored)
        shown = self._shown.get(index)
        if shown is None:
            return self._of_absent(stored)
        unsigned = without_signed_thinking(stored)
        in_view = stored
        if index < self._record.view.layout.thinking_from:
            in_view = unsigned
        left_out = list(self._left_out[index])
        if in_view is unsigned or index in self._dropped_thinking:
            left_out += [_STALE_THINKING] * (len(stored.parts) - len(unsigned.parts))
        why = left_out + self._why_cut(index, len(stored.parts))
        seen = "whole"
        if left_out and not stored.results and len(left_out) >= _count_blocks(stored):
            seen = "none"
        elif why:
            seen = "part"
        if any(map(shortened_from, stored.results)):
            why.append("the result was shortened before it was stored; its handle leads to the whole")
        described: Object = {"seen": seen, "why": list(dict.fromkeys(why))}
        if instead := self._replacements(in_view, shown):
            described["instead"] = instead
        return described

    def _of_absent(self, stored: Message) -> Object:
        index = index_of(stored)
        if index >= self._record.length:
            return {"seen": "none", "why": ["it was appended after this assembly"]}
        described: Object = {"seen": "none", "why": ["there was no room for it, or for a summary of it"]}
        for milestone in self._record.view.layout.milestones:
            if milestone.start <= index < milestone.end and milestone.summary:
                why = f"a summary stands for messages {milestone.start} to {milestone.end - 1}"
                described = {"seen": "summary", "why": [why]}
                if stored.text and f": {stored.text}\n" in f"{milestone.summary}\n":
                    described["why"] = [f"{why}, and quotes these words"]
        if index in self._recalled:
            described["why"].append("a recall brought it back as a note")
            described |= {"seen": "part", "instead": [self._writer.text(self._recalled[index])]}
        return described

    def _why_cut(self, index: int, parts: int) -> list[str]:
        keys = {part_key(index, part) for part in range(parts)}
        why = []
        if not keys.isdisjoint(self._record.view.cuts):
            why.append("sessions.prune kept only a part of the result")
        if not keys.isdisjoint(self._record.view.layout.previews):
            why.append("it was shortened to fit the budget")
        return why

    def _replacements(self, stored: Message, shown: Message) -> list[Object]:
        """The texts that were sent in place of parts."""
        changed = [new for old, new in zip(stored.parts, shown.parts, strict=True) if new != old]
        return [self._writer.text(part.text) for part in changed if isinstance(part, (Text, ToolResult))]


def _count_blocks(message: Message) -> int:
    return sum(not (isinstance(part, Text) and not part.text.strip()) for part in message.parts)


class Transcripts:
    def __init__(
        self, sessions: SessionCatalog, history: HistoryStore, assembler: Assembler, assemblies: Assemblies
    ) -> None:
        self._sessions = sessions
        self._history = history
        self._assembler = assembler
        self._assemblies = assemblies

    async def page(self, caller: Caller, session: Session, request: TranscriptRequest) -> Object:
        """Raises `NotFound` for an assembly that was named, and has expired or is another session's."""
        # Before the head, so that the history is at least as long as the assembly knew it.
        assembly = await self._assembly(caller, session, request.assembly)
        head_record, system_record = await self._sessions.read(session, "head", "system")
        assert head_record
        head = records.read_head(head_record.value)
        stop = min(head.length, request.offset + request.limit)
        messages = await self._history.dated_page(session, request.offset, stop)
        names = await self._call_names(session, [message for message, _ in messages])
        writer = ReadableWriter(request.max_chars, names)

        answer: Object = head.summary(session.partition.name) | {"messages": []}
        if assembly:
            answer["assembly"] = await asyncio.to_thread(_describe_assembly, assembly, writer)
        if request.limit:
            system = records.read_system(system_record.value if system_record else None)
            seen = None
            if assembly:
                seen = await asyncio.to_thread(
                    _WhatWasSeen, session.uid, assembly.record, assembly.view, writer
                )
            answer |= await asyncio.to_thread(_describe_messages, head, system, messages, seen, writer)
        if request.offset + len(messages) < head.length:
            answer["next"] = request.offset + len(messages)
        return answer

    async def _assembly(
        self, caller: Caller, session: Session, assembly: str | None
    ) -> _LoadedAssembly | None:
        if assembly is not None:
            holder, record, view = await self._assembler.get(caller, assembly)
            if holder != session:
                raise NotFound(f"The assembly {assembly} is of the session '{holder.partition.name}'.")
            return _LoadedAssembly(assembly, record, view)
        with suppress(NotFound):
            if last := await self._assemblies.last(session):
                return await self._assembly(caller, session, last)
        return None

    async def _call_names(self, session: Session, messages: Sequence[Message]) -> dict[CallRef, str]:
        """Of the calls that these messages answer, on an earlier page too."""
        known = {message.index: message for message in messages}
        names = {}
        for ref in (result.answers for message in messages for result in message.results):
            if ref is None:
                continue
            if ref.message not in known:
                [(known[ref.message], _)] = await self._history.dated_page(
                    session, ref.message, ref.message + 1
                )
            names[ref] = known[ref.message].calls[ref.place].name
        return names


def _describe_messages(
    head: records.SessionHead,
    system: Message | None,
    messages: Sequence[tuple[Message, float | None]],
    seen: _WhatWasSeen | None,
    writer: ReadableWriter,
) -> Object:
    answer: Object = {"messages": []}
    if system:
        answer["system"] = writer.message(system)
        if seen:
            answer["system"] |= seen.of_system(system)
    for message, at in messages:
        described = {"index": message.index, "at": at, **writer.message(message)}
        if waiting := [call.id for call in head.waiting if call.message == message.index]:
            described["unanswered"] = waiting
        if seen:
            described |= seen.of(message)
        answer["messages"].append(described)
    return answer


def _describe_assembly(assembly: _LoadedAssembly, writer: ReadableWriter) -> Object:
    record = assembly.record
    summaries = [
        {"start": milestone.start, "end": milestone.end, "by": milestone.by, "text": milestone.summary}
        for milestone in record.view.layout.milestones
        if milestone.summary
    ]
    described = {
        "assembly": assembly.id,
        "at": record.at,
        "format": record.format,
        "length": record.length,
        "tokens": record.tokens(assembly.view),
        "tools": len(record.tools),
        "summaries": summaries,
        "lines": [line.manifest_entry() | writer.text(line.text) for line in record.lines],
    }
    if record.warning:
        described["warning"] = record.warning
    return described
