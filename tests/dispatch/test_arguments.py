"""Arguments are taken as leniently as the official SDKs take them, and the rules see what the server will."""

import json

import pytest

from warmline.base.errors import InvalidArgs
from warmline.config.settings import Server
from warmline.dispatch.schemas.names import legal_property
from warmline.dispatch.tool import RegisteredTool

INTEGER = {"type": "integer"}
TEXT = {"type": "string"}
POINT = {"type": "object", "properties": {"x": INTEGER}}


def variant(kind, **properties):
    return {"type": "object", "properties": {"kind": {"const": kind}, **properties}}


SHAPES = {"oneOf": [variant("a", n=INTEGER, m=INTEGER), variant("b", n=TEXT, m=INTEGER)]}


def checked(schema, value):
    root = {"type": "object", "properties": {"v": schema}, "$defs": {"point": POINT}}
    tool = RegisteredTool.listed("s", Server(command="s"), {"name": "t", "inputSchema": root}, {})
    args = {"v": value}
    before = json.dumps(args)
    result = tool.checked(args)["v"]
    assert json.dumps(args) == before
    return result


@pytest.mark.parametrize(
    ("schema", "given", "meant"),
    [
        (INTEGER, "5", 5),
        (INTEGER, " -5.0", -5),
        (INTEGER, "007", 7),
        (INTEGER, "12345678901234567890123", 12345678901234567890123),
        ({"type": "number"}, "2.5e-1", 0.25),
        ({"type": "boolean"}, "False", False),
        ({"type": "boolean"}, "1", True),
        ({"enum": [1, 2]}, "2", 2),
        ({"const": True}, "true", True),
        ({"type": "array", "items": INTEGER}, '[1, "2"]', [1, 2]),
        ({"$ref": "#/$defs/point"}, '{"x": "1", "y": "2"}', {"x": 1, "y": "2"}),
        ({"type": "object", "additionalProperties": INTEGER}, {"0": "1", "01": "2"}, {"0": 1, "01": 2}),
        ({"anyOf": [POINT, {"type": "null"}]}, {"x": "1"}, {"x": 1}),
        ({"anyOf": [{"type": "null"}, POINT]}, {"x": "1"}, {"x": 1}),
        ({"anyOf": [POINT, {"type": "null"}]}, "null", None),
        ({"anyOf": [{"enum": ["auto"]}, INTEGER]}, "3", 3),
        (SHAPES, {"kind": "b", "n": "1", "m": "2"}, {"kind": "b", "n": "1", "m": 2}),
        (
            {"type": "object", "properties": {"$n": INTEGER}},
            json.dumps({legal_property("$n"): "1"}),
            {"$n": 1},
        ),
        ({"type": "int"}, "5", 5),
        ({"type": ["string", "integer"]}, "5", "5"),
        (TEXT, '{"a": 1}', '{"a": 1}'),
        ({}, "5", "5"),
        (TEXT | {"nullable": True}, None, None),
        (TEXT | {"x-mcp-header": "Region"}, None, None),
        (TEXT | {"nullable": True}, "null", "null"),
        (TEXT | {"enum": ["a"], "nullable": True}, None, None),
        ({"allOf": [{"$ref": "#/$defs/point"}], "nullable": True}, None, None),
        ({"type": "array", "items": INTEGER | {"nullable": True}}, ["1", None], [1, None]),
    ],
)
def test_value_is_taken_as_it_was_meant(schema, given, meant):
    assert repr(checked(schema, given)) == repr(meant)


@pytest.mark.parametrize(
    ("schema", "given"),
    [
        (INTEGER, "5.5"),
        (INTEGER, "true"),
        (INTEGER, ""),
        (INTEGER | {"maximum": 4}, "5"),
        ({"type": "number"}, "NaN"),
        ({"type": "number"}, "1e999"),
        ({"enum": [1]}, "true"),
        ({"type": "array"}, "{}"),
        ({"type": "array"}, "[" * 5000 + "]" * 5000),
        ({"type": "array"}, r'["\ud800"]'),
        (TEXT, 5),
        (TEXT | {"nullable": False}, None),
        ({"$ref": "#/$defs/point", "nullable": True}, 1),
    ],
    ids=lambda value: str(value)[:30],
)
def test_value_that_fits_in_no_reading_is_refused(schema, given):
    with pytest.raises(InvalidArgs):
        checked(schema, given)


def test_rules_and_the_server_see_converted_values_through_every_kind_of_call(serve, quirky):
    tools = [{"name": "pay", "inputSchema": {"type": "object", "properties": {"cents": INTEGER}}}]
    wl = serve(q=quirky.server(tools=tools) | {"tools": {"pay": {"deny": "cents == `500`"}}})

    def calls(cents):
        args = {"cents": cents}
        plan = json.dumps({"steps": {"one": {"tool": "q__pay", "args": args}}})
        yield {"tool": "q__pay", "args": args}
        yield {"tool": "q__pay", "args": args, "key": f"key-{cents}"}
        yield {"tool": "warmline__call", "args": {"tool": "q__pay", "args": json.dumps(args)}}
        yield {"tool": "warmline__run_plan", "args": {"plan": plan}}

    for call in calls("5"):
        wl.ask("tools.call", **call)
    *direct, in_plan = calls("500")
    assert [wl.refused("tools.call", **call).kind for call in direct] == ["denied"] * 3
    assert wl.ask("tools.call", **in_plan)["value"]["status"] == "failed"
    assert [call["args"] for call in quirky.calls("pay")] == [{"cents": 5}] * 4
