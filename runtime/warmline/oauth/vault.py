"""Where logins are kept: in the user's own folder, or in the store that a fleet shares.

Whoever can read a login can also lock it, so no two daemons ever spend one refresh token.
"""

from __future__ import annotations

import asyncio
import fcntl
import os
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Protocol

from warmline.base.errors import Unavailable
from warmline.store.base import Commit, Leased, Partition, Store

KIND = "login"
_LOCK_TIMEOUT = 60.0
_LOCK_POLL = 0.05


class Vault(Protocol):
    """Every method raises `Unavailable`, with the cause and the fix."""

    async def read(self, key: str) -> bytes | None: ...

    async def write(self, key: str, value: bytes | None) -> None:
        """Replace or remove it in one step that survives a crash. Hold its lock."""

    def locked(self, key: str) -> AbstractAsyncContextManager[None]:
        """Keep out every other holder, in this process too. A daemon that dies lets go."""


class FileVault:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    async def read(self, key: str) -> bytes | None:
        with self._explained(), suppress(FileNotFoundError, NotADirectoryError):
            return await asyncio.to_thread((self._folder / f"{key}.json").read_bytes)
        return None

    async def write(self, key: str, value: bytes | None) -> None:
        with self._explained():
            await asyncio.to_thread(self._write, self._folder / f"{key}.json", value)

    @asynccontextmanager
    async def locked(self, key: str) -> AsyncIterator[None]:
        with self._explained():
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._folder.chmod(0o700)
            # The file is never removed: that would allow two holders.
            descriptor = _open_private(str(self._folder / f"{key}.lock"), os.O_RDWR | os.O_CREAT)
        try:
            deadline = time.monotonic() + _LOCK_TIMEOUT
            while not self._try_lock(descriptor):
                await _wait_for_turn(deadline)
            yield
        finally:
            os.close(descriptor)

    def _try_lock(self, descriptor: int) -> bool:
        with self._explained(), suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        return False

    def _write(self, path: Path, value: bytes | None) -> None:
        draft = path.with_suffix(".new")
        if value is None:
            draft.unlink(missing_ok=True)
            path.unlink(missing_ok=True)
        else:
            with open(draft, "wb", opener=_open_private) as file:
                file.write(value)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        folder = os.open(self._folder, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Unavailable(
                f"Cannot keep logins in {self._folder}: {error.strerror}. "
                "Mend the folder, or set XDG_STATE_HOME to another."
            ) from error


class StoreVault:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def read(self, key: str) -> bytes | None:
        [record] = await self._store.get(_partition(key), ["login"])
        return record.value if record else None

    async def write(self, key: str, value: bytes | None) -> None:
        # No fence: after a rotation this is the only token that works, even if the lease has run out.
        if value is None:
            await self._store.commit(Commit(_partition(key), deletes=["login"]))
        else:
            await self._store.commit(Commit(_partition(key), {"login": value}))

    @asynccontextmanager
    async def locked(self, key: str) -> AsyncIterator[None]:
        partition = _partition(key)
        fence = await self._claim(partition)
        try:
            yield
        finally:
            with suppress(Unavailable, Leased):  # The lease then ends with its term.
                await self._store.commit(Commit(partition, fence=fence, release=True, durable=False))

    async def _claim(self, partition: Partition) -> int:
        deadline = time.monotonic() + _LOCK_TIMEOUT
        while True:
            with suppress(Leased):
                return await self._store.commit(Commit(partition, claim=True))
            await _wait_for_turn(deadline)


def _partition(key: str) -> Partition:
    return Partition(KIND, "", key)


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


async def _wait_for_turn(deadline: float) -> None:
    if time.monotonic() > deadline:
        raise Unavailable(f"Another daemon has held the login for {_LOCK_TIMEOUT:g}s. Try again, or stop it.")
    await asyncio.sleep(_LOCK_POLL)
