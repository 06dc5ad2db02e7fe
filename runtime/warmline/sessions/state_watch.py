"""Following keys of state as they change."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from math import inf

from warmline.base.errors import Unavailable
from warmline.base.tasks import Tasks
from warmline.base.values import Json, Object
from warmline.sessions.identity import UID_RECORD, Session, version_of
from warmline.sessions.state import CHANGED, StateEntry, read_current, read_with_past, scope_partition
from warmline.store.base import Partition, Store

RECHECK_SECONDS = 2.0
"""How long a watch on a shared store trusts that it has missed no notice."""
RECHECK_KEYS_PER_SECOND = 250
"""A watch of many keys trusts that for longer, so that reading them all again costs little on average."""
_LONGEST_WAIT = 10.0
"""The clock that expiry goes by can jump, as when the machine sleeps."""


class StateWatches:
    """Owns the task of each watch."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._watches = Tasks()

    async def watch(
        self, namespace: str, session: Session | None, key: str | None, prefix: str
    ) -> StateWatch:
        """The entries as they stand. Nothing runs until `follow`, which misses no change made in between."""
        watch = StateWatch(self._store, scope_partition(namespace, session), session, key, prefix)
        await watch.begin()
        return watch

    def follow(self, watch: StateWatch, send: Callable[[Object], None]) -> asyncio.Task[None]:
        """Send each change, until the task is cancelled or the session is deleted."""
        return self._watches.spawn(watch.run(send))

    async def close(self) -> None:
        """End every watch."""
        self._watches.cancel()
        await self._watches.wait()


class StateWatch:
    """Follows some keys. A key's events come in order; a watcher far behind skips to the latest few."""

    def __init__(
        self, store: Store, partition: Partition, session: Session | None, key: str | None, prefix: str
    ) -> None:
        self._store = store
        self._partition = partition
        self._session = session
        self._keys = None if key is None else [key]
        self._prefix = prefix
        self._sent: dict[str, tuple[int, bool]] = {}
        """For each key: the last version that the watcher knows of, and whether it knows that it is gone."""
        self._expiries: dict[str, float] = {}
        self._next_expiry = inf
        self._changed: set[str] = set()
        """The keys to read again."""
        self._wake = asyncio.Event()
        self._checked_version = 0
        """Of `CHANGED`, before all the keys were last read."""
        self._checked_at = time.time()
        self.entries: list[StateEntry] = []
        """What was live at the beginning."""

    async def begin(self) -> None:
        self._checked_version = await self._scope_version()
        stored = await read_current(self._store, self._partition, self._keys, self._prefix)
        known = await read_with_past(self._store, self._partition, self._keys, self._prefix, stored)
        self.entries = [entry for entry in stored if not entry.why]
        self._sent = {entry.key: (entry.version, True) for entry in known}
        self._sent |= {entry.key: (entry.version, False) for entry in self.entries}
        for entry in self.entries:
            self._note_expiry(entry)

    async def run(self, send: Callable[[Object], None]) -> None:
        self.entries = []
        unsubscribe = self._store.follow(self._partition, self._on_notice)
        try:
            recheck = True  # For what has changed since `begin`.
            while True:
                self._wake.clear()
                try:
                    if not await self._poll(send, recheck):
                        return
                    seconds = min(self._next_expiry, self._next_recheck()) - time.time()
                    recheck = False
                except Unavailable:
                    seconds = RECHECK_SECONDS
                    recheck = True
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(seconds, _LONGEST_WAIT)):
                        await self._wake.wait()
        finally:
            unsubscribe()

    def _on_notice(self, keys: Sequence[str]) -> None:
        """One that is about no key may be of the session's deletion."""
        if self._keys is None:
            followed = [key for key in keys if key.startswith(self._prefix)]
        else:
            followed = [key for key in keys if key in self._keys]
        self._changed.update(followed)
        if followed or not keys:
            self._wake.set()

    def _next_recheck(self) -> float:
        if not self._store.shared:
            return inf
        return self._checked_at + max(RECHECK_SECONDS, len(self._sent) / RECHECK_KEYS_PER_SECOND)

    async def _poll(self, send: Callable[[Object], None], recheck: bool) -> bool:
        """Send what is new, and say whether there can be more."""
        now = time.time()
        self._take_expired(now)
        changed = sorted(self._changed)
        self._changed.clear()
        keys: list[str] | None = changed
        version = self._checked_version
        if recheck or now >= self._next_recheck():
            self._checked_at = now
            version = await self._scope_version()
            if version != self._checked_version:
                keys = self._keys
        try:
            stored = await read_current(self._store, self._partition, keys, self._prefix)
            known = await read_with_past(self._store, self._partition, keys, self._prefix, stored)
            is_gone = await self._session_is_gone()
        except Unavailable:
            self._changed.update(changed)
            raise
        self._checked_version = version
        if is_gone:
            for key, (last_version, _) in self._sent.items():
                self._send_if_new(send, key, last_version, gone=True)
            return False
        for entry in known:
            if not entry.erased:
                self._send_if_new(send, entry.key, entry.version, value=entry.value)
            if entry.why in ("deleted", "expired"):
                self._send_if_new(send, entry.key, entry.version, gone=True)
            self._note_expiry(entry)
        return True

    def _note_expiry(self, entry: StateEntry) -> None:
        if entry.expires and not entry.why:
            self._expiries[entry.key] = entry.expires
            self._next_expiry = min(self._next_expiry, entry.expires)
        else:
            self._expiries.pop(entry.key, None)

    def _take_expired(self, now: float) -> None:
        if now < self._next_expiry:
            return
        for key in [key for key, expires in self._expiries.items() if expires <= now]:
            del self._expiries[key]
            self._changed.add(key)
        self._next_expiry = min(self._expiries.values(), default=inf)

    async def _scope_version(self) -> int:
        [record] = await self._store.get(self._partition, [CHANGED])
        return version_of(record)

    async def _session_is_gone(self) -> bool:
        if self._session is None:
            return False
        (uid_record,) = await self._store.get(self._partition, [UID_RECORD])
        return version_of(uid_record) != self._session.uid_version

    def _send_if_new(
        self, send: Callable[[Object], None], key: str, version: int, value: Json = None, gone: bool = False
    ) -> None:
        if (version, gone) > self._sent.get(key, (0, True)):
            self._sent[key] = version, gone
            if gone:
                send({"key": key, "version": version, "deleted": True})
            else:
                send({"key": key, "version": version, "value": value})
