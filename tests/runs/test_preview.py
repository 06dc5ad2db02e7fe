"""A preview sends nothing, and lists what the action then sends."""

import pytest

from tests.harness import until
from tests.runs.test_language import echo, ref
from tests.runs.test_rollback import FAIL, charge, refund_with


def preview(wl, action, **params):
    return wl.ask("runs.preview", run="r", action=action, **params)


def actions(previewed):
    return [(each["step"], each["action"]) for each in previewed["steps"]]


def carry_out(wl, shop, action, **params):
    """Preview and then act, and check that exactly the listed calls were sent."""
    before = len(shop.calls())
    report = wl.ask("runs.get", run="r")
    previewed = preview(wl, action, **params)
    assert (wl.ask("runs.get", run="r"), len(shop.calls())) == (report, before)
    ended = wl.ask(f"runs.{action}", run="r", if_version=previewed["version"], **params)
    listed = [
        (each["tool"], each["args"]) for each in previewed["steps"] if each["action"] in ("call", "undo")
    ]
    assert [(f"shop__{call['tool']}", call["args"]) for call in shop.calls()[before:]] == listed
    assert previewed["status"] in (ended["status"], None)
    return previewed


def test_a_resume_lists_the_failed_item_and_a_rollback_each_undo_in_order(wl, shop):
    shop.open("broken")
    pay = charge(2**53 + 1, args={"fail_while": ref("item")}, for_each=["", "broken", ""], after=["first"])
    steps = {"first": charge("a"), "pay": pay, "last": charge(ref("first"), after=["pay"])}
    failed = wl.run({"steps": steps}, run="r")
    shop.shut("broken")
    assert actions(carry_out(wl, shop, "resume")) == [("pay[1]", "call"), ("last", "call")]
    pay = wl.ask("runs.get", run="r")["steps"]["pay"]
    assert failed["started"] <= pay["started"] <= failed["ended"] <= pay["items"][1]["ended"] <= pay["ended"]

    stale = preview(wl, "rollback", limit=2)
    assert stale["totals"] == [{"action": "undo", "tool": "shop__refund", "writes": True, "count": 5}]
    assert len(preview(wl, "rollback", offset=stale["next"])["steps"]) == 3
    assert actions(carry_out(wl, shop, "rollback", to="pay"))[-1] == ("last", "undo")
    assert wl.refused("runs.rollback", run="r", if_version=stale["version"]).kind == "conflict"
    assert len(carry_out(wl, shop, "rollback")["steps"]) == 4


def test_results_that_are_yet_to_come_stay_references(wl, shop):
    steps = {
        "known": echo(7),
        "list": FAIL,
        "one": charge([ref("known"), ref("list", "id")]),
        "each": charge(ref("item"), for_each=ref("list")),
        "if": charge(1, when=ref("list")),
        "never": charge(2, when=ref("known", "@ > `9`"), after=["list"]),
        "slip": charge(ref("known", "nothing"), after=["list"]),
    }
    wl.run({"steps": steps}, run="r")
    found = {each.pop("step"): each for each in preview(wl, "resume")["steps"]}
    write = {"action": "call", "tool": "shop__charge", "writes": True}
    assert "found nothing" in found.pop("slip")["reason"]
    assert found == {
        "list": {"action": "call", "tool": "shop__fail", "args": {}},
        "one": write | {"args": {"value": [7, ref("list", "id")]}, "needs": ["list"]},
        "each[0]": write | {"args": {"value": ref("item")}, "needs": ["list"], "maybe": True},
        "if": write | {"args": {"value": 1}, "needs": ["list"], "maybe": True},
    }


def test_a_rollback_says_which_writes_would_stand_and_the_report_which_do(wl, shop):
    steps = {
        "a": charge("a"),
        "b": charge("b", after=["a"], undo=refund_with(fail_while="broken")),
        "bare": {"tool": "shop__put", "args": {"value": 1}},
    }
    wl.run({"steps": steps}, run="r")
    shop.open("broken")
    report = wl.ask("runs.rollback", run="r")
    assert [step.get("stands") for step in report["steps"].values()] == [True, True, True]
    shop.shut("broken")
    assert actions(carry_out(wl, shop, "rollback")) == [("bare", "keep"), ("b", "undo"), ("a", "undo")]
    assert carry_out(wl, shop, "resume", settle={"bare": {"status": "succeeded"}})["status"] == "rolled_back"


