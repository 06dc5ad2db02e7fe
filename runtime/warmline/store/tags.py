"""The fields of a partition's `head` that a listing can select by. A store indexes them with each commit."""

from __future__ import annotations

from typing import Any, NamedTuple

import msgspec

FIELDS = {"run": ("status", "owner", "handoff"), "session": ("owner",)}
"""For each kind. This is a part of each store's format: another field needs a migration."""


class Tag(NamedTuple):
    field: str
    value: str


class _Head(msgspec.Struct):
    status: Any = None
    owner: Any = None
    handoff: Any = None


_read_head = msgspec.json.Decoder(_Head).decode


def of_head(kind: str, head: bytes) -> list[Tag]:
    """A head that is no JSON object has none."""
    try:
        fields = _read_head(head)
    except ValueError:
        return []
    found = [Tag(name, getattr(fields, name)) for name in FIELDS[kind]]
    return [tag for tag in found if isinstance(tag.value, str)]
