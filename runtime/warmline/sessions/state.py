"""Versioned keys, of one session or of a whole namespace.

A key has two records. One holds its value, and goes when the key does. The other holds its last few
values and stays, which is why versions never restart, and why listing costs nothing for deleted keys.
Erasing leaves it only their versions.
"""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from itertools import chain
from math import inf
from typing import Any, Literal, TypeAlias, TypeVar
from weakref import WeakValueDictionary

import msgspec
from msgspec import structs

from warmline.base.errors import Conflict, NotFound, Unavailable
from warmline.base.tasks import run_in_thread_if
from warmline.base.values import LARGE, Json, encode, is_large
from warmline.sessions.holds import Holds
from warmline.sessions.identity import UID_RECORD, Session, version_of
from warmline.sessions.shortlists import HIDDEN_KEYS, Shortlist, Shortlists
from warmline.store.base import Commit, Partition, Record, Store, StoredRecord, retry_on_conflict

KIND = "state"
FORMER_VALUES = 4
"""How many of a key's earlier values are kept. Fewer are if they are large, but always the last."""

RECORDS = "state/"
"""The prefix of all the records of a scope's state."""
CHANGED = "state/changed"
"""A record that each write renews, so that a copy of the scope's state can be checked."""

_WIDENED = "state/widened"
"""A namespace's mark for its shortlist: it is renewed when one more key matters to a model."""
_NOW = "state/now/"
_PAST = "state/past/"
_SWEEP_AT = 32
"""A listing that meets this many expired values moves them to the keys' past values."""
_SWEEP_MOST = 1000
_PAGE = 1000

Source: TypeAlias = Literal["explicit", "inferred", "unverified"]
EndReason: TypeAlias = Literal["replaced", "deleted", "expired"]
T = TypeVar("T")


class StateEntry(StoredRecord, tag="state-entry", kw_only=True):
    key: str
    value: Any
    version: int
    pin: bool = False
    hidden: bool = False
    source: Source = "explicit"
    at: float
    expires: float | None = None
    ended: float | None = None
    """With `why`, only on a value that no longer holds."""
    why: EndReason | None = None
    first_version: int = 0
    """The values before this version were deleted, expired or hidden, and not merely replaced."""
    erased: bool = False

    @property
    def matters_to_model(self) -> bool:
        """Even a hidden key does if it is pinned, since that pins a session's key of its name."""
        return self.pin or not self.hidden

    def as_of(self, now: float) -> StateEntry:
        """Itself, marked as ended if its time is up."""
        if self.why or self.expires is None or now < self.expires:
            return self
        return structs.replace(self, ended=self.expires, why="expired")


@dataclass(frozen=True, slots=True)
class Write:
    """A change to one key. Where `pin` or `hidden` is None, the value that it replaces decides."""

    key: str
    value: Json = None
    delete: bool = False
    pin: bool | None = None
    hidden: bool | None = None
    ttl: float | None = None
    source: Source = "explicit"
    if_version: int | None = None


class _PastEntries(StoredRecord, tag="state-past"):
    """A key's last few values, oldest first."""

    entries: list[StateEntry]
    since: float = 0
    """No value that has yet to be erased was written earlier, even one that is no longer among these."""
    all_hidden: bool = False
    """Each value that has yet to be erased is known to have been hidden, even such a one."""


@dataclass(frozen=True, slots=True)
class DeletedValues:
    scope: Literal["session", "namespace"]
    versions: Mapping[str, int]
    """For each key, the last of them."""
    since: float
    """None was written earlier."""
    all_hidden: bool
    """No model was shown any."""

    def include(self, scope: str, key: str, version: int) -> bool:
        return scope == self.scope and version <= self.versions.get(key, -1)


_read_entry = msgspec.json.Decoder(StateEntry).decode
_decode_past: Callable[[bytes], _PastEntries | list[StateEntry]] = msgspec.json.Decoder(
    _PastEntries | list[StateEntry]
).decode


def _read_past(data: bytes) -> _PastEntries:
    past = _decode_past(data)
    if isinstance(past, list):  # Format 1.
        return _PastEntries(past)
    return past


def records(entries: Iterable[StateEntry]) -> dict[str, bytes]:
    """The puts that give a new session those entries, versions and expiry included."""
    return {_NOW + entry.key: encode(entry) for entry in entries}


