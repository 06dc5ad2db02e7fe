"""A tool's definition as MCP clients can take it. The official ones refuse a whole list over one tool."""

from __future__ import annotations

import re

import jsonschema_rs

from warmline.base.values import Json, Object
from warmline.dispatch.schemas.keywords import every_schema
from warmline.mcp.definitions import well_formed

_REGEX = jsonschema_rs.validator_for({"format": "regex"}, validate_formats=True)
_ESCAPE = r"\\(?:[fnrtv0^$\\.*+?()\[\]{}|/]|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4})"
_SET = r"\\(?:[dDsSwW]|[pP]\{[A-Z][a-z]?\})"
_MEMBER = rf"(?:{_ESCAPE}|\\[b-]|[^\\\]])"
_CLASS = rf"\[\^?+(?:{_SET}(?!-[^\]])|{_MEMBER}-{_MEMBER}|{_MEMBER}(?!-{_SET}))*+\]"
_REPEAT = r"(?:[*+?]|\{\d+,?\d*\})\??(?![*+?{])"
_UNICODE_PATTERN = re.compile(
    rf"(?:{_ESCAPE}|{_SET}|\\[bB]|{_CLASS}|{_REPEAT}|\(\?(?:[:=!]|<[=!])|\((?!\?)|[^\\\[\]{{}}(*+?])*+"
)
"""What JavaScript compiles with the `u` flag, which refuses much that other engines let pass."""
_DRAFT_7 = "http://json-schema.org/draft-07/schema#"
_FORMAT_BOUNDS = ("formatMinimum", "formatMaximum", "formatExclusiveMinimum", "formatExclusiveMaximum")


def for_clients(definition: Object) -> Object:
    """A sound definition is unchanged. An output schema that a client could not compile is left out."""
    tool = well_formed(definition)
    schema = tool.get("inputSchema")
    tool["inputSchema"] = _with_sound_top(schema if isinstance(schema, dict) else {}) | {"type": "object"}
    output = tool.pop("outputSchema", None)
    if isinstance(output, dict):
        output = {keyword: value for keyword, value in output.items() if keyword != "$id"}
        if _compiles(output):
            tool["outputSchema"] = _with_sound_top(output)
    return tool


def _with_sound_top(given: Object) -> Object:
    schema = dict(given)
    for keyword, form in (("$schema", str), ("properties", dict), ("required", list)):
        if keyword in schema and not isinstance(schema[keyword], form):
            del schema[keyword]
    if "properties" in schema:
        schema["properties"] = {name: _as_object(each) for name, each in schema["properties"].items()}
    if "required" in schema:
        schema["required"] = [name for name in schema["required"] if isinstance(name, str)]
    return schema


def _as_object(schema: Json) -> Object:
    if schema is False:
        return {"not": {}}
    return schema if isinstance(schema, dict) else {}


def _compiles(root: Object) -> bool:
    """The TypeScript client compiles every output schema as it lists, as draft 7 whatever it says."""
    try:
        jsonschema_rs.validator_for(root, offline=True)
    except (ValueError, jsonschema_rs.ReferencingError):
        return False
    if not jsonschema_rs.meta.is_valid(root | {"$schema": _DRAFT_7}):
        return False
    return not any(_stops_ajv(schema) for schema in every_schema(root))


def _stops_ajv(schema: Object) -> bool:
    # A client keeps one table of ids for all tools, and those of several servers may clash.
    if "id" in schema or "$id" in schema or "$async" in schema or schema.get("enum") == []:
        return True
    if "nullable" in schema and not _is_sound_nullable(schema["nullable"], schema.get("type")):
        return True
    if any(keyword in schema for keyword in _FORMAT_BOUNDS):
        return True
    patterns = [schema.get("pattern", "")]
    if isinstance(schema.get("patternProperties"), dict):
        patterns += schema["patternProperties"]
    return not all(_is_sound_pattern(pattern) for pattern in patterns)


def _is_sound_pattern(pattern: Json) -> bool:
    return isinstance(pattern, str) and _REGEX.is_valid(pattern) and bool(_UNICODE_PATTERN.fullmatch(pattern))


def _is_sound_nullable(nullable: Json, types: Json) -> bool:
    if not types or not isinstance(nullable, bool):
        return False
    return nullable or "null" not in str(types)
