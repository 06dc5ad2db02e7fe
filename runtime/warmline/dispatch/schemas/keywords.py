"""Where draft 2020-12 of JSON Schema has schemas inside a schema."""

from __future__ import annotations

from collections.abc import Iterator

from warmline.base.values import Object

DEFS = "#/$defs/"
HOLD_ONE = (
    *("items", "contains", "unevaluatedItems", "contentSchema"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("not", "if", "then", "else"),
)
HOLD_LIST = ("allOf", "anyOf", "oneOf", "prefixItems")
HOLD_MAP = ("properties", "patternProperties", "dependentSchemas")


def subschemas(schema: Object) -> Iterator[Object]:
    """Those directly inside a normalized schema, without its `$defs`."""
    for keyword, value in schema.items():
        if keyword in HOLD_ONE and isinstance(value, dict):
            yield value
        elif keyword in HOLD_LIST:
            yield from value
        elif keyword in HOLD_MAP:
            yield from value.values()


def referenced(schema: Object, root: Object) -> Object:
    """What the `$ref` of a normalized schema names."""
    target: Object = root["$defs"][schema["$ref"].removeprefix(DEFS)]
    return target


def every_schema(root: Object) -> Iterator[Object]:
    """The root and all schemas in it, of any draft and however broken. Each may be changed as it is given."""
    waiting: list[object] = [root]
    while waiting:
        schema = waiting.pop()
        if not isinstance(schema, dict):
            continue
        yield schema
        for keyword, value in schema.items():
            if keyword in (*HOLD_ONE, *HOLD_LIST, "additionalItems"):
                waiting += value if isinstance(value, list) else [value]
            elif keyword in (*HOLD_MAP, "$defs", "definitions", "dependencies") and isinstance(value, dict):
                waiting += value.values()
