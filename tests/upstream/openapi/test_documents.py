"""Which tools an OpenAPI document gives, and which arguments they take."""

import json
from pathlib import Path

import jsonschema_rs
import pytest

from tests.provider_tools import check_anthropic_schema, check_openai_schema
from tests.servers.service import document, operation, parameter, ref
from warmline.base.documents import ParsedDocument
from warmline.base.errors import BadFile
from warmline.config.settings import Server
from warmline.dispatch.tool import RegisteredTool
from warmline.upstream.openapi.addresses import locate_operations
from warmline.upstream.openapi.document import operations_of
from warmline.upstream.openapi.schemas import MAX_DEFINITIONS

TEXT = {"type": "string"}
SCHEMAS = {
    "Node": {
        "type": "object",
        "properties": {"name": TEXT, "children": {"type": "array", "items": ref("Node")}},
    },
    "Id": TEXT | {"readOnly": True},
    "Saved": {"properties": {"id": ref("Id"), "name": TEXT}, "required": ["id", "name"]},
    "Pet": {"oneOf": [ref("Cat")], "discriminator": {"propertyName": "kind"}},
    "Cat": {"allOf": [ref("Pet"), {"properties": {"lives": {"type": "integer"}}}]},
    "Loop": ref("Loop"),
}


def read(paths, **more):
    more.setdefault("components", {"schemas": SCHEMAS})
    return operations_of(ParsedDocument(Path("api.yaml"), document(paths, **more)), [])


def tool_taking(body, **more):
    operations = read({"/a": {"post": operation("a", body=body)}}, **more)
    return RegisteredTool.listed("api", Server(), operations.by_name["a"].tool, {})


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (ref("Node"), [{"children": [{"children": [{"name": "x"}]}]}], [{"children": [{"name": 1}]}]),
        (TEXT | {"nullable": True}, ["x", None], [1]),
        (TEXT | {"nullable": True, "enum": ["a"]}, ["a", None], ["b"]),
        (ref("Node") | {"nullable": True}, [{}, None], [1]),
        ({"allOf": [ref("Node")], "nullable": True}, [{}, None], [1]),
        ({"type": ["string", "null"]}, ["x", None], [1]),
        ({"minimum": 0, "exclusiveMinimum": True, "maximum": 5, "exclusiveMaximum": False}, [1, 5], [0, 6]),
        ({"exclusiveMinimum": 0}, [1], [0]),
        (ref("Saved"), [{"name": "x"}, {"id": "1", "name": "x"}], [{}]),
        (
            SCHEMAS["Saved"] | {"additionalProperties": False},
            [{"id": "1", "name": "x"}],
            [{"name": "x", "z": 1}],
        ),
        ({"allOf": [ref("Saved"), {"required": ["id"]}], "required": ["id"]}, [{"name": "x"}], [{}]),
        ({"oneOf": [ref("Node"), {"type": "object"}]}, [{}], [1]),
        (ref("Pet"), [{"lives": 9}], [{"lives": "nine"}]),
        ({"properties": {"a": TEXT | {"required": True, "pattern": "("}}}, [{"a": "x"}], [{"a": 1}]),
        ({"properties": {"nullable": TEXT, "$ref": TEXT}, "example": {"$ref": "x"}}, [{}], [{"$ref": 1}]),
    ],
)
def test_schema_takes_what_the_service_does_and_every_provider_takes_the_schema(schema, good, bad):
    tool = tool_taking(schema)
    validator = jsonschema_rs.Draft202012Validator(tool.input_schema, offline=True)
    assert [value for value in (*good, *bad) if validator.is_valid({"body": value})] == good
    check_openai_schema(tool.offered_schema.schema)
    check_anthropic_schema(tool.offered_schema.schema)


def test_read_only_property_is_not_offered():
    assert list(tool_taking(ref("Saved")).input_schema["properties"]["body"]["properties"]) == ["name"]


