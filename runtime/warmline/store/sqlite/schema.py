"""The tables, and the migrations that lead to them. Today's tables are those of formats 3 and 4."""

from __future__ import annotations

from collections.abc import Callable
from sqlite3 import Connection
from typing import NamedTuple

from warmline.store import tags
from warmline.store.base import Partition
from warmline.store.sqlite import changes, slots
from warmline.store.sqlite.names import decode, encode

APPLICATION_ID = int.from_bytes(b"Warm")
PAGE_BYTES = 4096

_FORMAT_1 = """
CREATE TABLE counter (last_commit INTEGER NOT NULL);
INSERT INTO counter VALUES (0);

CREATE TABLE partitions (
    id INTEGER PRIMARY KEY,
    kind BLOB NOT NULL,
    namespace BLOB NOT NULL,
    name BLOB NOT NULL,
    stamp REAL NOT NULL,
    fence INTEGER
);
CREATE UNIQUE INDEX partitions_by_name ON partitions (kind, namespace, name);
CREATE INDEX partitions_by_stamp ON partitions (kind, stamp);
CREATE INDEX partitions_by_namespace ON partitions (kind, namespace, stamp);
CREATE INDEX partitions_leased ON partitions (kind, fence) WHERE fence IS NOT NULL;

CREATE TABLE records (
    owner INTEGER NOT NULL,
    key BLOB NOT NULL,
    version INTEGER NOT NULL,
    value BLOB NOT NULL
);
CREATE UNIQUE INDEX records_by_key ON records (owner, key);

CREATE TABLE entries (
    owner INTEGER NOT NULL,
    log BLOB NOT NULL,
    position INTEGER NOT NULL,
    value BLOB NOT NULL
);
CREATE UNIQUE INDEX entries_by_position ON entries (owner, log, position);
"""

_FORMAT_2 = """
CREATE TABLE identity (id TEXT NOT NULL, files TEXT NOT NULL);
INSERT INTO identity VALUES ('', '');
"""

_FORMAT_3 = """
DROP INDEX partitions_by_name;
DROP INDEX partitions_by_stamp;
DROP INDEX partitions_by_namespace;
DROP INDEX partitions_leased;
ALTER TABLE partitions RENAME TO old_partitions;
ALTER TABLE records RENAME TO old_records;
ALTER TABLE entries RENAME TO old_entries;
ALTER TABLE counter ADD COLUMN free_slot_bytes INTEGER NOT NULL DEFAULT 0;

-- A pair of columns X_slot and X_length points to bytes in `slots` or `large_values`: see slots.py.
-- For the digests and `lookup`, see names.py.
CREATE TABLE partitions (
    id INTEGER PRIMARY KEY,
    kind BLOB NOT NULL,
    namespace_digest BLOB NOT NULL,
    name_digest BLOB NOT NULL,
    stamp REAL NOT NULL,
    fence INTEGER,
    label_slot INTEGER,  -- The namespace, then the name.
    label_length INTEGER NOT NULL,
    namespace_length INTEGER NOT NULL
);
CREATE UNIQUE INDEX partitions_by_name ON partitions (kind, namespace_digest, name_digest);
CREATE INDEX partitions_by_stamp ON partitions (kind, stamp);
CREATE INDEX partitions_by_namespace ON partitions (kind, namespace_digest, stamp);
CREATE INDEX partitions_leased ON partitions (kind, fence) WHERE fence IS NOT NULL;

CREATE TABLE records (
    owner INTEGER NOT NULL,
    lookup BLOB NOT NULL,
    version INTEGER NOT NULL,
    value_slot INTEGER,
    value_length INTEGER NOT NULL,
    key_slot INTEGER,  -- NULL where `lookup` is the key itself.
    key_length INTEGER NOT NULL,
    PRIMARY KEY (owner, lookup)
) WITHOUT ROWID;

CREATE TABLE entries (
    owner INTEGER NOT NULL,
    log BLOB NOT NULL,
    position INTEGER NOT NULL,
    value_slot INTEGER,
    value_length INTEGER NOT NULL,
    PRIMARY KEY (owner, log, position)
) WITHOUT ROWID;

CREATE TABLE slots (id INTEGER PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE free_slots (size INTEGER NOT NULL, id INTEGER NOT NULL, PRIMARY KEY (size, id)) WITHOUT ROWID;
CREATE TABLE large_values (id INTEGER PRIMARY KEY, padding BLOB NOT NULL, data BLOB NOT NULL);

CREATE TRIGGER slot_reused AFTER INSERT ON slots
WHEN EXISTS (SELECT 1 FROM free_slots WHERE size = length(NEW.data) AND id = NEW.id) BEGIN
    DELETE FROM free_slots WHERE size = length(NEW.data) AND id = NEW.id;
    UPDATE counter SET free_slot_bytes = free_slot_bytes - length(NEW.data);
END;

-- SQLite has no procedures. Inserting into this view is the call "erase these bytes".
CREATE VIEW released (slot, length) AS SELECT NULL, NULL WHERE 0;
CREATE TRIGGER slot_released INSTEAD OF INSERT ON released WHEN NEW.length BETWEEN 1 AND 32768 BEGIN
    UPDATE slots SET data = zeroblob(length(data)) WHERE id = NEW.slot;
    INSERT INTO free_slots VALUES ((SELECT length(data) FROM slots WHERE id = NEW.slot), NEW.slot);
    UPDATE counter
    SET free_slot_bytes = free_slot_bytes + (SELECT length(data) FROM slots WHERE id = NEW.slot);
END;
CREATE TRIGGER large_value_released INSTEAD OF INSERT ON released WHEN NEW.length > 32768 BEGIN
    DELETE FROM large_values WHERE id = NEW.slot;
END;

CREATE TRIGGER partition_deleted AFTER DELETE ON partitions BEGIN
    INSERT INTO released VALUES (OLD.label_slot, OLD.label_length);
END;
CREATE TRIGGER record_replaced AFTER UPDATE OF value_slot ON records BEGIN
    INSERT INTO released VALUES (OLD.value_slot, OLD.value_length);
END;
CREATE TRIGGER record_deleted AFTER DELETE ON records BEGIN
    INSERT INTO released VALUES (OLD.value_slot, OLD.value_length);
    INSERT INTO released VALUES (OLD.key_slot, OLD.key_length);
END;
CREATE TRIGGER entry_deleted AFTER DELETE ON entries BEGIN
    INSERT INTO released VALUES (OLD.value_slot, OLD.value_length);
END;
"""

