"""What a model is offered can be called, through every door."""

import json
from contextlib import closing
from typing import get_args

import pytest

import warmline
from tests.chat import asks, user
from tests.harness import Daemon
from tests.provider_tools import check_tools, schemas_by_name
from tests.runs.test_language import ref
from tests.servers.launch import Quirky
from warmline.base.formats import Format

QUERY = {
    "type": "object",
    "properties": {"$top": {"type": "integer"}, "ids[]": {"type": "array"}},
    "required": ["$top"],
    "additionalProperties": False,
}
TOOLS = [
    {"name": "query", "inputSchema": QUERY},
    {"name": "secret"},
    *({"name": f"t{n}"} for n in range(200)),
]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    return Quirky(tmp_path_factory.mktemp("offered"))


@pytest.fixture(scope="module")
def running(server):
    entry = server.server(tools=TOOLS, bare=True) | {"tools": {"query": {"deny": '"$top" > `100`'}}}
    with closing(Daemon(server.folder, {"servers": {"s": entry}}, fork=True)) as running:
        running.start()
        yield running


@pytest.fixture
def client(running, request):
    with warmline.connect(socket=running.socket, namespace=request.node.name) as client:
        yield client


def directly(client, running, args):
    return client.call("s__query", args)


def with_a_key(client, running, args):
    return client.call("s__query", args, key=json.dumps(args))


def by_name(client, running, args):
    return client.call("warmline__call", {"tool": "s__query", "args": args})


def in_a_plan(client, running, args):
    referring = {name: ref("inputs", f'"{name}"') for name in args}
    return client.run({"steps": {"a": {"tool": "s__query", "args": referring}}}, args)


def in_a_session(client, running, args):
    chat = client.session("s")
    chat.append([user("Go."), asks(("c", "s__query", args))])
    return chat.run_tools()


def through_the_gateway(client, running, args):
    with closing(running.connect()) as line:
        line.ask("mcp.attach")
        line.ask("initialize", protocolVersion="2025-06-18")
        return line.ask("tools/call", name="s__query", arguments=args)


@pytest.mark.parametrize(
    "door", [directly, with_a_key, by_name, in_a_plan, in_a_session, through_the_gateway]
)
def test_schema_rules_and_server_all_see_the_real_names(client, running, server, door):
    def told(args):
        try:
            return str(door(client, running, args))
        except warmline.WarmlineError as error:
            return error.message

    [tool] = client.tool_schemas("anthropic", "s__query")
    top, ids = tool["input_schema"]["properties"]
    before = len(server.calls("query"))
    told({top: 1, ids: [2]})
    told({"$top": 3})
    assert "denies" in told({top: 101})
    assert "integer" in told({top: "many"})
    assert "only once" in told({"$top": 1, top: 101})
    assert [call["args"] for call in server.calls("query")[before:]] == [
        {"$top": 1, "ids[]": [2]},
        {"$top": 3},
    ]


def test_plan_with_a_bad_value_under_an_alias_is_refused_before_it_runs(client):
    top, ids = client.tool_schemas("anthropic", "s__query")[0]["input_schema"]["properties"]
    with pytest.raises(warmline.InvalidPlan, match="integer"):
        client.run({"steps": {"a": {"tool": "s__query", "args": {top: "x", ids: ref("inputs")}}}})


@pytest.mark.parametrize("format", get_args(Format))
def test_whole_list_is_accepted_and_is_cut_only_where_it_must_be(client, format, caplog):
    tools = client.tool_schemas(format)
    check_tools(format, tools)
    if format in ("anthropic", "bedrock"):
        assert len(tools) == len(client.tools())
        assert caplog.messages == []
    else:
        assert {"warmline__search_tools", "warmline__call"} < schemas_by_name(format, tools).keys()
        assert "81 of 209 are left out" in caplog.text


def test_list_that_just_fits_is_whole(client):
    assert list(schemas_by_name("openai", client.tool_schemas("openai", "s__t?", max_tools=10))) == [
        f"s__t{n}" for n in range(10)
    ]


@pytest.mark.parametrize("repeats_the_list", [False, True])
def test_past_the_limit_the_model_finds_and_calls_the_rest_of_the_offer(client, repeats_the_list):
    globs = ["s__t*", "s__t198"]
    chat = client.session("s")
    chat.append(user("Go."))
    assembly = chat.assemble(tools=globs)
    check_tools("openai", assembly.tools)
    described = {tool["function"]["name"]: tool["function"]["description"] for tool in assembly.tools}
    assert "s__t198" in described and "s__t199" not in described
    assert "75 more tools" in described["warmline__search_tools"]
    assert assembly.warning.kind == "too_large"
    calls = [
        ("a", "warmline__search_tools", {"query": "t199"}),
        ("b", "warmline__call", {"tool": "s__t199"}),
        ("c", "warmline__call", {"tool": "s__secret"}),
    ]
    chat.append(asks(*calls))
    found, called, refused = chat.run_tools(tools=globs if repeats_the_list else None)
    assert (found.value["tools"][0]["name"], called.value, refused.error.kind) == (
        "s__t199",
        "t199",
        "denied",
    )


def test_search_that_the_config_denies_is_not_offered(serve, quirky):
    wl = serve({"tools": {"warmline__call": {"deny": True}}}, s=quirky.server(tools=TOOLS, bare=True))
    listed = wl.ask("tools.list", format="openai", tools=["s__*"])
    assert [tool["function"]["name"][:3] for tool in listed["tools"]] == ["s__"] * 128
    assert "cannot reach them" in listed["warning"]["message"]
