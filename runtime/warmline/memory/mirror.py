"""Keeps the index a true copy of the store, for the namespaces that have used memory and no others."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

from warmline.memory import records
from warmline.memory.fact_feed import FactFeed
from warmline.memory.facts import Facts
from warmline.memory.session_feed import SessionFeed
from warmline.sessions.identity import Session
from warmline.store.base import Commit, Store
from warmline.text.index import Index

_BEGUN = "begun"
"""A cursor that is set first. An index that lacks it was made anew, perhaps between two of our writes."""
_INDEXED = "indexed"
"""A record that says that some daemon may have an index of the namespace."""


class Mirror:
    def __init__(self, store: Store, facts: Facts, index: Index) -> None:
        self._store = store
        self._index = index
        self._facts = FactFeed(store, facts, index)
        self._sessions = SessionFeed(store, index)
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._listening = False

    async def follow_facts(self, namespace: str) -> None:
        async with self._turn(namespace):
            await self._facts.follow(namespace)

    async def follow(self, namespace: str) -> None:
        """Afterwards the index has every fact and message that was acknowledged before the call."""
        if not self._listening:
            self._listening = True
            self._store.subscribe(self._sessions.notice)
        async with self._turn(namespace):
            await self._facts.follow(namespace)
            await self._sessions.follow(namespace)

    async def keep_up(self) -> None:
        """Index the messages that are known to be new, so that they have their vectors before a recall."""
        for namespace in self._sessions.lagging():
            await self.follow(namespace)

    async def erase(self, session: Session) -> None:
        namespace = session.partition.namespace
        if await self._is_indexed(namespace):
            async with self._turn(namespace):
                await self._sessions.erase_if_gone(session.partition)

    async def audit(self, namespace: str) -> int:
        """Make up for crashes and missed notices. Gives how many documents had to be erased."""
        async with self._turn(namespace):
            return await self._facts.follow(namespace) + await self._sessions.audit(namespace)

    async def is_whole(self, namespace: str) -> bool:
        return await self._index.cursor(namespace, _BEGUN) is not None

    async def _is_indexed(self, namespace: str) -> bool:
        return await self._store.get(records.partition(namespace), [_INDEXED]) != [None]

    @asynccontextmanager
    async def _turn(self, namespace: str) -> AsyncIterator[None]:
        """One writer at a time, or a text that one has read could be put back after another erased it."""
        async with self._turns.setdefault(namespace, asyncio.Lock()):
            if not await self.is_whole(namespace):
                await self._begin(namespace)
            yield

    async def _begin(self, namespace: str) -> None:
        await self._store.commit(Commit(records.partition(namespace), {_INDEXED: b""}))
        self._sessions.start_over(namespace)
        for name in await self._index.cursors(namespace):
            await self._index.put(namespace, [], (name, None))
        await self._index.put(namespace, [], (_BEGUN, True))
