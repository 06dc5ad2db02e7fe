"""A session's messages: appended once, never changed, and read back in any format."""

from __future__ import annotations

import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import msgspec

from warmline.base import access, values
from warmline.base.caller import Caller
from warmline.base.errors import Conflict, Denied, InvalidRequest, NotFound
from warmline.base.formats import Format
from warmline.base.tasks import run_in_thread_if
from warmline.base.values import Json, Object
from warmline.sessions import formats, identity, records
from warmline.sessions.catalog import SessionCatalog
from warmline.sessions.identity import Session, missing
from warmline.sessions.message import Media, Message, ToolResult
from warmline.sessions.records import SessionHead, StoredMessage
from warmline.store.base import CheckFailed, Commit, StoredRecord, retry_on_conflict

PAGE_BYTES = 8 * 1024 * 1024
_CHUNK = 500


@dataclass(slots=True)
class Addition:
    """One append. It is stored whole or not at all."""

    messages: Sequence[Message] = ()
    system: StoredMessage | None = None
    window: int | None = None
    key: str | None = None
    if_length: int | None = None
    puts: dict[str, bytes] = field(default_factory=dict)


class _AppendReceipt(StoredRecord, tag="append-receipt"):
    """What an append with a `key` did, so that a repeat can be answered without appending."""

    length: int
    fingerprint: str


def parse(format: Format, raws: Sequence[Json]) -> list[Message]:
    """Raises `InvalidRequest` with the `index` of the first message that is malformed."""
    messages = []
    for index, raw in enumerate(raws):
        try:
            messages.append(formats.parse(format, raw))
        except InvalidRequest as error:
            raise InvalidRequest(
                f"messages[{index}]: {error.message} Nothing was appended.", index=index
            ) from error
    return messages


