"""Checkpoints, and new sessions that start from one."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import TypeAlias

import msgspec

from warmline.base import values
from warmline.base.errors import Conflict, InvalidRequest, NotFound, did_you_mean
from warmline.sessions import records, sent, state
from warmline.sessions.catalog import SessionCatalog
from warmline.sessions.identity import Session, new_session, version_of
from warmline.sessions.records import SessionHead, StoredMessage
from warmline.sessions.sent import SentRequests
from warmline.sessions.state import StateEntry, StateStore
from warmline.store.base import CheckFailed, Commit, StoredRecord, retry_on_conflict

CHECKPOINTS = "checkpoint/"

CopyCalls: TypeAlias = Callable[
    [Session, Session, SessionHead], AbstractAsyncContextManager[dict[str, bytes]]
]
"""Given a session, its copy and the copy's head: the records that keep the copy from repeating a write."""


class Checkpoint(StoredRecord, tag="checkpoint"):
    length: int
    window: int | None
    system: StoredMessage | None
    entries: list[StateEntry] = msgspec.field(name="facts")
    offered: tuple[str, ...] | None = None
    system_since: int | None = None
    requests: dict[str, SentRequests] = msgspec.field(default_factory=dict)
    """By their records' keys."""


class Forks:
    def __init__(self, sessions: SessionCatalog, state: StateStore, copy_calls: CopyCalls) -> None:
        self._copy_calls = copy_calls
        self._sessions = sessions
        self._state = state

    async def checkpoint(self, session: Session, name: str) -> int:
        """Name the history and state as they are, in place of any checkpoint of that name."""
        now = await self._snapshot(session)
        await self._sessions.write(
            session, Commit(session.partition, {CHECKPOINTS + name: values.encode(now)})
        )
        return now.length

    async def fork(self, session: Session, into: str, at: str | int | None) -> tuple[Session, SessionHead]:
        """Copy the session as it was at a checkpoint; or its first `at` messages, with today's state."""
        if isinstance(at, str):
            point = await self._read_checkpoint(session, at)
        else:
            point = await self._snapshot(session)
        length = at if isinstance(at, int) else point.length
        head, puts, entries = await self._copy(session, point, length)
        partition = session.partition._replace(name=into)
        new = new_session(partition)
        try:
            async with self._copy_calls(session, new, head) as calls:
                fork = await self._sessions.create(
                    partition, head, puts | calls, entries, session, uid=new.uid
                )
        except CheckFailed:
            raise Conflict(
                f"There is already a session '{into}'. Choose another name, or delete it."
            ) from None
        return fork, head

    async def truncate(self, session: Session, length: int, if_length: int) -> tuple[Session, SessionHead]:
        """Put a fork of its first `length` messages in its place, with its state and earlier checkpoints.

        Whatever else was derived from the history goes, since it may quote the rest. Raises `Conflict` unless
        the history has `if_length` messages.
        """
        store = self._sessions.store

        async def attempt() -> tuple[Session, SessionHead]:
            head_record, changed = await self._sessions.read(session, "head", state.CHANGED)
            assert head_record
            before = records.read_head(head_record.value)
            before.check_length(if_length)
            head, puts, entries = await self._copy(session, await self._snapshot(session), length)
            head.created = before.created
            for key, record in (await store.scan(session.partition, state.RECORDS)).items():
                puts[key] = record.value
            for key, record in (await store.scan(session.partition, CHECKPOINTS)).items():
                if msgspec.json.decode(record.value, type=Checkpoint).length <= length:
                    puts[key] = record.value
            versions = {"head": head_record.version, state.CHANGED: version_of(changed)}
            new = new_session(session.partition)
            async with self._copy_calls(session, new, head) as calls:
                new = await self._sessions.replace(session, head, puts | calls, entries, versions, new.uid)
            return new, head

        return await retry_on_conflict(attempt)

    async def _copy(
        self, session: Session, point: Checkpoint, length: int
    ) -> tuple[SessionHead, dict[str, bytes], list[bytes]]:
        """The head, the other records and the log of a session that has the first `length` messages."""
        if length > point.length:
            raise InvalidRequest(f"The session has {point.length} messages, so {length} cannot be kept.")
        entries = await self._sessions.store.read(session.partition, records.LOG, 0, length)
        await self._sessions.read(session)  # A delete may have come between the reads.
        head = await asyncio.to_thread(_recount, entries, point.window)
        head.owner = session.owner
        head.ownerless = session.owner is None and length > 0
        if point.system_since is not None:
            head.system_since = min(point.system_since, length)
        puts = state.records(point.entries)
        puts |= {key: values.encode(requests.for_fork(length)) for key, requests in point.requests.items()}
        if point.system:
            puts["system"] = values.encode(point.system)
        if point.offered is not None:
            puts[records.OFFER] = values.encode(records.Offer(point.offered))
        return head, puts, entries

    async def _snapshot(self, session: Session) -> Checkpoint:
        sent_keys = [sent.key(format) for format in sent.FORMATS]
        head_record, system_record, offer, *sent_records = await self._sessions.read(
            session, "head", "system", records.OFFER, *sent_keys
        )
        assert head_record
        head = records.read_head(head_record.value)
        system = records.read_stored(system_record.value) if system_record else None
        entries = await self._state.entries(session.partition.namespace, session)
        offered = records.read_offer(offer)
        requests = {key: sent.read(each) for key, each in zip(sent_keys, sent_records, strict=True) if each}
        return Checkpoint(head.length, head.window, system, entries, offered, head.system_since, requests)

    async def _read_checkpoint(self, session: Session, name: str) -> Checkpoint:
        [record] = await self._sessions.read(session, CHECKPOINTS + name)
        if record is None:
            names = [
                key.removeprefix(CHECKPOINTS)
                for key in await self._sessions.store.scan(session.partition, CHECKPOINTS, limit=100)
            ]
            raise NotFound(f"The session has no checkpoint '{name}'.{did_you_mean(name, names)}")
        return msgspec.json.decode(record.value, type=Checkpoint)


def _recount(entries: list[bytes], window: int | None) -> SessionHead:
    head = SessionHead(time.time(), time.time(), window=window)
    for index, data in enumerate(entries):
        head.add(records.read_message(data, index))
    return head
