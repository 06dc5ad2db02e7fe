"""Where a session lies in the store, and the handles that lead into it."""

from __future__ import annotations

import re
import secrets
from dataclasses import dataclass, field
from string import ascii_lowercase

from warmline.base.errors import NotFound
from warmline.store.base import Partition, Record

KIND = "session"
ALIAS = "session-alias"
"""The kind of the partitions that lead from a uid to its session's name."""
UID_RECORD = "born"
"""Holds the uid, and is written once. A commit that checks it cannot bring a deleted session back."""
HANDLE = re.compile(r"\bm_([a-z]{9})_(\d{1,12})(?:_(\d{1,6})|-(\d{1,12}))?\b")


@dataclass(frozen=True, slots=True)
class Session:
    """A session that is deleted and made again under the same name is another, with another `uid`."""

    partition: Partition
    uid: str
    uid_version: int
    """The version of its `UID_RECORD` record, or 0 while it is being made."""
    owner: str | None = field(default=None, compare=False)

    @property
    def alias(self) -> Partition:
        """The holder of the session's results, since it is made first and is never reused."""
        return Partition(ALIAS, self.partition.namespace, self.uid)


def new_session(partition: Partition) -> Session:
    """One that is yet to be made."""
    return Session(partition, "".join(secrets.choice(ascii_lowercase) for _ in range(9)), 0)


def missing(partition: Partition) -> NotFound:
    return NotFound(f"There is no session '{partition.name}' in namespace '{partition.namespace}'.")


def version_of(record: Record | None) -> int:
    """The version that a commit must check to be sure that the record is as it was read, or still absent."""
    return record.version if record else 0


def result_handle(uid: str, index: int, place: int) -> str:
    """The handle of a message's tool result, by its place among that message's results."""
    if place:
        return f"m_{uid}_{index}_{place}"
    return f"m_{uid}_{index}"


def span_handle(uid: str, start: int, end: int) -> str:
    """The handle of the messages from `start` up to `end`."""
    return f"m_{uid}_{start}-{end}"