class StateStore:
    """Each method works on one scope: the session's own keys or, given None, the namespace's."""

    def __init__(self, store: Store, holds: Holds) -> None:
        self._store = store
        self._holds = holds
        self.on_erase: list[Callable[[str, Session | None, DeletedValues], Awaitable[None]]] = []
        """For whoever keeps copies of values. `erase` waits for each."""
        self._locks: WeakValueDictionary[tuple[Partition, str], asyncio.Lock] = WeakValueDictionary()
        self._shortlists = Shortlists()

    async def get(self, namespace: str, session: Session | None, key: str) -> StateEntry | None:
        found = await read_current(self._store, scope_partition(namespace, session), [key], "")
        return next((entry for entry in found if not entry.why), None)

    async def entries(self, namespace: str, session: Session | None, prefix: str = "") -> list[StateEntry]:
        """The live entries, in the order of their keys."""
        found = await read_current(self._store, scope_partition(namespace, session), None, prefix)
        return await self._live(namespace, session, found)

    async def named(self, namespace: str, session: Session | None, keys: Sequence[str]) -> list[StateEntry]:
        """The live entries of those keys."""
        found = await read_current(self._store, scope_partition(namespace, session), keys, "")
        return [entry for entry in found if not entry.why]

    async def for_model(self, namespace: str) -> list[StateEntry]:
        """As the namespace's `entries`, but of very many hidden keys it has only some, and those pinned."""
        shortlist = self._shortlists.get(namespace)
        found = None
        if shortlist:
            found = await self._read_shortlist(namespace, shortlist)
        if found is None:
            found = await self._read_all(namespace)
        return await self._live(namespace, None, found)

    async def _read_shortlist(self, namespace: str, shortlist: Shortlist) -> list[StateEntry] | None:
        """None if it is out of date."""
        keys = [_WIDENED, *(_NOW + key for key in shortlist.keys)]
        mark, *stored = await self._store.get(scope_partition(namespace, None), keys)
        found = [record for record in stored if record]
        if (mark.value if mark else None) != shortlist.mark or len(stored) - len(found) > HIDDEN_KEYS // 2:
            return None
        return _as_of_now(await _decode(found, _read_entry))

    async def _read_all(self, namespace: str) -> list[StateEntry]:
        partition = scope_partition(namespace, None)
        [mark] = await self._store.get(partition, [_WIDENED])
        found = await read_current(self._store, partition, None, "")
        needed = [entry.key for entry in found if entry.matters_to_model]
        hidden = [entry for entry in found if not entry.matters_to_model]
        hidden.sort(key=lambda entry: -entry.at)
        self._shortlists.renew(namespace, mark.value if mark else None, needed, [each.key for each in hidden])
        return found

    async def following(
        self, namespace: str, session: Session | None, prefix: str, after: str | None, page: int
    ) -> AsyncIterator[StateEntry]:
        """As `entries`, from the key that follows `after`. It reads `page` of them at a time."""
        partition = scope_partition(namespace, session)
        last = None if after is None else _NOW + after
        page = min(page, _PAGE)
        while found := await self._store.scan(partition, _NOW + prefix, after=last, limit=page):
            entries = _as_of_now(await _decode(list(found.values()), _read_entry))
            for entry in await self._live(namespace, session, entries):
                yield entry
            if len(found) < page:
                return
            last = next(reversed(found))
            page = min(page * 8, _PAGE)

    async def with_former(
        self, namespace: str, session: Session | None, keys: Sequence[str] | None
    ) -> list[StateEntry]:
        """The last few values of those keys or, given None, of all. They are by key, then oldest first."""
        partition = scope_partition(namespace, session)
        stored = await read_current(self._store, partition, keys, "")
        return await read_with_past(self._store, partition, keys, "", stored)

    async def commit(
        self, namespace: str, session: Session | None, writes: Sequence[Write]
    ) -> dict[str, int]:
        """Make all the writes durably, or none. Each must have a key of its own.

        Gives the version that each set made and each delete removed; a key that was already absent is left
        out. Raises `Conflict` if an `if_version` does not hold, or the session has been deleted.
        """
        partition = scope_partition(namespace, session)
        keys = [UID_RECORD, *(kind + write.key for write in writes for kind in (_NOW, _PAST))]
        large = is_large([write.value for write in writes])

        async def attempt() -> dict[str, int]:
            found = dict(zip(keys, await self._store.get(partition, keys), strict=True))
            if session and version_of(found[UID_RECORD]) != session.uid_version:
                raise Conflict("The session was deleted meanwhile, so nothing was written.")
            slow = large or _are_large(found.values())
            commit, versions = await run_in_thread_if(slow, _decide, partition, writes, found, time.time())
            if session:
                # If it has just been deleted, the commit fails its check and the next attempt says so.
                with suppress(NotFound):
                    stored = [data for key, data in commit.puts.items() if key.startswith(_NOW)]
                    await self._holds.add(session, stored)
            if versions or commit.deletes:
                await self._store.commit(commit)
            return versions

        async with self._locked(partition, [write.key for write in writes]):
            return await retry_on_conflict(attempt)

    async def erase(
        self, namespace: str, session: Session | None, keys: Sequence[str] | None, prefix: str = ""
    ) -> None:
        """Leave nothing in the store's files of the values that those keys had before they were last gone.

        Given None, it is all the keys with the prefix. If this is cut short, calling it again finishes it.
        """
        partition = scope_partition(namespace, session)
        if keys is None:
            expired = [
                entry for entry in await read_current(self._store, partition, None, prefix) if entry.why
            ]
            await self._sweep(namespace, session, expired)
        versions = {}
        since = inf
        all_hidden = True
        for past in await _read(self._store, partition, _PAST, keys, prefix, _read_past):
            if version := _last_unerased(past):
                versions[past.entries[0].key] = version
                since = min(since, past.since)
                all_hidden = all_hidden and past.all_hidden
        if not versions:
            return
        deleted = DeletedValues("session" if session else "namespace", versions, since, all_hidden)
        for erase_copies in self.on_erase:
            await erase_copies(namespace, session, deleted)

        async def attempt() -> None:
            found = await self._store.get(partition, [_PAST + key for key in versions])
            puts = {CHANGED: b""}
            checks = {}
            for (key, version), record in zip(versions.items(), found, strict=True):
                if record:
                    puts[_PAST + key] = encode(_erased(_read_past(record.value), version))
                    checks[_PAST + key] = record.version
            if any(found):
                await self._store.commit(Commit(partition, puts, versions=checks))

        await retry_on_conflict(attempt)
        await self._store.purge()

    @asynccontextmanager
    async def _locked(self, partition: Partition, keys: Iterable[str]) -> AsyncIterator[None]:
        """Queue this daemon's writers. The store's check makes them correct; this spares them retries."""
        async with AsyncExitStack() as held:
            for key in sorted(keys):
                await held.enter_async_context(self._locks.setdefault((partition, key), asyncio.Lock()))
            yield

    async def _live(
        self, namespace: str, session: Session | None, found: list[StateEntry]
    ) -> list[StateEntry]:
        expired = [entry for entry in found if entry.why]
        if len(expired) >= _SWEEP_AT:
            await self._sweep(namespace, session, expired[:_SWEEP_MOST])
        return [entry for entry in found if not entry.why]

    async def _sweep(self, namespace: str, session: Session | None, expired: list[StateEntry]) -> None:
        """Move expired values out of the way of listings. If that fails, a later listing will."""
        with suppress(Conflict, Unavailable):
            await self.commit(namespace, session, [Write(f.key, delete=True, if_version=0) for f in expired])


