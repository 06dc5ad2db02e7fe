"""A tool as code calls it, written from its schemas."""

from __future__ import annotations

from keyword import iskeyword

from warmline.base.caller import OWN_TOOLS
from warmline.base.values import Json, Object
from warmline.dispatch.schemas.normalizing import normalize
from warmline.dispatch.tool import RegisteredTool
from warmline.runs.code.source import is_tool_name

_DEPTH = 4
_MEMBERS = 40
_LONGEST_TYPE = 1000
_SCALARS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}


def signature(tool: RegisteredTool) -> str:
    """As `await shop__get(id: int, full?: bool) -> {"name": str}`, where `?` marks what may be left out."""
    schema = tool.offered_schema.schema
    types = _Types(schema)
    result = _result(tool)
    names = [tool.name, *schema.get("properties", ())]
    if not is_tool_name(tool.name) or any(iskeyword(name) or not name.isidentifier() for name in names):
        return f'await call("{tool.name}", {{{types.fields(schema, _DEPTH, quoted=True)}}}) -> {result}'
    return f"await {tool.name}({types.fields(schema, _DEPTH, quoted=False)}) -> {result}"


def _result(tool: RegisteredTool) -> str:
    if output := tool.describe().get("output_schema"):
        normalized = normalize(output).schema
        return _Types(normalized).of(normalized, _DEPTH)
    if tool.name in OWN_TOOLS or tool.definition.get("outputSchema") is not None:
        return "Any"
    return "str  # or JSON data, if it sends that undeclared"


class _Types:
    def __init__(self, root: Object) -> None:
        self._defs = root.get("$defs", {})
        self._budget = _LONGEST_TYPE
        """Schemas still to be spelt out. References can make a small schema stand for a vast one."""

    def fields(self, schema: Object, depth: int, *, quoted: bool) -> str:
        required = schema.get("required", ())
        properties = list(schema.get("properties", {}).items())
        parts = []
        for name, member in properties[:_MEMBERS]:
            label = f'"{name}"' if quoted else name
            if name not in required:
                label += "?"
            parts.append(f"{label}: {self.of(member, depth - 1)}")
        if len(properties) > _MEMBERS:
            parts.append("...")
        return ", ".join(parts)

    def of(self, schema: Json, depth: int) -> str:
        self._budget -= 10
        if not isinstance(schema, dict):
            return "Any"
        if "const" in schema:
            return repr(schema["const"])
        if 0 < len(schema.get("enum", ())) <= _MEMBERS:
            return " | ".join(map(repr, schema["enum"]))
        kinds = schema.get("type", [])
        if isinstance(kinds, str):
            kinds = [kinds]
        if kinds:
            return " | ".join(self._of_kind(kind, schema, depth) for kind in kinds)
        if self._budget < 0:
            return "Any"
        if "$ref" in schema:
            return self.of(self._defs.get(schema["$ref"].rpartition("/")[2]), depth)
        if options := schema.get("anyOf") or schema.get("oneOf"):
            return " | ".join(dict.fromkeys(self.of(option, depth) for option in options))
        if "properties" in schema:
            return self._of_kind("object", schema, depth)
        return "Any"

    def _of_kind(self, kind: str, schema: Object, depth: int) -> str:
        is_spelt_out = depth > 0 and self._budget > 0
        if kind == "array":
            if is_spelt_out and schema.get("items"):
                return f"list[{self.of(schema['items'], depth)}]"
            return "list"
        if kind == "object":
            if is_spelt_out and schema.get("properties"):
                return f"{{{self.fields(schema, depth, quoted=True)}}}"
            return "dict"
        return _SCALARS.get(kind, "Any")
