"""A model is held to the tools that it was offered, however it tries to reach others."""

import json

import pytest

from tests.chat import asks, user
from tests.harness import until
from tests.runs.test_language import ref

CHARGE = {"tool": "shop__charge", "args": {"value": 1}}
SOME = ["shop__echo", "shop__upsert", "warmline__*"]


def plan(**steps):
    return {"plan": {"steps": steps}}


def by_name(call):
    return {"tool": "warmline__call", "args": call}


def as_plan(call):
    return {"tool": "warmline__run_plan", "args": plan(a=call)}


COMPUTED = {"tool": "warmline__run_plan", "args": plan(a=by_name(ref("inputs"))) | {"inputs": CHARGE}}
WAYS = [
    CHARGE,
    by_name(CHARGE),
    by_name(by_name(CHARGE)),
    as_plan(CHARGE),
    as_plan(as_plan(by_name(CHARGE))),
    by_name(COMPUTED),
]


def offer(wl, tools, session="s"):
    wl.ask("sessions.append", session=session, messages=[user("go")])
    wl.ask("context.assemble", session=session, tools=tools)


def ask_for(wl, call, session="s"):
    wl.ask("sessions.append", session=session, messages=[asks(("c", call["tool"], call["args"]))])


def run(wl, call, **options):
    ask_for(wl, call)
    [result] = wl.ask("sessions.run_tools", session="s", **options)["results"]
    return result


def test_no_way_leads_past_the_offer(wl, shop):
    offer(wl, SOME)
    assert run(wl, CHARGE)["error"]["kind"] == "unknown_tool"
    for way in [*WAYS[1:], as_plan({"tool": "shop__upsert", "undo": CHARGE})]:
        assert "'shop__charge' was not offered" in json.dumps(run(wl, way)), way
    assert shop.calls() == []
    assert run(wl, as_plan(by_name({"tool": "shop__echo", "args": {"value": 2}})))["value"]["output"] == {
        "a": 2
    }
    found = run(wl, {"tool": "warmline__search_tools", "args": {"query": "shop"}})["value"]["tools"]
    assert {tool["name"] for tool in found} == {"shop__echo", "shop__upsert"}


def test_memoized_result_of_a_tool_that_was_not_offered_is_not_given(wl):
    square = {"tool": "shop__square", "args": {"n": 3}}
    wl.ask("tools.call", **square)
    assert wl.refused("tools.call", **by_name(square), tools=SOME).kind == "denied"


def test_what_each_offer_opens(wl, shop):
    for tools, opens in [
        (None, True),
        (["warmline__*"], True),
        (["warmline__call", "recall_*"], True),
        (["shop__c*", "warmline__call"], True),
        ([], False),
        (["recall_semantic_context"], False),
        (["shop__echo"], False),
        (["down__*", "warmline__*"], False),
        (["*call"], False),
        (None, True),
    ]:
        offer(wl, tools)
        assert ["error" not in run(wl, way) for way in WAYS[:2]] == [opens, opens], tools
    assert len(shop.calls("charge")) == 10


def test_list_given_to_run_tools_replaces_the_assemblys(wl):
    offer(wl, ["shop__echo"])
    assert run(wl, CHARGE, tools=["*"])["value"] == 1
    offer(wl, ["*"])
    assert run(wl, by_name(CHARGE), tools=SOME)["error"]["kind"] == "denied"
    assert run(wl, by_name(CHARGE), tools=["warmline__*"])["value"] == 1


def test_forks_and_assemblies_with_no_list_leave_unanswered_calls_held(wl, shop):
    offer(wl, SOME)
    ask_for(wl, CHARGE)
    wl.ask("sessions.checkpoint", session="s", name="asked")
    wl.ask("context.assemble", session="s")
    wl.ask("sessions.fork", session="s", into="now")
    wl.ask("sessions.fork", session="s", into="then", at="asked")
    for session in ("s", "now", "then"):
        [result] = wl.ask("sessions.run_tools", session=session)["results"]
        assert result["error"]["kind"] == "unknown_tool"
    assert shop.calls() == []


def test_offer_holds_after_a_crash_and_a_resume(daemon, shop):
    running = daemon({"servers": {"shop": shop.server(tools={"upsert": {"undo": {"tool": "shop__refund"}}})}})
    wl = running.start()
    steps = plan(a={"tool": "shop__upsert", "args": {"gate": "go"}}, b=by_name(CHARGE) | {"after": ["a"]})
    for session, call in [("s", {"tool": "warmline__run_plan", "args": steps}), ("t", CHARGE)]:
        offer(wl, SOME, session)
        ask_for(wl, call, session)
    wl.send("sessions.run_tools", session="s")
    shop.received("upsert")
    running.kill()
    shop.open("go")
    wl = running.start()
    assert wl.ask("sessions.run_tools", session="t")["results"][0]["error"]["kind"] == "unknown_tool"
    [failed] = until(lambda: wl.ask("runs.list", status="failed")["runs"])
    for method in ("runs.get", "runs.resume"):
        assert "was not offered" in wl.ask(method, run=failed["run"])["steps"]["b"]["error"]["message"]
    assert wl.refused("runs.resume", run=failed["run"], steps={"c": CHARGE}).kind == "denied"
    assert wl.ask("runs.rollback", run=failed["run"])["status"] == "rolled_back"
    assert (shop.calls("charge"), len(shop.calls("refund"))) == ([], 1)


@pytest.mark.parametrize("expose", ["all", "search"])
def test_gateway_marks_the_tools_that_reach_others_and_lists_call_only_where_needed(serve, expose):
    wl = serve({"gateway": {"expose": expose}})
    wl.ask("mcp.attach")
    wl.ask("initialize", protocolVersion="2025-06-18")
    risky = {"readOnlyHint": False, "destructiveHint": True, "idempotentHint": False, "openWorldHint": True}
    marked = [tool["name"] for tool in wl.ask("tools/list")["tools"] if tool["annotations"] == risky]
    runs = ["warmline__run_plan", "warmline__run_code"]
    assert marked == {"all": runs, "search": [*runs, "warmline__call"]}[expose]
    assert ("warmline__call" in [tool["name"] for tool in wl.ask("tools/list")["tools"]]) == (
        expose == "search"
    )
