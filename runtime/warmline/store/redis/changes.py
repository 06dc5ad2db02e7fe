"""One commit as `commit.lua` takes it, and the script's verdict as the caller gets it."""

from __future__ import annotations

import time
from typing import Any

from warmline.base.errors import Conflict
from warmline.store import tags
from warmline.store.base import CheckFailed, Commit, Leased
from warmline.store.redis import scripts
from warmline.store.redis.layout import LENGTH, VERSION, decode, encode, join


class Change:
    """It keeps none of the caller's lists and dicts."""

    def __init__(self, commit: Commit) -> None:
        self.partition = commit.partition
        self.notify = commit.notify
        self.about = tuple(commit.about)
        self.drop = commit.drop
        self.fence = commit.fence
        self.claims = commit.claim
        self.releases = commit.fence is not None and (commit.release or commit.drop)
        self.durable = commit.durable
        self.ends_lease = commit.ends_lease
        self.grows = not commit.drop and bool(commit.puts or commit.appends or commit.claim)
        self._checks = [(VERSION + encode(key), str(version)) for key, version in commit.versions.items()]
        self._checks += [(LENGTH + encode(log), str(length)) for log, length in commit.lengths.items()]
        self.packed = scripts.pack(
            {
                "checks": self._checks,
                "claim": commit.claim,
                "fence": commit.fence is not None and str(commit.fence),
                "release": commit.release,
                "drop": commit.drop,
                "notify": commit.notify,
                "tagged": commit.partition.kind in tags.FIELDS,
                **({} if commit.drop else _contents(commit)),
            }
        )

    def outcome(self, verdict: list[Any]) -> int | Conflict:
        kind, _, name = self.partition
        match verdict:
            case [b"applied", number]:
                return int(number)
            case [b"held"]:
                return Leased(f"The {kind} {name!r} is in use. Try again when its holder has finished.")
            case [b"changed", position, found]:
                how = self._difference(position, int(found))
                return CheckFailed(f"The {kind} {name!r} has changed: its {how}. Read it again, then retry.")
        return Leased(f"The lease on the {kind} {name!r} is no longer held. Claim it again before writing.")

    def _difference(self, position: int, found: int) -> str:
        field, expected = self._checks[position]
        if field.startswith(VERSION):
            return f"record {decode(field[1:])!r} has version {found}, not {expected}"
        return f"log {decode(field[1:])!r} has {found} entries, not {expected}"


def _contents(commit: Commit) -> dict[str, object]:
    head = commit.head_to_tag
    return {
        "tags": head is not None
        and " ".join(join(*tag) for tag in tags.of_head(commit.partition.kind, head)),
        "stamp": repr(float(time.time() if commit.stamp is None else commit.stamp)),
        "restamp": commit.stamp is not None,
        "clear": commit.clear,
        "deletes": [encode(key) for key in commit.deletes],
        "puts": [(encode(key), value) for key, value in commit.puts.items()],
        "appends": [(encode(log), list(entries)) for log, entries in commit.appends.items() if entries],
    }
