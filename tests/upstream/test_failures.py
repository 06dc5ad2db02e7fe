import socket
import sys

import pytest

from tests.harness import until
from tests.servers.launch import CARRIERS, status, tool_names


def script(text, **settings):
    return {"command": sys.executable, "args": ["-S", "-c", text], **settings}


def test_exit_mid_call_ends_pending_calls_and_spares_other_servers(serve, quirky):
    wl = serve(q=quirky.server(), other=quirky.server())
    first, other = wl.value("q__pid"), wl.value("other__pid")
    pending = wl.send("tools.call", tool="q__write_echo", args={"gate": "never"})
    bystander = wl.send("tools.call", tool="other__write_pid", args={"gate": "go"})
    quirky.received("write_echo")
    last = wl.send("tools.call", tool="q__write_exit", args={"words": "out of cheese"})
    for failure in map(wl.failure, (pending, last)):
        assert failure.kind == "outcome_unknown"
        assert "status 3" in failure.message
        assert "out of cheese" in failure.message
    quirky.open("go")
    assert wl.result(bystander)["value"] == other
    assert wl.value("q__pid") != first


@pytest.mark.parametrize(
    ("server", "said"),
    [
        ({"command": "no-such-program"}, "'no-such-program' is not on PATH"),
        (script("raise SystemExit('set API_KEY first')"), "set API_KEY first"),
        (script("import sys; print('usage: serve DIR')"), "usage: serve DIR"),
        (script("import sys; sys.stdin.read()", start_timeout=0.2), "start_timeout"),
        (script("", cwd="nowhere"), "nowhere does not exist"),
        ({"python": "no_such_module"}, "no_such_module"),
        ({"url": "ws://empty..label"}, "URL is not valid"),
    ],
    ids=["missing", "stderr", "stdout", "silent", "cwd", "kit", "url"],
)
def test_server_that_cannot_start_says_why_and_holds_up_no_other(serve, quirky, server, said):
    wl = serve(bad=server, q=quirky.server())
    assert "q__echo" in tool_names(wl)
    failure = wl.refused("tools.call", tool="bad__anything")
    assert failure.kind == "unavailable"
    assert said in failure.message
    assert "warmline.yaml:" in failure.message
    assert status(wl, "bad")["state"] == "down"


def test_server_that_is_down_at_start_is_used_once_it_is_up(serve, quirky):
    with socket.socket() as placeholder:
        placeholder.bind(("127.0.0.1", 0))
        port = placeholder.getsockname()[1]
        wl = serve(q={"url": f"ws://127.0.0.1:{port}"})
        assert wl.refused("tools.call", tool="q__echo").kind == "unavailable"
    quirky.server("mcp", port=port)
    assert wl.value("q__echo", value=1) == 1


def test_websocket_server_is_reached_again_after_it_restarts(serve, quirky):
    server = quirky.server("mcp.msgpack")
    wl = serve(q=server)
    assert wl.refused("tools.call", tool="q__write_exit", args={"words": ""}).kind == "outcome_unknown"
    assert wl.refused("tools.call", tool="q__write_echo").kind == "unavailable"
    quirky.server("mcp.msgpack", port=int(server["url"].rpartition(":")[2]))
    assert wl.value("q__write_pid") == quirky.pids()[1]


def test_read_that_crashes_its_server_every_time_gives_up_and_quotes_it(serve, quirky):
    wl = serve(q=quirky.server())
    failure = wl.refused("tools.call", tool="q__exit", args={"words": "segment fault"})
    assert failure.kind == "unavailable"
    assert "segment fault" in failure.message
    assert len(quirky.calls("exit")) == 3


def test_status_says_why_a_server_that_keeps_crashing_is_down(serve, quirky):
    wl = serve(q=quirky.server())
    wl.refused("tools.call", tool="q__exit", args={"words": "segment fault"})
    wl.refused("tools.call", tool="q__write_exit", args={"words": "segment fault"})
    assert "segment fault" in until(lambda: status(wl, "q").get("error"), "the cause", timeout=5)


def test_quoted_output_hides_secrets(daemon):
    server = script(
        "import os; raise SystemExit('bad key ' + os.environ['KEY'])", env={"KEY": "${API_TOKEN}"}
    )
    wl = daemon({"servers": {"q": server}}, env={"API_TOKEN": "correct-horse-battery"}).start()
    message = wl.refused("tools.call", tool="q__anything").message
    assert "bad key" in message
    assert "correct-horse" not in message


def test_cancelling_the_call_that_waits_first_for_a_connection_spares_the_others(serve, quirky):
    wl = serve(q=quirky.server(gate="go"))
    first, second = (wl.send("tools.call", tool="q__write_echo", args={"value": n}) for n in (1, 2))
    wl.cancel(first)
    assert wl.failure(first).kind == "cancelled"
    quirky.open("go")
    assert wl.result(second)["value"] == 2
    assert (quirky.values("write_echo"), len(quirky.pids())) == ([2], 1)


def test_deadline_covers_the_wait_for_a_server_to_start(serve, quirky):
    wl = serve(q=quirky.server(gate="go"))
    assert wl.refused("tools.call", tool="q__write_echo", timeout=0.1).kind == "timeout"
    quirky.open("go")


@pytest.mark.parametrize("carrier", CARRIERS)
def test_large_result_arrives_whole_beside_small_calls(serve, quirky, carrier):
    wl = serve(q=quirky.server(carrier))
    large = wl.send("tools.call", tool="q__big", args={"size": 20_000_000})
    small = [wl.send("tools.call", tool="q__echo", args={"value": n}) for n in range(20)]
    assert [wl.result(request)["value"] for request in small] == list(range(20))
    value = wl.result(large)["value"]
    assert len(value) == value.count("x") == 20_000_000


@pytest.mark.parametrize("id_last", [False, True], ids=["id first", "id last"])
@pytest.mark.parametrize("carrier", CARRIERS)
def test_result_past_the_limit_costs_only_its_own_value(serve, quirky, carrier, id_last):
    wl = serve({"limits": {"message": "1MB"}}, q=quirky.server(carrier))
    args = {"size": 3_000_000, "id_last": id_last}
    bystander = wl.send("tools.call", tool="q__write_echo", args={"value": 1, "gate": "go"})
    failure = wl.refused("tools.call", tool="q__big", args=args, timeout=5)
    assert (failure.kind, len(quirky.calls("big"))) == ("too_large", 1)
    assert "limits.message" in failure.message
    written = wl.call("q__write_big", args, timeout=5)
    assert (written["value"], written["warning"]["kind"]) == (None, "too_large")
    quirky.open("go")
    assert wl.result(bystander)["value"] == 1
