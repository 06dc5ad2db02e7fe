"""One commit as SQL. Every check comes before the first write, so a refusal has nothing to undo."""

from __future__ import annotations

import time
from sqlite3 import Connection

from warmline.store.base import CheckFailed, Commit, Leased
from warmline.store.sqlite.schema import encode

# A bound value is copied twice, once under the GIL, and stays in the cached statement. Larger ones stream.
STREAM_BYTES = 256 << 10

_LENGTH = "SELECT coalesce(max(position) + 1, 0) FROM entries WHERE owner = ?1 AND log = ?2"
_INSERT = {
    "records": "INSERT OR REPLACE INTO records VALUES (?, ?, ?, {})",
    "entries": f"INSERT INTO entries VALUES (?1, ?2, ({_LENGTH}), {{}})",
}


def apply(db: Connection, commit: Commit, number: int, opened_at: int) -> None:
    """Apply the commit inside the open transaction, or raise `Leased` or `CheckFailed`.

    A fence is the number of the commit that claimed, so those up to `opened_at` are orphans.
    """
    names = [encode(part) for part in commit.partition]
    owner, stamp, fence = db.execute(
        "SELECT id, stamp, fence FROM partitions WHERE kind = ? AND namespace = ? AND name = ?", names
    ).fetchone() or (None, None, None)
    _check_lease(commit, fence if fence is not None and fence > opened_at else None)
    _check_contents(db, commit, owner)
    if commit.drop:
        _drop(db, owner)
        return
    new_fence = number if commit.claim else None if commit.release and commit.fence is not None else fence
    if owner is None:
        row = (*names, time.time() if commit.stamp is None else commit.stamp, new_fence)
        owner = db.execute("INSERT INTO partitions VALUES (NULL, ?, ?, ?, ?, ?)", row).lastrowid
    else:
        if commit.stamp not in (None, stamp):
            db.execute("UPDATE partitions SET stamp = ? WHERE id = ?", (commit.stamp, owner))
        if new_fence != fence:
            db.execute("UPDATE partitions SET fence = ? WHERE id = ?", (new_fence, owner))
    _write(db, commit, owner, number)


def _check_lease(commit: Commit, held: int | None) -> None:
    kind, _, name = commit.partition
    if commit.claim and held is not None:
        raise Leased(f"The {kind} {name!r} is in use. Try again when its holder has finished.")
    if commit.fence not in (None, held):
        raise Leased(f"The lease on the {kind} {name!r} is no longer held. Claim it again before writing.")


def _check_contents(db: Connection, commit: Commit, owner: int | None) -> None:
    for key, expected in commit.versions.items():
        (found,) = db.execute(
            "SELECT version FROM records WHERE owner = ? AND key = ?", (owner, encode(key))
        ).fetchone() or (0,)
        if found != expected:
            raise _changed(commit, f"record {key!r} has version {found}, not {expected}")
    for log, expected in commit.lengths.items():
        (found,) = db.execute(_LENGTH, (owner, encode(log))).fetchone()
        if found != expected:
            raise _changed(commit, f"log {log!r} has {found} entries, not {expected}")


def _changed(commit: Commit, how: str) -> CheckFailed:
    kind, _, name = commit.partition
    return CheckFailed(f"The {kind} {name!r} has changed: its {how}. Read it again, then retry.")


def _drop(db: Connection, owner: int | None) -> None:
    db.execute("DELETE FROM records WHERE owner = ?", (owner,))
    db.execute("DELETE FROM entries WHERE owner = ?", (owner,))
    db.execute("DELETE FROM partitions WHERE id = ?", (owner,))


def _write(db: Connection, commit: Commit, owner: int | None, number: int) -> None:
    for key in commit.deletes:
        db.execute("DELETE FROM records WHERE owner = ? AND key = ?", (owner, encode(key)))
    for key, value in commit.puts.items():
        _insert(db, "records", (owner, encode(key), number), value)
    for log, values in commit.appends.items():
        for value in values:
            _insert(db, "entries", (owner, encode(log)), value)


def _insert(db: Connection, table: str, columns: tuple[object, ...], value: bytes) -> None:
    if len(value) < STREAM_BYTES:
        db.execute(_INSERT[table].format("?"), (*columns, value))
        return
    row = db.execute(_INSERT[table].format("zeroblob(?)"), (*columns, len(value))).lastrowid
    assert row is not None
    with db.blobopen(table, "value", row) as blob:
        blob.write(value)
