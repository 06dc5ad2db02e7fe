"""Reading the part of a session that its view is made from, and pruning a result within that view.

The cost of a load follows the view, not the history.
"""

from __future__ import annotations

import re
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from warmline.base import values
from warmline.base.caller import Caller
from warmline.base.errors import BadReference, NotFound
from warmline.base.paths import Path, outline, unquote
from warmline.base.tasks import run_in_thread_if
from warmline.base.values import Json
from warmline.context.turns import index_of
from warmline.context.view import HistoryLayout, ViewRecord, part_key, split_part_key, with_text
from warmline.sessions import measure, records
from warmline.sessions.catalog import SessionCatalog
from warmline.sessions.history import HistoryStore
from warmline.sessions.identity import Session, result_handle, version_of
from warmline.sessions.message import Media, Message, ToolResult
from warmline.sessions.records import SessionHead, StoredMessage
from warmline.store.base import Commit, Record, retry_on_conflict

VIEW_RECORD = "outline"
"""The key of a session's `ViewRecord`."""
CACHED_SESSIONS = 32
CACHED_TOKENS = 500_000
"""Bounds on the messages that are kept parsed, for the sessions assembled last."""
_SMALL_APPEND_BYTES = 16 * 1024
_SHORTENED = re.compile(r"\n\[Shortened\. All of it: (r_[a-z2-7]+)\]")


@dataclass(frozen=True, slots=True)
class LoadedSession:
    session: Session
    head: SessionHead
    system: StoredMessage | None
    view: ViewRecord
    version: int
    """Of the view's record."""
    messages: list[Message]
    """Those that the layout keeps, and all from its `upto` on."""
    others: Mapping[str, Record | None]
    """The further records that were asked for, as of the same moment as `head`."""

    @property
    def system_tokens(self) -> int:
        return self.system.tokens if self.system else 0

    def messages_for(self, layout: HistoryLayout) -> list[Message]:
        """The messages for a layout that was made from this one."""
        kept = set(layout.kept)
        return [
            m for m in self.messages if m.index is not None and (m.index >= layout.upto or m.index in kept)
        ]


class _CachedMessages(NamedTuple):
    by_index: dict[int, Message]
    weight: int


_NOTHING_CACHED = _CachedMessages({}, 0)


