import pytest

from warmline.dispatch.effects import Policy
from warmline.dispatch.tool import RegisteredTool
from warmline.runs.code.signatures import signature

UNTYPED = "str  # or JSON data, if it sends that undeclared"
TEXT = {"type": "string"}
ORDER = {"type": "object", "properties": {"id": {"type": "integer"}, "note": TEXT}, "required": ["id"]}
TREE = {"properties": {"kids": {"type": "array", "items": {"$ref": "#"}}}}


@pytest.mark.parametrize(
    ("name", "takes", "gives", "expected"),
    [
        ("get", ORDER, None, f"await s__get(id: int, note?: str) -> {UNTYPED}"),
        ("get-one", ORDER, None, 'await call("s__get-one", {"id": int, "note"?: str}) -> ' + UNTYPED),
        ("send", {"properties": {"from": TEXT}}, None, 'await call("s__send", {"from"?: str}) -> ' + UNTYPED),
        (
            "list",
            {"properties": {"by": {"enum": ["a", "b"]}, "n": {"anyOf": [TEXT, {"type": "null"}]}}},
            {"type": "array", "items": {"$ref": "#/definitions/o"}, "definitions": {"o": ORDER}},
            "await s__list(by?: 'a' | 'b', n?: str | None) -> list[{\"id\": int, \"note\"?: str}]",
        ),
        ("broken", {"properties": {"a": 1}, "required": 2}, {"type": 3}, "await s__broken(a?: Any) -> Any"),
    ],
)
def test_signature_says_what_a_tool_takes_and_gives(name, takes, gives, expected):
    definition = {"name": name, "inputSchema": takes, "outputSchema": gives}
    assert signature(RegisteredTool("s", definition, Policy("read", None))) == expected


@pytest.mark.parametrize("schema", [TREE, {"$ref": "#"}, {"type": "array", "items": {"$ref": "#"}}])
def test_schema_that_holds_itself_gives_a_short_signature(schema):
    definition = {"name": "t", "inputSchema": TREE, "outputSchema": schema}
    assert len(signature(RegisteredTool("s", definition, Policy("read", None)))) < 1000
