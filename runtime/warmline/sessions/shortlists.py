"""Which keys to read for a model, in a namespace whose state is mostly hidden. No I/O.

A shortlist has keys and no values. It holds until a key that it may lack can matter to a model. That write
renews a mark in the store, so a reader that gets the mark with the values knows that none is missing.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

HIDDEN_KEYS = 200
"""How many hidden keys a shortlist has, for the manifest of an assembly."""
_MOST_KEYS = 100_000
"""In all the shortlists."""


class Shortlist(NamedTuple):
    mark: bytes | None
    """As it was before the keys were listed."""
    keys: list[str]


class Shortlists:
    """Those of the namespaces that were read last."""

    def __init__(self) -> None:
        self._kept: OrderedDict[str, Shortlist] = OrderedDict()

    def get(self, namespace: str) -> Shortlist | None:
        if namespace in self._kept:
            self._kept.move_to_end(namespace)
        return self._kept.get(namespace)

    def renew(self, namespace: str, mark: bytes | None, needed: Sequence[str], hidden: Sequence[str]) -> None:
        """`hidden` has the latest first. There is no shortlist where reading all the keys is as quick."""
        self._kept.pop(namespace, None)
        keys = [*needed, *hidden[:HIDDEN_KEYS]]
        if len(needed) + len(hidden) <= 2 * len(keys):
            return
        self._kept[namespace] = Shortlist(mark, sorted(keys))
        while sum(len(each.keys) for each in self._kept.values()) > _MOST_KEYS:
            self._kept.popitem(last=False)