def scope_partition(namespace: str, session: Session | None) -> Partition:
    return session.partition if session else Partition(KIND, namespace, "")


def _are_large(found: Iterable[Record | None]) -> bool:
    return sum(len(record.value) for record in found if record) > LARGE


async def _read(
    store: Store,
    partition: Partition,
    kind: str,
    keys: Sequence[str] | None,
    prefix: str,
    decode: Callable[[bytes], T],
) -> list[T]:
    """Of those keys or, given None, of all with the prefix."""
    if keys is None:
        found = list((await store.scan(partition, kind + prefix)).values())
    else:
        found = [record for record in await store.get(partition, [kind + key for key in keys]) if record]
    return await _decode(found, decode)


async def _decode(found: list[Record], decode: Callable[[bytes], T]) -> list[T]:
    return await run_in_thread_if(_are_large(found), lambda: [decode(record.value) for record in found])


def _as_of_now(entries: list[StateEntry]) -> list[StateEntry]:
    now = time.time()
    return [entry.as_of(now) for entry in entries]


async def read_current(
    store: Store, partition: Partition, keys: Sequence[str] | None, prefix: str
) -> list[StateEntry]:
    """Each key's value. One that has expired since it was written is marked so."""
    return _as_of_now(await _read(store, partition, _NOW, keys, prefix, _read_entry))


