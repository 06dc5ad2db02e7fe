"""Every call is in the log once, whatever its door, and only for those who may see it."""

import asyncio
import json
import time

import pytest

import warmline
from tests.chat import asks, user
from tests.control.conftest import answer, asked
from tests.harness import until
from tests.redis_servers import RedisServer
from tests.web import Bearer

SECRET = 'hunter2-"quoted"-é'


def logged(line, *fields, **filters):
    """Oldest first."""
    calls = line.ask("calls.list", **filters)["calls"][::-1]
    return [tuple(call.get(field) for field in fields) for call in calls] if fields else calls


def on_disk(running, text):
    return any(text.encode() in path.read_bytes() for path in running.state_dir.glob("store.db*"))


@pytest.fixture(params=["sqlite", "redis"])
def store(request, tmp_path):
    if request.param == "sqlite":
        yield {}
        return
    with RedisServer(tmp_path / "redis") as server:
        yield {"store": server.url}


def test_entry_says_who_called_what_and_how_it_ended(line):
    before = time.time()
    line.call("shop__charge", {"value": 5}, session="s")
    [entry] = logged(line)
    assert before <= entry.pop("at") <= time.time() - entry.pop("seconds")
    assert entry.pop("call")
    assert entry == {
        "tool": "shop__charge",
        "effect": "write",
        "args": {"value": 5},
        "status": "succeeded",
        "cached": False,
        "via": "socket",
        "caller": "socket",
        "session": "s",
    }


def test_each_door_logs_its_call_once(ruled, ledger):
    line, gateway = ruled.connect(namespace="acme"), ruled.connect()
    gateway.ask("mcp.attach", namespace="acme")
    since = time.time()
    line.call("shop__upsert", {"value": 0}, key="doors")
    line.call("warmline__call", {"tool": "shop__upsert", "args": {"value": 1}})
    Bearer(ruled.url, "agent-token").ask("tools.call", tool="shop__upsert", args={"value": 2})
    with warmline.connect(url=ruled.url, token="agent-token") as remote:
        remote.call("shop__upsert", {"value": 3})
    gateway.ask("tools/call", name="shop__upsert", arguments={"value": 4})
    line.ask(
        "sessions.append", session="s", messages=[user("Go."), asks(("c", "shop__upsert", {"value": 5}))]
    )
    line.ask("sessions.run_tools", session="s")
    undo = {"tool": "shop__upsert", "args": {"value": 7}}
    line.run({"steps": {"a": {"tool": "shop__upsert", "args": {"value": 6}, "undo": undo}}}, run="r")
    line.ask("runs.rollback", run="r")

    calls = logged(line, since=since)
    assert [call["args"]["value"] for call in calls] == ledger.values("upsert") == list(range(8))
    assert {call["tool"] for call in calls} == {"shop__upsert"}
    assert [(call["via"], call["caller"], call.get("run"), call.get("step")) for call in calls] == [
        ("socket", "socket", None, None),
        ("socket", "socket", None, None),
        ("http", "token 1", None, None),
        ("websocket", "token 1", None, None),
        ("gateway", "socket", None, None),
        ("run_tools", "socket", None, None),
        ("run", "socket", "r", "a"),
        ("rollback", "socket", "r", "a"),
    ]


def test_reused_results_and_refusals_are_logged(line):
    for _ in range(3):
        line.call("shop__square", {"n": 3})
    for _ in range(2):
        line.call("shop__charge", {"value": 1}, key="k")
    line.refused("tools.call", tool="shop__upsert", key="k")
    line.refused("tools.call", tool="shop__square")
    line.refused("tools.call", tool="shop__put", args={"value": "secret"})
    line.refused("tools.call", tool="shop__count")
    line.refused("runs.start", plan={"steps": {"a": {"tool": "shop__count"}}})
    line.refused("tools.call", tool="shop__nothing")
    line.refused("tools.call", tool="shop__fail")
    line.ask("sessions.append", session="s", messages=[user("Go."), asks(("c", "shop__echo", "{oops"))])
    line.ask("sessions.run_tools", session="s")
    assert logged(line, "tool", "status", "cached") == [
        ("shop__square", "succeeded", False),
        ("shop__square", "succeeded", True),
        ("shop__square", "succeeded", True),
        ("shop__charge", "succeeded", False),
        ("shop__charge", "succeeded", True),
        ("shop__upsert", "conflict", False),
        ("shop__square", "invalid_args", False),
        ("shop__put", "denied", False),
        ("shop__count", "denied", False),
        ("shop__count", "denied", False),
        ("shop__nothing", "unknown_tool", False),
        ("shop__fail", "tool_error", False),
        ("shop__echo", "invalid_args", False),
    ]
    assert "out of stock" in logged(line, tool="*fail")[0]["error"]


