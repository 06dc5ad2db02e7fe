"""OpenAPI's styles: how a value is spelled in a path, a query, a header or a form."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import TypeAlias
from urllib.parse import quote

from warmline.base.values import Json, as_text
from warmline.upstream.openapi.operation import Style

VARIABLE = re.compile(r"\{([^{}]+)\}")

Escape: TypeAlias = Callable[[str], str]
Pair: TypeAlias = tuple[str, str]

_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|"}


def percent(text: str) -> str:
    return quote(text, safe="")


def percent_unless_reserved(text: str) -> str:
    """`allowReserved`, but for the characters that would end the value or change its meaning."""
    return quote(re.sub(r"%(?![0-9A-Fa-f]{2})", "%25", text), safe=":/?@!$'()*,%")


def scalar(value: Json) -> str:
    """What no style can spell, such as a list inside a list, goes as JSON."""
    if value is None:
        return ""
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))  # It passes for an integer in JSON Schema, but `1.0` would not in a URL.
    return as_text(value)


def as_segment(name: str, value: Json, style: Style, escape: Escape) -> str:
    """In the styles `simple`, `label` and `matrix`."""
    if style.name == "matrix":
        pairs = as_pairs(name, value, style, escape)
        return "".join(f";{key}={text}" if text else f";{key}" for key, text in pairs)
    if isinstance(value, dict) and style.explode:
        items = [f"{key}={text}" for key, text in as_pairs(name, value, style, escape)]
    else:
        items = _items(value, escape)
    if style.name == "label":
        separator = "." if style.explode else ","
        return "." + separator.join(items)
    return ",".join(items)


def as_pairs(name: str, value: Json, style: Style, escape: Escape) -> list[Pair]:
    """In the styles of a query. Null, and an empty list or object, give no pair."""
    if style.name == "deepObject":
        return [(escape(key), escape(text)) for key, text in _nested(name, value)]
    if isinstance(value, dict) and style.explode:
        return [pair for key, member in value.items() for pair in _repeated(key, member, escape)]
    if style.explode:
        return _repeated(name, value, escape)
    items = _items(value, escape)
    if not items:
        return []
    delimiter = ","
    if style.name in _DELIMITERS:
        delimiter = escape(_DELIMITERS[style.name])
    return [(escape(name), delimiter.join(items))]


def _repeated(name: str, value: Json, escape: Escape) -> list[Pair]:
    members = value if isinstance(value, list) else [value]
    return [(escape(name), escape(scalar(member))) for member in members if member is not None]


def _items(value: Json, escape: Escape) -> list[str]:
    if isinstance(value, dict):
        value = [each for key, member in value.items() if member is not None for each in (key, member)]
    elif not isinstance(value, list):
        value = [value]
    return [escape(scalar(member)) for member in value if member is not None]


def _nested(name: str, value: Json) -> Iterator[Pair]:
    if isinstance(value, list):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for key, member in value.items():
            yield from _nested(f"{name}[{key}]", member)
    elif value is not None:
        yield name, scalar(value)
