"""Each limit of the manual refuses with its error, and slow work gives the same answers as quick work."""

import json
import re
import socket
from contextlib import closing
from uuid import uuid4

import pytest

from tests.harness import ROOT, Daemon, Failure, Line, alive, until
from tests.promises.caps import DOUBLING, ENDLESS, MB, cap, workers
from tests.shop import Shop

PASSWORD = {"type": "string", "pattern": r"(?=.*\d)(?=.*[A-Z]).{8,}"}
DEFINITIONS = {
    "charge": {"inputSchema": {"properties": {"value": PASSWORD, "n": {"type": "integer"}}}},
    "refund": {"outputSchema": {"type": "object", "properties": {"result": PASSWORD}}},
}
RULES = {"put": {"deny": "contains(value, 'secret')", "ask": "contains(value, 'risky')"}}
LIMITS = {
    "message": "4MB",
    "work": 0.5,
    "steps": 1000,
    "in_flight": 50,
    "code": {"cpu": 0.2, "memory": "32MB"},
}


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    shop = Shop(tmp_path_factory.mktemp("limits"))
    server = shop.server(env={"SHOP_DEFINITIONS": json.dumps(DEFINITIONS)}, tools=RULES)
    config = {"servers": {"shop": server}, "limits": LIMITS, "drain": 0}
    with closing(Daemon(shop.folder, config, fork=True)) as running:
        running.start().call("shop__echo")
        cap(running.process.pid)
        yield running
        assert [entry for entry in running.log() if "exception" in entry] == []


@pytest.fixture
def line(capped):
    with closing(capped.connect(namespace=uuid4().hex)) as connection:
        yield connection


def asking(method, **params):
    return lambda line: line.ask(method, **params)


def running(**params):
    def run(line):
        error = line.ask("runs.start", **params)["error"]
        raise Failure({"message": error["message"], "data": error})

    return run


def using(value, size=10):
    steps = {
        "a": {"tool": "shop__big", "args": {"size": size}},
        "b": {"tool": "shop__echo", "args": {"value": value}},
    }
    return running(plan={"steps": steps, "output": 1})


def many(count, method, **params):
    def send(line):
        requests = [line.send(method, **params) for _ in range(count)]
        try:
            line.result(requests[-1])
        finally:
            for request in requests:
                line.cancel(request)

    return send


def watching(line):
    for number in range(1001):
        line.ask("state.watch", key=f"k{number}")


def nested_runs(depth):
    if not depth:
        return {"steps": {"a": {"tool": "shop__echo"}}}
    return {
        "steps": {"a": {"tool": "warmline__run_plan", "args": {"plan": {"$literal": nested_runs(depth - 1)}}}}
    }


FAN_OUT = {"tool": "shop__big", "for_each": list(range(200)), "args": {"size": 3 * MB}}
PASSING = {
    "A message, from a client or a server": asking("state.set", key="k", value="x" * 4 * MB),
    "Nesting": asking("state.set", key="k", value=json.loads("[" * 201 + "]" * 201)),
    "Requests in flight": many(51, "tools.call", tool="shop__echo", args={"gate": "never"}),
    "A name, id or key": asking("state.set", key="k" * 257, value=1),
    "A query": asking("tools.search", query="q" * 10_001),
    "A path": asking("tools.call", tool="shop__echo", select="a" * 4001),
    "What a path builds": using({"$from": "a", "path": DOUBLING}),
    "A path's time": using({"$from": "a", "path": ENDLESS}),
    "A schema's time": asking("tools.call", tool="shop__charge", args={"value": "abc def " * 25_000}),
    "A run's steps": running(plan={"steps": {"a": {"tool": "shop__echo", "for_each": list(range(1001))}}}),
    "A step's references, or the output's": using({"$text": [{"$from": "a"}] * 1000}, MB),
    "A run's values": running(plan={"steps": {"a": FAN_OUT}, "output": 1}),
    "Code's source": running(code="#" * 262_145),
    "Code's time": running(code="while True: pass"),
    "Code's memory": running(code="x = 'x' * 2**26"),
    "What code prints": running(code="print('x' * 1_000_001)"),
    "Runs inside runs": running(plan=nested_runs(5)),
    "A commit of state": asking("state.commit", writes=[{"key": f"k{n}", "value": 1} for n in range(1001)]),
    "Watches of state": watching,
    "A page of sessions": asking("sessions.list", limit=10_001),
    "A fact": asking("memory.store", items=[{"text": "x" * 100_001}]),
    "A hand-off's `include`": asking("handoff.open", session="s", task="t", budget=500, include=["k"] * 1001),
    "An answer's `note`": asking("questions.answer", question="q", action="accept", note="x" * 4001),
}
REFUSED = (ROOT / "docs/limits.md").read_text().split("\n## ")[1]
DOCUMENTED = dict(re.findall(r"^\| (.+?) \| .+ \| `(\w+)` \|$", REFUSED, re.MULTILINE))


