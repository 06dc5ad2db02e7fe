"""Values with references in them: `$from`, `$handle`, `$text` and `$literal`, and the paths inside."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeAlias

from msgspec import Struct

from warmline.base import values, workers
from warmline.base.errors import BadReference, TooLarge, did_you_mean
from warmline.base.paths import Path, in_turn
from warmline.base.tasks import run_in_thread_if
from warmline.base.values import Json, Object, as_text

Location: TypeAlias = tuple[str | int, ...]
Complain: TypeAlias = Callable[[Location, str], None]

_KEYS = {
    "$from": ("path", "default"),
    "$handle": ("path", "default"),
    "$text": (),
    "$literal": (),
}


class Absent(Exception):
    """A source has no value, because its step was skipped or did not succeed."""


class Constant(Struct, frozen=True):
    value: Json


class Reference(Struct, frozen=True):
    source: str
    stored: bool
    """The source is a handle, not a step or a reserved name."""
    path: Path | None
    default: Template | None
    at: Location


class Sequence(Struct, frozen=True):
    parts: tuple[Template, ...]
    joined: bool


class Mapping(Struct, frozen=True):
    fields: dict[str, Template]


Template: TypeAlias = Constant | Reference | Sequence | Mapping
Read: TypeAlias = Callable[[Reference], Awaitable[Json]]
"""Gives the source's value after the reference's path. Raises `Absent`."""


async def fill(template: Template, read: Read, namespace: str) -> Json:
    """The template's value. Raises what `read` does, and `TooLarge` before it builds too much."""
    return await _Filling(read, namespace).fill(template)


class _Filling:
    """A value costs nothing to refer to many times, until it is joined or sent. So each use is counted."""

    def __init__(self, read: Read, namespace: str) -> None:
        self._read = read
        self._namespace = namespace
        self._found: list[Json] = []
        self._sizes: dict[int, int] = {}
        self._total = 0

    async def fill(self, template: Template) -> Json:
        if isinstance(template, Constant):
            return template.value
        if isinstance(template, Reference):
            return await self._follow(template)
        if isinstance(template, Mapping):
            return {name: await self.fill(field) for name, field in template.fields.items()}
        parts = [await self.fill(part) for part in template.parts]
        if template.joined:
            text = await run_in_thread_if(values.is_large(parts), _join, parts)
            self._check(len(text))  # Each `$text` around another doubles its escapes.
            return text
        return parts

    async def _follow(self, reference: Reference) -> Json:
        try:
            value = await self._read(reference)
        except Absent:
            if reference.default is None:
                raise
            value = None
        if value is None and reference.default:
            return await self.fill(reference.default)
        self._found.append(value)
        # One value alone is no larger than it was, so the usual template measures nothing.
        if len(self._found) == 2:
            await self._count(self._found[0])
        if len(self._found) >= 2:
            await self._count(value)
        if len(self._found) % 256 == 0:
            await asyncio.sleep(0)
        return value

    async def _count(self, value: Json) -> None:
        if not isinstance(value, (dict, list)):
            self._sizes[id(value)] = values.json_size(value)
        elif id(value) not in self._sizes:
            if values.is_large(value):
                self._sizes[id(value)] = await asyncio.to_thread(values.json_size, value)
            else:
                self._sizes[id(value)] = await in_turn(self._namespace, values.json_size, value)
        self._total += self._sizes[id(value)]
        self._check(self._total)

    def _check(self, size: int) -> None:
        if size > workers.pool.largest:
            raise TooLarge(
                f"Its references add up to over {workers.pool.largest:,} bytes. "
                "Select less with a `path`, or raise limits.message."
            )


def _join(parts: list[Json]) -> str:
    return "".join(map(as_text, parts))


def parse(value: Json, at: Location, complain: Complain) -> Template:
    """The template of a value. Each malformed reference is passed to `complain`."""
    if isinstance(value, list):
        parts = tuple(parse(part, (*at, index), complain) for index, part in enumerate(value))
        constants = [part.value for part in parts if isinstance(part, Constant)]
        if len(constants) == len(parts):
            return Constant(constants)
        return Sequence(parts, joined=False)
    if not isinstance(value, dict):
        return Constant(value)
    for form in _KEYS:
        if form in value:
            return _parse_form(form, value, at, complain)
    fields = {name: parse(field, (*at, name), complain) for name, field in value.items()}
    fixed = {name: field.value for name, field in fields.items() if isinstance(field, Constant)}
    if len(fixed) == len(fields):
        return Constant(fixed)
    return Mapping(fields)


def references(template: Template | None, *, fallbacks: bool = True) -> Iterator[Reference]:
    """Every reference in a template; without `fallbacks`, none of those inside a `default`."""
    if isinstance(template, Reference):
        yield template
        if fallbacks:
            yield from references(template.default)
    elif isinstance(template, (Sequence, Mapping)):
        for part in template.parts if isinstance(template, Sequence) else template.fields.values():
            yield from references(part, fallbacks=fallbacks)


def _parse_form(form: str, value: Object, at: Location, complain: Complain) -> Template:
    for key in sorted(value.keys() - {form, *_KEYS[form]}):
        hint = did_you_mean(key, _KEYS[form]) or " If this is plain data, wrap it in {$literal: ...}."
        complain((*at, key), f"'{key}' cannot stand beside '{form}'.{hint}")
    body = value[form]
    if form == "$literal":
        return Constant(body)
    if form == "$text":
        if not isinstance(body, list):
            complain(at, "'$text' takes a list of parts. If this is plain data, wrap it in {$literal: ...}.")
            body = []
        return Sequence(tuple(parse(p, (*at, form, n), complain) for n, p in enumerate(body)), joined=True)
    if not isinstance(body, str):
        complain(at, f"'{form}' takes a name as a string.")
        return Sequence((), joined=False)
    default = None
    if "default" in value:
        default = parse(value["default"], (*at, "default"), complain)
    return Reference(body, form == "$handle", _parse_path(value.get("path"), at, complain), default, at)


def _parse_path(text: Json, at: Location, complain: Complain) -> Path | None:
    try:
        return None if text is None else Path.parse(text)
    except BadReference as error:
        complain((*at, "path"), error.message)
        return None
