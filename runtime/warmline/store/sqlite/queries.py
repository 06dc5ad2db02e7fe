"""The reads as SQL. Each sees the store as of one moment."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from sqlite3 import Connection

from warmline.store.base import Partition, PartitionEntry, PartitionSummary, Record
from warmline.store.listing import bad_cursor, read_cursor, write_cursor
from warmline.store.sqlite import names, slots
from warmline.store.sqlite.names import WHERE_PARTITION, decode, encode
from warmline.store.tags import Tag

_LARGEST = 2**63 - 1
_HIGHEST = b"\xff" * 17
"""After a prefix, this sorts above any text and any digest."""

_OWNED = f"owner = (SELECT id FROM partitions WHERE {WHERE_PARTITION})"
_VALUE = slots.select("value")
_LABEL = f"{slots.select('label')}, namespace_length"

_GET = f"SELECT {_VALUE}, version FROM records WHERE {_OWNED} AND lookup = ?"
_SCAN_PLAIN_KEYS = f"""
    SELECT lookup, {_VALUE}, version FROM records
    WHERE {_OWNED} AND lookup >= ? AND lookup < ? ORDER BY lookup LIMIT ?
"""
# The OFFSET keeps SQLite from fetching each key anew for every use of it.
_SCAN_HIDDEN_KEYS = f"""
    WITH candidates AS (
        SELECT iif(key_length, {slots.select("key")}, lookup) AS key, value_slot, value_length, version
        FROM records WHERE {_OWNED} AND lookup >= ? AND lookup < ? LIMIT -1 OFFSET 0
    )
    SELECT key, {_VALUE}, version
    FROM (SELECT * FROM candidates WHERE key >= ? AND key < ? ORDER BY key LIMIT ?)
"""
_READ = f"""
    SELECT {_VALUE} FROM entries
    WHERE {_OWNED} AND log = ? AND position >= ? AND position < ? ORDER BY position
"""


def get(db: Connection, partition: Partition, keys: Sequence[str]) -> list[Record | None]:
    owner = names.of_partition(partition)
    if len(keys) > 1:
        db.execute("BEGIN")
    try:
        rows = [db.execute(_GET, (*owner, names.of_key(partition, key))).fetchone() for key in keys]
    finally:
        db.rollback()
    return [Record(*row) if row else None for row in rows]


def scan(
    db: Connection, partition: Partition, prefix: str, after: str | None, limit: int | None
) -> dict[str, Record]:
    owner = names.of_partition(partition)
    start = encode(prefix)
    stop = start + _HIGHEST
    if after is not None:
        start = max(start, encode(after) + b"\0")  # The next key after any key is that key and a NUL.
    if names.has_plain_keys(partition, prefix):
        rows = db.execute(_SCAN_PLAIN_KEYS, (*owner, start, stop, _bound(limit))).fetchall()
    else:
        group = names.key_group(prefix)
        found = db.execute(_SCAN_HIDDEN_KEYS, (*owner, group, group + _HIGHEST, start, stop, _bound(limit)))
        # An outer ORDER BY would make SQLite copy every value into its sorter.
        rows = sorted(found)
    return {decode(key): Record(value, version) for key, value, version in rows}


def read(db: Connection, partition: Partition, log: str, start: int, stop: int | None) -> list[bytes]:
    rows = db.execute(_READ, (*names.of_partition(partition), encode(log), _bound(start), _bound(stop)))
    return [value for (value,) in rows]


def length(db: Connection, partition: Partition, log: str) -> int:
    query = f"SELECT coalesce(max(position) + 1, 0) FROM entries WHERE {_OWNED} AND log = ?"
    return int(db.execute(query, (*names.of_partition(partition), encode(log))).fetchone()[0])


def partitions(
    db: Connection,
    kind: str,
    namespace: str | None,
    tag: Tag | None,
    before: float | None,
    after: str | None,
    limit: int,
) -> list[PartitionEntry]:
    filters: dict[str, Sequence[bytes | float]] = {}
    if tag is None:
        source = "partitions"
        stamp = "stamp"
        number = "id"
        filters["kind = ?"] = [encode(kind)]
        if namespace is not None:
            filters["namespace_digest = ?"] = [names.digest(namespace)]
    else:
        assert namespace is not None
        source = "tags CROSS JOIN partitions ON id = tags.owner"
        stamp = "tags.stamp"
        number = "tags.owner"
        filters["tag = ?"] = [names.of_tag(kind, namespace, tag)]
    # One bound only, since SQLite would search by either of two and test the rows against the other.
    bounds = []
    if before is not None:
        bounds.append((before, 0))
    if after is not None:
        bounds.append(_read_cursor(after))
    if bounds:
        filters[f"({stamp}, {number}) < (?, ?)"] = min(bounds)
    rows = db.execute(
        f"SELECT {_LABEL}, {stamp}, id, {_VALUE}, version FROM {source} "
        f"LEFT JOIN records ON records.owner = id AND lookup = ? WHERE {' AND '.join(filters)} "
        f"ORDER BY {stamp} DESC, {number} DESC LIMIT ?",
        (b"head", *chain(*filters.values()), _bound(limit)),
    )
    return [_entry(kind, *row) for row in rows]


def _entry(
    kind: str, label: bytes, split: int, stamp: float, number: int, head: bytes, version: int | None
) -> PartitionEntry:
    record = Record(head, version) if version else None
    return PartitionEntry(_partition(kind, label, split), stamp, record, write_cursor(stamp, str(number)))


def _read_cursor(cursor: str) -> tuple[float, int]:
    stamp, number = read_cursor(cursor)
    if not number.isdigit() or len(number) > 18:
        raise bad_cursor()
    return stamp, int(number)


def kinds(db: Connection) -> list[str]:
    return [decode(kind) for (kind,) in db.execute("SELECT DISTINCT kind FROM partitions")]


def following(db: Connection, kind: str, after: Partition | None, limit: int) -> list[Partition]:
    """In the order of their digests, which no commit changes."""
    last = names.of_partition(after) if after else (encode(kind), b"", b"")
    rows = db.execute(
        f"SELECT {_LABEL} FROM partitions WHERE kind = ? AND (namespace_digest, name_digest) > (?, ?) "
        "ORDER BY namespace_digest, name_digest LIMIT ?",
        (*last, limit),
    )
    return [_partition(kind, *row) for row in rows]


def summary(db: Connection, partition: Partition) -> PartitionSummary | None:
    rows = db.execute(
        "SELECT stamp, fence, log, max(position) + 1 FROM partitions LEFT JOIN entries ON owner = id "
        f"WHERE {WHERE_PARTITION} GROUP BY log",
        names.of_partition(partition),
    ).fetchall()
    if not rows:
        return None
    stamp, fence, _, _ = rows[0]
    logs = {decode(log): count for _, _, log, count in rows if count}
    return PartitionSummary(stamp, fence is not None, logs)


def orphans(db: Connection, kind: str, opened_at: int) -> list[Partition]:
    rows = db.execute(
        f"SELECT {_LABEL} FROM partitions WHERE kind = ? AND fence <= ? ORDER BY fence",
        (encode(kind), opened_at),
    )
    return [_partition(kind, *row) for row in rows]


def _partition(kind: str, label: bytes, namespace_length: int) -> Partition:
    return Partition(kind, decode(label[:namespace_length]), decode(label[namespace_length:]))


def _bound(number: int | None) -> int:
    return _LARGEST if number is None else min(max(number, 0), _LARGEST)
