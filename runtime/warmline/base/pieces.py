"""Decoding and encoding large JSON a piece at a time.

The decoder keeps the GIL until it returns, so even from a thread one call would stop the event loop for as
long as it took. Finding where the members end is about ten times as quick as building them.
"""

from __future__ import annotations

import re
from itertools import islice

from msgspec import Raw
from msgspec.json import Decoder

from warmline.base import values
from warmline.base.values import LARGE, Json

_LEVELS = 10
"""Each level reads its bytes once more, so what lies deeper is decoded whole."""
_FEW = 64
_OPENING = re.compile(rb"[ \t\r\n]*(?:(\{)|\[)")
_members = Decoder(dict[str, Raw]).decode
_elements = Decoder(list[Raw]).decode


def decode(data: bytes | Raw, piece: int = LARGE, levels: int = _LEVELS) -> Json:
    """As `values.decode`, building about `piece` bytes at once."""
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


def encode(value: Json) -> bytes:
    """As `values.encode`, writing about `LARGE` bytes at once."""
    parts: list[bytes] = []
    _encode(value, parts, _LEVELS)
    return b"".join(parts)


def _encode(value: Json, parts: list[bytes], levels: int) -> None:
    if not (levels and isinstance(value, (dict, list)) and values.is_large(value)):
        parts.append(values.encode(value))
    elif len(value) > _FEW:
        _encode_slices(value, parts)
    elif isinstance(value, dict):
        for index, (key, member) in enumerate(value.items()):
            parts.append(b"%b%b:" % (b"," if index else b"{", values.encode(key)))
            _encode(member, parts, levels - 1)
        parts.append(b"}")
    else:
        for index, member in enumerate(value):
            parts.append(b"," if index else b"[")
            _encode(member, parts, levels - 1)
        parts.append(b"]")


def _encode_slices(value: list[Json] | dict[str, Json], parts: list[bytes]) -> None:
    """Many members are taken to be alike, since weighing each would cost more than encoding it."""
    is_object = isinstance(value, dict)
    members = iter(value.items() if isinstance(value, dict) else value)
    opening, closing = (b"{", b"}") if is_object else (b"[", b"]")
    count = 1
    while chosen := list(islice(members, count)):
        data = values.encode(dict(chosen) if is_object else chosen)
        parts += (opening, data[1:-1])
        opening = b","
        count = max(1, min(2 * count, count * LARGE // len(data)))
    parts.append(closing)
