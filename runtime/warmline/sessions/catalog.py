"""Which sessions there are: making, finding, listing and erasing them."""

from __future__ import annotations

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from string import ascii_lowercase
from weakref import WeakValueDictionary

from warmline import values
from warmline.caller import Caller
from warmline.errors import NotFound
from warmline.results.handles import Results
from warmline.sessions import records
from warmline.sessions.identity import BORN, KIND, Session
from warmline.sessions.records import Head
from warmline.store.base import CheckFailed, Commit, Partition, Record, Store
from warmline.values import Object

HOLDS = "holds/"
"""The prefix of the records that list the stored results which a session points to."""


class Sessions:
    def __init__(self, store: Store, results: Results) -> None:
        self.store = store
        self.results = results
        self.on_erase: list[Callable[[Session], Awaitable[None]]] = []
        """For whoever keeps something of a session. `delete` waits for each."""
        self._turns: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()

    async def find(self, caller: Caller, name: str) -> Session | None:
        partition = Partition(KIND, caller.namespace, name)
        [born] = await self.store.get(partition, [BORN])
        return Session(partition, born.value.decode(), born.version) if born else None

    async def require(self, caller: Caller, name: str) -> Session:
        session = await self.find(caller, name)
        if session is None:
            raise missing(Partition(KIND, caller.namespace, name))
        return session

    async def open(self, caller: Caller, name: str) -> Session:
        """The session, made now if this is its first use."""
        while (session := await self.find(caller, name)) is None:
            with suppress(CheckFailed):
                return await self.create(
                    Partition(KIND, caller.namespace, name), Head(time.time(), time.time())
                )
        return session

    async def create(
        self, partition: Partition, head: Head, puts: Mapping[str, bytes] = {}, messages: Sequence[bytes] = ()
    ) -> Session:
        """Raises `CheckFailed` if it exists. The first durable commit after this makes it durable too."""
        uid = "".join(secrets.choice(ascii_lowercase) for _ in range(9))
        alias = Partition(records.ALIAS, partition.namespace, uid)
        await self.store.commit(Commit(alias, {"head": partition.name.encode()}, durable=False))
        puts = {**puts, BORN: uid.encode(), "head": values.encode(head)}
        commit = Commit(partition, puts, {records.LOG: messages}, versions={BORN: 0}, durable=bool(messages))
        try:
            return Session(partition, uid, await self.store.commit(commit))
        except CheckFailed:
            await self.store.commit(Commit(alias, drop=True, durable=False))
            raise

    async def by_uid(self, namespace: str, uid: str) -> Session | None:
        [name] = await self.store.get(Partition(records.ALIAS, namespace, uid), ["head"])
        session = await self.find(Caller(namespace), name.value.decode()) if name else None
        return session if session and session.uid == uid else None

    async def read(self, session: Session, *keys: str) -> list[Record | None]:
        """Those records. Raises `NotFound` if the session has been deleted."""
        born, *found = await self.store.get(session.partition, [BORN, *keys])
        if born is None or born.version != session.born:
            raise missing(session.partition)
        return found

    async def write(self, session: Session, commit: Commit) -> int:
        """Commit, unless the session has been deleted. Raises `NotFound` then, or else `CheckFailed`."""
        commit.versions = {**commit.versions, BORN: session.born}
        try:
            return await self.store.commit(commit)
        except CheckFailed:
            await self.read(session)
            raise

    def turn(self, session: Session, purpose: str) -> asyncio.Lock:
        """Spares this daemon's callers from failing each other's checks. Safety rests on the checks alone."""
        return self._turns.setdefault((session.uid, purpose), asyncio.Lock())

    async def summaries(self, caller: Caller, offset: int, limit: int) -> Object:
        entries = await self.store.partitions(KIND, caller.namespace, offset=offset, limit=limit + 1)
        found = [records.read_head(e.head.value).summary(e.partition.name) for e in entries[:limit] if e.head]
        return {"sessions": found} | ({"next": offset + limit} if len(entries) > limit else {})

    async def delete(self, session: Session) -> None:
        """Erase it, and the results that only it has. Nothing of either is left in the store's files."""
        partition = session.partition
        for key in await self.store.scan(partition, HOLDS):
            await self.results.disown(partition.namespace, key.removeprefix(HOLDS), partition)
        await self.write(session, Commit(partition, drop=True, notify=True))
        await self.store.commit(Commit(Partition(records.ALIAS, partition.namespace, session.uid), drop=True))
        await self.store.purge()
        for forget in self.on_erase:
            await forget(session)


def missing(partition: Partition) -> NotFound:
    return NotFound(f"There is no session '{partition.name}' in namespace '{partition.namespace}'.")