_FORMAT_4 = """
-- `tag` is a digest: see names.py. `stamp` is the partition's, so that one index gives a listing.
CREATE TABLE tags (
    owner INTEGER NOT NULL,
    tag BLOB NOT NULL,
    stamp REAL NOT NULL,
    PRIMARY KEY (owner, tag)
) WITHOUT ROWID;
CREATE INDEX tags_by_stamp ON tags (tag, stamp, owner);

CREATE TRIGGER partition_stamped AFTER UPDATE OF stamp ON partitions BEGIN
    UPDATE tags SET stamp = NEW.stamp WHERE owner = NEW.id;
END;
CREATE TRIGGER tagged_partition_deleted AFTER DELETE ON partitions BEGIN
    DELETE FROM tags WHERE owner = OLD.id;
END;
"""


class Migration(NamedTuple):
    script: str
    then: Callable[[Connection], None] | None = None


def _move_into_slots(db: Connection) -> None:
    """Dropping the old tables zeroes all their pages, with whatever traces they held."""
    for old, *names, stamp, fence in db.execute("SELECT * FROM old_partitions ORDER BY id"):
        partition = Partition(*map(decode, names))
        owner = changes.add_partition(db, partition, stamp, fence)
        records = db.execute("SELECT key, version, value FROM old_records WHERE owner = ?", (old,))
        for key, version, value in records:
            changes.put(db, partition, owner, decode(key), value, version)
        entries = db.execute(
            "SELECT log, value FROM old_entries WHERE owner = ? ORDER BY log, position", (old,)
        )
        for log, value in entries:
            changes.append(db, owner, decode(log), value)
    for table in ("old_entries", "old_records", "old_partitions"):
        db.execute(f"DROP TABLE {table}")


def _index_for_listings(db: Connection) -> None:
    """Tag the partitions, and make the keys of questions plain."""
    for kind in tags.FIELDS:
        rows = db.execute(
            f"SELECT id, substr({slots.select('label')}, 1, namespace_length), {slots.select('value')} "
            "FROM partitions JOIN records ON owner = id AND lookup = ? WHERE kind = ?",
            (b"head", encode(kind)),
        )
        for owner, namespace, head in rows:
            changes.set_tags(db, Partition(kind, decode(namespace or b""), ""), owner, head)
    hidden = db.execute(
        f"SELECT owner, lookup, key_slot, key_length, {slots.select('key')} FROM records "
        "WHERE owner IN (SELECT id FROM partitions WHERE kind = ?) AND key_length "
        "AND lookup >= ? AND lookup < ?",
        (b"questions", b"question/", b"question0"),
    ).fetchall()
    for owner, lookup, slot, length, key in hidden:
        db.execute(
            "UPDATE records SET lookup = ?, key_slot = NULL, key_length = 0 WHERE owner = ? AND lookup = ?",
            (key, owner, lookup),
        )
        db.execute("INSERT INTO released VALUES (?, ?)", (slot, length))


# Append only: the Nth turns format N-1 into format N, and a released one is never edited.
MIGRATIONS = [
    Migration(_FORMAT_1),
    Migration(_FORMAT_2),
    Migration(_FORMAT_3, _move_into_slots),
    Migration(_FORMAT_4, _index_for_listings),
]


def migrate(db: Connection) -> None:
    """Bring the database to the latest format. Each step happens whole or not at all."""
    (found,) = db.execute("PRAGMA user_version").fetchone()
    for number, migration in enumerate(MIGRATIONS[found:], found + 1):
        with db:
            db.executescript(f"BEGIN IMMEDIATE; {migration.script}; PRAGMA user_version = {number}")
            if migration.then:
                migration.then(db)
