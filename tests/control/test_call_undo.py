"""Taking back one logged write, and the log's command line."""

import json
import subprocess
import sys
from contextlib import closing, nullcontext

import pytest

import warmline
from tests.control.conftest import answer
from tests.harness import Daemon, until
from tests.redis_servers import RedisServer
from tests.shop import Shop

SECRET = 'hunter2-"quoted"'
RULES = {
    "charge": {"undo": {"tool": "shop__refund", "args": {"value": {"$from": "result"}}}},
    "upsert": {"undo": {"tool": "shop__refund", "args": {"value": {"$from": "result", "path": "id"}}}},
    "refund": {"ask": "value == 'large'", "deny": "value == 'final'"},
}


def config(shop, **settings):
    return {"servers": {"shop": shop.server(tools=RULES, env={"API_TOKEN": SECRET})}} | settings


@pytest.fixture(scope="module")
def ruled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undo")
    with closing(Daemon(folder, config(Shop(folder)), fork=True)) as running:
        running.start()
        yield running
    assert [line for line in running.log() if "exception" in line] == []


def latest(line):
    return line.ask("calls.list", limit=1)["calls"][0]


def charge(line, value):
    line.call("shop__charge", {"value": value})
    return latest(line)["call"]


@pytest.mark.parametrize(
    "value", [5, {"$from": "inputs"}, f"key {SECRET}", "x" * 50_000], ids=["plain", "$from", "secret", "long"]
)
def test_undo_is_sent_once_with_the_exact_value(line, ledger, value):
    call = charge(line, value)
    assert latest(line)["undoable"]
    assert "hunter2" not in json.dumps(latest(line))
    undos = [line.send("calls.undo", call=call) for _ in range(3)]
    reports = [*map(line.result, undos), line.ask("calls.undo", call=call)]
    assert {(report["run"], report["status"]) for report in reports} == {(f"undo-{call}", "succeeded")}
    assert ledger.values("refund") == [value]
    undo, write = line.ask("calls.list")["calls"]
    assert (undo["tool"], undo["run"]) == ("shop__refund", write["undo_run"])
    assert "undoable" not in write


def test_undo_passes_the_rules(line, ledger):
    denied = line.ask("calls.undo", call=charge(line, "final"))
    assert (denied["status"], denied["error"]["kind"]) == ("failed", "denied")
    undo = line.send("calls.undo", call=charge(line, "large"))
    until(lambda: line.ask("runs.list", status="waiting")["runs"])
    assert ledger.calls("refund") == []
    answer(line)
    assert line.result(undo)["status"] == "succeeded"
    assert ledger.values("refund") == ["large"]


def test_what_cannot_be_undone_is_refused_with_the_reason(line, ledger):
    def reason():
        failure = line.refused("calls.undo", call=latest(line)["call"])
        assert failure.kind == "conflict"
        return failure.message

    line.call("shop__echo")
    assert "only read" in reason()
    line.call("shop__count")
    assert "had no undo" in reason()
    line.call("shop__upsert", {"value": {}})
    assert "'id' found nothing" in reason()
    line.refused("tools.call", tool="shop__charge", args={"fail_while": "."})
    assert "did not succeed" in reason()
    line.run({"steps": {"a": {"tool": "shop__charge"}}}, run="r")
    assert "runs rollback r" in reason()
    for _ in range(2):
        line.call("shop__charge", key="k")
    assert "same key" in reason()
    assert line.refused("calls.undo", call="c_" + "0" * 20).kind == "not_found"
    assert ledger.calls("refund") == []


def test_call_whose_undo_names_no_tool_is_not_offered_as_undoable(daemon, shop):
    undos = {"charge": "refund", "upsert": "shop__refnud", "count": "down__refund"}
    rules = {tool: {"undo": {"tool": undo}} for tool, undo in undos.items()}
    wl = daemon({"servers": {"shop": shop.server(tools=rules), "down": {"command": "false"}}}).start()
    for tool in ("charge", "upsert"):
        wl.call(f"shop__{tool}")
        call = latest(wl)
        assert "undoable" not in call
        assert f"no tool '{undos[tool]}'" in wl.refused("calls.undo", call=call["call"]).message

    wl.call("shop__count")
    assert latest(wl)["undoable"]  # Its server may yet come up.


@pytest.mark.parametrize("on_redis", [False, True])
def test_undo_outlives_a_kill_and_is_not_sent_again_once_its_run_has_expired(
    daemon, shop, tmp_path, on_redis
):
    with RedisServer(tmp_path / "redis") if on_redis else nullcontext() as redis:
        store = {"store": redis.url} if redis else {}
        running = daemon(config(shop, retention={"runs": "1s"}, **store))
        call = charge(running.start(), SECRET)
        running.kill()
        assert not any(b"hunter2" in path.read_bytes() for path in running.state_dir.glob("store.db*"))
        wl = running.start()
        assert wl.ask("calls.undo", call=call)["status"] == "succeeded"
        until(lambda: not wl.ask("runs.list")["runs"])
        assert wl.refused("calls.undo", call=call).kind == "conflict"
        assert shop.values("refund") == [SECRET]


def test_client_and_command_line_list_follow_and_undo(ruled, ledger, namespace):
    def command(*words):
        scope = ["-c", str(ruled.config), "--namespace", namespace]
        return [sys.executable, "-m", "warmline", "calls", *words, *scope]

    def output(*words):
        return subprocess.run(command(*words), capture_output=True, text=True, check=True).stdout

    with warmline.connect(socket=ruled.socket, namespace=namespace) as wl:
        wl.call("shop__charge", {"value": "\x1b[2J"})
        wl.call("shop__echo")
        [first] = wl.calls.list("*charge")
        header, row = output("--tool", "*charge", "--since", "5m").splitlines()
        assert header.split()[:2] == ["CALL", "AT"]
        assert all(word in row for word in (first.call, "succeeded, undoable", r'{"value": "\u001b[2J"}'))
        assert output("--search", "CHARGE", "--status", "succeeded").splitlines()[1:] == [row]
        with subprocess.Popen(command("-f", "--json", "-n", "1"), stdout=subprocess.PIPE) as following:
            try:
                assert json.loads(following.stdout.readline())["tool"] == "shop__echo"
                output("undo", first.call)
                assert json.loads(following.stdout.readline())["tool"] == "shop__refund"
                wl.call("shop__count")
                assert json.loads(following.stdout.readline())["tool"] == "shop__count"
            finally:
                following.terminate()
        assert wl.calls.undo(first.call).status == "succeeded"
    assert len(ledger.calls("refund")) == 1


def test_deleting_a_session_erases_the_undos_of_its_calls(line):
    runs = {}
    for session in ("mine", "other"):
        line.call("shop__charge", {"value": 5}, session=session)
        runs[session] = line.ask("calls.undo", call=latest(line)["call"])["run"]
    line.ask("sessions.delete", session="mine")

    assert [run["run"] for run in line.ask("runs.list")["runs"]] == [runs["other"]]
