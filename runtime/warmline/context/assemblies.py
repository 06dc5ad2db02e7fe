"""The record of what a model was shown, kept in its session for `retention.assemblies`.

Assemblies of one period share a key prefix, and within it each large part is stored once, so one costs
little more than its tail. A small partition for each period tells the sweep where to look.
"""

from __future__ import annotations

import asyncio
import os
import re
import time
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from hashlib import blake2b
from zlib import crc32

import msgspec

from warmline.base import values
from warmline.base.errors import NotFound
from warmline.base.formats import Format
from warmline.base.values import Object
from warmline.context import tail, view
from warmline.context.tail import TailLine
from warmline.context.view import ViewMessage, ViewRecord, manifest_entry
from warmline.sessions import formats
from warmline.sessions.catalog import SessionCatalog
from warmline.sessions.formats import Rendered, RequestMemo, cache_marks
from warmline.sessions.identity import Session
from warmline.sessions.message import Message, Text
from warmline.sessions.records import StoredMessage
from warmline.sessions.state import DeletedValues
from warmline.store.base import Commit, Partition, PartitionEntry, Record, StoredRecord, retry_on_conflict

KIND = "assemblies"
_ID = re.compile(r"a_([a-z]{9})_([0-9a-f]+)_([0-9a-f]+)")
_LAST = "assembly"
"""The record that holds the id of the session's last assembly."""
_REMEMBERED = 4096
_ENTRIES_PER_PART = 32
_OWN_PART_BYTES = 1024
_STATE_PART_OPENINGS = (b'{"record":"assembly-list","items":[{"scope":', b'[{"scope":')
"""Today's and format 1's. They spare an erasure the decoding of the other parts."""
_THINKING_DROPPED = "it is signed for a request that this one may not begin with"


class Replay(msgspec.Struct, frozen=True):
    """What only a request for Claude has."""

    dropped_thinking: tuple[int, ...]
    """The messages that are shown without their signed thinking."""
    cache_marks: bool


@dataclass(frozen=True, slots=True)
class AssemblyRecord:
    """All that one request was made from. Messages never change, so a history's length stands for them."""

    at: float
    format: Format
    length: int
    tool_tokens: int
    warning: Object | None
    system: StoredMessage | None
    view: ViewRecord
    tools: list[Object]
    lines: list[TailLine]
    state: list[Object]
    """The entries that have a line, shown or not, as they then stood."""
    replay: Replay | None = None
    mended: bool = True
    """False in format 1, whose requests went out without the dialects' mends."""

    def system_message(self) -> Message | None:
        if self.system is None:
            return None
        return formats.parse_system(self.system.format, self.system.raw, tokens=self.system.tokens)

    def fixed_tokens(self) -> int:
        """Of the tools and the system prompt."""
        return self.tool_tokens + (self.system.tokens if self.system else 0)

    def tokens(self, shown: Sequence[ViewMessage]) -> dict[str, int]:
        counts = {str(tier): count for tier, count in tail.tokens(self.lines).items()}
        counts["tools"] = self.tool_tokens
        counts["prompt"] += view.tokens(self._without_dropped_thinking(shown))
        if self.system:
            counts["prompt"] += self.system.tokens
        return {"total": sum(counts.values()), **counts}

    def request(self, shown: Sequence[ViewMessage], memo: RequestMemo | None = None) -> Rendered:
        """The view with its tails, and with no cache marks but the caller's."""
        if self.replay:
            tails = tail.split_texts(self.lines)
        else:
            tails = {None: (tail.text(self.lines), "")}
        messages = [each.message for each in self._without_dropped_thinking(shown)]
        if tails.keys() - {None}:
            messages = _with_earlier_tails(messages, tails)
        messages += _tail_message(tails.get(None, ()))
        if memo and self.mended:
            return memo.request(messages, self.format, self.system_message())
        return formats.request(messages, self.format, self.system_message(), mends=self.mended)

    def render(self, shown: Sequence[ViewMessage]) -> Object:
        """`{messages, system?, tools?, pending, tokens, manifest, warning?}`. No I/O."""
        return self.answer(shown, self.request(shown))

    def answer(self, shown: Sequence[ViewMessage], request: Rendered) -> Object:
        """As `render`, given the view's `request`."""
        if self.replay and self.replay.cache_marks:
            lasting, transient = tail.split_texts(self.lines).get(None, ("", ""))
            request = cache_marks.add(request, self.format, self.tools, lasting, transient)
        answer = {
            "messages": request.messages,
            "pending": [call["id"] for call in request.pending],
            "tokens": self.tokens(shown),
            "manifest": [*self._manifest(shown), *map(_left_out_entry, request.left_out)],
        }
        optional = {"system": request.system, "tools": self.tools, "warning": self.warning}
        return answer | {key: value for key, value in optional.items() if value}

    def _without_dropped_thinking(self, shown: Sequence[ViewMessage]) -> Sequence[ViewMessage]:
        dropped = set(self.replay.dropped_thinking if self.replay else ())
        if not dropped:
            return shown
        return [each.without_thinking if each.message.index in dropped else each for each in shown]

    def _manifest(self, shown: Sequence[ViewMessage]) -> list[Object]:
        entries = []
        if self.tools:
            entries.append(manifest_entry("tools", "tools", "registry", self.tool_tokens, lifetime="call"))
        if self.system:
            entries.append(manifest_entry("prompt", "system", "system", self.system.tokens))
        entries += [each.manifest_entry for each in self._without_dropped_thinking(shown)]
        for milestone in self.view.layout.milestones:
            element = f"messages {milestone.start} to {milestone.end - 1}"
            entries.append(_absent_entry(element, "they are summarised, but for those listed"))
        entries += [line.manifest_entry() for line in self.lines]
        if self.replay:
            for index in self.replay.dropped_thinking:
                entries.append(_absent_entry(f"thinking in message {index}", _THINKING_DROPPED))
        return entries


