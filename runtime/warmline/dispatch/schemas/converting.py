"""Reads the arguments that a model has spelled as strings, where the schema refuses a string."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, TypeAlias

from warmline.base import values
from warmline.base.errors import WarmlineError
from warmline.base.values import Json, Object

_DEEPEST = 64
_TRUTH = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
_TYPE_OF = {
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}

_Changes: TypeAlias = dict[tuple[str | int, ...], tuple[str, Json]]
"""By its path, each string and what it stands for."""


def convert_strings(args: Object, mismatches: Iterable[Any]) -> Object | None:
    """A copy with each refused string read as what the schema wants there. None if there is no such string.

    A string that the schema accepts is never changed. What a string held may need another pass.
    """
    changes: _Changes = {}
    for mismatch in mismatches:
        changes |= _changes_for(mismatch)
    if not changes:
        return None
    converted: Object = values.decode(values.encode(args))
    for path, (text, value) in changes.items():
        _replace(converted, path, text, value)
    return converted


def _replace(holder: Json, path: tuple[str | int, ...], text: str, value: Json) -> None:
    step = path[0]
    keys: list[Json] = []
    if isinstance(holder, list) and isinstance(step, int) and step < len(holder):
        keys = [step]
    elif isinstance(holder, dict):
        # The validator gives a key of digits as a number, so "7" and "007" are one to it.
        spellings = {str(step).zfill(width) for width in range(20)} if isinstance(step, int) else {step}
        keys = [key for key in spellings if key in holder]
    for key in keys:
        if len(path) > 1:
            _replace(holder[key], path[1:], text, value)
        elif holder[key] == text:
            holder[key] = value


def _changes_for(mismatch: Any) -> _Changes:
    if mismatch.kind.name in ("anyOf", "oneOf"):
        return _changes_for_union(mismatch.kind.context)
    if isinstance(mismatch.instance, str) and mismatch.instance_path:
        for reading in _readings(mismatch.instance):
            if _is_wanted(reading, mismatch.kind):
                return {tuple(mismatch.instance_path): (mismatch.instance, reading)}
    return {}


def _changes_for_union(alternatives: list[list[Any]]) -> _Changes:
    """Those of the alternative that is left with the fewest mismatches."""
    best: _Changes = {}
    fewest = None
    for mismatches in alternatives:
        changes: _Changes = {}
        left = 0
        for mismatch in mismatches:
            found = _changes_for(mismatch)
            changes |= found
            left += not found
        if fewest is None or (left, not changes) < fewest:
            best = changes
            fewest = (left, not changes)
    return best


def _readings(text: str) -> list[Json]:
    """What the official Python SDK would take the text for."""
    readings: list[Json] = []
    with suppress(ValueError, RecursionError, WarmlineError):
        parsed = values.decode(text)
        values.check(parsed, _DEEPEST)
        if isinstance(parsed, float) and parsed.is_integer() and abs(parsed) < 2**53:
            readings.append(int(parsed))
        elif not isinstance(parsed, str):
            readings.append(parsed)
    if text.isascii():
        with suppress(ValueError):
            readings.append(int(text))
    if text.lower() in _TRUTH:
        readings.append(_TRUTH[text.lower()])
    return readings


def _is_wanted(reading: Json, kind: Any) -> bool:
    if kind.name == "type":
        return _TYPE_OF[type(reading)] in kind.types or (type(reading) is int and "number" in kind.types)
    if kind.name == "enum":
        return any(_is_same(reading, option) for option in kind.options)
    return kind.name == "const" and _is_same(reading, kind.expected_value)


def _is_same(one: Json, other: Json) -> bool:
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)
