"""What is made through one daemon is there through another."""

import json
from contextlib import closing

import pytest
from redis import Redis

from tests.chat import asks, says, turns, user
from tests.harness import Failure, until


def recalled(line, query):
    return [item["text"] for item in line.ask("memory.recall", query=query)["items"]]


def cached(line, **args):
    return line.call("shop__get", args)["cached"]


def test_session_grows_through_either_daemon(a, b, shop):
    messages = [user("Charge it."), asks(("c", "shop__charge", {"value": 5, "gate": "gate"}))]
    for line in (a, b):
        assert line.ask("sessions.append", session="s", messages=messages, key="once") == {"length": 2}
    requests = [line.send("sessions.run_tools", session="s") for line in (a, b)]
    shop.received("charge")
    shop.open("gate")
    a.result(requests[0]), b.result(requests[1])
    assert shop.values("charge") == [5]
    a.ask("context.assemble", session="s")
    assert b.ask("sessions.append", session="s", messages=[says("Done.")]) == {"length": 4}
    assembly = a.ask("context.assemble", session="s")
    assert assembly["messages"][-1] == says("Done.")
    assert b.ask("context.get", assembly=assembly["assembly"])["messages"] == assembly["messages"]
    b.ask("sessions.delete", session="s")
    assert a.ask("sessions.history", session="s")["messages"] == []


def test_state_and_its_watch_follow_another_daemon(a, b):
    b.ask("state.watch", prefix="")
    a.ask("state.set", key="k", value=1)
    assert b.ask("state.set", key="k", value=2, if_version=1) == {"version": 2}
    assert a.refused("state.set", key="k", value=3, if_version=1).kind == "conflict"
    a.ask("state.delete", key="k")
    while len(b.events) < 3:
        b.read()
    assert [event.get("value") for event in b.events] == [1, 2, None]


def test_recall_follows_what_another_daemon_stores_and_forgets(fleet, a, b):
    assert recalled(b, "gazebo") == []
    ids = a.ask("memory.store", items=[{"text": "The gazebo is vermilion."}])["ids"]
    a.ask("sessions.append", session="s", messages=[user("Move the gazebo.")])
    assert sorted(recalled(b, "gazebo")) == ["Move the gazebo.", "The gazebo is vermilion."]
    a.ask("memory.forget", ids=ids)
    a.ask("sessions.delete", session="s")
    assert recalled(b, "gazebo") == []
    files = (fleet.daemons[1].state_dir / "index").rglob("*")
    assert not any(b"vermilion" in path.read_bytes() for path in files if path.is_file())


def test_handle_leads_to_its_value_anywhere(a, b):
    handle = a.call("shop__big", {"size": 9000}, max_tokens=50)["handle"]
    assert b.ask("results.get", handle=handle)["value"] == "x" * 9000


def test_keyed_call_is_joined_from_another_daemon(a, b, shop):
    call = {"tool": "shop__charge", "args": {"value": 7, "gate": "gate"}, "key": "k"}
    first = a.send("tools.call", **call)
    shop.received("charge")
    second = b.send("tools.call", **call)
    assert b.refused("tools.call", **call | {"args": {}}).kind == "conflict"
    shop.open("gate")
    assert a.result(first)["value"] == b.result(second)["value"] == 7
    assert shop.values("charge") == [7]


def test_ticket_works_anywhere_and_ends_everywhere(fleet, a):
    a.ask("sessions.append", session="s", messages=[user("Sort out my orders.")])
    opened = a.ask("handoff.open", session="s", task="Add it up.", budget=600, tools=["shop__echo"])
    waiting, (here, there) = a.send("handoff.wait", handoff=opened["handoff"]), fleet.connect()
    assert (
        len({child.ask("handoff.accept", ticket=opened["ticket"])["session"] for child in (here, there)}) == 1
    )
    there.ask("handoff.finish", result=42)
    assert a.result(waiting)["result"] == 42
    with pytest.raises(Failure, match="denied"):
        until(lambda: here.value("shop__echo"), "the ticket to end")


def test_one_daemon_at_a_time_compacts(a, b, model):
    a.ask("sessions.append", session="s", messages=turns(0, 20))
    model.go.clear()
    first = a.send("sessions.compact", session="s")
    until(lambda: model.asked, "the model to be asked")
    second = b.send("sessions.compact", session="s")
    b.ask("context.assemble", session="s")
    model.go.set()
    assert a.result(first)["milestones"] and b.result(second)["milestones"]
    assert len(model.asked) == len({json.dumps(asked) for asked in model.asked})
    assert model.text in json.dumps(b.ask("context.assemble", session="s")["messages"])


@pytest.mark.parametrize(
    ("write", "drops"),
    [("shop__put", True), ("shop__refund", False), ("till__charge", True)],
)
def test_write_drops_the_reads_that_it_reaches_in_another_daemon(a, b, write, drops):
    assert [cached(b, case=write), cached(b, case=write)] == [False, True]
    a.value(write, value="new")
    assert [cached(b, case=write), cached(b, case=write)] == [not drops, True]


@pytest.mark.parametrize(("glob", "drops"), [("*", True), ("shop__get", True), ("other__*", False)])
def test_clearing_the_memo_drops_the_reads_of_another_daemon(a, b, glob, drops):
    assert [cached(b, case=glob), cached(b, case=glob)] == [False, True]
    a.ask("memo.clear", tools=[glob])
    assert [cached(b, case=glob), cached(b, case=glob)] == [not drops, True]


def test_write_is_announced_once_for_all_the_servers_of_a_machine(redis, a):
    a.value("shop__get"), a.value("till__get"), a.value("shop__count"), a.value("till__count")
    with closing(Redis(port=redis.port)) as client:
        keys = client.keys("*epoch*")
    assert any(b"launched" in key for key in keys)
    assert not any(b"shop" in key or b"till" in key for key in keys)


def test_nothing_is_memoized_while_another_daemon_writes(a, b, shop):
    request = a.send("tools.call", tool="shop__put", args={"value": 1, "gate": "gate"})
    shop.received("put")
    assert [cached(b), cached(b)] == [False, False]
    shop.open("gate")
    a.result(request)
    assert [cached(b), cached(b)] == [False, True]


def test_read_that_overlaps_a_write_elsewhere_is_neither_joined_nor_served(a, b, shop):
    early = b.send("tools.call", tool="shop__get", args={"gate": "gate"})
    shop.received("get")
    a.value("shop__put", value=1)
    late = b.send("tools.call", tool="shop__get", args={"gate": "gate"})
    shop.received("get", 2)
    shop.open("gate")
    assert not b.result(early)["cached"] and not b.result(late)["cached"]


def test_entries_with_a_cache_version_are_shared(a, b, shop):
    assert a.call("shop__square", {"n": 7}) == {"value": 49, "cached": False}
    assert b.call("shop__square", {"n": 7}) == {"value": 49, "cached": True}
    assert len(shop.calls("square")) == 1