@pytest.mark.parametrize(("action", "status"), [("accept", "succeeded"), ("decline", "denied")])
def test_call_that_waited_for_a_person_has_one_entry_with_its_question(line, action, status):
    call = line.send("tools.call", tool="shop__refund")
    [question] = asked(line)
    assert until(lambda: logged(line, "status", "question")) == [("input_required", question["question"])]
    answer(line, action)
    until(lambda: call in line.replies or line.read())
    assert logged(line, "status", "question") == [(status, question["question"])]


def test_declined_call_that_is_never_made_again_shows_as_denied(line):
    line.refused("tools.call", tool="shop__refund", wait=False)
    answer(line, "decline")
    assert logged(line, "status") == [("denied",)]


def test_burst_of_calls_is_logged_whole(line):
    line.call("shop__square", {"n": 1})
    requests = [line.send("tools.call", tool="shop__upsert", args={"value": n}) for n in range(300)]
    requests += [line.send("tools.call", tool="shop__square", args={"n": 1}) for _ in range(300)]
    for request in requests:
        line.result(request)
    calls = logged(line, limit=1000)
    assert len({call["call"] for call in calls}) == len(calls) == 601
    assert [call["args"]["value"] for call in calls if call["effect"] == "idempotent"] == list(range(300))
    assert {call["status"] for call in calls} == {"succeeded"}


def test_filters_and_pages(ruled, line, namespace):
    for n in range(6):
        line.call("shop__upsert" if n % 2 else "shop__echo", {"value": n}, session=f"s{n % 3}")

    def values(**filters):
        return [call["args"]["value"] for call in logged(line, **filters)]

    assert values(tool="*__up*") == [1, 3, 5]
    assert values(session="s1") == [1, 4]
    assert values(since=logged(line)[4]["at"]) == [4, 5]
    assert values(since="1h", limit=2) == [4, 5]
    page = line.ask("calls.list", limit=2)
    line.call("shop__echo", {"value": 6})
    assert values(offset=page["next"]) == [0, 1, 2, 3]
    assert line.refused("calls.list", since="lately").kind == "invalid_request"

    async def through_async_client():
        async with warmline.aconnect(socket=ruled.socket, namespace=namespace) as wl:
            return await wl.calls.list("*echo", limit=None)

    assert [call.args["value"] for call in asyncio.run(through_async_client())] == [6, 4, 2, 0]


def test_caller_sees_only_its_namespace_and_grant(daemon, shop):
    tokens = [
        {"token": "narrow-token", "tools": ["shop__echo", "warmline__*"]},
        {"token": "other-token", "namespace": "other"},
    ]
    running = daemon(
        {"servers": {"shop": shop.server()}, "http": {"listen": "127.0.0.1:0", "tokens": tokens}}
    )
    wl = running.start()
    wl.call("shop__echo")
    wl.call("warmline__run_plan", {"plan": {"steps": {"a": {"tool": "shop__charge"}}}})
    assert logged(wl, "tool") == [("shop__echo",), ("warmline__run_plan",), ("shop__charge",)]
    narrow = running.connect(token="narrow-token")
    assert logged(narrow, "tool") == [("shop__echo",)]
    assert narrow.refused("calls.undo", call=logged(wl)[-1]["call"]).kind == "denied"
    other = running.connect(token="other-token")
    assert logged(other) == []
    assert other.refused("calls.undo", call=logged(wl)[-1]["call"]).kind == "not_found"
    wl.ask("sessions.append", session="s", messages=[user("Go.")])
    opened = wl.ask("handoff.open", session="s", task="Echo.", budget=500, tools=["shop__*"])
    child = running.connect(token=opened["ticket"])
    assert child.refused("calls.list").kind == "denied"
    child.call("shop__echo")
    assert logged(wl)[-1]["caller"] == f"hand-off {opened['handoff']}"


