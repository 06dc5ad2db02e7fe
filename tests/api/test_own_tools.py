import json
import re

import pytest

from tests.harness import until
from tests.runs.test_language import echo, ref
from warmline.config.settings import Server
from warmline.dispatch import shapes
from warmline.dispatch.tool import RegisteredTool


def test_example_in_the_description_of_run_plan_runs_as_written(serve, tmp_path):
    (tmp_path / "a.md").write_text("hello")
    wl = serve(files={"python": "warmline_tools.files", "args": ["."]})
    [tool] = [tool for tool in wl.ask("tools.list")["tools"] if tool["name"] == "warmline__run_plan"]
    args, _ = json.JSONDecoder().raw_decode(tool["description"], tool["description"].index("{"))
    answer = wl.call("warmline__run_plan", args)["value"]
    assert answer == {"run": answer["run"], "status": "succeeded", "output": {"files": ["a.md"]}}
    assert (tmp_path / "first.txt").read_text() == "First: hello"


def test_model_can_mend_a_plan_from_what_it_is_told(wl):
    invalid = wl.refused(
        "tools.call", tool="warmline__run_plan", args={"plan": {"steps": {"a": {"tool": "echo"}}}}
    )
    assert "steps.a.tool: There is no tool 'echo'. Did you mean 'shop__echo'?" in invalid.message
    answer = wl.value(
        "warmline__run_plan", plan={"steps": {"a": echo({"ids": [1]}), "b": echo(ref("a", "id"))}}
    )
    assert (answer["status"], answer["steps"]["a"]) == ("failed", {"status": "succeeded"})
    assert "an object with keys ids" in answer["steps"]["b"]["error"]["message"]


def test_large_output_is_shortened_and_can_be_read_on(wl):
    rows = [{"id": n, "text": "some words " * 30} for n in range(1000)]
    answer = wl.value("warmline__run_plan", plan={"steps": {"a": echo(rows)}})
    assert len(json.dumps(answer)) < 50_000
    page = wl.value("warmline__read_result", handle=answer["handle"], path="a[].id", offset=998.0, limit=1)
    assert page == {"value": [998], "next": 999}


def test_plan_that_runs_itself_ends(wl):
    step = {"tool": "warmline__run_plan", "args": {"plan": ref("inputs", "plan"), "inputs": ref("inputs")}}
    plan = {"steps": {"again": step}}
    assert "4 deep" in json.dumps(wl.value("warmline__run_plan", plan=plan, inputs={"plan": plan}))


def test_cancelling_the_call_cancels_its_run(wl, shop):
    call = wl.send(
        "tools.call", tool="warmline__run_plan", args={"plan": {"steps": {"a": echo(1, args={"gate": "x"})}}}
    )
    shop.received("echo")
    wl.cancel(call)
    assert wl.failure(call).kind == "outcome_unknown"
    assert until(lambda: wl.ask("runs.list", status="cancelled")["runs"])


def test_write_through_warmline_call_is_journalled_as_itself(serve, shop):
    wl = serve(shop=shop.server(tools={"charge": {"undo": {"tool": "shop__refund", "args": ref("args")}}}))
    wl.run(
        {"steps": {"a": {"tool": "warmline__call", "args": {"tool": "shop__charge", "args": {"value": 5}}}}},
        run="r",
    )
    assert (wl.ask("runs.rollback", run="r")["status"], shop.values("refund")) == ("rolled_back", [5])


def test_search_reads_names_descriptions_and_scripts_without_spaces(serve, quirky):
    tools = [
        {"name": "getStockPrice", "description": "The latest quote."},
        {"name": "weather", "description": "查询城市的天气预报"},
        {"name": "send", "description": "Sends a message.", "inputSchema": {"properties": {"recipient": {}}}},
    ]
    wl = serve(q=quirky.server(tools=tools, bare=True))
    for query, best in [
        ("stock prices", "getStockPrice"),
        ("天气", "weather"),
        ('"recipient" NOT (', "send"),
    ]:
        assert wl.ask("tools.search", query=query, limit=1)["tools"][0]["name"] == f"q__{best}"
    assert wl.value("warmline__search_tools", query="*") == {"tools": []}


def test_search_spends_its_places_on_tools_that_are_current_and_not_warmlines_own(serve, quirky):
    tools = [
        {"name": "read_file", "description": "Read a file. DEPRECATED: Use load_text instead."},
        {"name": "load_text", "description": "Gives a document."},
        {"name": "audit", "description": "Lists deprecated packages in a file."},
    ]
    wl = serve(q=quirky.server(tools=tools, bare=True))

    def found(query, **more):
        return [tool["name"] for tool in wl.value("warmline__search_tools", query=query, **more)["tools"]]

    assert found("read file") == ["q__load_text", "q__audit", "q__read_file"]
    assert found("read file", limit=2) == ["q__load_text", "q__audit"]
    assert found("read_file", limit=2) == ["q__read_file", "q__load_text"]
    assert found("store an observation", limit=1) == ["store_agent_observation"]


@pytest.mark.parametrize("provider", ["openai", "anthropic", "bedrock"])
def test_provider_shapes_are_ones_that_providers_accept(provider):
    schema = {"$schema": "x", "allOf": [{"properties": {"a": {}}}, {"properties": {"b": {}}}]}
    tool = RegisteredTool.listed("s", Server(command="x"), {"name": "odd.name", "inputSchema": schema}, {})
    named = {"name": tool.name, "description": "odd.name"}
    flat = {"type": "object", "properties": {"a": {}, "b": {}}}
    assert re.fullmatch(r"[\w-]{1,64}", tool.name)
    assert (
        shapes.describe(tool, provider)
        == {
            "openai": {"type": "function", "function": named | {"parameters": flat}},
            "anthropic": named | {"input_schema": flat},
            "bedrock": {"toolSpec": named | {"inputSchema": {"json": flat}}},
        }[provider]
    )