@pytest.mark.parametrize("what", list(DOCUMENTED | PASSING))
def test_passing_a_limit_gives_the_error_that_the_manual_names(line, what):
    with pytest.raises(Failure) as caught:
        PASSING[what](line)
    assert caught.value.kind == DOCUMENTED[what], caught.value.message
    assert re.search(r"\d|limits\.", caught.value.message)
    assert line.ask("status")


def nested_text(depth):
    return {"$text": [[nested_text(depth - 1)]]} if depth else {"$from": "a", "path": "[@]"}


@pytest.mark.parametrize(
    "value",
    [
        [{"$from": "a"}] * 1000,
        [{"$from": "a", "path": "[@]"}] * 1000,
        {"$from": "a", "path": f"join(@, `{json.dumps(['x'] * 10)}`)"},
        nested_text(40),
    ],
    ids=["list", "paths", "join", "escapes"],
)
def test_no_small_plan_builds_a_huge_value(line, value):
    with pytest.raises(Failure, match=r"too_large.*limits\.message"):
        using(value, MB)(line)


def test_output_that_is_too_large_does_not_fail_its_run(line):
    steps = {"a": {"tool": "shop__big", "args": {"size": MB}}}
    report = line.run({"steps": steps, "output": [{"$from": "a"}] * 1000})
    assert (report["status"], report["output"], report["error"]["kind"]) == ("succeeded", None, "too_large")


ROWS = [{"id": number, "tags": ["a", "b"]} for number in range(20_000)]


@pytest.mark.parametrize("spelled", [ROWS, json.dumps(ROWS)], ids=["structured", "text"])
def test_large_values_are_selected_from_and_paged(line, spelled):
    answer = line.call("shop__echo", {"value": spelled}, select="max_by(@, &id).id")
    assert answer["value"] == 19_999
    for offset in (0, 19_000):
        page = line.ask("results.get", handle=answer["handle"], path="[].id", offset=offset, limit=2)
        assert page == {"value": [offset, offset + 1], "next": offset + 2}
    last = {"value": {"$from": "a", "path": "[?id > `19997`].id"}}
    steps = {
        "a": {"tool": "shop__echo", "args": {"value": spelled}},
        "b": {"tool": "shop__echo", "args": last},
    }
    assert line.run({"steps": steps, "output": {"$from": "b"}})["output"] == [19_998, 19_999]


def test_write_whose_select_is_too_much_succeeds_with_a_handle(line):
    answer = line.call("shop__upsert", {"value": "done"}, select=DOUBLING)
    assert answer["warning"]["kind"] == "too_large"
    assert line.ask("results.get", handle=answer["handle"])["value"] == "done"


def test_long_arguments_are_held_to_patterns_and_rules(line):
    padding = "x" * 1500
    assert line.value("shop__charge", value="A1" + padding, n="7") == "A1" + padding
    assert line.refused("tools.call", tool="shop__charge", args={"value": padding}).kind == "invalid_args"
    plan = {"steps": {"a": {"tool": "shop__charge", "args": {"value": padding}}}}
    assert line.refused("runs.start", plan=plan).kind == "invalid_plan"
    padding = "x" * 2 * MB
    assert line.value("shop__put", value=padding) == padding
    for word, kind in {"secret": "denied", "risky": "input_required"}.items():
        refusal = line.refused("tools.call", tool="shop__put", args={"value": padding + word}, wait=False)
        assert refusal.kind == kind


def test_slow_output_schema_does_not_hide_that_a_write_succeeded(capped):
    with closing(Line(capped.socket)) as client:
        client.ask("mcp.attach")
        client.ask(
            "initialize",
            protocolVersion="2025-11-25",
            capabilities={},
            clientInfo={"name": "t", "version": "1"},
        )
        good = "A1" + "x" * 1500
        result = client.ask("tools/call", name="shop__refund", arguments={"value": good})
        assert result["structuredContent"] == {"result": good}
        result = client.ask("tools/call", name="shop__refund", arguments={"value": "abc def " * 25_000})
        assert "The call succeeded" in result["content"][0]["text"]


def test_slow_work_holds_up_no_other_namespace_and_ends_when_cancelled(daemon, shop):
    patient = daemon({"servers": {"shop": shop.server()}, "limits": {"work": "1h"}})
    line = patient.start()
    handle = line.call("shop__echo", {"value": [1]}, select="[0]")["handle"]
    requests = [line.send("results.get", handle=handle, path=ENDLESS) for _ in range(10)]

    until(lambda: len(workers(patient)) == 2, "two workers")
    busy = workers(patient)
    other = patient.connect(namespace="other")
    assert other.call("shop__echo", {"value": ROWS}, select="sum([].id)")["value"] == sum(range(20_000))
    for request in requests:
        line.cancel(request)
    assert {line.failure(request).kind for request in requests} == {"cancelled"}
    until(lambda: not any(map(alive, busy)), "the workers to end")


def test_large_reply_and_those_behind_it_reach_a_client_that_has_finished_sending(line):
    values = [ROWS, "small", ROWS]
    requests = [line.send("tools.call", tool="shop__echo", args={"value": value}) for value in values]
    line.socket.shutdown(socket.SHUT_WR)
    assert [line.result(request)["value"] for request in requests] == values