async def read_with_past(
    store: Store, partition: Partition, keys: Sequence[str] | None, prefix: str, stored: list[StateEntry]
) -> list[StateEntry]:
    """Those values and the earlier ones, by key and version. The past is read last, so it knows better."""
    pasts = await _read(store, partition, _PAST, keys, prefix, _read_past)
    known = {(entry.key, entry.version): entry for entry in chain(stored, *(past.entries for past in pasts))}
    return [known[place] for place in sorted(known)]


def _decide(
    partition: Partition, writes: Sequence[Write], found: Mapping[str, Record | None], now: float
) -> tuple[Commit, dict[str, int]]:
    """The commit that makes the writes if every record is still as it was found, and their versions."""
    puts: dict[str, bytes] = {}
    deletes: list[str] = []
    versions: dict[str, int] = {}
    for write in writes:
        history = _PastEntries([])
        if record := found[_PAST + write.key]:
            history = _read_past(record.value)
        past = history.entries
        live = None
        if record := found[_NOW + write.key]:
            old = _read_entry(record.value).as_of(now)
            if not old.why:
                live = old
                old = structs.replace(old, ended=now, why="deleted" if write.delete else "replaced")
            if all(entry.erased for entry in past):
                is_first = bool(past) or old.version == 1
                history.since = old.at if is_first else 0
                history.all_hidden = is_first
            history.all_hidden = history.all_hidden and old.hidden
            past.append(old)
            puts[_PAST + write.key] = _write_past(history)
            deletes.append(_NOW + write.key)
        _check(write, live.version if live else 0)
        if not write.delete:
            versions[write.key] = past[-1].version + 1 if past else 1
            entry = _new_entry(live, write, versions[write.key], now)
            if live and not live.hidden:
                entry.first_version = live.first_version
            elif past:
                entry.first_version = entry.version
            puts |= records([entry])
            if partition.kind == KIND and entry.matters_to_model and not (live and live.matters_to_model):
                puts[_WIDENED] = os.urandom(8).hex().encode()
        elif live:
            versions[write.key] = live.version
    checks = {key: version_of(record) for key, record in found.items()}
    puts[CHANGED] = b""
    commit = Commit(partition, puts, deletes=deletes, versions=checks, notify=True, about=list(versions))
    return commit, versions


def _check(write: Write, version: int) -> None:
    if write.if_version not in (None, version):
        stands = f"has version {version}" if version else "is absent"
        raise Conflict(
            f"The key '{write.key}' {stands}, but if_version is {write.if_version}. Nothing was written. "
            "Read it again, then retry.",
            key=write.key,
            version=version,
        )


def _new_entry(live: StateEntry | None, write: Write, version: int, now: float) -> StateEntry:
    entry = StateEntry(key=write.key, value=write.value, version=version, source=write.source, at=now)
    if live:
        entry.pin = live.pin
        entry.hidden = live.hidden
    if write.pin is not None:
        entry.pin = write.pin
    if write.hidden is not None:
        entry.hidden = write.hidden
    if write.ttl is not None:
        entry.expires = now + write.ttl
    return entry


def _last_unerased(past: _PastEntries) -> int | None:
    """The version at which the key was last gone, if values up to it have yet to be erased."""
    gone = [entry.version for entry in past.entries if entry.why != "replaced" and not entry.erased]
    return max(gone, default=None)


def _erased(past: _PastEntries, version: int) -> _PastEntries:
    entries = []
    for entry in past.entries:
        if entry.version == version:
            entries.append(structs.replace(entry, value=None, erased=True))
        elif entry.version > version:
            entries.append(entry)
    return structs.replace(past, entries=entries)


def _write_past(past: _PastEntries) -> bytes:
    kept = past.entries[-FORMER_VALUES:]
    while True:
        data = encode(structs.replace(past, entries=kept))
        if len(data) <= LARGE or len(kept) == 1:
            return data
        del kept[0]
