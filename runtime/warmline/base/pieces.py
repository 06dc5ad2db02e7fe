"""Decoding and encoding large JSON a piece at a time.

The decoder keeps the GIL until it returns, so even from a thread one call would stop the event loop for as
long as it took. Finding where the members end is about ten times as quick as building them.
"""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

from msgspec import Raw
from msgspec.json import Decoder

from warmline.base import values
from warmline.base.turns import give_way
from warmline.base.values import LARGE, Json

_LEVELS = 10
"""Each level reads its bytes once more, so what lies deeper is decoded whole."""
_FEW = 64
_LONG = 16 * LARGE
_BREATH = 0.001
"""Seconds before each long hold of the GIL. Otherwise a small call would wait behind several in a row."""
_OPENING = re.compile(rb"[ \t\r\n]*(?:(\{)|\[)")
_members = Decoder(dict[str, Raw]).decode
_elements = Decoder(list[Raw]).decode


def decode(data: bytes | Raw, piece: int = LARGE, levels: int = _LEVELS) -> Json:
    """As `values.decode`, building about `piece` bytes at once."""
    give_way()
    if len(data) > _LONG:
        time.sleep(_BREATH)
    opening = None
    if len(data) > 2 * piece and levels:
        opening = _OPENING.match(memoryview(data))
    if opening is None:
        return values.decode(data)
    if opening[1]:
        return {key: decode(member, piece, levels - 1) for key, member in _members(data).items()}
    elements = _elements(data)
    step = len(elements) * piece // len(data)
    if step < 2:
        return [decode(element, piece, levels - 1) for element in elements]
    decoded: list[Json] = []
    for at in range(0, len(elements), step):
        decoded += decode(b"[%b]" % b",".join(elements[at : at + step]), piece, levels - 1)
    return decoded


@dataclass(frozen=True, slots=True)
class Notation:
    """How a format writes the members of an object or a list."""

    encode: Callable[[Json], bytes]
    ends: Callable[[bool, int], tuple[bytes, bytes]]
    """What stands before and after them, given whether it is an object, and how many they are."""
    comma: bytes = b""
    colon: bytes = b""


def _brackets(is_object: bool, count: int) -> tuple[bytes, bytes]:
    return (b"{", b"}") if is_object else (b"[", b"]")


JSON = Notation(values.encode, _brackets, b",", b":")


def encode(value: Json, notation: Notation = JSON) -> bytes:
    """As the notation's `encode`, writing about `LARGE` bytes at once."""
    return b"".join(_encode(value, notation, _LEVELS))


def _encode(value: Json, notation: Notation, levels: int) -> list[bytes]:
    if not (levels and isinstance(value, (dict, list)) and values.is_large(value)):
        return [notation.encode(value)]
    opening, closing = notation.ends(isinstance(value, dict), len(value))
    parts = [opening]
    if len(value) > _FEW:
        for members in _slices(value, notation):
            parts += (members, notation.comma)
    elif isinstance(value, dict):
        for key, member in value.items():
            parts += (notation.encode(key), notation.colon)
            parts += (*_encode(member, notation, levels - 1), notation.comma)
    else:
        for member in value:
            parts += (*_encode(member, notation, levels - 1), notation.comma)
    parts[-1] = closing
    return parts


def _slices(value: list[Json] | dict[str, Json], notation: Notation) -> Iterator[bytes]:
    """Many members are taken to be alike, since weighing each would cost more than encoding it."""
    is_object = isinstance(value, dict)
    members = iter(value.items() if isinstance(value, dict) else value)
    count = 1
    while chosen := list(islice(members, count)):
        give_way()
        data = notation.encode(dict(chosen) if is_object else chosen)
        opening, closing = notation.ends(is_object, len(chosen))
        yield data[len(opening) : len(data) - len(closing)]
        count = max(1, min(2 * count, count * LARGE // len(data)))
