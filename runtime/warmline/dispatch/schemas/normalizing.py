"""Rewrites a schema of any draft, however broken, as valid draft 2020-12 with legal property names.

What cannot be kept is dropped, which only ever admits more. Arguments are checked against the original.

- A `$ref` to any place, anchor or id in the schema leads into `$defs`, and recursion stays. One to nowhere,
  or to another document, admits any value.
- An array without `items` gets `items: {}`, and a type such as `int` or `dict` gets its JSON name.
- A `pattern` that ECMAScript or Python cannot compile moves to the description.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple
from urllib.parse import unquote

import jsonschema_rs

from warmline.base.values import Json, Object
from warmline.dispatch.schemas.keywords import DEFS, HOLD_LIST, HOLD_MAP, HOLD_ONE
from warmline.dispatch.schemas.names import legal_property

_TYPES = {
    "array": ("array", "list", "tuple"),
    "boolean": ("boolean", "bool"),
    "integer": ("integer", "int", "long"),
    "null": ("null", "none"),
    "number": ("number", "float", "double"),
    "object": ("object", "dict"),
    "string": ("string", "str"),
}
_TYPE_NAMED = {spelling: name for name, spellings in _TYPES.items() for spelling in spellings}
_BOUNDS = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}
# These name places in the original, or have a successor that `_upgraded` has filled in.
_DROPPED = ("id", "definitions", "discriminator", "dependencies", "additionalItems")
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_REGEX = jsonschema_rs.validator_for({"format": "regex"}, validate_formats=True)


class NormalizedSchema(NamedTuple):
    schema: Object
    """Each `$ref` in it names an entry of its own `$defs`."""
    originals: dict[str, str]
    """The property names that were replaced, by alias."""


def normalize(schema: Object) -> NormalizedSchema:
    return _Normalizer(schema).run()


class _Normalizer:
    def __init__(self, root: Object) -> None:
        self._root = root
        self._originals: dict[str, str] = {}
        self._def_names: dict[int, str] = {}
        """By the identity of the schema that is referred to."""
        self._defs: Object = {}
        self._unwritten: list[Object] = []

    def run(self) -> NormalizedSchema:
        schema = self._schema(self._root)
        while self._unwritten:
            target = self._unwritten.pop()
            self._defs[self._def_names[id(target)]] = self._schema(target)
        if self._defs:
            schema["$defs"] = self._defs
        return NormalizedSchema(schema, self._originals)

    def _schema(self, given: Json) -> Object:
        if given is False:
            return {"not": {}}
        if isinstance(given, str):  # As in `"items": "string"`.
            given = {"type": given}
        if not isinstance(given, dict):
            return {}
        schema: Object = {}
        for keyword, value in _upgraded(given).items():
            schema |= self._keyword(keyword, value)
        if "array" in _as_list(schema.get("type")) or "prefixItems" in schema:
            schema.setdefault("items", {})
        if any(name in self._originals for name in schema.get("properties", ())):
            schema.pop("propertyNames", None)  # It could refuse the alias.
        if isinstance(given.get("pattern"), str) and "pattern" not in schema:
            _add_to_description(schema, f"Must match the pattern {given['pattern']}")
        return schema

    def _keyword(self, keyword: str, value: Json) -> Object:
        """The keyword with its valid value, or nothing."""
        if keyword in _REFERENCES:
            return self._reference(value)
        if keyword.startswith("$") or keyword in _DROPPED:
            return {}
        if keyword in ("additionalProperties", "unevaluatedProperties") and isinstance(value, bool):
            return {keyword: value}
        if keyword in HOLD_ONE and value is not None:
            return {keyword: self._schema(value)}
        if keyword in HOLD_LIST and value and isinstance(value, list):
            return {keyword: [self._schema(each) for each in value]}
        if keyword in HOLD_MAP and isinstance(value, dict):
            return self._schemas_by_name(keyword, value)
        if keyword == "required" and isinstance(value, list):
            return {keyword: self._names(value)}
        if keyword == "dependentRequired" and isinstance(value, dict):
            return {keyword: {self._name(name): self._names(needs) for name, needs in value.items()}}
        if keyword == "type":
            return _type(value)
        if (keyword == "pattern" and not _is_portable(value)) or (keyword == "enum" and not value):
            return {}
        if jsonschema_rs.meta.is_valid({keyword: value}):
            return {keyword: value}
        return {}

    def _schemas_by_name(self, keyword: str, given: Object) -> Object:
        schemas = {}
        for name, value in given.items():
            schema = self._schema(value)
            if keyword == "patternProperties":
                schemas[name if _is_portable(name) else ""] = schema
                continue
            alias = self._name(name)
            if alias != name and keyword == "properties":
                _add_to_description(schema, f'The tool calls this "{name}".')
            schemas[alias] = schema
        return {keyword: schemas}

    def _name(self, name: str) -> str:
        alias = legal_property(name)
        if alias != name:
            self._originals[alias] = name
        return alias

    def _names(self, names: Json) -> list[str]:
        return list(dict.fromkeys(self._name(name) for name in _as_list(names) if isinstance(name, str)))

    def _reference(self, reference: Json) -> Object:
        """Providers follow only references into `$defs`, so whatever is referred to is copied there."""
        target = self._resolve(reference)
        if target is None or self._only_loops(target):
            return {}
        if id(target) not in self._def_names:
            name = re.sub(r"[^A-Za-z0-9_-]", "", reference.rpartition("/")[2])[:50] or "root"
            if name in self._defs:
                name = f"{name}.{len(self._defs)}"
            self._def_names[id(target)] = name
            self._defs[name] = {}
            self._unwritten.append(target)
        return {"$ref": DEFS + self._def_names[id(target)]}

    def _only_loops(self, schema: Object) -> bool:
        seen = set()
        target: Object | None = schema
        while target is not None and id(target) not in seen:
            seen.add(id(target))
            target = self._resolve(target.get("$ref"))
        return target is not None

    def _resolve(self, reference: Json) -> Object | None:
        """None if it leads nowhere, or to another document."""
        if not isinstance(reference, str):
            return None
        document, _, fragment = reference.partition("#")
        target: Json = self._root
        if document:
            target = self._named.get(document)
        if fragment.startswith("/"):
            target = _at_pointer(target, unquote(fragment))
        elif fragment:
            target = None
        if isinstance(target, dict):
            return target
        return self._named.get(f"#{fragment}") if fragment else None

    @cached_property
    def _named(self) -> dict[str, Object]:
        """The schemas that have an id or an anchor, and the definitions of schemas nested in the root."""
        named: dict[str, Object] = {}
        for schema in _objects(self._root):
            for keyword, prefix in (("$id", ""), ("id", ""), ("$anchor", "#"), ("$dynamicAnchor", "#")):
                if isinstance(schema.get(keyword), str):
                    named.setdefault(prefix + schema[keyword].removesuffix("#"), schema)
            for keyword in ("$defs", "definitions"):
                for name, definition in _as_object(schema.get(keyword)).items():
                    named.setdefault(f"#/{keyword}/{name}", _as_object(definition))
        return named


def _upgraded(given: Object) -> Object:
    """With the keywords of drafts 3 to 2019-09 as draft 2020-12 spells them."""
    schema = dict(given)
    for exclusive, inclusive in _BOUNDS.items():
        if schema.get(exclusive) is True and inclusive in schema:
            schema[exclusive] = schema.pop(inclusive)
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema["items"]
        schema["items"] = schema.get("additionalItems", {})
    if schema.get("items") is False:
        schema["items"] = {}
        schema["maxItems"] = len(_as_list(schema.get("prefixItems")))
    for name, needs in _as_object(schema.get("dependencies")).items():
        keyword = "dependentSchemas" if isinstance(needs, (dict, bool)) else "dependentRequired"
        schema[keyword] = _as_object(schema.get(keyword)) | {name: needs}
    for name, field in _as_object(schema.get("properties")).items():
        if _as_object(field).get("required") is True:
            schema["required"] = [*_as_list(schema.get("required")), name]
    return schema


def _type(given: Json) -> Object:
    names = []
    for spelling in _as_list(given):
        name = _TYPE_NAMED.get(str(spelling).lower())
        if name is None:
            return {}
        if name not in names:
            names.append(name)
    if not names:
        return {}
    return {"type": names if isinstance(given, list) else names[0]}


def _is_portable(pattern: Json) -> bool:
    """Providers compile a pattern as ECMAScript or as Python would, and refuse the request if that fails."""
    if not isinstance(pattern, str):
        return False
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError):
        return False
    return _REGEX.is_valid(pattern)


def _add_to_description(schema: Object, sentence: str) -> None:
    schema["description"] = f"{schema.get('description', '')} {sentence}".lstrip()


def _at_pointer(value: Json, pointer: str) -> Json:
    for step in pointer.split("/")[1:]:
        if isinstance(value, list):
            value = {str(index): item for index, item in enumerate(value)}
        value = _as_object(value).get(step.replace("~1", "/").replace("~0", "~"))
    return value


def _objects(value: Json) -> Iterator[Object]:
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for member in value:
            yield from _objects(member)


def _as_list(value: Json) -> list[Json]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def _as_object(value: Json) -> Object:
    return value if isinstance(value, dict) else {}
