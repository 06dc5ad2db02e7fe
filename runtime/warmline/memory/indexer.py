"""Keeps the search index a true copy of the store, for the namespaces that have used memory and no others.

The index holds cursors beside its documents, which say how far the facts and each session have been copied.

The first recall in a namespace indexes all its sessions, and the first after a restart lists them. The
results of `recall_semantic_context` are not indexed.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakValueDictionary

from warmline.base.tasks import run_in_thread_if
from warmline.base.values import LARGE
from warmline.memory import audiences, messages, records
from warmline.memory.facts import Facts
from warmline.memory.records import LOG, Fact
from warmline.sessions import records as session_records
from warmline.sessions.identity import KIND, UID_RECORD, Session
from warmline.store import listing
from warmline.store.base import Commit, Partition, PartitionEntry, Store
from warmline.text.index import Document, Index

_BEGUN = "begun"
"""A cursor that is set first. An index that lacks it was made anew, perhaps between two of our writes."""
_INDEXED = "indexed"
"""A record that says that some daemon may have an index of the namespace."""
_FACTS = "facts"
"""The name of the facts' cursor, and of their documents' group."""
_BATCH = 1000
_NEAR = 200
_SESSION_CURSOR = "session/"
_CHUNK = 200
_FIRST_PAGE = 4


class Indexer:
    def __init__(self, store: Store, facts: Facts, index: Index) -> None:
        self._store = store
        self._index = index
        self._facts = _FactIndexer(store, facts, index)
        self._sessions = _SessionIndexer(store, index)
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._listening = False

    async def follow_facts(self, namespace: str) -> None:
        async with self._locked(namespace):
            await self._facts.follow(namespace)

    async def follow(self, namespace: str) -> None:
        """Afterwards the index has every fact and message that was acknowledged before the call."""
        if not self._listening:
            self._listening = True
            self._store.subscribe(self._sessions.notice)
        async with self._locked(namespace):
            await self._facts.follow(namespace)
            await self._sessions.follow(namespace)

    async def keep_up(self) -> None:
        """Index the messages that are known to be new, so that they have their vectors before a recall."""
        for namespace in self._sessions.lagging():
            await self.follow(namespace)

    async def erase(self, session: Session) -> None:
        namespace = session.partition.namespace
        if await self._is_indexed(namespace):
            async with self._locked(namespace):
                await self._sessions.erase_if_gone(session.partition)

    async def audit(self, namespace: str) -> int:
        """Make up for crashes and missed notices. Gives how many documents had to be erased."""
        async with self._locked(namespace):
            return await self._facts.follow(namespace) + await self._sessions.audit(namespace)

    async def is_initialised(self, namespace: str) -> bool:
        return await self._index.cursor(namespace, _BEGUN) is not None

    async def _is_indexed(self, namespace: str) -> bool:
        return await self._store.get(records.partition(namespace), [_INDEXED]) != [None]

    @asynccontextmanager
    async def _locked(self, namespace: str) -> AsyncIterator[None]:
        """One writer at a time, or a text that one has read could be put back after another erased it."""
        async with self._locks.setdefault(namespace, asyncio.Lock()):
            if not await self.is_initialised(namespace):
                await self._initialise(namespace)
            yield

    async def _initialise(self, namespace: str) -> None:
        await self._store.commit(Commit(records.partition(namespace), {_INDEXED: b""}))
        self._sessions.start_over(namespace)
        for name in await self._index.cursors(namespace):
            await self._index.put(namespace, [], (name, None))
        await self._index.put(namespace, [], (_BEGUN, True))


class _FactIndexer:
    """Brings a namespace's facts into the index, by the store's log of changes.

    The cursor holds the last entry beside its place, which shows up a swapped or restored store.
    """

    def __init__(self, store: Store, facts: Facts, index: Index) -> None:
        self._store = store
        self._facts = facts
        self._index = index

    async def follow(self, namespace: str) -> int:
        """Catch up, and say how many documents were erased. Only one call a namespace may run at a time."""
        partition = records.partition(namespace)
        position = await self._position(namespace)
        stop = await self._store.length(partition, LOG)
        gone: set[str] = set()
        cursor = None
        while position < stop:
            entries = await self._store.read(partition, LOG, position, position + _BATCH)
            if not entries:
                break
            position += len(entries)
            refs = [entry.decode() for entry in entries]
            facts = await self._facts.get(namespace, refs)
            gone = (gone | set(refs)) - facts.keys()
            cursor = _FACTS, [position, refs[-1]]
            documents = await self._documents(namespace, facts)
            # Erasing rewrites the file, so it is done once, and the cursor waits for it.
            await self._index.put(namespace, documents, None if gone else cursor)
        if not gone:
            return 0
        return await self._index.remove(namespace, gone, cursor=cursor)

    async def _position(self, namespace: str) -> int:
        cursor = await self._index.cursor(namespace, _FACTS)
        if cursor is None:
            return 0
        position, last = cursor
        stored = await self._store.read(records.partition(namespace), LOG, position - 1, position)
        if stored == [last.encode()]:
            return int(position)
        await self._index.remove(namespace, group=_FACTS, cursor=(_FACTS, None))
        return 0

    async def _documents(self, namespace: str, facts: Mapping[str, Fact]) -> list[Document]:
        """For those facts, and for the values that they have just replaced."""
        keyed: dict[str, set[str]] = {}
        for ref, fact in facts.items():
            if fact.key is not None:
                keyed.setdefault(records.source_prefix(fact, fact.source), set()).add(ref)
        ends: dict[str, float | None] = {}
        for prefix, refs in keyed.items():
            ends |= await self._ends(namespace, prefix, refs)
        replaced = await self._facts.get(namespace, ends.keys() - facts.keys())
        return [_fact_document(ref, fact, ends.get(ref)) for ref, fact in {**replaced, **facts}.items()]

    async def _ends(self, namespace: str, prefix: str, refs: set[str]) -> dict[str, float | None]:
        """When each of those values, and the one before each, gave way to a fresher of the same source.

        That keeps a key's history from crowding the hits. Far back it errs late, which is safe.
        """
        found = await self._store.scan(records.partition(namespace), prefix, limit=len(refs) + _NEAR)
        ends: dict[str, float | None] = {}
        fresher_ref = None
        fresher_at = None
        for record in found.values():
            pointer = records.read_pointer(record.value)
            if pointer.ref in refs or (pointer.ref and fresher_ref in refs):
                ends[pointer.ref] = fresher_at
            fresher_ref = pointer.ref
            fresher_at = pointer.at
        return dict.fromkeys(refs, fresher_at) | ends


def _fact_document(ref: str, fact: Fact, replaced: float | None) -> Document:
    return Document(
        id=ref,
        text=fact.keyed_text,
        speaker=fact.speaker,
        at=fact.at,
        entity=fact.entity,
        session=fact.session,
        source=fact.source,
        valid_from=fact.at,
        valid_to=replaced,
        expires=fact.expires,
        audience=audiences.of_fact(fact.owner),
        group=_FACTS,
    )


class _SessionCursor(NamedTuple):
    """How far a session has been indexed."""

    uid: str
    created: float
    length: int
    owned: bool


@dataclass(slots=True)
class _FollowedNamespace:
    stamp: float | None = None
    """Sessions stamped up to this have been seen to. None until all have been looked at."""
    changed: set[str] = field(default_factory=set)


class _SessionIndexer:
    """Brings the messages of a namespace's sessions into the index.

    A namespace is followed from its first `follow` on. For each, only one call may run at a time.
    """

    def __init__(self, store: Store, index: Index) -> None:
        self._store = store
        self._index = index
        self._followed: dict[str, _FollowedNamespace] = {}

    def notice(self, partition: Partition) -> None:
        followed = self._followed.get(partition.namespace)
        if followed and partition.kind == KIND:
            followed.changed.add(partition.name)

    def lagging(self) -> list[str]:
        return [namespace for namespace, followed in self._followed.items() if followed.changed]

    def start_over(self, namespace: str) -> None:
        self._followed.pop(namespace, None)

    async def follow(self, namespace: str) -> None:
        """Catch up. After the first call, the cost is that of the sessions that changed."""
        followed = self._followed.setdefault(namespace, _FollowedNamespace())
        now = time.time()
        if followed.stamp is None:
            followed.changed.update(await self._differing(namespace))
        else:
            # Notices are only hints, but the listing has the sessions that grew last at its top.
            followed.changed.update(
                [entry.partition.name async for entry in self._listing(namespace, followed.stamp)]
            )
        followed.stamp = now
        for name in list(followed.changed):
            followed.changed.discard(name)
            try:
                await self._index_new_messages(Partition(KIND, namespace, name))
            except BaseException:
                followed.changed.add(name)
                raise

    async def audit(self, namespace: str) -> int:
        """Compare every session with its cursor, and erase those that are gone. Counts the documents."""
        differing = await self._differing(namespace)
        if followed := self._followed.get(namespace):
            followed.changed.update(differing)
        indexed = [name for name, has_cursor in differing.items() if has_cursor]
        return sum([await self.erase_if_gone(Partition(KIND, namespace, name)) for name in indexed])

    async def erase_if_gone(self, partition: Partition) -> int:
        """Erase what is indexed of a session that was deleted, even if its name is in use again."""
        indexed = await self._cursor(partition)
        [uid] = await self._store.get(partition, [UID_RECORD])
        if indexed is None or (uid and uid.value.decode() == indexed.uid):
            return 0
        cursor = _SESSION_CURSOR + partition.name, None
        return await self._index.remove(partition.namespace, group=indexed.uid, cursor=cursor)

    async def _cursor(self, partition: Partition) -> _SessionCursor | None:
        cursor = await self._index.cursor(partition.namespace, _SESSION_CURSOR + partition.name)
        return _SessionCursor(*cursor) if cursor else None

    async def _index_new_messages(self, partition: Partition) -> None:
        uid, record = await self._store.get(partition, [UID_RECORD, "head"])
        await self.erase_if_gone(partition)
        if uid is None or record is None:
            return
        head = session_records.read_head(record.value)
        session = Session(partition, uid.value.decode(), uid.version, head.owner)
        owned = head.owner is not None
        indexed = await self._cursor(partition)
        # One that has got its owner since is indexed again.
        first = indexed.length if indexed and indexed.owned == owned else 0
        for start in range(first, head.length, _CHUNK):
            entries = await self._store.read(partition, session_records.LOG, start, start + _CHUNK)
            if await self._store.get(partition, [UID_RECORD]) != [uid]:
                return
            slow = len(entries) > 20 or sum(map(len, entries)) > LARGE
            documents = await run_in_thread_if(slow, _message_documents, session, entries, start)
            indexed = _SessionCursor(session.uid, head.created, start + len(entries), owned)
            await self._index.put(partition.namespace, documents, (_SESSION_CURSOR + partition.name, indexed))

    async def _differing(self, namespace: str) -> dict[str, bool]:
        """The sessions that are not as their cursors say, and whether each has a cursor."""
        entries = [entry async for entry in self._listing(namespace, None)]
        cursors = await self._index.cursors(namespace)

        def compare() -> dict[str, bool]:
            heads = {e.partition.name: session_records.read_head(e.head.value) for e in entries if e.head}
            stored = {
                name: [head.created, head.length, head.owner is not None]
                for name, head in heads.items()
                if head.length
            }
            known = {}
            for name, fields in cursors.items():
                if name.startswith(_SESSION_CURSOR):
                    cursor = _SessionCursor(*fields)
                    known[name.removeprefix(_SESSION_CURSOR)] = [cursor.created, cursor.length, cursor.owned]
            return {name: name in known for name in stored | known if stored.get(name) != known.get(name)}

        return await asyncio.to_thread(compare)

    async def _listing(self, namespace: str, since: float | None) -> AsyncIterator[PartitionEntry]:
        async for entries in listing.pages(self._store, KIND, namespace, first=_FIRST_PAGE):
            for entry in entries:
                if since is not None and entry.stamp < since:
                    return
                yield entry


def _message_documents(session: Session, entries: Sequence[bytes], start: int) -> list[Document]:
    audience = audiences.of_messages(session.partition.name, session.owner)
    return [
        Document(
            **{name: item[name] for name in ("id", "text", "speaker", "at", "session", "source")},
            valid_from=item["at"],
            audience=audience,
            group=session.uid,
        )
        for item in messages.items(session, entries, start)
    ]
