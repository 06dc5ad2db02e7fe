"""A JMESPath interpreter that gives up after a few milliseconds' work, whatever the path and the value."""

from __future__ import annotations

from typing import Any

from jmespath import Options
from jmespath.visitor import TreeInterpreter

from warmline.base import values
from warmline.base.values import Json
from warmline.base.workers import TooSlow

_ALLOWANCE = 4 * values.LARGE
"""In the units of `values.weight`."""
_STEP = 256
_CONSTANT_TIME = frozenset({"length", "type", "not_null", "to_array"})


def with_weighing(node: Any) -> Any:
    """A copy of a parsed path that weighs each value before a step that goes through all of it."""
    if not isinstance(node, dict):
        return node
    children = [with_weighing(child) for child in node["children"]]
    if _reads_whole_operands(node):
        children = [{"type": "weighed", "children": [child]} for child in children]
    return node | {"children": children}


def _reads_whole_operands(node: Any) -> bool:
    if node["type"] == "function_expression":
        return node["value"] not in _CONSTANT_TIME
    return node["type"] in ("comparator", "flatten")


class MeteredInterpreter(TreeInterpreter):
    """For one search of a path `with_weighing`. Raises `TooSlow`."""

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._left = _ALLOWANCE

    def search(self, node: Any, value: Json) -> Json:
        return self.visit_weighed({"children": [node]}, value)

    def visit(self, node: Any, *args: Any, **kwargs: Any) -> Json:
        self._spend(_STEP)
        return getattr(self, "visit_" + node["type"])(node, *args)

    def visit_weighed(self, node: Any, value: Json) -> Json:
        found = self.visit(node["children"][0], value)
        self._spend(values.weight(found, self._left))
        return found

    def visit_slice(self, node: Any, value: Json) -> Json:
        if isinstance(value, list):
            self._spend(len(range(len(value))[slice(*node["children"])]))
        return super().visit_slice(node, value)

    def visit_function_expression(self, node: Any, value: Json) -> Json:
        if node["value"] == "join" and len(node["children"]) == 2:
            # It alone builds more than its operands weigh.
            glue, parts = (self.visit(child, value) for child in node["children"])
            if isinstance(glue, str) and isinstance(parts, list):
                self._spend(len(glue) * len(parts))
            node = node | {"children": [{"type": "literal", "value": each} for each in (glue, parts)]}
        return super().visit_function_expression(node, value)

    def _spend(self, amount: int) -> None:
        self._left -= amount
        if self._left <= 0:
            raise TooSlow
