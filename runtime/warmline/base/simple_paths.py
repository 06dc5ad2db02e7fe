"""Paths whose cost does not grow with the value, as plain functions: lookups, and tests against a constant.

Most rules and references are such paths, and interpreting one would cost a quarter of a call.
"""

from __future__ import annotations

from collections.abc import Callable
from math import isfinite
from typing import Any, TypeAlias

from jmespath.functions import Functions
from jmespath.visitor import TreeInterpreter

from warmline.base.values import Json

Search: TypeAlias = Callable[[Json], Json]

_ORDERED = (int, float, str)
_AFFIXES = {"starts_with": str.startswith, "ends_with": str.endswith}
_COMPARATORS: dict[str, Callable[[Json, Json], bool]] = vars(TreeInterpreter)["COMPARATOR_FUNC"]
_library = Functions()


class NotSimple(Exception):
    """The path needs the interpreter."""


def as_function(node: Any) -> Search:
    """It returns and raises what the library would for the parsed path. Raises `NotSimple`."""
    match node["type"], node["children"]:
        case "identity" | "current", _:
            return lambda value: value
        case "literal", _ if _is_constant(node):
            constant = node["value"]
            return lambda _: constant
        case "field", _:
            return _field(node["value"])
        case "index", _:
            return _index(node["value"])
        case "subexpression" | "index_expression", steps:
            return _chain([as_function(step) for step in steps])
        case "comparator", [left, right] if _is_constant(left) or _is_constant(right):
            return _comparison(node["value"], left, right)
        case "function_expression", [text, affix] if node["value"] in _AFFIXES and _is_text(affix):
            return _has_affix(node["value"], as_function(text), affix["value"])
        case "not_expression", [operand]:
            inner = as_function(operand)
            return lambda value: _is_false(inner(value))
        case "and_expression", [left, right]:
            return _either(as_function(left), as_function(right), stop_at_false=True)
        case "or_expression", [left, right]:
            return _either(as_function(left), as_function(right), stop_at_false=False)
    raise NotSimple


def _is_constant(node: Any) -> bool:
    if node["type"] != "literal" or isinstance(node["value"], (dict, list)):
        return False
    return not isinstance(node["value"], float) or isfinite(node["value"])


def _is_text(node: Any) -> bool:
    return node["type"] == "literal" and isinstance(node["value"], str)


def _is_false(value: Json) -> bool:
    """Zero is true."""
    return not value and type(value) not in (int, float)


def _field(name: str) -> Search:
    return lambda value: value.get(name) if isinstance(value, dict) else None


def _index(index: int) -> Search:
    def search(value: Json) -> Json:
        if isinstance(value, list) and -len(value) <= index < len(value):
            return value[index]
        return None

    return search


def _chain(steps: list[Search]) -> Search:
    def search(value: Json) -> Json:
        for step in steps:
            value = step(value)
        return value

    return search


def _comparison(name: str, left_node: Any, right_node: Any) -> Search:
    left = as_function(left_node)
    right = as_function(right_node)
    compare = _COMPARATORS[name]
    if name not in ("eq", "ne"):
        return _ordering(compare, left, right)
    if not _is_text(right_node):  # Python would take 1 for `true`.
        return lambda value: compare(left(value), right(value))
    text = right_node["value"]
    if name == "eq":
        return lambda value: left(value) == text
    return lambda value: left(value) != text


def _ordering(compare: Callable[[Json, Json], bool], left: Search, right: Search) -> Search:
    def search(value: Json) -> Json:
        first = left(value)
        second = right(value)
        if type(first) in _ORDERED and type(second) in _ORDERED:
            return compare(first, second)
        return None

    return search


def _has_affix(name: str, text_of: Search, affix: str) -> Search:
    test = _AFFIXES[name]

    def search(value: Json) -> Json:
        text = text_of(value)
        if type(text) is str:
            return test(text, affix)
        return _library.call_function(name, [text, affix])  # It raises the type error.

    return search


def _either(left: Search, right: Search, *, stop_at_false: bool) -> Search:
    def search(value: Json) -> Json:
        found = left(value)
        return found if _is_false(found) == stop_at_false else right(value)

    return search
