"""Values that leave the sandbox, as plain JSON."""

from __future__ import annotations

import asyncio
import datetime
from contextlib import suppress
from decimal import Decimal
from math import isfinite
from pathlib import PurePath

from pydantic_monty import MontyClassProxy

from warmline.base import values
from warmline.base.values import Json
from warmline.config.settings import Limits
from warmline.runs.code.reprs import GivenText, complaint, looks_like_repr

_MEMBER = 16
"""Bytes that each member of a list or a dict counts for."""
_LONGEST_INT = 1000


class NotJsonValue(Exception):
    """The message completes a sentence about the value."""


class _Oversized(NotJsonValue):
    def __init__(self) -> None:
        super().__init__("is larger than limits.message")


class _NeedsGivenText(Exception):
    """Only a search of what the code was given can tell whether a text is one."""


async def to_json(value: object, limits: Limits, given: GivenText) -> tuple[Json, int]:
    """The value, and roughly its size in bytes. Raises `NotJsonValue`."""
    converter = _JsonConverter(min(values.LARGE, limits.message), None)
    with suppress(_Oversized, _NeedsGivenText):
        return converter.convert(value, limits.depth), converter.size
    return await asyncio.to_thread(_slow_to_json, value, limits, given)


def _slow_to_json(value: object, limits: Limits, given: GivenText) -> tuple[Json, int]:
    # A value that holds one part many times is small in the sandbox, and would be vast here.
    if _count_members(value, limits.depth, {}) * _MEMBER > limits.message:
        raise _Oversized
    converter = _JsonConverter(limits.message, given)
    return converter.convert(value, limits.depth), converter.size


def _count_members(value: object, depth: int, counted: dict[int, int]) -> int:
    """At every level, in time that depends only on the distinct parts."""
    if depth < 1 or not isinstance(value, (dict, list, tuple)):
        return 0
    if id(value) not in counted:
        members = value.values() if isinstance(value, dict) else value
        inner = [_count_members(member, depth - 1, counted) for member in members]
        counted[id(value)] = len(value) + sum(inner)
    return counted[id(value)]


class _JsonConverter:
    def __init__(self, max_size: int, given: GivenText | None) -> None:
        self._given = given
        self.size = 0
        self._max_size = max_size

    def convert(self, value: object, depth: int) -> Json:
        self.size += _MEMBER
        if isinstance(value, str):
            self.size += len(value)
        if self.size > self._max_size:
            raise _Oversized
        if isinstance(value, str):
            return self._text(value)
        if isinstance(value, MontyClassProxy):
            value = value.attributes
        if not isinstance(value, (dict, list, tuple, set, frozenset)):
            return _scalar(value)
        if depth < 1:
            raise NotJsonValue("is nested deeper than limits.depth")
        if isinstance(value, dict):
            return {self._key(key): self.convert(member, depth - 1) for key, member in value.items()}
        members = [self.convert(member, depth - 1) for member in value]
        if isinstance(value, (set, frozenset)):
            # The order of a set differs from process to process, and a replay must give the same.
            members.sort(key=_set_order)
        return members

    def _key(self, key: object) -> str:
        if isinstance(key, (tuple, frozenset, MontyClassProxy)):
            raise NotJsonValue(f"has a {type(key).__name__} as a key. Use a string")
        return values.as_text(self.convert(key, 0))

    def _text(self, text: str) -> str:
        if looks_like_repr(text):
            if self._given is None:
                raise _NeedsGivenText
            if not self._given.has(text):
                raise NotJsonValue(complaint(text))
        return text


def _scalar(value: object) -> Json:
    if isinstance(value, float) and not isfinite(value):
        raise NotJsonValue(f"holds {value}, which is not JSON. Use None")
    if isinstance(value, int) and value.bit_length() > _LONGEST_INT:
        raise NotJsonValue("holds an integer that is too large for JSON")
    if value is None or isinstance(value, (int, float)):
        return value
    if isinstance(value, (datetime.date, datetime.time)):
        return value.isoformat()
    if isinstance(value, (Decimal, PurePath, datetime.timedelta, BaseException)):
        return str(value)
    raise NotJsonValue(f"holds a value of type {type(value).__name__}, which is not JSON. Convert it")


def _set_order(member: Json) -> tuple[float, str]:
    if isinstance(member, (int, float)):
        return member, ""
    return float("inf"), values.as_text(member)
