import pytest

from tests.servers.launch import CARRIERS, tool_names

EXTRA = [{"name": f"t{n}", "inputSchema": {}} for n in range(25)]
UNREADABLE = {
    "json": ["NaN", "[-Infinity]", "1e999", r'"\ud800"', "{1: 2}", "[" * 5000 + "]" * 5000],
    # NaN, a lone surrogate, {1: 2}, bytes, an unknown ext type, deep nesting.
    "msgpack": ["cb7ff8000000000000", "a3eda080", "810102", "c40100", "d40700", "91" * 500 + "00"],
}


@pytest.mark.parametrize("stateless", [False, True], ids=["handshake", "stateless"])
@pytest.mark.parametrize("carrier", CARRIERS)
def test_each_era_calls_and_follows_changes_over_each_carrier(serve, quirky, carrier, stateless):
    wl = serve(q=quirky.server(carrier, stateless=stateless))
    assert wl.value("q__echo", value={"a": [1, None, "é"]}) == {"a": [1, None, "é"]}
    wl.value("q__retool", tools=EXTRA[:1])
    assert wl.value("q__t0") == "t0"
    wl.value("q__retool", tools=[])
    assert wl.refused("tools.call", tool="q__t0").kind == "unknown_tool"


def test_oldest_revision_is_spoken_and_an_unknown_one_is_named(serve, quirky):
    wl = serve(old=quirky.server(version="2024-11-05"), odd=quirky.server(version="1999-01-01"))
    assert wl.value("old__echo", value=1) == 1
    assert "1999-01-01" in wl.refused("tools.call", tool="odd__echo").message


@pytest.mark.parametrize("carrier", CARRIERS)
def test_servers_own_requests_are_answered_mid_call(serve, quirky, carrier):
    wl = serve(q=quirky.server(carrier))
    assert wl.value("q__ask", method="ping")["result"] == {}
    assert wl.value("q__ask", method="roots/list")["result"] == {"roots": []}
    assert wl.value("q__ask", method="sampling/createMessage")["error"]["code"] == -32601


@pytest.mark.parametrize("cursor", ["ends", "repeats", "endless"])
def test_paged_list_gives_every_tool_once(serve, quirky, cursor):
    wl = serve(q=quirky.server(tools=EXTRA, page=4, cursor=cursor), whole=quirky.server(tools=EXTRA))
    names = tool_names(wl)
    paged, whole = ([n.removeprefix(s) for n in names if n.startswith(s)] for s in ("q__", "whole__"))
    assert paged == whole
    assert paged[-25:] == [tool["name"] for tool in EXTRA]


@pytest.mark.parametrize("carrier", CARRIERS)
def test_awkward_values_pass_both_ways_unchanged(serve, quirky, carrier):
    wl = serve(q=quirky.server(carrier))
    value = [2**64, -(2**63) - 1, 10**40 + 1, 1.0, -0.0, 5e-324, "a\0b\u2028😀", {"": 1, "\0": 2, "1": 3}]
    assert repr(wl.value("q__echo", value=value)) == repr(value)


@pytest.mark.parametrize("id_last", [False, True], ids=["id first", "id last"])
@pytest.mark.parametrize("carrier", CARRIERS)
def test_result_that_is_not_json_fails_its_own_call_alone(serve, quirky, carrier, id_last):
    wl = serve(q=quirky.server(carrier))
    bystander = wl.send("tools.call", tool="q__write_echo", args={"value": 1, "gate": "go"})
    for raw in UNREADABLE["msgpack" if carrier == "mcp.msgpack" else "json"]:
        args = {"raw": raw, "id_last": id_last}
        failure = wl.refused("tools.call", tool="q__raw", args=args, timeout=5)
        assert failure.kind in ("tool_error", "too_large"), raw[:20]
        written = wl.call("q__write_raw", args, timeout=5)
        assert (written["value"], written["warning"]["kind"]) == (None, failure.kind)
    quirky.open("go")
    assert wl.result(bystander)["value"] == 1


def test_reply_whose_id_cannot_be_reached_ends_its_call_rather_than_leave_it_waiting(serve, quirky):
    wl = serve(q=quirky.server("mcp.msgpack"))
    args = {"raw": "91" * 5000 + "00", "id_last": True}
    assert wl.refused("tools.call", tool="q__raw", args=args, timeout=5).kind == "too_large"
    assert (wl.value("q__echo", value=1), len(quirky.calls("raw"))) == (1, 1)