def _with_earlier_tails(messages: list[Message], tails: Mapping[int | None, Sequence[str]]) -> list[Message]:
    found = []
    for message in messages:
        if message.index in tails and message.index is not None:
            found += _tail_message(tails[message.index])
        found.append(message)
    return found


def _tail_message(texts: Sequence[str]) -> list[Message]:
    parts = tuple(Text(text) for text in texts if text)
    if not parts:
        return []
    return [Message("user", parts)]


def _left_out_entry(block: Object) -> Object:
    return _absent_entry(f"{block['kind']} in message {block['index']}", block["reason"])


def _absent_entry(element: str, reason: str) -> Object:
    return manifest_entry("prompt", element, "history", 0) | {"included": False, "reason": reason}


class _StoredAssembly(StoredRecord, tag="assembly"):
    """An `AssemblyRecord` with the key of each large part in place of that part."""

    at: float
    format: Format
    length: int
    tool_tokens: int
    warning: Object | None
    lines: list[TailLine]
    system_key: str = msgspec.field(name="system")
    view_key: str = msgspec.field(name="outline")
    tools_key: str = msgspec.field(name="tools")
    state_key: str = msgspec.field(name="state")
    replay: Replay | None = None
    mended: bool = False
    more_state_keys: Sequence[str] = ()


class _ListPart(StoredRecord, tag="assembly-list"):
    """An assembly's tools, or some of its state."""

    items: list[Object]


def _state_parts(entries: list[Object]) -> list[_ListPart]:
    """At least one. Where a part ends depends on its last entry alone, so a change touches one part."""
    parts: list[list[Object]] = [[]]
    for entry in entries:
        if len(values.encode(entry["value"])) > _OWN_PART_BYTES:
            parts += [[entry], []]
            continue
        parts[-1].append(entry)
        if crc32(entry["key"].encode()) % _ENTRIES_PER_PART == 0:
            parts.append([])
    return [_ListPart(part) for part in parts if part] or [_ListPart([])]


def _read_list_part(data: bytes) -> list[Object]:
    stored = values.decode(data)
    if isinstance(stored, list):  # Format 1.
        return stored
    return msgspec.convert(stored, _ListPart).items


_read_assembly = msgspec.json.Decoder(_StoredAssembly).decode


