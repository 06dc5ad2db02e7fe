"""What a session knows of its tool calls beside the messages, so that a fork or a cut repeats no write.

A call that is unanswered when its session is copied has one key in both, which lasts until both are done
with it. One whose result the copy leaves out is answered there from its record.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

import msgspec
from msgspec import structs

from warmline.base import values
from warmline.base.errors import Conflict, NotFound
from warmline.base.values import Object
from warmline.dispatch.keys import Keys
from warmline.sessions import records
from warmline.sessions.catalog import SessionCatalog
from warmline.sessions.identity import Session
from warmline.sessions.message import CallRef
from warmline.sessions.pairing import OpenCall
from warmline.sessions.records import SessionHead
from warmline.store.base import Commit, Record, StoredRecord, retry_on_conflict

_PREFIX = "call/"


class CallRecord(StoredRecord, tag="session-call"):
    shared_key: str | None = None
    """Set while the session has a share in the call's key."""
    answered: bool = False
    """Here, or in the session that this one was copied from."""
    failure: Object | None = None
    error: Object | None = None
    shown: Object | None = None
    """Only a write that `run_tools` answered has this or `error`."""


def record_name(call: OpenCall | CallRef) -> str:
    return f"{_PREFIX}{call.message}/{call.place}"


def key_of(session: Session, call: OpenCall, record: CallRecord) -> str:
    return record.shared_key or f"session/{session.uid}/{call.message}/{call.place}"


class CallRecords:
    def __init__(self, sessions: SessionCatalog, keys: Keys) -> None:
        self._sessions = sessions
        self._keys = keys

    async def read(self, session: Session, calls: Sequence[OpenCall]) -> list[CallRecord]:
        return [_read(record) for record in await self._sessions.read(session, *map(record_name, calls))]

    async def held_keys(self, session: Session, start: int = 0) -> list[str]:
        """The keys that it may still need, of the calls in the messages from `start`."""
        waiting, known = await self._read_all(session)
        keys = {record.shared_key for call, record in known.items() if call.message >= start}
        for call in waiting:
            if call.message >= start:
                keys.add(key_of(session, call, known.get(_ref(call), CallRecord())))
        return sorted(filter(None, keys))

    @asynccontextmanager
    async def copying(
        self, source: Session, copy: Session, head: SessionHead
    ) -> AsyncIterator[dict[str, bytes]]:
        """The records for a copy with that head, which the block makes."""
        namespace = source.partition.namespace
        shared = await retry_on_conflict(lambda: self._mark_shared(source, head.waiting))
        for key in shared.values():
            await self._keys.share(namespace, key, [source.alias, copy.alias])
        try:
            # Read only now: a key that was sealed before it was shared has its outcome in these.
            waiting, known = await self._read_all(source)
            copied = {
                call: structs.replace(record, shared_key=None)
                for call, record in known.items()
                if call.message < head.length and record.answered
            }
            for call in head.waiting:
                record = copied.setdefault(_ref(call), CallRecord(answered=call not in waiting))
                record.shared_key = shared.get(call)
            yield {record_name(call): values.encode(record) for call, record in copied.items()}
        except (Conflict, NotFound):  # After any other failure the copy may exist.
            for key in shared.values():
                await self._keys.seal(namespace, key, copy.alias)
            raise
        if copy.partition == source.partition:
            held = {record.shared_key for record in known.values() if record.shared_key}
            for key in held:
                await self._keys.seal(namespace, key, source.alias)

    async def _mark_shared(self, session: Session, calls: Sequence[OpenCall]) -> dict[OpenCall, str]:
        """Of those calls, the ones that have no answer anywhere yet, with their keys."""
        head, *stored = await self._sessions.read(session, "head", *map(record_name, calls))
        assert head
        waiting = records.read_head(head.value).waiting
        shared = {}
        for call, record in zip(calls, map(_read, stored), strict=True):
            if call in waiting and not record.answered:
                shared[call] = key_of(session, call, record)
        if shared:
            puts = {record_name(call): values.encode(CallRecord(key)) for call, key in shared.items()}
            commit = Commit(session.partition, puts, versions={"head": head.version}, durable=False)
            await self._sessions.write(session, commit)
        return shared

    async def _read_all(self, session: Session) -> tuple[list[OpenCall], dict[CallRef, CallRecord]]:
        """The unanswered calls, and records that are at least as new."""
        [head] = await self._sessions.read(session, "head")
        assert head
        known = {}
        for name, record in (await self._sessions.store.scan(session.partition, _PREFIX)).items():
            _, message, place = name.split("/")
            known[CallRef(int(message), int(place))] = _read(record)
        return records.read_head(head.value).waiting, known


def _ref(call: OpenCall) -> CallRef:
    return CallRef(call.message, call.place)


def _read(record: Record | None) -> CallRecord:
    if record is None:
        return CallRecord()
    return msgspec.json.decode(record.value, type=CallRecord)
