import re
import socket

import pytest

from tests.harness import alive, until
from tests.servers.launch import status, tool_names

DRAFT_07 = "http://json-schema.org/draft-07/schema#"
NODE = {"type": "object", "properties": {"n": {"type": "integer"}, "next": {"$ref": "#/$defs/node"}}}
PAIR = [{"type": "string"}, {"type": "integer"}]


def tool(name, schema=None, **more):
    return {"name": name, "inputSchema": schema or {}, **more}


def pure(name, **more):
    return tool(name, _meta={"warmline/policy": {"effect": "pure"}}, **more)


def test_each_dialect_is_honoured_and_a_broken_schema_costs_only_its_validation(serve, quirky):
    sound = {
        "recursive": {"$defs": {"node": NODE}, "properties": {"a": {"$ref": "#/$defs/node"}}},
        "old": {"$schema": DRAFT_07, "properties": {"a": {"items": PAIR}}},
        "new": {"properties": {"a": {"prefixItems": PAIR}}},
    }
    broken = {
        "type": {"properties": {"a": {"type": "str"}}},
        "dangling": {"properties": {"a": {"$ref": "#/nowhere"}}},
        "pattern": {"properties": {"a": {"pattern": "("}}},
        "circular": {"$ref": "#"},
        "dialect": {"$schema": "urn:example:mine"},
        "text": "object",
        "infinite": {"description": "\ud800", "properties": {"a": {"maximum": float("inf")}}},
    }
    wl = serve(q=quirky.server(tools=[*(tool(*item) for item in (sound | broken).items()), 7, {"name": 7}]))
    for name, good, bad in [
        ("recursive", {"next": {"next": {"n": 1}}}, {"next": {"next": {"n": "one"}}}),
        ("old", ["a", 1], [1, "a"]),
        ("new", ["a", 1], [1, "a"]),
    ]:
        assert wl.value(f"q__{name}", a=good) == name
        assert wl.refused("tools.call", tool=f"q__{name}", args={"a": bad}).kind == "invalid_args"
    assert [wl.value(f"q__{name}", a="x") for name in broken] == list(broken)


def test_reference_to_another_document_is_never_followed(serve, quirky, tmp_path):
    (tmp_path / "nothing.json").write_text("false")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/schema.json"
        schemas = {
            "remote": {"$ref": url},
            "dialect": {"$schema": url},
            "file": {"$ref": (tmp_path / "nothing.json").as_uri()},
        }
        wl = serve(q=quirky.server(tools=[tool(*item) for item in schemas.items()]))
        assert [wl.value(f"q__{name}") for name in schemas] == list(schemas)
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_odd_names_become_unique_legal_names_that_survive_a_restart(daemon, quirky):
    odd = ["a.b", "a b", "a/b", "a_b", "A_B", "天气", "天空", "", "x" * 80 + "1", "x" * 80 + "2"]
    running = daemon({"servers": {"my server": quirky.server(tools=[tool(name) for name in odd])}})
    names = tool_names(running.start())
    assert len(set(names)) == len(names)
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in names)
    running.stop()
    quirky.server(tools=[tool(name) for name in reversed(odd)])
    wl = running.start()
    assert [wl.value(name) for name in [n for n in names if n.startswith("my_")][-len(odd) :]] == odd


@pytest.mark.parametrize("stateless", [False, True], ids=["handshake", "stateless"])
def test_changed_tool_loses_its_memo_and_its_old_schema_and_others_keep_theirs(serve, quirky, stateless):
    wl = serve(q=quirky.server(stateless=stateless, tools=[pure("kept"), pure("changed"), pure("gone")]))
    for name in ("kept", "changed", "gone"):
        wl.call(f"q__{name}")
    changed = pure("changed", schema={"properties": {"n": {"type": "integer"}}})
    wl.value("q__retool", tools=[pure("kept"), changed])
    assert [wl.call(f"q__{name}")["cached"] for name in ("kept", "changed")] == [True, False]
    assert wl.refused("tools.call", tool="q__changed", args={"n": "one"}).kind == "invalid_args"
    assert "q__gone" not in tool_names(wl)
    wl.value("q__retool", tools=[pure("gone")])
    assert wl.call("q__gone")["cached"] is False


def test_tools_are_listed_once_however_many_calls_follow(serve, quirky):
    wl = serve(q=quirky.server())
    for _ in range(3):
        tool_names(wl), wl.value("q__pid")
    assert len(quirky.calls("(tools/list)")) == 1


def test_server_that_announces_a_change_after_every_listing_is_not_listed_forever(serve, quirky):
    wl = serve(q=quirky.server(restless=True))
    assert [wl.value("q__echo", value=n) for n in range(100)] == list(range(100))
    assert len(quirky.calls("(tools/list)")) < 50


def test_server_can_be_added_removed_and_added_again(serve, quirky):
    wl, server = serve(), quirky.server(tools=[pure("t")])
    assert wl.ask("servers.add", name="q", server=server)["state"] == "ready"
    pid = wl.value("q__pid")
    wl.call("q__t")
    assert wl.refused("servers.add", name="q", server=server).kind == "conflict"
    wl.ask("reload")
    assert wl.value("q__pid") == pid
    wl.ask("servers.remove", name="q")
    assert not alive(pid)
    assert wl.refused("tools.call", tool="q__t").kind == "unknown_tool"
    assert wl.refused("servers.remove", name="q").kind == "not_found"
    wl.ask("servers.add", name="q", server=server)
    assert wl.call("q__t")["cached"] is False


def test_bad_server_is_refused_and_adds_nothing(serve):
    wl = serve()
    for name, server in [("a__b", {"command": "x"}), ("q", {"comand": "x"}), ("q", {})]:
        assert wl.refused("servers.add", name=name, server=server).kind == "invalid_request"
    assert wl.ask("status")["servers"] == {}


def test_removal_lets_calls_in_flight_finish(serve, quirky):
    wl = serve(q=quirky.server())
    held = wl.send("tools.call", tool="q__write_echo", args={"value": 1, "gate": "go"})
    quirky.received("write_echo")
    removal = wl.send("servers.remove", name="q")
    until(lambda: "q__echo" not in tool_names(wl), "its tools to go")
    quirky.open("go")
    assert (wl.result(held)["value"], wl.result(removal)) == (1, {})


def test_removal_of_a_server_that_is_starting_ends_those_who_wait_for_it(serve, quirky):
    wl = serve(q=quirky.server(gate="never"))
    waiting = wl.send("tools.call", tool="q__echo")
    assert status(wl, "q")["state"] == "starting"
    wl.ask("servers.remove", name="q")
    assert wl.failure(waiting).kind in ("unavailable", "unknown_tool")
    assert not any(map(alive, quirky.pids()))