def test_tool_holds_only_the_nearest_of_very_many_schemas():
    chain = {f"S{n}": {"description": "x" * 1000, "items": ref(f"S{(n + 1) % 2000}")} for n in range(2000)}
    schema = tool_taking(ref("S0"), components={"schemas": chain}).input_schema
    assert schema["$defs"]["S1"]["items"] == {"$ref": "#/$defs/S2"}
    assert len(json.dumps(schema)) < 1.1 * MAX_DEFINITIONS
    check_openai_schema(schema)


def test_every_operation_has_a_name_of_its_own():
    paths = {
        "/pets/{id}": {"get": {}, "put": {}},
        "/a": {"get": operation("same"), "put": operation("same"), "post": operation("same_2")},
        "/b": {"get": operation("put_pets_id")},
    }
    names = ["get_pets_id", "put_pets_id_2", "same", "same_3", "same_2", "put_pets_id"]
    assert list(read(paths).by_name) == names


def test_parameters_are_inherited_overridden_and_never_credentials():
    components = {
        "parameters": {"a/b": parameter("limit", "query", required=True)},
        "securitySchemes": {"key": {"type": "apiKey", "in": "header", "name": "X-Key"}},
    }
    shared = [
        {"$ref": "#/components/parameters/a~1b"},
        parameter("page", "query"),
        parameter("x-key", "header"),
    ]
    item = {"parameters": shared, "get": operation("a", parameter("page", "query", schema=TEXT))}
    schema = read({"/a": item}, components=components).by_name["a"].tool["inputSchema"]
    assert (schema["properties"], schema["required"]) == ({"limit": {}, "page": TEXT}, ["limit"])


@pytest.mark.parametrize(
    ("bad", "why"),
    [
        (operation("b", body={"items": {"$ref": "http://127.0.0.1:1/s.json"}}), "outside the document"),
        (operation("b", {"$ref": "other.yaml#/p"}), "outside the document"),
        (operation("b", body=ref("Missing")), "leads nowhere"),
        (operation("b", body=ref("Loop")), "only to itself"),
        (operation("b", {"in": "query"}), "needs a `name`"),
        (operation("b", parameter("a b", "header")), "not a header's name"),
        (operation("b", parameter("p", "query", style="matrix")), "style"),
        (operation("b", parameter("p", ["query"])), "not valid OpenAPI"),
        ("text", "not a mapping"),
    ],
)
def test_bad_operation_is_left_out_with_a_note(bad, why):
    operations = read({"/b": {"post": bad, "get": operation("good")}})
    [note] = operations.notes
    assert list(operations.by_name) == ["good"]
    assert note.startswith("POST /b is left out") and why in note


@pytest.mark.parametrize(
    ("value", "words"),
    [({"swagger": "2.0"}, "Swagger 2.*Convert"), ("<html>", "not an OpenAPI"), (None, "not an")],
)
def test_other_documents_are_refused(value, words):
    with pytest.raises(BadFile, match=words):
        operations_of(ParsedDocument(Path("api.yaml"), value), [])


def test_nearest_server_counts_unless_the_config_names_one():
    top = {
        "url": "https://{name}.test:{port}/v1",
        "variables": {"name": {"default": "a"}, "port": {"default": 8}},
    }
    own = operation("own") | {"servers": [{"url": "https://c.test"}]}
    item = {"servers": [{"url": "https://b.test"}], "get": operation("path"), "put": own}
    operations = read({"/a": {"get": operation("top")}, "/b": item}, servers=[top, {"url": "https://z.test"}])

    def bases(**keys):
        return [str(url) for url in locate_operations(operations, Server(**keys))[0].values()]

    assert bases(openapi="/api.yaml") == ["https://a.test:8/v1", "https://b.test", "https://c.test"]
    assert bases(openapi="/api.yaml", base_url="https://d.test/x") == ["https://d.test/x"] * 3
    with pytest.raises(BadFile, match=r"another origin.*base_url"):
        bases(openapi="https://docs.test/api.yaml", headers={"X-Key": "secret"})


@pytest.mark.parametrize("servers", [[], [{"url": "/v1"}], [{"url": "https://{tenant}.test"}]])
def test_file_that_names_no_host_needs_a_base_url(servers):
    with pytest.raises(BadFile, match="Set base_url"):
        locate_operations(read({"/a": {"get": {}}}, servers=servers), Server(openapi="/api.yaml"))
