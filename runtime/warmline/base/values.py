"""JSON values, and the small notations that configs and requests share: durations, sizes and globs.

Values are checked where they enter, so that inside Warmline each one is plain JSON of bounded depth.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from fnmatch import translate
from functools import lru_cache
from hashlib import blake2b
from math import isfinite
from typing import Any, TypeAlias

import msgspec

from warmline.base.errors import InvalidRequest, TooLarge

Json: TypeAlias = Any
Object: TypeAlias = dict[str, Any]

# Work on a value past this many bytes is kept off the event loop.
LARGE = 256 * 1024
LONGEST_DURATION = 100 * 365 * 86400

_HEAVY = 8 * LARGE
_BATCH = 4096
_LONG_TEXT = 1024
_OBJECT_OVERHEAD = 16
"""On average: the collector's header, and the allocator's rounding."""
_TOO_DEEP = "A value is nested too deeply. Flatten it, or raise limits.depth."
_CONTAINERS = (dict, list)
_SCALARS = frozenset({str, int, bool, type(None)})
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "": 1}
_BYTES = {"": 1, "b": 1} | {p + u: 1024**n for n, p in enumerate("kmgt", 1) for u in ("b", "ib")}
_QUANTITY = re.compile(r"\s*(\d{1,15}(?:\.\d{1,15})?)\s*([a-z]*)\s*", re.ASCII)

encode = msgspec.json.Encoder().encode
decode = msgspec.json.Decoder().decode
# Key order is ignored; 1, 1.0, true and "1" all differ.
canonical = msgspec.json.Encoder(order="sorted").encode


class Light(dict[str, Any]):
    """A result that is known to be quick to encode. Weighing its many members would take longer."""


def check(value: object, depth: int) -> None:
    """Raise unless `value` is JSON nested at most `depth` deep. Encoders would alter anything else."""
    if isinstance(value, dict):
        if depth < 1:
            raise TooLarge(_TOO_DEEP)
        for key, member in value.items():
            if not isinstance(key, str):
                raise InvalidRequest(f"The key {key!r:.40} is not a string. JSON keys must be strings.")
            if type(member) not in _SCALARS:
                check(member, depth - 1)
    elif isinstance(value, (list, tuple)):
        if depth < 1:
            raise TooLarge(_TOO_DEEP)
        for member in value:
            if type(member) not in _SCALARS:
                check(member, depth - 1)
    elif isinstance(value, float):
        if not isfinite(value):
            raise InvalidRequest(f"{value} is not a JSON number. Use null or a string instead.")
    elif not (value is None or isinstance(value, (str, int))):
        raise InvalidRequest(f"A {type(value).__name__} value is not JSON. Convert it to text first.")


def is_large(value: Json) -> bool:
    """Whether walking or encoding the value is slow enough to do off the event loop. This itself is quick."""
    return weight(value, LARGE) >= LARGE


def is_heavy(result: Json) -> bool:
    """Whether a reply takes long enough to encode for a thread to do it."""
    return type(result) is not Light and weight(result, _HEAVY) >= _HEAVY


def weight(value: Json, most: int) -> int:
    """The cost of going through a value: 1 for a character and 128 for a member. It stops past `most`."""
    if isinstance(value, str):
        return len(value)
    total = 0
    pending = [value]
    for each in pending:
        if isinstance(each, str):
            total += len(each)
        elif isinstance(each, _CONTAINERS):
            total += 128 * len(each)
            if total >= most:
                break
            pending += each.values() if isinstance(each, dict) else each
    return total


def json_size(value: Json, known: dict[int, int] | None = None) -> int:
    """About how long the value is as JSON. A part that stands in it many times is gone through once."""
    if isinstance(value, str):
        return len(value) + 2
    if not isinstance(value, (dict, list)):
        return len(str(value))
    if known is None:
        known = {}
    if id(value) not in known:
        total = 2 + len(value)
        members: Iterable[Json] = value
        if isinstance(value, dict):
            total += sum(map(len, value)) + 3 * len(value)
            members = value.values()
        for member in members:
            total += json_size(member, known)
        known[id(value)] = total
    return known[id(value)]


def memory_size(*roots: Json) -> int:
    """About how many bytes the values take in memory, which can be ten times their length as JSON."""
    total = 0
    long_texts: set[int] = set()
    pending = list(roots)
    while pending:
        # Decoders share keys and small numbers, so an object counts once in a batch.
        batch = pending[-_BATCH:]
        del pending[-_BATCH:]
        distinct = dict(zip(map(id, batch), batch, strict=True))
        for identity, value in distinct.items():
            size = value.__sizeof__()
            if type(value) is dict:
                pending += value
                pending += value.values()
            elif type(value) is list:
                pending += value
            elif size > _LONG_TEXT:
                if identity in long_texts:
                    continue
                long_texts.add(identity)
            total += size + _OBJECT_OVERHEAD
    return total


def digest(value: Json) -> str:
    """A stable fingerprint of a value."""
    return blake2b(canonical(value), digest_size=16).hexdigest()


def as_text(value: Json) -> str:
    """A string as it is; anything else as JSON."""
    if isinstance(value, str):
        return value
    return encode(value).decode()


def duration(value: object) -> float:
    """Seconds, from a number or a string such as `250ms`, `30s`, `5m`, `2h` or `7d`."""
    seconds = _quantity(value, _SECONDS)
    if seconds is None or seconds > LONGEST_DURATION:
        raise InvalidRequest(f"{value!r:.40} is not a duration. Write seconds, or 250ms, 30s, 5m, 2h or 7d.")
    return float(seconds)


def size(value: object) -> int:
    """Bytes, from a number or a string such as `64MB` (powers of 1024)."""
    count = _quantity(value, _BYTES)
    if count is None:
        raise InvalidRequest(f"{value!r:.40} is not a size. Write bytes, or 512KB, 64MB or 1GB.")
    return int(count)


def _quantity(value: object, units: dict[str, Any]) -> float | None:
    if isinstance(value, str):
        match = _QUANTITY.fullmatch(value.lower())
        if match and match[2] in units:
            return float(float(match[1]) * units[match[2]])
        return None
    if isinstance(value, (int, float)) and not isinstance(value, bool) and 0 <= value < 2**63:
        return value
    return None


def matches(name: str, globs: tuple[str, ...]) -> bool:
    """Whether any of the globs matches the whole name, case included."""
    return bool(globs) and _pattern(globs).match(name) is not None


@lru_cache(maxsize=1024)
def _pattern(globs: tuple[str, ...]) -> re.Pattern[str]:
    # A name with brackets in it must still match itself.
    return re.compile("|".join(f"{translate(glob)}|{re.escape(glob)}\\Z" for glob in globs))


def literal(value: object) -> str:
    """JSON for a person to approve: never shortened, and nothing in it can hide or pass for another."""
    text = json.dumps(value, ensure_ascii=False)
    return "".join(each if each.isprintable() else json.dumps(each)[1:-1] for each in text)