@pytest.mark.parametrize(
    ("action", "verdict", "expected"),
    [
        ("resume", None, [("lost", "keep")]),
        ("resume", "succeeded", [("then", "call")]),
        ("resume", "failed", [("lost", "call"), ("then", "call")]),
        ("rollback", None, [("a", "keep"), ("lost", "keep")]),
        ("rollback", "succeeded", [("lost", "undo"), ("a", "undo")]),
    ],
)
def test_a_verdict_decides_what_follows(wl, action, verdict, expected):
    lost = charge("b", args={"hang_up": True}, after=["a"])
    wl.run({"steps": {"a": charge("a"), "lost": lost, "then": charge("c", after=["lost"])}}, run="r")
    settle = {"lost": {"status": verdict}} if verdict else {}
    assert actions(preview(wl, action, settle=settle)) == expected


def test_a_rollback_reaches_into_the_run_that_a_step_started(wl, shop):
    inner = {"tool": "warmline__run_plan", "args": {"plan": {"$literal": {"steps": {"in": charge("in")}}}}}
    wl.run({"steps": {"out": charge("out"), "inner": inner | {"after": ["out"]}}}, run="r")
    assert actions(carry_out(wl, shop, "rollback")) == [("in", "undo"), ("out", "undo")]


def test_code_is_replayed_to_its_next_call(wl, shop):
    shop.open("broken")
    code = "n = await shop__charge(value=20)\nawait shop__charge(value=n + 1, fail_while='broken')"
    wl.ask("runs.start", code=code, run="r")
    args = {"value": 21, "fail_while": "broken"}
    assert wl.ask("runs.get", run="r", values=True)["steps"]["2"]["args"] == args
    shop.shut("broken")
    previewed = carry_out(wl, shop, "resume")
    assert (previewed["status"], actions(previewed)) == (None, [("2", "call")])


@pytest.mark.parametrize("aborted", [False, True])
def test_a_cancel_waits_for_what_is_sent_and_does_not_stop_a_rollback_that_is_due(wl, shop, aborted):
    steps = {
        "slow": charge(1, args={"gate": "gate"}),
        "then": charge(2, after=["slow"]),
        "check": echo(1) | {"args": {"gate": "check", "fail_after_gate": True}},
    }
    wl.run({"on_error": "rollback", "steps": steps}, run="r", wait=False)
    shop.received("charge")
    expected = [("slow", "wait"), ("then", "stop"), ("check", "stop")]
    if aborted:
        shop.open("check")
        until(lambda: wl.ask("runs.get", run="r")["steps"]["check"]["status"] == "failed")
        expected = [("slow", "wait"), ("slow", "undo"), ("then", "stop")]
    assert actions(preview(wl, "cancel")) == expected
    assert wl.refused("runs.preview", run="r", action="resume").kind == "conflict"
    cancel = wl.send("runs.cancel", run="r")
    until(lambda: wl.ask("runs.get", run="r")["steps"]["check"]["status"] != "running")
    shop.open("gate")
    assert wl.result(cancel)["status"] == ("rolled_back" if aborted else "cancelled")
    assert shop.values("refund") == ([1] if aborted else [])
    assert preview(wl, "cancel")["steps"] == []


def test_a_failed_step_keeps_its_arguments(wl):
    long = "x" * 5000
    steps = {"a": charge(5), "b": FAIL | {"args": {"n": ref("item"), "long": long}, "for_each": [ref("a")]}}
    assert "args" not in wl.run({"steps": steps}, run="r")["steps"]["b"]["items"][0]
    every = wl.ask("runs.get", run="r", values=True)["steps"]
    assert every["b"]["items"][0]["args"] == {"n": 5, "long": long}
    assert "args" not in every["a"]
    named = wl.ask("runs.get", run="r", values=["a", "b[0]"], max_tokens=50)["steps"]
    assert (named["a"]["args"], named["a"]["value"]) == ({"value": 5}, 5)
    [item] = named["b"]["items"]
    assert item["item"] == 5
    assert long not in str(item)
    assert "args_handle" in item


def test_cancelling_a_rollback_that_waits_for_approval_sends_nothing(serve, shop):
    wl = serve(shop=shop.server(tools={"refund": {"ask": True}}))
    wl.run({"steps": {"a": charge("a"), "b": charge("b", after=["a"])}}, run="r")
    wl.ask("runs.rollback", run="r", wait=False)
    until(lambda: wl.ask("runs.get", run="r")["status"] == "waiting")
    previewed = preview(wl, "cancel")
    assert actions(previewed) == [("a", "keep"), ("b", "keep")]
    assert wl.ask("runs.cancel", run="r")["status"] == previewed["status"]
    assert shop.calls("refund") == []
