"""The file and its two connections. Everything here blocks."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import TypeVar

from warmline.errors import Unavailable
from warmline.store.sqlite import faults
from warmline.store.sqlite.header import check_file, wal_size
from warmline.store.sqlite.schema import APPLICATION_ID, migrate

T = TypeVar("T")

BUSY_SECONDS = 5
CACHE_KIB = 1024
WAL_BYTES = 16 << 20
VACUUM_PAGES = 256


class Database:
    """`reading` belongs to one thread, and `writing` to another."""

    def __init__(
        self, path: Path, reading: sqlite3.Connection, writing: sqlite3.Connection, opened_at: int
    ) -> None:
        self.path = path
        self.opened_at = opened_at  # The number of the last commit before this opening.
        self.reading = reading
        self.writing = writing
        self._damage: str | None = None
        self._durable = True
        self._trim_at = WAL_BYTES

    @classmethod
    def open(cls, path: Path) -> Database:
        """Create or migrate the file as needed. One that is refused is not changed."""
        try:
            if not path.exists():
                _create(path)
            check_file(path)
            _make_private(path)
            with ExitStack() as undo:
                reading = undo.enter_context(closing(_connect(path, "ro")))
                (opened_at,) = reading.execute("SELECT last_commit FROM counter").fetchone()
                writing = undo.enter_context(closing(_connect(path, "rw")))
                _prepare_for_writing(writing)
                undo.pop_all()
        except (sqlite3.Error, OSError) as error:
            raise faults.explain(path, error) from error
        return cls(path, reading, writing, opened_at)

    def query(self, query: Callable[..., T], *args: object) -> T:
        try:
            return query(self.reading, *args)
        except sqlite3.Error as error:
            raise self.explain(error) from error

    def explain(self, error: Exception) -> Exception:
        """Translate SQLite's errors, and pass others on. Once damage is seen, nothing more is written."""
        if not isinstance(error, sqlite3.Error | OSError):
            return error
        if faults.is_damage(error):
            self._damage = str(error)
        explained = faults.explain(self.path, error)
        explained.__cause__ = error
        return explained

    def begin(self, *, durable: bool) -> None:
        self._refuse_if_damaged()
        if durable != self._durable:
            self.writing.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            self._durable = durable
        self.writing.execute("BEGIN IMMEDIATE")

    def recover(self) -> None:
        """Undo a failed transaction, and give back the room that it took in the WAL."""
        with suppress(sqlite3.Error):
            self.writing.rollback()
        self._try_to_empty_wal()

    def trim_wal(self) -> None:
        """SQLite's own checkpoints neither wait for a busy reader nor shrink the file after a big value."""
        with suppress(OSError):
            size = wal_size(self.path)
            if size <= WAL_BYTES:
                self._trim_at = WAL_BYTES
            elif size > self._trim_at:
                self._try_to_empty_wal()
                # Another program's long read, such as a backup, must not stall every commit.
                self._trim_at = wal_size(self.path) + WAL_BYTES

    def empty_wal(self) -> None:
        self._refuse_if_damaged()
        busy, _, _ = self.writing.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        if busy:
            raise Unavailable(
                f"The store {self.path} is held by a long read. Close any other program that has it open, "
                "then try again."
            )

    def vacuum_slice(self) -> int:
        """Give back a few free pages, and tell how many are left."""
        self._refuse_if_damaged()
        # Unlike execute(), this steps the pragma to its end. Each step frees one page.
        self.writing.executescript(f"PRAGMA incremental_vacuum({VACUUM_PAGES})")
        return int(self.writing.execute("PRAGMA freelist_count").fetchone()[0])

    def close(self) -> None:
        # The last connection to close folds the WAL into the database, unless it is read-only.
        for connection in (self.writing, self.reading) if self._damage else (self.reading, self.writing):
            connection.close()

    def _try_to_empty_wal(self) -> None:
        try:
            self.empty_wal()
        except (sqlite3.Error, Unavailable) as error:
            self.explain(error)  # Notes any damage. The next commit reports a fault that lasts.

    def _refuse_if_damaged(self) -> None:
        if self._damage:
            raise faults.damaged(self.path, self._damage)


def _connect(path: Path, mode: str) -> sqlite3.Connection:
    uri = f"{path.absolute().as_uri()}?mode={mode}"
    db = sqlite3.connect(uri, uri=True, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False)
    try:
        db.executescript(
            f"PRAGMA cache_size = -{CACHE_KIB}; PRAGMA temp_store = MEMORY; PRAGMA cell_size_check = ON"
        )
    except sqlite3.Error:
        db.close()
        raise
    return db


def _prepare_for_writing(db: sqlite3.Connection) -> None:
    db.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;"
        "PRAGMA fullfsync = ON; PRAGMA checkpoint_fullfsync = ON"
    )
    migrate(db)


def _create(path: Path) -> None:
    """Build the file under another name, so that a crash cannot leave half a store."""
    if wal_size(path):
        raise faults.damaged(path, "it is missing, but its -wal file is there")
    draft = path.with_name(f"{path.name}.new")
    draft.unlink(missing_ok=True)
    draft.touch(0o600)
    try:
        with closing(_connect(draft, "rw")) as db:
            db.executescript(
                "PRAGMA journal_mode = MEMORY; PRAGMA fullfsync = ON; PRAGMA auto_vacuum = INCREMENTAL;"
                f"PRAGMA application_id = {APPLICATION_ID}"
            )
            migrate(db)
            db.executescript("PRAGMA journal_mode = WAL")
        draft.rename(path)
    finally:
        draft.unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def _make_private(path: Path) -> None:
    """SQLite gives new -wal and -shm files the mode of the database."""
    # SQLite would quietly open it read-only, and stay so after the permissions were mended.
    os.close(os.open(path, os.O_RDWR))
    for file in (path, Path(f"{path}-wal"), Path(f"{path}-shm")):
        if file.exists() and file.stat().st_mode & 0o077:
            file.chmod(0o600)
