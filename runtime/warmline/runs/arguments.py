"""How a journal stores the large parts of writes' arguments once, however many records have them."""

from __future__ import annotations

from collections.abc import Mapping
from hashlib import blake2b
from typing import Any

from msgspec import Raw, Struct

from warmline.base import values
from warmline.base.values import Json

_INLINE = 1024
"""Bytes. What is longer is a part."""
_MAX_DEPTH = 4
_MAX_MEMBERS = 64
"""Past these, a value is stored whole and not searched for parts."""


class PartLink(Struct):
    """Where a part belongs in a value, which has null there."""

    path: list[str | int]
    digest: str


class ArgumentPart(Struct, omit_defaults=True):
    value: Any
    links: list[PartLink] = []


class PartWriter:
    """Collects in `new` the parts that are not among the `stored` digests, and adds them to those."""

    def __init__(self, stored: set[str]) -> None:
        self.new: dict[str, ArgumentPart] = {}
        self._stored = stored

    def split(self, value: Json, depth: int = 0) -> tuple[Json, list[PartLink]]:
        """The value without its parts, and where they belong."""
        data = values.encode(value)
        if len(data) <= _INLINE:
            return value, []
        links: list[PartLink] = []
        if isinstance(value, (dict, list)) and len(value) <= _MAX_MEMBERS and depth < _MAX_DEPTH:
            value = value.copy()
            for key in list(value) if isinstance(value, dict) else range(len(value)):
                value[key], inner = self.split(value[key], depth + 1)
                links += [PartLink([key, *link.path], link.digest) for link in inner]
            data = values.encode(value)
            if len(data) <= _INLINE:
                return value, links
        digest = blake2b(data + values.encode(links), digest_size=16).hexdigest()
        if digest not in self._stored:
            self._stored.add(digest)
            self.new[digest] = ArgumentPart(Raw(data), links)
        return None, [PartLink([], digest)]


def join(value: Json, links: list[PartLink], parts: Mapping[str, ArgumentPart]) -> Json:
    """Undo `split`, in place. Values that have the same part share one copy of it."""
    for link in links:
        part = parts[link.digest]
        part.value = join(part.value, part.links, parts)
        part.links = []
        if not link.path:
            return part.value
        holder = value
        for key in link.path[:-1]:
            holder = holder[key]
        holder[link.path[-1]] = part.value
    return value
