"""Which sessions there are: making, finding, listing and erasing them."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import lru_cache
from weakref import WeakValueDictionary

from warmline.base import access, values
from warmline.base.caller import Caller, is_unnamed_session
from warmline.base.errors import Conflict, Unavailable
from warmline.base.values import Object
from warmline.results.handles import ResultStore
from warmline.sessions import holds, records
from warmline.sessions.cleanup import Cleanup
from warmline.sessions.holds import Holds
from warmline.sessions.identity import ALIAS, KIND, UID_RECORD, Session, missing, new_session, version_of
from warmline.sessions.owner_cache import OwnerCache
from warmline.sessions.records import SessionHead
from warmline.store import listing
from warmline.store.base import (
    CheckFailed,
    Commit,
    Partition,
    PartitionEntry,
    Record,
    Store,
    retry_on_conflict,
)
from warmline.store.tags import Tag

_PAGE = 1000
_in_session = lru_cache(maxsize=4096)(Caller.in_session)
"""Making a caller anew would add much to the cost of a memo hit."""


class SessionCatalog:
    """A method that is given a caller raises `Denied` for a session that is not of the caller's fixed owner.

    One that is given an `owner` raises `Conflict` for a session that has another, or must stay without.
    """

    def __init__(self, store: Store, results: ResultStore) -> None:
        self.store = store
        self.results = results
        self.on_erase: list[Callable[[Session], Awaitable[None]]] = []
        """For whoever keeps something of a session. `delete` waits for each."""
        self.holds = Holds(store, results)
        self.owners = OwnerCache(enabled=not store.shared)
        self._cleanup = Cleanup(store, self.holds)
        self._locks: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()

    async def find(self, caller: Caller, name: str, owner: str | None = None) -> Session | None:
        owner = access.owner_for(caller, owner)
        partition = Partition(KIND, caller.namespace, name)
        uid, record = await self.store.get(partition, [UID_RECORD, "head"])
        if uid is None or record is None:
            return None
        head = records.read_head(record.value)
        access.check_session_owner(caller, name, head.owner)
        _check_owner(name, head, owner)
        return Session(partition, uid.value.decode(), uid.version, head.owner)

    async def require(self, caller: Caller, name: str, owner: str | None = None) -> Session:
        session = await self.find(caller, name, owner)
        if session is None:
            raise missing(Partition(KIND, caller.namespace, name))
        return await self._with_owner(session, owner)

    async def open(self, caller: Caller, name: str, owner: str | None = None) -> Session:
        """The session, made now if this is its first use."""

        async def find_or_create() -> Session:
            if session := await self.find(caller, name, owner):
                return await self._with_owner(session, owner)
            partition = Partition(KIND, caller.namespace, name)
            head = SessionHead(
                time.time(), time.time(), owner=access.owner_for(caller, owner), system_since=0
            )
            return await self.create(partition, head)

        return await retry_on_conflict(find_or_create)

    async def _with_owner(self, session: Session, owner: str | None) -> Session:
        """The session, which gets that owner if it is still without."""
        if owner in (None, session.owner):
            return session

        async def attempt() -> None:
            [record] = await self.read(session, "head")
            assert record
            head = records.read_head(record.value)
            _check_owner(session.partition.name, head, owner)
            head.owner = owner
            puts = {"head": values.encode(head)}
            versions = {"head": record.version}
            with self.owners.changing(session.partition):
                await self.write(
                    session,
                    Commit(session.partition, puts, versions=versions, stamp=time.time(), notify=True),
                )

        await retry_on_conflict(attempt)
        return replace(session, owner=owner)

    def known_caller(self, caller: Caller, name: str) -> Caller | None:
        """As `caller_in`, if that needs no I/O. Otherwise None."""
        if caller.session == name or caller.ticket:
            return caller
        if caller.owner_fixed and is_unnamed_session(name):
            return caller
        known = self.owners.get(caller.namespace, name)
        if known is None or (caller.fixed_owner and not known.exists):
            return None
        access.check_session_owner(caller, name, known.owner)
        if known.owner == caller.owner:
            return caller
        return _in_session(caller, name, known.owner)

    async def caller_in(self, caller: Caller, name: str) -> Caller:
        """The caller of a tool, on behalf of the session's owner. The session need not exist.

        A caller with a fixed owner makes it, so that no other owner's calls can share its connections.
        """
        if known := self.known_caller(caller, name):
            return caller.in_session(name, known.owner)
        changes = self.owners.changes
        if caller.fixed_owner:
            session: Session | None = await self.open(caller, name)
        else:
            session = await self.find(caller, name)
        self.owners.put(caller.namespace, name, session, changes)
        return caller.in_session(name, session.owner if session else None)

    async def create(
        self,
        partition: Partition,
        head: SessionHead,
        puts: Mapping[str, bytes] = {},
        messages: Sequence[bytes] = (),
        origin: Session | None = None,
        *,
        replacing: Mapping[str, int] | None = None,
        uid: str | None = None,
    ) -> Session:
        """Make it whole, with a hold on each result that it names, or not at all.

        Raises `CheckFailed` if it exists, and `NotFound` if the `origin` that it copies is deleted first.
        An empty session with no owner is durable only with the next durable commit.
        `replacing` is for `replace`: the versions of the records of the session that is there.
        """
        uid = uid or new_session(partition).uid
        new = Session(partition, uid, 0)
        named = await holds.named_in(partition.namespace, [*messages, *puts.values()])
        puts = {**puts, **holds.records(named), UID_RECORD: uid.encode(), "head": values.encode(head)}
        commit = Commit(partition, puts, {records.LOG: messages}, versions={UID_RECORD: 0})
        if replacing:
            commit.clear = True
            commit.versions = replacing
            commit.stamp = time.time()
        commit.durable = bool(messages or origin or head.owner)
        commit.notify = origin is not None
        async with AsyncExitStack() as stack:
            if named:
                await stack.enter_async_context(self._cleanup.if_gone_after(new, named))
            await self.store.commit(Commit(new.alias, {"head": partition.name.encode()}, durable=False))
            if named:
                await self._hold_before_creation(new, named, origin)
            try:
                with self.owners.changing(partition):
                    return Session(partition, uid, await self.store.commit(commit), head.owner)
            except CheckFailed:
                await self.store.commit(Commit(new.alias, drop=True, durable=False))
                raise

    async def _hold_before_creation(self, new: Session, named: list[str], origin: Session | None) -> None:
        await self.holds.take(new, named)
        if origin:
            await self.read(origin)  # While it exists, none of its results has been erased.
        if await self.store.get(new.alias, ["head"]) == [None]:
            raise Unavailable("This daemon stalled past its lease, so the session was not made. Try again.")

    async def by_uid(self, namespace: str, uid: str) -> Session | None:
        [name] = await self.store.get(Partition(ALIAS, namespace, uid), ["head"])
        if name is None:
            return None
        session = await self.find(Caller(namespace), name.value.decode())
        if session is None or session.uid != uid:
            return None
        return session

    async def read(self, session: Session, *keys: str) -> list[Record | None]:
        """Those records. Raises `NotFound` if the session has been deleted."""
        uid, *found = await self.store.get(session.partition, [UID_RECORD, *keys])
        if version_of(uid) != session.uid_version:
            raise missing(session.partition)
        return found

    async def write(self, session: Session, commit: Commit) -> int:
        """Commit, unless the session has been deleted. Raises `NotFound` then, or else `CheckFailed`."""
        commit.versions = {**commit.versions, UID_RECORD: session.uid_version}
        try:
            return await self.store.commit(commit)
        except CheckFailed:
            await self.read(session)
            raise

    def lock(self, session: Session, purpose: str) -> asyncio.Lock:
        """Spares this daemon's callers from failing each other's checks. Safety rests on the checks alone."""
        return self._locks.setdefault((session.uid, purpose), asyncio.Lock())

    async def summaries(self, namespace: str, owner: str | None, offset: int | str, limit: int) -> Object:
        """A page of the sessions, or of that owner's."""
        tag = None if owner is None else Tag("owner", owner)
        found, cursor = await listing.select(self.store, KIND, namespace, tag, _summary, offset, limit)
        if cursor is None:
            return {"sessions": found}
        return {"sessions": found, "next": cursor}

    async def names_of(self, namespace: str, owner: str) -> list[str]:
        """All the owner's sessions. In one query, since one that is appended to could pass a cursor."""
        tag = Tag("owner", owner)
        limit = _PAGE
        while len(entries := await self.store.partitions(KIND, namespace, tag=tag, limit=limit)) == limit:
            limit *= 4
        return [entry.partition.name for entry in entries]

    async def delete(self, session: Session) -> None:
        """Erase it, and the results that only it has. Nothing of either is left in the store's files.

        If this is cut short, either all is as it was, or the session is gone and `recover` erases the rest.
        """

        async def drop() -> None:
            [changed] = await self.read(session, holds.CHANGED)
            commit = Commit(session.partition, drop=True, notify=True)
            commit.versions = {holds.CHANGED: version_of(changed)}
            async with self._cleanup.if_gone_after(session, await self.holds.listed(session)):
                with self.owners.changing(session.partition):
                    await self.write(session, commit)

        await retry_on_conflict(drop)
        for forget in self.on_erase:
            await forget(session)

    async def replace(
        self,
        session: Session,
        head: SessionHead,
        puts: Mapping[str, bytes],
        messages: Sequence[bytes],
        versions: Mapping[str, int],
        uid: str,
    ) -> Session:
        """Erase it as `delete` does, and make another of its name in the same commit.

        Raises `CheckFailed` unless its records still have those `versions`.
        """
        [changed] = await self.read(session, holds.CHANGED)
        checks = {**versions, UID_RECORD: session.uid_version, holds.CHANGED: version_of(changed)}
        async with self._cleanup.if_gone_after(session, await self.holds.listed(session)):
            new = await self.create(
                session.partition, head, puts, messages, session, replacing=checks, uid=uid
            )
        for forget in self.on_erase:
            await forget(session)
        return new

    async def recover(self) -> None:
        await self._cleanup.recover()


def _summary(entry: PartitionEntry) -> Object | None:
    if entry.head is None:
        return None
    return records.read_head(entry.head.value).summary(entry.partition.name)


def _check_owner(name: str, head: SessionHead, owner: str | None) -> None:
    if owner in (None, head.owner):
        return
    if head.owner is not None:
        raise Conflict(
            f"The session '{name}' has another owner, and that cannot change. Choose another name."
        )
    if head.ownerless:
        raise Conflict(
            f"The session '{name}' began with no owner, and that cannot change. "
            "Start another, and give `owner` with its first messages."
        )
