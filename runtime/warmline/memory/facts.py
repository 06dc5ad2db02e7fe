"""A namespace's facts in the store. Each write is a compare-and-set, so several daemons may share them."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterable, Mapping, Sequence

from warmline.base import values
from warmline.base.access import Visibility
from warmline.base.tasks import run_in_thread_if
from warmline.memory import records
from warmline.memory.items import NewFact
from warmline.memory.records import DUE, FACT, LOG, NO_REF, SOURCES, Fact, ValuePointer
from warmline.sessions.identity import version_of
from warmline.store.base import Commit, Partition, Record, Store, retry_on_conflict

_MANY = 100
_BATCH = 1000


class Facts:
    """Facts are named here by their refs."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._order = 0

    async def get(self, namespace: str, refs: Iterable[str]) -> dict[str, Fact]:
        """Those that exist, in the order asked for, expired or not."""
        found = await self._records(records.partition(namespace), refs)
        return await run_in_thread_if(len(found) > _MANY, _read, found)

    async def put(self, namespace: str, new_facts: Sequence[NewFact]) -> None:
        """Store all durably, or none."""
        partition = records.partition(namespace)
        many = len(new_facts) > _MANY
        first = max(time.time_ns() // 1000, self._order)
        self._order = first + len(new_facts)
        refs = await run_in_thread_if(many, lambda: [new.fact.ref for new in new_facts])

        async def attempt() -> None:
            found = await self._records(partition, refs)
            commit, moved = await run_in_thread_if(many, _put_commit, partition, new_facts, found, first)
            commit.appends = {LOG: [*commit.appends[LOG], *await self._previous_values(partition, moved)]}
            await self._store.commit(commit)

        await retry_on_conflict(attempt)

    async def current_ref(
        self, namespace: str, fact: Fact, sources: Collection[str], as_of: float | None = None
    ) -> str | None:
        """Which value of this fact's key holds, or held then: of the best source, the freshest."""
        now = time.time()
        age = records.age(records.time_asked(as_of, now))
        freshest = []
        for source in (source for source in SOURCES if source in sources):
            prefix = records.source_prefix(fact, source)
            found = await self._store.scan(records.partition(namespace), prefix, after=prefix + age, limit=1)
            freshest += [records.read_pointer(record.value) for record in found.values()]
        return records.current_ref(freshest, now)

    async def about(self, namespace: str, entity: str, visibility: Visibility | None) -> dict[str, Record]:
        """The pointers to the entity's keys, relations and observations. Those with no owner come first."""
        partition = records.partition(namespace)
        whole = records.entity_prefix(entity, None)
        if visibility is None:
            return await self._store.scan(partition, whole)
        pointers: dict[str, Record] = {}
        if visibility.shared_facts:
            for shape in records.SHAPES:
                pointers |= await self._store.scan(partition, whole + shape)
        if visibility.owner is not None:
            pointers |= await self._store.scan(partition, records.entity_prefix(entity, visibility.owner))
        return pointers

    async def values_of_key(self, namespace: str, fact: Fact) -> list[str]:
        """The refs of every value that the fact's key has had, the latest first."""
        if fact.key is None:
            return [fact.ref]
        pointers = await self._store.scan(records.partition(namespace), records.key_prefix(fact))
        by_age = sorted(pointers, key=records.age_in)
        return [ref for ref in map(records.ref_in, by_age) if ref != NO_REF]

    async def since(self, namespace: str, order: int, limit: int, owner: str | None = None) -> list[Fact]:
        """Up to `limit` of all facts or the owner's, as stored from that `order` on, expired or not."""
        partition = records.partition(namespace)
        prefix = records.listing_prefix(owner)
        after = f"{prefix}{order:018}"
        facts: list[Fact] = []
        while pointers := await self._store.scan(partition, prefix, after=after, limit=limit - len(facts)):
            facts += (await self.get(namespace, map(records.ref_in, pointers))).values()
            after = max(pointers)
        return facts

    async def erase(self, namespace: str, refs: Sequence[str], owner: str | None) -> int:
        """Erase those facts, or those that the owner has, and the values that they replaced. Counts them."""
        partition = records.partition(namespace)
        pointers: dict[str, list[str]] = {}
        found = await self.get(namespace, refs)
        facts = {ref: fact for ref, fact in found.items() if owner in (None, fact.owner)}
        for fact in facts.values():
            if fact.key is not None and fact.has_begun(time.time()):
                pointers.setdefault(records.key_prefix(fact), []).append(records.pointer_key(fact))
        replaced: list[str] = []
        for prefix, keys in pointers.items():
            replaced += await self._store.scan(partition, prefix, after=min(keys))
        # The oldest values go first, so that a crash half-way brings no replaced value back.
        in_order = [*map(records.ref_in, reversed(replaced)), *facts]
        return await self._remove(partition, in_order, replaced)

    async def erase_entity(self, namespace: str, entity: str, owner: str | None) -> int:
        """Erase all of it, or what that owner has of it."""
        partition = records.partition(namespace)
        pointers = list(await self._store.scan(partition, records.entity_prefix(entity, owner)))
        return await self._remove(partition, [records.ref_in(key) for key in reversed(pointers)], pointers)

    async def erase_owner(self, namespace: str, owner: str) -> int:
        partition = records.partition(namespace)
        erased = 0
        while facts := await self.since(namespace, 0, _BATCH, owner):
            # A key's values go in their own order, and with the pointers that expired ones have left.
            pointers: list[str] = []
            for prefix in {records.key_prefix(fact) for fact in facts if fact.key is not None}:
                pointers += await self._store.scan(partition, prefix)
            refs = [*map(records.ref_in, reversed(pointers)), *(fact.ref for fact in facts)]
            erased += await self._remove(partition, refs, pointers)
        return erased

    async def expire(self, namespace: str) -> int:
        """Drop the facts whose time is up. Gives how many went."""
        partition = records.partition(namespace)
        now = time.time()

        async def drop_batch() -> int:
            soonest = await self._store.scan(partition, DUE, limit=_BATCH)
            due = [records.ref_in(key) for key in soonest if key < records.due(now)]
            found = await self._records(partition, due)
            facts = [fact for fact in _read(found).values() if fact.expired(now)]
            if facts:
                commit = _remove_commit(partition, facts, found)
                await self._leave_empty_pointers(commit, facts)
                await self._store.commit(commit)
            return len(facts)

        dropped = 0
        while count := await retry_on_conflict(drop_batch):
            dropped += count
        return dropped

    async def _previous_values(self, partition: Partition, moved: Sequence[Fact]) -> list[bytes]:
        """The values that those had replaced. They may hold again, so the log must name them."""
        refs: list[str] = []
        for fact in moved:
            prefix = records.source_prefix(fact, fact.source)
            next_older = await self._store.scan(partition, prefix, after=records.pointer_key(fact), limit=1)
            refs += map(records.ref_in, next_older)
        return [ref.encode() for ref in refs]

    async def _leave_empty_pointers(self, commit: Commit, expired: Sequence[Fact]) -> None:
        """Leave an empty pointer for each expired value of a key that has others, so those stay replaced."""
        keyed = [fact for fact in expired if fact.key is not None]
        gone = {fact.ref for fact in expired}
        lasting = set()
        for prefix in {records.key_prefix(fact) for fact in keyed}:
            pointers = await self._store.scan(commit.partition, prefix)
            if set(map(records.ref_in, pointers)) - gone - {NO_REF}:
                lasting.add(prefix)
            else:
                commit.deletes = [*commit.deletes, *pointers]
        puts = {}
        for fact in keyed:
            if records.key_prefix(fact) in lasting:
                key = records.pointer_key(fact).removesuffix(fact.ref)
                puts[key] = values.encode(ValuePointer(NO_REF, fact.at, fact.expires))
        commit.puts = puts

    async def _remove(self, partition: Partition, refs: Sequence[str], pointers: Sequence[str]) -> int:
        removed = 0
        for start in range(0, len(refs), _BATCH):
            removed += await self._remove_batch(partition, refs[start : start + _BATCH])
        empty = [key for key in pointers if records.ref_in(key) == NO_REF]
        if empty:
            await self._store.commit(Commit(partition, deletes=empty))
        return removed

    async def _remove_batch(self, partition: Partition, refs: Sequence[str]) -> int:
        async def attempt() -> int:
            found = await self._records(partition, refs)
            facts = await run_in_thread_if(len(found) > _MANY, _read, found)
            if facts:
                many = len(facts) > _MANY
                commit = await run_in_thread_if(many, _remove_commit, partition, facts.values(), found)
                now = time.time()
                planned = [
                    fact for fact in facts.values() if fact.key is not None and not fact.has_begun(now)
                ]
                commit.appends = {
                    LOG: [*commit.appends[LOG], *await self._previous_values(partition, planned)]
                }
                await self._store.commit(commit)
            return len(facts)

        return await retry_on_conflict(attempt)

    async def _records(self, partition: Partition, refs: Iterable[str]) -> dict[str, Record | None]:
        wanted = list(dict.fromkeys(refs))
        if not wanted:
            return {}
        found = await self._store.get(partition, [FACT + ref for ref in wanted])
        return dict(zip(wanted, found, strict=True))


def _read(found: Mapping[str, Record | None]) -> dict[str, Fact]:
    return {ref: records.read_fact(record.value) for ref, record in found.items() if record}


def _unchanged(found: Mapping[str, Record | None]) -> dict[str, int]:
    """The checks that those records are still as they were found."""
    return {FACT + ref: version_of(record) for ref, record in found.items()}


def _put_commit(
    partition: Partition, new_facts: Sequence[NewFact], found: Mapping[str, Record | None], first: int
) -> tuple[Commit, list[Fact]]:
    """Also gives the earlier values of keys that are replaced in place."""
    before = _read(found)
    after: dict[str, Fact] = {}
    for order, new in enumerate(new_facts, first):
        ref = new.fact.ref
        after[ref] = new.replacing(before.get(ref), order)
    changed = {ref: fact for ref, fact in after.items() if fact != before.get(ref)}
    commit = Commit(
        partition,
        puts={key: value for fact in changed.values() for key, value in records.write(fact).items()},
        deletes=[key for ref in changed if ref in before for key in records.write(before[ref])],
        appends={LOG: [ref.encode() for ref in changed]},
        versions=_unchanged(found),
        notify=True,
    )
    return commit, [before[ref] for ref in changed if ref in before and before[ref].key is not None]


def _remove_commit(
    partition: Partition, facts: Collection[Fact], found: Mapping[str, Record | None]
) -> Commit:
    return Commit(
        partition,
        deletes=[key for fact in facts for key in records.write(fact)],
        appends={LOG: [fact.ref.encode() for fact in facts]},
        versions=_unchanged(found),
        notify=True,
    )
