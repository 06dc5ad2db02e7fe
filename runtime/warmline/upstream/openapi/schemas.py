"""A document's schemas as JSON Schema 2020-12, for what a caller sends."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import jsonschema_rs

from warmline.base import values
from warmline.base.values import Json, Object
from warmline.upstream.openapi.references import as_list, as_object, followed, target_of

MAX_DEFINITIONS = 100_000
"""Bytes of `$defs` in one tool. In some documents every schema leads to thousands of others."""

_HOLD_ONE = (
    *("items", "contains", "unevaluatedItems", "additionalProperties", "unevaluatedProperties"),
    *("propertyNames", "not", "if", "then", "else"),
)
_COMBINE = ("allOf", "anyOf", "oneOf")
_HOLD_MAP = ("properties", "patternProperties", "dependentSchemas")
_PLAIN = (
    *("type", "enum", "const", "format", "title", "description", "default", "deprecated", "examples"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "pattern", "contentEncoding", "contentMediaType"),
    *("minItems", "maxItems", "uniqueItems", "minContains", "maxContains"),
    *("required", "dependentRequired", "minProperties", "maxProperties"),
)
_TEXT = {"type": "string"}
FILE: Object = {
    "description": "A file: its text, or an object with `base64` or `text`.",
    "anyOf": [
        _TEXT,
        {
            "type": "object",
            "properties": {"base64": _TEXT, "text": _TEXT, "filename": _TEXT, "content_type": _TEXT},
            "additionalProperties": False,
        },
    ],
}


class _Definition(NamedTuple):
    schema: Json
    size: int
    uses: list[str]


class SchemaConverter:
    """Converts each referenced schema once, for all of a document's tools."""

    def __init__(self, document: Object) -> None:
        self._document = document
        self._names: dict[tuple[str, bool], str] = {}
        self._sources: dict[str, tuple[Json, bool]] = {}
        self._definitions: dict[str, _Definition] = {}

    def argument(self, given: Json, uses: list[str], *, files: bool = False) -> Object:
        """Adds the `$defs` that it names to `uses`. With `files`, a binary string becomes a `FILE`."""
        if as_object(given).keys() <= {"$ref", "description"}:
            given = followed(self._document, given)
        return as_object(self._convert(given, uses, files))

    def definitions(self, uses: list[str]) -> Object:
        """The `$defs` that those lead to, nearest first. Any past the budget admit everything."""
        found: Object = {}
        room = MAX_DEFINITIONS
        queue = deque(uses)
        while queue:
            name = queue.popleft()
            if name in found:
                continue
            definition = self._definition(name)
            found[name] = {}
            if definition.size <= room:
                room -= definition.size
                found[name] = definition.schema
                queue.extend(definition.uses)
        return found

    def properties(self, given: Json, keywords: tuple[str, ...] = _COMBINE) -> Iterator[tuple[str, Object]]:
        """Those of the schema, and of the schemas that it combines with those keywords."""
        seen = set()
        stack = [given]
        while stack:
            part = stack.pop()
            if id(part) in seen:
                continue
            seen.add(id(part))
            schema = followed(self._document, part)
            for name, member in as_object(schema.get("properties")).items():
                yield name, followed(self._document, member)
            for keyword in keywords:
                stack += as_list(schema.get(keyword))

    def holds_files(self, schema: Object) -> bool:
        """Whether it is a file or a list of files, perhaps as one of its alternatives."""
        alternatives = [each for keyword in _COMBINE for each in as_list(schema.get(keyword))]
        for each in (schema, *alternatives):
            each = followed(self._document, each)
            if _is_file(each) or _is_file(followed(self._document, each.get("items"))):
                return True
        return False

    def _definition(self, name: str) -> _Definition:
        if name not in self._definitions:
            given, files = self._sources[name]
            uses: list[str] = []
            schema = self._convert(given, uses, files)
            self._definitions[name] = _Definition(schema, len(values.encode(schema)), uses)
        return self._definitions[name]

    def _name_of(self, reference: Json, files: bool) -> str:
        target = target_of(self._document, reference)
        if (reference, files) not in self._names:
            name = re.sub(r"[^A-Za-z0-9_-]", "_", reference.rpartition("/")[2])
            while name in self._sources:
                name += f"_{len(self._sources)}"
            self._names[reference, files] = name
            self._sources[name] = (target, files)
        return self._names[reference, files]

    def _convert(self, given: Json, uses: list[str], files: bool) -> Json:
        if isinstance(given, bool):
            return given
        given = as_object(given)
        if files and _is_file(given):
            description = f"{given.get('description', '')} {FILE['description']}".lstrip()
            return _with_null(FILE | {"description": description}, given)
        schema = _plain_keywords(given)
        if "$ref" in given:
            uses.append(self._name_of(given["$ref"], files))
            schema["$ref"] = f"#/$defs/{uses[-1]}"
        given = self._without_read_only(given, schema)
        for keyword, value in given.items():
            if keyword in _HOLD_ONE:
                schema[keyword] = self._convert(value, uses, files)
            elif keyword in (*_COMBINE, "prefixItems") and as_list(value):
                schema[keyword] = [self._convert(each, uses, files) for each in value]
            elif keyword in _HOLD_MAP:
                members = as_object(value).items()
                schema[keyword] = {name: self._convert(each, uses, files) for name, each in members}
        if "oneOf" in schema and "anyOf" not in schema:
            # Alternatives often overlap, and the service tells them apart by a discriminator or by order.
            schema["anyOf"] = schema.pop("oneOf")
        return _with_null(schema, given)

    def _without_read_only(self, given: Object, schema: Object) -> Object:
        """The service sets such properties. They are not offered or required, but may be sent back."""
        if given.keys().isdisjoint(("properties", "required", "allOf")):
            return given
        names = {
            name for name, member in self.properties(given, ("allOf",)) if member.get("readOnly") is True
        }
        if not names:
            return given
        given = dict(given)
        if "required" in schema:
            schema["required"] = [name for name in schema["required"] if name not in names]
        if "allOf" in given:
            given["allOf"] = [_not_requiring(part, names) for part in as_list(given["allOf"])]
        if properties := as_object(given.get("properties")):
            given["properties"] = {name: each for name, each in properties.items() if name not in names}
        if given.get("additionalProperties") is False or given.get("unevaluatedProperties") is False:
            pattern = "|".join(re.sub(r"[][\\^$.|?*+(){}]", r"\\\g<0>", name) for name in sorted(names))
            given["patternProperties"] = as_object(given.get("patternProperties")) | {f"^({pattern})$": {}}
        return given