def test_secrets_are_hidden_before_they_are_stored_and_long_arguments_are_cut(daemon, shop):
    running = daemon({"servers": {"shop": shop.server(env={"API_TOKEN": SECRET, "PIN_KEY": "90210777"})}})
    wl = running.start()
    for tool in ("shop__same", "shop__same", "shop__echo", "shop__echo", "shop__charge"):
        wl.call(tool, {"value": [f"a {SECRET}", {SECRET: 90210777}]})
    wl.refused("tools.call", tool="shop__square", args={"n": "pin 90210777"})
    wl.call("shop__charge", {"content": "x" * 995 + SECRET + "y" * 100_000, "path": "a.txt"})
    *short, refused, long = logged(wl)
    assert [call["args"] for call in short] == [{"value": ["a ***", {"***": "***"}]}] * 5
    assert "***" in refused["error"]
    assert long["shortened"]
    assert long["args"] == {"content": "x" * 995 + "***yy… (100,998 characters)", "path": "a.txt"}
    assert on_disk(running, "a.txt")
    assert not any(on_disk(running, part) for part in ("hunte", "90210777"))


def test_forgotten_fact_leaves_no_copy_in_the_log(ruled, line):
    for _ in range(2):
        line.call("store_agent_observation", {"id": "m", "text": "Ann has quinsy."})
        line.call("recall_semantic_context", {"query": "quinsy"})
    line.refused("tools.call", tool="store_agent_observation", args={"text": ["quinsy"]})
    assert logged(line, "args") == [({},)] * 5
    line.ask("memory.forget", ids=["m"])
    assert not on_disk(ruled, "quinsy")


def test_setting_chooses_what_is_logged(daemon, shop):
    servers = {"shop": shop.server()}
    running = daemon({"servers": servers, "calls": "writes"})
    wl = running.start()
    for mode in ("off", "all", None):
        for tool in ("shop__get", "shop__get", "shop__charge"):
            wl.call(tool)
        running.configure(
            f"servers: {json.dumps(servers)}\nmemory: {{embeddings: off}}\ncalls: {mode or 'all'}"
        )
        wl.ask("reload")
    assert [tool for (tool,) in logged(wl, "tool")] == [
        "shop__charge",
        "shop__get",
        "shop__get",
        "shop__charge",
    ]


def test_size_is_bounded_and_reads_push_out_no_write(daemon, shop, store):
    wl = daemon({"servers": {"shop": shop.server()}, "limits": {"calls": "128KB"}} | store).start()
    wl.call("shop__charge")
    for n in range(60):
        wl.call("shop__echo", {"value": n, "padding": "x" * 4000})
    write, *reads = logged(wl)
    assert write["tool"] == "shop__charge"
    assert 8 <= len(reads) <= 16
    assert [call["args"]["value"] for call in reads] == list(range(60 - len(reads), 60))


def test_calls_past_their_retention_leave_the_disk(daemon, shop):
    running = daemon({"servers": {"shop": shop.server()}})
    wl = running.start()
    wl.call("shop__charge", {"value": "passing-remark"})
    assert logged(wl)
    assert on_disk(running, "passing-remark")
    running.configure({"servers": {"shop": shop.server()}, "retention": {"calls": "1ms"}})
    wl.ask("reload")
    assert logged(wl) == []
    until(lambda: not on_disk(running, "passing-remark"))


@pytest.mark.parametrize("has_messages", [True, False])
def test_deleting_a_session_erases_its_calls_stored_buffered_or_running(ruled, line, ledger, has_messages):
    private = f"private-{has_messages}"
    if has_messages:
        line.ask("sessions.append", session="gone", messages=[user("Hello.")])
    line.call("shop__echo", session="kept")
    line.call("shop__same", {"value": private}, session="gone")
    assert len(logged(line)) == 2
    running = line.send("tools.call", tool="shop__charge", args={"value": 1, "gate": private}, session="gone")
    ledger.received("charge")
    line.send("tools.call", tool="shop__same", args={"value": private}, session="gone")
    assert line.ask("sessions.delete", session="gone") == {"deleted": True}
    ledger.open(private)
    line.result(running)
    assert logged(line, "session") == [("kept",)]
    assert not on_disk(ruled, private)
    line.call("shop__echo", session="gone")
    assert len(logged(line, session="gone")) == 1