class Assemblies:
    def __init__(self, sessions: SessionCatalog, retention: Callable[[], float]) -> None:
        self._sessions = sessions
        self._retention = retention
        self._written: OrderedDict[tuple[str, str], None] = OrderedDict()
        """The periods' prefixes and the parts' keys that are known to be stored, by session uid."""
        sessions.on_erase.append(self._forget)

    async def keep(
        self, session: Session, record: AssemblyRecord, puts: dict[str, bytes], versions: Mapping[str, int]
    ) -> str:
        """Record it, with `puts`, and give its id. This survives a crash but does not wait for the disk.

        Raises `CheckFailed` unless the session's records have those `versions`.
        """
        period_seconds = max(int(min(self._retention() / 4, 3600)), 1)
        period_end = (int(record.at) // period_seconds + 1) * period_seconds
        period = f"{period_end:x}"
        number = f"{time.time_ns() // 1000:x}{os.urandom(1).hex()}"
        prefix = _prefix(period)
        if (session.uid, prefix) not in self._written:
            mark = Partition(KIND, session.partition.namespace, f"{session.uid}_{period}")
            await self._sessions.store.commit(Commit(mark, stamp=period_end, durable=False))

        keys = []
        for part in (record.system, record.view, _ListPart(record.tools), *_state_parts(record.state)):
            data = values.encode(part)
            key = f"{prefix}part/{blake2b(data, digest_size=12).hexdigest()}"
            keys.append(key)
            if (session.uid, key) not in self._written:
                puts[key] = data
        system_key, view_key, tools_key, state_key, *more_state_keys = keys
        stored = _StoredAssembly(
            record.at,
            record.format,
            record.length,
            record.tool_tokens,
            record.warning,
            record.lines,
            system_key,
            view_key,
            tools_key,
            state_key,
            record.replay,
            record.mended,
            more_state_keys,
        )
        assembly = f"a_{session.uid}_{period}_{number}"
        puts[f"{prefix}made/{number}"] = values.encode(stored)
        puts[_LAST] = assembly.encode()
        await self._sessions.write(session, Commit(session.partition, puts, versions=versions, durable=False))

        for key in (prefix, *keys):
            self._written[session.uid, key] = None
        while len(self._written) > _REMEMBERED:
            self._written.popitem(last=False)
        return assembly

    async def get(self, namespace: str, assembly: str) -> tuple[Session, AssemblyRecord]:
        found = _ID.fullmatch(assembly)
        session = await self._sessions.by_uid(namespace, found[1]) if found else None
        if not (found and session):
            raise NotFound(f"There is no assembly '{assembly}'. Its session may have been deleted.")
        record = await self._read(session, f"{_prefix(found[2])}made/{found[3]}")
        if record is None:
            raise NotFound(
                f"The assembly {assembly} has expired. Raise retention.assemblies to keep them longer."
            )
        return session, record

    async def _read(self, session: Session, key: str) -> AssemblyRecord | None:
        [record] = await self._sessions.read(session, key)
        if record is None:
            return None
        stored = _read_assembly(record.value)
        system, view_record, tools, *state = await self._sessions.read(
            session,
            stored.system_key,
            stored.view_key,
            stored.tools_key,
            stored.state_key,
            *stored.more_state_keys,
        )
        if not (system and view_record and tools and all(state)):
            return None
        return AssemblyRecord(
            at=stored.at,
            format=stored.format,
            length=stored.length,
            tool_tokens=stored.tool_tokens,
            warning=stored.warning,
            system=msgspec.json.decode(system.value, type=StoredMessage | None),
            view=msgspec.json.decode(view_record.value, type=ViewRecord),
            tools=_read_list_part(tools.value),
            lines=stored.lines,
            state=[entry for part in state if part for entry in _read_list_part(part.value)],
            replay=stored.replay,
            mended=stored.mended,
        )

    async def _forget(self, session: Session) -> None:
        for known in [known for known in self._written if known[0] == session.uid]:
            del self._written[known]

    async def last(self, session: Session) -> str | None:
        [record] = await self._sessions.read(session, _LAST)
        return record.value.decode() if record else None

    async def with_transient(self, session: Session, matches: Callable[[str], bool]) -> list[str]:
        """The assemblies still kept that had such a transient text, latest first."""
        found = []
        after = None
        while page := await self._sessions.store.scan(session.partition, "assembly/", after=after, limit=200):
            for key, record in page.items():
                after = key
                _, period, kind, number = key.split("/")
                if kind != "made":
                    continue
                lines = _read_assembly(record.value).lines
                if any(line.lifetime == "call" and matches(line.text) for line in lines):
                    found.append(f"a_{session.uid}_{period}_{number}")
        return found[::-1]

    async def erase_state(self, session: Session, deleted: DeletedValues) -> None:
        """Take those values out of the assemblies that are still kept."""
        after = _prefix(f"{int(deleted.since):08x}")
        while after := await retry_on_conflict(partial(self._erase_page, session, deleted, after)):
            pass

    async def _erase_page(self, session: Session, deleted: DeletedValues, after: str) -> str:
        """Gives the key to go on from, or nothing after the last page."""
        page = await self._sessions.store.scan(session.partition, "assembly/", after=after, limit=200)
        puts = await asyncio.to_thread(_without_state, page, deleted)
        if puts:
            versions = {key: page[key].version for key in puts}
            await self._sessions.write(
                session, Commit(session.partition, puts, versions=versions, durable=False)
            )
        return next(reversed(page), "")

    async def expire(self, entry: PartitionEntry) -> bool:
        uid, _, period = entry.partition.name.partition("_")
        if session := await self._sessions.by_uid(entry.partition.namespace, uid):
            with suppress(NotFound):
                while page := await self._sessions.store.scan(session.partition, _prefix(period), limit=500):
                    await self._sessions.write(
                        session, Commit(session.partition, deletes=list(page), durable=False)
                    )
        await self._sessions.store.commit(Commit(entry.partition, drop=True))
        return True


def _without_state(records: Mapping[str, Record], deleted: DeletedValues) -> dict[str, bytes]:
    """Those of the assemblies and parts that have a deleted value, without it."""
    puts = {}
    for key, record in records.items():
        if "/made/" in key:
            stored = _read_assembly(record.value)
            lines = tail.erase_state(stored.lines, deleted)
            if lines != stored.lines:
                stored.lines = lines
                puts[key] = values.encode(stored)
        elif record.value.startswith(_STATE_PART_OPENINGS):
            entries = _read_list_part(record.value)
            kept = [
                each for each in entries if not deleted.include(each["scope"], each["key"], each["version"])
            ]
            if kept != entries:
                puts[key] = values.encode(_ListPart(kept))
    return puts


def _prefix(period: str) -> str:
    return f"assembly/{period}/"