class SessionLoader:
    def __init__(self, sessions: SessionCatalog, history: HistoryStore) -> None:
        self._sessions = sessions
        self._history = history
        self._cache: OrderedDict[str, _CachedMessages] = OrderedDict()
        sessions.on_erase.append(self._forget)
        history.on_append.append(self._take_appended)

    async def load(self, session: Session, *keys: str) -> LoadedSession:
        found = await self._sessions.read(session, "head", "system", VIEW_RECORD, *keys)
        head_record, system_record, stored, *rest = found
        others = dict(zip(keys, rest, strict=True))
        assert head_record
        head = records.read_head(head_record.value)
        system = records.read_stored(system_record.value) if system_record else None
        view = _read_view(stored)
        messages = await self.messages(session, view, head.length)
        return LoadedSession(session, head, system, view, version_of(stored), messages, others)

    async def messages(self, session: Session, view: ViewRecord, length: int) -> list[Message]:
        """Of the first `length` messages, those that the view is made from, with its cuts applied."""
        wanted = [*view.layout.kept, *range(view.layout.upto, length)]
        known = dict(self._cache.get(session.uid, _NOTHING_CACHED).by_index)
        absent = [index for index in wanted if index not in known]
        for start, stop in _ranges(absent):
            known.update(enumerate(await self._history.messages(session, start, stop), start))
        if absent:
            await self._sessions.read(session)  # A delete may have come between the reads.
        found = {index: known[index] for index in wanted}
        if absent or session.uid not in self._cache:
            self._remember(session.uid, found, absent)
        else:
            self._cache.move_to_end(session.uid)
        if view.cuts:
            found = dict(found)  # The cache keeps the originals.
        for key, text in view.cuts.items():
            index, part = split_part_key(key)
            if index in found:
                found[index] = _cut(found[index], part, text, session.uid)
        return list(found.values())

    async def prune(self, caller: Caller, session: Session, call_id: str, select: Path) -> tuple[Json, str]:
        """Show only that part of the latest result for the call. Gives the part, and the whole's handle."""
        message, part, result = await self._result(session, call_id)
        if handle := shortened_from(result):
            whole = await self._sessions.results.read(caller, handle)
        else:
            handle = _handle(message, part, session.uid)
            whole = result.text
        found = await select.select(whole, caller.namespace)
        if found is None:
            inside = await run_in_thread_if(values.is_large(whole), unquote, whole)
            raise BadReference(f"'{select.text}' finds nothing in the result, which is {outline(inside)}.")
        key = part_key(index_of(message), part)

        async def store_cut() -> None:
            [stored] = await self._sessions.read(session, VIEW_RECORD)
            view = _read_view(stored)
            view.layout.previews.pop(key, None)
            view.cuts[key] = values.as_text(found)
            commit = Commit(session.partition, {VIEW_RECORD: values.encode(view)})
            commit.versions = {VIEW_RECORD: version_of(stored)}
            await self._sessions.write(session, commit)

        await retry_on_conflict(store_cut)
        return found, handle

    async def _result(self, session: Session, call_id: str) -> tuple[Message, int, ToolResult]:
        async for chunk in self._history.chunks(session, (await self._history.head(session)).length):
            for message in reversed(chunk):
                for place, part in enumerate(message.parts):
                    if isinstance(part, ToolResult) and part.call_id == call_id:
                        return message, place, part
        raise NotFound(f"The session has no result for the call '{call_id}'.")

    def _take_appended(self, session: Session, entries: Sequence[bytes], start: int) -> None:
        """A session that is being assembled will be again, and then needs no read of its log."""
        cached = self._cache.get(session.uid)
        if cached is None or start - 1 not in cached.by_index or start in cached.by_index:
            return
        if sum(map(len, entries)) <= _SMALL_APPEND_BYTES:
            added = {index: records.read_message(data, index) for index, data in enumerate(entries, start)}
            self._remember(session.uid, cached.by_index | added, list(added))

    def _remember(self, uid: str, messages: dict[int, Message], new: list[int]) -> None:
        before = self._cache.get(uid, _NOTHING_CACHED)
        if len(before.by_index) + len(new) == len(messages):
            weight = before.weight + sum(weight_of(messages[index]) for index in new)
        else:
            weight = sum(map(weight_of, messages.values()))
        self._cache[uid] = _CachedMessages(messages, weight)
        self._cache.move_to_end(uid)
        while (
            len(self._cache) > CACHED_SESSIONS
            or sum(cached.weight for cached in self._cache.values()) > CACHED_TOKENS
        ):
            self._cache.popitem(last=False)

    async def _forget(self, session: Session) -> None:
        self._cache.pop(session.uid, None)


def shortened_notice(handle: str) -> str:
    """The line that ends a result which was cut before it was appended."""
    return f"\n[Shortened. All of it: {handle}]"


def shortened_from(result: ToolResult) -> str | None:
    found = _SHORTENED.search(result.text)
    return found[1] if found else None


def _read_view(record: Record | None) -> ViewRecord:
    if record is None:
        return ViewRecord()
    return msgspec.json.decode(record.value, type=ViewRecord)


def _ranges(indexes: list[int]) -> list[tuple[int, int]]:
    """The start and stop of each run of consecutive indexes."""
    ranges: list[tuple[int, int]] = []
    for index in indexes:
        start = index
        if ranges and ranges[-1][1] == index:
            start, _ = ranges.pop()
        ranges.append((start, index + 1))
    return ranges


def weight_of(message: Message) -> int:
    """In tokens, but an image counts by its bytes."""
    media = sum(len(part.data or "") // 4 for part in message.all_parts if isinstance(part, Media))
    return message.tokens + 20 + media


def _cut(message: Message, part: int, text: str, uid: str) -> Message:
    result = message.parts[part]
    assert isinstance(result, ToolResult)
    handle = shortened_from(result) or _handle(message, part, uid)
    parts = list(message.parts)
    parts[part] = with_text(result, f"{text}\n[Part of the result. All of it: {handle}]")
    return measure.with_parts(message, parts)


def _handle(message: Message, part: int, uid: str) -> str:
    results_before = sum(isinstance(each, ToolResult) for each in message.parts[:part])
    return result_handle(uid, index_of(message), results_before)
