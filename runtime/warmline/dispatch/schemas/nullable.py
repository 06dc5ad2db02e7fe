"""OpenAPI's `nullable`, which servers that are made from such documents leave in their schemas."""

from __future__ import annotations

from warmline.base import values
from warmline.base.values import Object
from warmline.dispatch.schemas.keywords import every_schema

_INDIRECT = ("$ref", "allOf", "anyOf", "oneOf", "not", "const")
"""The keywords that may refuse null whatever `type` and `enum` say."""


def with_nulls(root: Object) -> Object:
    """The schema with each `nullable: true` said as JSON Schema says it."""
    if not any(schema.get("nullable") is True for schema in every_schema(root)):
        return root
    copy: Object = values.decode(values.encode(root))
    for schema in every_schema(copy):
        if schema is not copy and schema.get("nullable") is True:
            _admit_null(schema)
    return copy


def _admit_null(schema: Object) -> None:
    del schema["nullable"]
    if isinstance(schema.get("type"), str):
        schema["type"] = [schema["type"]]
    for keyword, null in (("type", "null"), ("enum", None)):
        if isinstance(schema.get(keyword), list) and null not in schema[keyword]:
            schema[keyword].append(null)
    if indirect := {keyword: schema.pop(keyword) for keyword in _INDIRECT if keyword in schema}:
        schema["anyOf"] = [indirect, {"type": "null"}]