class HistoryStore:
    def __init__(self, sessions: SessionCatalog) -> None:
        self.on_growth: list[Callable[[Session, SessionHead], None]] = []
        self.on_append: list[Callable[[Session, Sequence[bytes], int], None]] = []
        """Each is given the new entries of the log, and the index of the first."""
        self._sessions = sessions
        self._store = sessions.store
        sessions.results.resolvers.append(self._resolve)
        sessions.results.guards.append(self._guard)

    async def head(self, session: Session) -> SessionHead:
        [record] = await self._sessions.read(session, "head")
        assert record
        return records.read_head(record.value)

    async def append(self, session: Session, addition: Addition) -> int:
        """The history's length after this append, once it is durable. The same `key` appends once."""
        large = len(addition.messages) > 100 or sum(message.tokens for message in addition.messages) > 50_000
        receipt_keys = []
        fingerprint = ""
        if addition.key is not None:
            receipt_keys.append(f"key/{addition.key}")
            raws = [message.raw for message in addition.messages]
            fingerprint = await run_in_thread_if(large, values.digest, raws)

        async def attempt() -> int:
            record, *receipts = await self._sessions.read(session, "head", *receipt_keys)
            assert record
            if receipts and receipts[0]:
                return _replay(receipts[0].value, fingerprint, addition.key)
            head = records.read_head(record.value)
            if (
                head.length
                and head.system_since is not None
                and await self._replaces_system(session, addition)
            ):
                head.system_since = head.length
            commit = await run_in_thread_if(large, _extend, session, head, addition)
            commit.versions = {"head": record.version}
            system = commit.puts.get("system", b"")
            await self._sessions.holds.add(session, [system, *commit.appends[records.LOG]])
            for key in receipt_keys:
                commit.puts = {**commit.puts, key: values.encode(_AppendReceipt(head.length, fingerprint))}
            await self._sessions.write(session, commit)
            for take_entries in self.on_append:
                take_entries(session, commit.appends[records.LOG], head.length - len(addition.messages))
            for listener in self.on_growth:
                listener(session, head)
            return head.length

        async with self._sessions.lock(session, "append"):
            return await retry_on_conflict(attempt)

    async def _replaces_system(self, session: Session, addition: Addition) -> bool:
        if addition.system is None:
            return False
        [stored] = await self._sessions.read(session, "system")
        return stored is None or records.read_stored(stored.value).raw != addition.system.raw

    async def append_after(self, session: Session, head: SessionHead, addition: Addition) -> None:
        """Append if the history still ends where `head` says. Raises `CheckFailed` if it has grown."""
        try:
            await self.append(session, replace(addition, if_length=head.length))
        except Conflict as error:
            raise CheckFailed(error.message) from error

    async def held(self, caller: Caller, session: Session) -> AsyncIterator[tuple[str, Json]]:
        """The stored results that the session points to and the caller may read, with their handles."""
        for handle in await self._sessions.holds.listed(session):
            with suppress(NotFound, Denied):
                yield handle, await self._sessions.results.read(caller, handle)

    async def messages(self, session: Session, start: int, stop: int) -> list[Message]:
        entries = await self._store.read(session.partition, records.LOG, start, stop)
        large = len(entries) > 100 or sum(map(len, entries)) > values.LARGE
        return await run_in_thread_if(large, _read, entries, start)

    async def chunks(self, session: Session, length: int) -> AsyncIterator[list[Message]]:
        """The first `length` messages, a bounded number at a time, the latest chunk first."""
        for stop in range(length, 0, -_CHUNK):
            yield await self.messages(session, max(stop - _CHUNK, 0), stop)

    async def page(self, session: Session, format: Format, offset: int, limit: int | None) -> Object:
        """The originals from `offset`, bounded by count and bytes. `system` comes with the first page."""
        head, system = await self._sessions.read(session, "head", "system")
        assert head
        length = records.read_head(head.value).length
        stop = length if limit is None else min(length, offset + limit)
        entries = await self._read_page(session, offset, stop)
        prompt = None
        if system and offset == 0:
            prompt = records.read_system(system.value)
        large = sum(map(len, entries)) > values.LARGE // 8
        rendered = await run_in_thread_if(
            large, lambda: formats.history(_read(entries, offset), format, prompt)
        )
        page: Object = {"messages": rendered.messages}
        if rendered.system not in (None, []):
            page["system"] = rendered.system
        if rendered.left_out:
            page["left_out"] = rendered.left_out
        if offset + len(entries) < length:
            page["next"] = offset + len(entries)
        return page

    async def dated_page(self, session: Session, start: int, stop: int) -> list[tuple[Message, float | None]]:
        """Messages from `start`, bounded by bytes, each with when it was appended."""
        entries = await self._read_page(session, start, stop)

        def read() -> list[tuple[Message, float | None]]:
            times = [records.read_stored(data).at for data in entries]
            return list(zip(_read(entries, start), times, strict=True))

        return await run_in_thread_if(sum(map(len, entries)) > values.LARGE // 8, read)

    async def _read_page(self, session: Session, start: int, stop: int) -> list[bytes]:
        """The log's entries up to `stop`, or up to the one that reaches `PAGE_BYTES`."""
        entries: list[bytes] = []
        size = 0
        while start < stop:
            chunk = await self._store.read(session.partition, records.LOG, start, min(start + 100, stop))
            if not chunk:
                raise missing(session.partition)
            for data in chunk:
                entries.append(data)
                size += len(data)
                if size >= PAGE_BYTES:
                    return entries
            start += len(chunk)
        return entries

    async def _guard(self, caller: Caller, handle: str) -> None:
        found = identity.HANDLE.fullmatch(handle)
        session = await self._sessions.by_uid(caller.namespace, found[1]) if found else None
        if session and not access.may_read_messages(caller, session.partition.name, session.owner):
            raise Denied(f"{handle} is of another session. Only sessions with the same owner share messages.")

    async def _resolve(self, namespace: str, handle: str) -> tuple[Json] | None:
        """What a handle into a session names. It lasts exactly as long as the session, and copies nothing."""
        found = identity.HANDLE.fullmatch(handle)
        if found is None:
            return None
        uid, start, place, end = found.groups()
        if session := await self._sessions.by_uid(namespace, uid):
            messages = await self.messages(session, int(start), int(end or int(start) + 1))
            if end and messages:
                return ([_readable(message) for message in messages],)
            if messages and int(place or 0) < len(messages[0].results):
                return (value_of(messages[0].results[int(place or 0)]),)
        raise NotFound(f"There is no result '{handle}'. Copy the handle exactly; its session may be deleted.")


def value_of(result: ToolResult) -> Json:
    """Its text; or, if it has media, MCP content blocks."""
    media = [part for part in result.content if isinstance(part, Media)]
    if not media:
        return result.text
    return [{"type": "text", "text": result.text}, *map(_block, media)]


def _block(media: Media) -> Object:
    if media.data is None:
        return {"type": "resource_link", "name": media.kind, "uri": media.url or ""}
    if media.kind == "document":
        return {
            "type": "resource",
            "resource": {"uri": "document:", "mimeType": media.mime, "blob": media.data},
        }
    return {"type": media.kind, "mimeType": media.mime, "data": media.data}


def _readable(message: Message) -> Object:
    fields = {
        "text": message.text,
        "calls": [{"id": call.id, "name": call.name, "args": call.args} for call in message.calls],
        "results": [{"id": result.call_id, "value": value_of(result)} for result in message.results],
        "media": [_block(part) for part in message.parts if isinstance(part, Media)],
    }
    return {"index": message.index, "role": message.role} | {
        key: value for key, value in fields.items() if value
    }


def _read(entries: Sequence[bytes], start: int) -> list[Message]:
    return [records.read_message(data, index) for index, data in enumerate(entries, start)]


def _extend(session: Session, head: SessionHead, addition: Addition) -> Commit:
    """The commit that makes the addition. It also brings `head` up to date."""
    head.check_length(addition.if_length)
    now = time.time()
    head.updated = now
    if addition.messages and not head.length:
        head.ownerless = head.owner is None
    head.window = addition.window or head.window
    entries = [records.write_message(head.add(message), now) for message in addition.messages]
    puts = addition.puts | {"head": values.encode(head)}
    if addition.system:
        puts["system"] = values.encode(addition.system)
    return Commit(session.partition, puts, {records.LOG: entries}, stamp=now, notify=True)


def _replay(data: bytes, fingerprint: str, key: str | None) -> int:
    receipt = msgspec.json.decode(data, type=_AppendReceipt)
    if receipt.fingerprint != fingerprint:
        raise Conflict(f"The key '{key}' was used with other messages. Choose a new key.")
    return receipt.length
