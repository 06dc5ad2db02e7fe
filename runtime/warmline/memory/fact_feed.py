"""Brings a namespace's facts into the index, by the store's log of changes."""

from __future__ import annotations

from collections.abc import Mapping

from warmline.memory import records
from warmline.memory.facts import Facts
from warmline.memory.records import LOG, Fact
from warmline.store.base import Store
from warmline.text.index import Document, Index

_NAME = "facts"
"""Of the cursor, and of the documents' group."""
_BATCH = 1000
_NEAR = 200


class FactFeed:
    """The cursor holds the last entry beside its place, which shows up a swapped or restored store."""

    def __init__(self, store: Store, facts: Facts, index: Index) -> None:
        self._store = store
        self._facts = facts
        self._index = index

    async def follow(self, namespace: str) -> int:
        """Catch up, and say how many documents were erased. Only one call a namespace may run at a time."""
        partition, gone = records.partition(namespace), set[str]()
        position, stop = await self._position(namespace), await self._store.length(partition, LOG)
        cursor = None
        while position < stop and (
            entries := await self._store.read(partition, LOG, position, position + _BATCH)
        ):
            refs, position = [entry.decode() for entry in entries], position + len(entries)
            facts = await self._facts.get(namespace, refs)
            gone = (gone | set(refs)) - facts.keys()
            cursor = _NAME, [position, refs[-1]]
            # Erasing rewrites the file, so it is done once, and the cursor waits for it.
            await self._index.put(
                namespace, await self._documents(namespace, facts), None if gone else cursor
            )
        return await self._index.remove(namespace, gone, cursor=cursor) if gone else 0

    async def _position(self, namespace: str) -> int:
        cursor = await self._index.cursor(namespace, _NAME)
        if cursor is None:
            return 0
        position, last = cursor
        if await self._store.read(records.partition(namespace), LOG, position - 1, position) == [
            last.encode()
        ]:
            return int(position)
        await self._index.remove(namespace, group=_NAME, cursor=(_NAME, None))
        return 0

    async def _documents(self, namespace: str, facts: Mapping[str, Fact]) -> list[Document]:
        """For those facts, and for the values that they have just replaced."""
        keyed: dict[str, set[str]] = {}
        for ref, fact in facts.items():
            if fact.key is not None:
                keyed.setdefault(records.of_source(fact, fact.source), set()).add(ref)
        ends: dict[str, float | None] = {}
        for prefix, refs in keyed.items():
            ends |= await self._ends(namespace, prefix, refs)
        replaced = await self._facts.get(namespace, ends.keys() - facts.keys())
        return [_document(ref, fact, ends.get(ref)) for ref, fact in {**replaced, **facts}.items()]

    async def _ends(self, namespace: str, prefix: str, refs: set[str]) -> dict[str, float | None]:
        """When each of those values, and the one before each, gave way to a fresher of the same source.

        That keeps a key's history from crowding the hits. Far back it errs late, which is safe.
        """
        found = await self._store.scan(records.partition(namespace), prefix, limit=len(refs) + _NEAR)
        ends: dict[str, float | None] = {}
        fresher = None
        for claim in (records.read_claim(record.value) for record in found.values()):
            if claim.ref in refs or (claim.ref and fresher and fresher.ref in refs):
                ends[claim.ref] = fresher.at if fresher else None
            fresher = claim
        return dict.fromkeys(refs, fresher.at if fresher else None) | ends


def _document(ref: str, fact: Fact, replaced: float | None) -> Document:
    return Document(
        id=ref,
        text=fact.text if fact.key is None else f"{fact.key}: {fact.text}",
        speaker=fact.speaker,
        at=fact.at,
        entity=fact.entity,
        session=fact.session,
        source=fact.source,
        valid_from=fact.at,
        valid_to=replaced,
        expires=fact.expires,
        group=_NAME,
    )
