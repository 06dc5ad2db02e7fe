"""The HTTP headers that repeat parts of a stateless request, so that proxies can route it unread."""

from __future__ import annotations

import base64
import re
from collections.abc import Callable, Iterable, Iterator

from msgspec import Struct

from warmline.base.values import Json, Object
from warmline.mcp import protocol
from warmline.rpc.peer import RemoteError

SESSION = "Mcp-Session-Id"
VERSION = "MCP-Protocol-Version"
METHOD = "Mcp-Method"
NAME = "Mcp-Name"
PARAM = "Mcp-Param-"
MISMATCH = -32020

_ANNOTATION = "x-mcp-header"
_NAMED_BY = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}
_TOKEN = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_PLAIN = re.compile(r"(?! )[ -~]*(?<! )")
_WRAPPED = re.compile(r"=\?base64\?(.*)\?=")
_WHOLE_NUMBER = re.compile(r"(-?[0-9]+)\.0+")
_HOLD_SCHEMAS = frozenset(
    {"items", "prefixItems", "contains", "unevaluatedItems", "contentSchema", "propertyNames"}
    | {
        "additionalProperties",
        "unevaluatedProperties",
        "allOf",
        "anyOf",
        "oneOf",
        "not",
        "if",
        "then",
        "else",
    }
)
_NAME_SCHEMAS = frozenset({"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"})


class MirroredArg(Struct, frozen=True):
    """An argument that a tool's schema marks to travel as a header too."""

    path: tuple[str, ...]
    header: str
    numeric: bool


class _Field(Struct, frozen=True):
    """A header, and the text that the body gives it. None means that the header must be absent."""

    header: str
    text: str | None
    numeric: bool = False


def mirrored_args(schema: Json) -> tuple[MirroredArg, ...]:
    """Those of an input schema. One with a `flaw` has none."""
    annotated = list(_annotated(schema))
    if not annotated or flaw(schema):
        return ()
    return tuple(
        MirroredArg(path or (), PARAM + node[_ANNOTATION], node["type"] == "integer")
        for path, node in annotated
    )


def mirror(method: str, params: Object, schema: Json = None) -> dict[str, str]:
    """The headers for a stateless request. `schema` is the input schema of the tool that it calls."""
    fields = _fields(method, params, mirrored_args(schema))
    return {field.header: _encode(field.text) for field in fields if field.text is not None}


def check(
    lines_of: Callable[[str], list[str]], method: str, params: Object, mirrored: Iterable[MirroredArg]
) -> None:
    """Raise `RemoteError` with code `MISMATCH` unless each header's lines say what the body says."""
    for field in _fields(method, params, mirrored):
        lines = lines_of(field.header.lower())
        if lines == [field.text] and not lines[0].startswith("=?"):
            continue
        if fault := _disagreement(field, lines):
            raise RemoteError.of(MISMATCH, f"The {field.header} header {fault}. Make it agree with the body.")


def without_null_headers(args: Object, schema: Object) -> Object:
    """The protocol lets an `x-mcp-header` argument be null, and takes it as left out."""
    properties = schema.get("properties")
    if not isinstance(properties, dict):
        return args
    marked = {name for name, each in properties.items() if isinstance(each, dict) and _ANNOTATION in each}
    return {name: value for name, value in args.items() if value is not None or name not in marked}


def flaw(schema: Json) -> str | None:
    """Why the schema's `x-mcp-header` annotations are not valid. Such a tool cannot be called over HTTP."""
    seen: set[str] = set()
    for path, node in _annotated(schema):
        token = node[_ANNOTATION]
        if not path:
            return f"{_ANNOTATION} stands outside a plain chain of properties"
        if not isinstance(token, str) or not _TOKEN.fullmatch(token):
            return f"the {_ANNOTATION} of '{path[-1]}' is not a header's name"
        if node.get("type") not in ("string", "integer", "boolean"):
            return f"'{path[-1]}' has {_ANNOTATION} but is not a string, an integer or a boolean"
        if token.lower() in seen:
            return f"two properties have the {_ANNOTATION} '{token}'"
        seen.add(token.lower())
    return None


def _fields(method: str, params: Object, mirrored: Iterable[MirroredArg]) -> list[_Field]:
    fields = [_Field(VERSION, _render(_at(params, ("_meta", protocol.VERSION)))), _Field(METHOD, method)]
    if method in _NAMED_BY and (name := _render(params.get(_NAMED_BY[method]))) is not None:
        fields.append(_Field(NAME, name))
    if method == "tools/call":
        for arg in mirrored:
            fields.append(_Field(arg.header, _render(_at(params.get("arguments"), arg.path)), arg.numeric))
    return fields


def _disagreement(field: _Field, lines: list[str]) -> str | None:
    if not lines:
        return None if field.text is None else "is missing"
    if len(lines) > 1:
        return "is given more than once"
    text: str | None = lines[0].strip(" \t")
    if text and text.startswith("=?") and field.header not in (VERSION, METHOD):
        text = _decode(text)
    if text is None:
        return "is not valid base64 of UTF-8"
    if field.numeric and (whole := _WHOLE_NUMBER.fullmatch(text)):
        text = whole[1]
    if text == field.text:
        return None
    return "does not match the request"


def _annotated(schema: Json) -> Iterator[tuple[tuple[str, ...] | None, Object]]:
    """Each subschema with the annotation, and its path if only `properties` lead to it."""
    stack: list[tuple[tuple[str, ...] | None, Json]] = [((), schema)]
    while stack:
        path, node = stack.pop()
        if not isinstance(node, dict):
            continue
        if _ANNOTATION in node:
            yield path, node
        for keyword, inner in node.items():
            if keyword in _HOLD_SCHEMAS:
                stack.extend((None, each) for each in (inner if isinstance(inner, list) else [inner]))
            elif keyword in _NAME_SCHEMAS and isinstance(inner, dict):
                base = path if keyword == "properties" else None
                stack.extend((None if base is None else (*base, key), each) for key, each in inner.items())


def _at(value: Json, path: tuple[str, ...]) -> Json:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _render(value: Json) -> str | None:
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, (int, float)):
        return str(value)
    return None


def _encode(text: str) -> str:
    if _PLAIN.fullmatch(text) and not _WRAPPED.fullmatch(text):
        return text
    return f"=?base64?{base64.b64encode(text.encode()).decode()}?="


def _decode(line: str) -> str | None:
    wrapped = _WRAPPED.fullmatch(line)
    if not wrapped:
        return line
    try:
        data = base64.b64decode(wrapped[1], validate=True)
        if base64.b64encode(data).decode() == wrapped[1]:
            return data.decode()
        return None
    except ValueError:
        return None