def _not_requiring(part: Json, names: set[str]) -> Json:
    if required := as_list(as_object(part).get("required")):
        return part | {"required": [name for name in required if name not in names]}
    return part


def _is_file(schema: Object) -> bool:
    if "contentEncoding" in schema:
        return False
    if schema.get("format") == "binary" or schema.get("type") == "file":
        return True
    return "contentMediaType" in schema and schema.get("type", "string") == "string"


def _plain_keywords(given: Object) -> Object:
    """Those that hold no schema. One that is not valid is dropped, so that the rest are still checked."""
    schema = {keyword: value for keyword, value in given.items() if keyword in _PLAIN}
    for exclusive, inclusive in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if schema.get(exclusive) is True:
            schema[exclusive] = schema.pop(inclusive, None)
    if isinstance(given.get("example"), (str, int, float)):
        schema.setdefault("examples", [given["example"]])
    return {keyword: value for keyword, value in schema.items() if _is_valid(keyword, value)}


def _is_valid(keyword: str, value: Json) -> bool:
    if keyword != "pattern":
        return jsonschema_rs.meta.is_valid({keyword: value})
    try:
        jsonschema_rs.validator_for({keyword: value})
    except ValueError:
        return False
    return True


def _with_null(schema: Object, given: Object) -> Object:
    if given.get("nullable") is not True:
        return schema
    if not schema.keys().isdisjoint(("$ref", "const", "not", *_COMBINE)):
        return {"anyOf": [schema, {"type": "null"}]}
    if "type" in schema:
        types = as_list(schema["type"]) or [schema["type"]]
        schema["type"] = list(dict.fromkeys([*types, "null"]))
    if "enum" in schema and None not in schema["enum"]:
        schema["enum"] = [*schema["enum"], None]
    return schema
