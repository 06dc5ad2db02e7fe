"""One commit as SQL. Every check comes before the first write, so a refusal has nothing to undo."""

from __future__ import annotations

import time
from sqlite3 import Connection

from warmline.store import tags
from warmline.store.base import CheckFailed, Commit, Leased, Partition
from warmline.store.sqlite import names, slots
from warmline.store.sqlite.names import encode

_FIND = f"SELECT id, stamp, fence FROM partitions WHERE {names.WHERE_PARTITION}"
_LENGTH = "SELECT coalesce(max(position) + 1, 0) FROM entries WHERE owner = ?1 AND log = ?2"
_APPEND = f"INSERT INTO entries VALUES (?1, ?2, ({_LENGTH}), ?3, ?4)"
_RECORD = "owner = ? AND lookup = ?"


def apply(db: Connection, commit: Commit, number: int, opened_at: int) -> None:
    """Apply the commit inside the open transaction, or raise `Leased` or `CheckFailed`.

    A fence is the number of the commit that claimed, so those up to `opened_at` are orphans.
    """
    found = db.execute(_FIND, names.of_partition(commit.partition)).fetchone()
    owner, stamp, fence = found or (None, None, None)
    is_held = fence is not None and fence > opened_at
    _check_lease(commit, fence if is_held else None)
    _check_contents(db, commit, owner)
    if commit.drop:
        _drop(db, owner)
        return
    new_fence = _fence_after(commit, number, fence)
    if owner is None:
        owner = add_partition(db, commit.partition, commit.stamp, new_fence)
    else:
        if commit.stamp not in (None, stamp):
            db.execute("UPDATE partitions SET stamp = ? WHERE id = ?", (commit.stamp, owner))
        if new_fence != fence:
            db.execute("UPDATE partitions SET fence = ? WHERE id = ?", (new_fence, owner))
    if commit.clear:
        _clear(db, owner)
    _write(db, commit, owner, number)
    head = commit.head_to_tag
    if head is not None:
        set_tags(db, commit.partition, owner, head)


def add_partition(db: Connection, partition: Partition, stamp: float | None, fence: int | None) -> int:
    """Gives the id by which its records and entries name their owner."""
    if stamp is None:
        stamp = time.time()
    namespace = encode(partition.namespace)
    label = slots.write(db, namespace + encode(partition.name))
    row = (*names.of_partition(partition), stamp, fence, *label, len(namespace))
    owner = db.execute("INSERT INTO partitions VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", row).lastrowid
    assert owner is not None
    return owner


def put(db: Connection, partition: Partition, owner: int, key: str, value: bytes, version: int) -> None:
    record = (owner, names.of_key(partition, key))
    old = db.execute(f"SELECT value_slot, value_length FROM records WHERE {_RECORD}", record).fetchone()
    if old is None:
        hidden_key = b"" if names.is_plain(partition, key) else encode(key)
        row = (*record, version, *slots.write(db, value), *slots.write(db, hidden_key))
        db.execute("INSERT INTO records VALUES (?, ?, ?, ?, ?, ?, ?)", row)
    elif slots.overwrite(db, old[0], old[1], value):
        update = f"UPDATE records SET version = ?, value_length = ? WHERE {_RECORD}"
        db.execute(update, (version, len(value), *record))
    else:
        update = f"UPDATE records SET version = ?, value_slot = ?, value_length = ? WHERE {_RECORD}"
        db.execute(update, (version, *slots.write(db, value), *record))


def append(db: Connection, owner: int, log: str, value: bytes) -> None:
    db.execute(_APPEND, (owner, encode(log), *slots.write(db, value)))


def set_tags(db: Connection, partition: Partition, owner: int, head: bytes) -> None:
    kind, namespace, _ = partition
    new = {names.of_tag(kind, namespace, tag) for tag in tags.of_head(kind, head)}
    old = {tag for (tag,) in db.execute("SELECT tag FROM tags WHERE owner = ?", (owner,))}
    for tag in old - new:
        db.execute("DELETE FROM tags WHERE owner = ? AND tag = ?", (owner, tag))
    for tag in new - old:
        db.execute("INSERT INTO tags SELECT id, ?, stamp FROM partitions WHERE id = ?", (tag, owner))


def _fence_after(commit: Commit, number: int, fence: int | None) -> int | None:
    if commit.claim:
        return number
    if commit.ends_lease:
        return None
    return fence


def _check_lease(commit: Commit, held: int | None) -> None:
    kind, _, name = commit.partition
    if commit.claim and held is not None:
        raise Leased(f"The {kind} {name!r} is in use. Try again when its holder has finished.")
    if commit.fence not in (None, held):
        raise Leased(f"The lease on the {kind} {name!r} is no longer held. Claim it again before writing.")


def _check_contents(db: Connection, commit: Commit, owner: int | None) -> None:
    for key, expected in commit.versions.items():
        (found,) = db.execute(
            f"SELECT version FROM records WHERE {_RECORD}", (owner, names.of_key(commit.partition, key))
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


def _clear(db: Connection, owner: int | None) -> None:
    db.execute("DELETE FROM records WHERE owner = ?", (owner,))
    db.execute("DELETE FROM entries WHERE owner = ?", (owner,))


def _drop(db: Connection, owner: int | None) -> None:
    _clear(db, owner)
    db.execute("DELETE FROM partitions WHERE id = ?", (owner,))


def _write(db: Connection, commit: Commit, owner: int, number: int) -> None:
    for key in commit.deletes:
        lookup = names.of_key(commit.partition, key)
        db.execute(f"DELETE FROM records WHERE {_RECORD}", (owner, lookup))
    for key, value in commit.puts.items():
        put(db, commit.partition, owner, key, value, number)
    for log, values in commit.appends.items():
        for value in values:
            append(db, owner, log, value)