def test_kill_keeps_an_answered_write_and_shows_one_in_flight_as_unknown(daemon, shop, store):
    running = daemon({"servers": {"shop": shop.server()}} | store)
    wl = running.start()
    wl.send("tools.call", tool="shop__charge", args={"gate": "never"})
    shop.received("charge")
    assert logged(wl) == []
    wl.call("shop__upsert")
    running.kill()
    wl = running.start()
    assert logged(wl, "tool", "status") == [
        ("shop__charge", "outcome_unknown"),
        ("shop__upsert", "succeeded"),
    ]
    wl.call("shop__echo")
    running.stop()
    assert len(logged(running.start())) == 3


def test_daemons_of_a_fleet_share_one_log_and_erase_each_others_calls(daemon, shop, tmp_path):
    with RedisServer(tmp_path / "redis") as redis:
        config = {"servers": {"shop": shop.server(cwd=str(tmp_path))}, "store": redis.url}
        (tmp_path / "second").mkdir()
        first, second = daemon(config).start(), daemon(config, tmp_path / "second").start()
        for n in range(4):
            (first, second)[n % 2].call("shop__echo", {"value": n}, session=f"s{n // 2}")
        until(lambda: logged(first, "args") == [({"value": n},) for n in range(4)])
        running = second.send("tools.call", tool="shop__charge", args={"gate": "go"}, session="s0")
        shop.received("charge")
        first.ask("sessions.delete", session="s0")
        shop.open("go")
        second.result(running)
        until(lambda: logged(second, "session") == [("s1",), ("s1",)])


def test_calls_go_on_while_the_store_is_down_and_are_logged_once_it_is_back(daemon, shop, tmp_path):
    with RedisServer(tmp_path / "redis", aof=True) as redis:
        running = daemon({"servers": {"shop": shop.server()}, "store": redis.url})
        wl = running.start()
        wl.call("shop__square", {"n": 1})
        redis.kill()
        assert wl.value("shop__square", n=2) == 4
        until(lambda: any("cannot store the call log" in json.dumps(entry) for entry in running.log()))
        redis.start()
        until(lambda: "store" in wl.ask("hello"))
        until(lambda: logged(wl, "args") == [({"n": 1},), ({"n": 2},)])


def test_calls_are_found_by_text_and_by_status(line):
    line.call("shop__echo", {"value": 'C:\\Zoë "x"'}, session="Night")
    line.refused("tools.call", tool="shop__put", args={"value": "secret"})
    line.refused("tools.call", tool="shop__charge", args={"value": 500}, wait=False)
    answer(line, "decline")
    line.refused("tools.call", tool="shop__refund", wait=False)
    searches = [
        ({"query": 'c:\\ZOË "'}, ["echo"]),
        ({"query": '"value":500'}, ["charge"]),
        ({"query": "night"}, ["echo"]),
        ({"query": "*"}, []),
        ({"status": "failed"}, ["put", "charge"]),
        ({"status": "denied", "query": "charge"}, ["charge"]),
        ({"status": "input_required"}, ["refund"]),
    ]
    for filters, tools in searches:
        assert logged(line, "tool", **filters) == [(f"shop__{tool}",) for tool in tools], filters
    assert "only read" in line.ask("calls.get", call=logged(line)[0]["call"])["no_undo"]


def test_neither_a_search_nor_an_undos_preview_spells_out_a_secret(daemon, shop):
    rules = {"charge": {"undo": {"tool": "shop__refund", "args": {"value": {"$from": "result"}}}}}
    running = daemon({"servers": {"shop": shop.server(tools=rules)}})
    line = running.start()
    line.value("shop__charge", value="hunter2-hunter2")
    [entry] = logged(line, query="hunter")
    tokens = [{"token": "hunter2-hunter2"}, {"token": "narrow-token", "tools": ["shop__charge"]}]
    running.stop()
    running.configure({"http": {"listen": "127.0.0.1:0", "tokens": tokens}})
    line = running.start()
    assert logged(line, query="hunter") == []
    with warmline.connect(socket=running.socket) as client:
        assert client.calls.get(entry["call"]).undo == {"tool": "shop__refund", "args": {"value": "***"}}
    narrow = Bearer(line.ask("status")["url"], "narrow-token").ask("calls.get", call=entry["call"])
    assert "undo" not in narrow
    assert "grant does not cover" in narrow["no_undo"]
