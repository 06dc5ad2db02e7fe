"""Servers over HTTP: what is sent again, what never is, and where credentials go."""

import json
import ssl
import subprocess
import sys
import threading
import time

import pytest
import trustme

from tests.everything import free_port, listener
from tests.harness import SERVERS, until
from tests.servers.web import Proxy, text
from warmline.base.errors import WarmlineError
from warmline.config.load import parse_server

CHANGED = {"method": "notifications/tools/list_changed"}
NO_PROXIES = {f"{kind}_proxy": "" for kind in ("http", "https", "all", "no")}

FORM = {"method": "elicitation/create", "params": {"message": "Sure?"}}


def names(wl):
    return [tool["name"] for tool in wl.ask("tools.list")["tools"] if tool["name"].startswith("w__")]


def cut_short(exchange):
    exchange.answer(200, b'{"jsonrpc": "2.0", "id"', Content_Length=500)
    exchange.hang_up()


BREAKAGES = [
    lambda exchange: exchange.answer(500, {"id": exchange.message["id"], "error": {"code": -32603}}),
    lambda exchange: exchange.answer(503),
    lambda exchange: exchange.hang_up(),  # What a stale keep-alive socket looks like.
    lambda exchange: exchange.stream(),
    lambda exchange: exchange.answer(200, b"<html>"),
    lambda exchange: exchange.answer(202),
    lambda exchange: exchange.answer(303, Location="/mcp"),
    cut_short,
]


@pytest.mark.slow
def test_official_sdk_is_served_in_both_eras(serve):
    port = free_port()
    with listener([sys.executable, str(SERVERS / "sdk_http.py"), str(port)], port):
        server = {"url": f"http://127.0.0.1:{port}/mcp"}
        wl = serve(new=server, old=server | {"isolate": "session"})
        for name, era in [("new", "2026-07-28"), ("old", "2025-11-25")]:
            answer = wl.call(f"{name}__greet", {"name": " Zoë"}, session="s", progress=True)
            assert answer["value"] == {"result": f" Zoë in {era}"}
        assert [event["progress"] for event in wl.events] == [1, 1]


@pytest.mark.parametrize("status", [404, 400])
def test_expired_session_under_ten_callers_costs_one_handshake(web, serve, status):
    server = web(stale_status=status)
    wl = serve(w=server.config)
    wl.call("w__write", session="s")
    server.sessions.clear()
    sent = [wl.send("tools.call", tool="w__write") for _ in range(10)]
    assert sorted(int(wl.result(each)["value"]) for each in sent) == list(range(1, 11))
    assert len(server.got("initialize")) == 2
    assert [wl.call("w__write", session="s").get("reset") for _ in "ab"] == [True, None]


def test_write_that_meets_a_5xx_or_a_broken_response_is_unknown_and_a_read_is_resent(web, serve):
    server = web()
    wl = serve(w=server.config)
    for round_, breakage in enumerate(BREAKAGES, 1):
        server.tricks.extend([breakage, breakage])
        assert wl.refused("tools.call", tool="w__write").kind == "outcome_unknown"
        assert wl.value("w__read") == str(round_)
        assert len(server.got("tools/call")) == 3 * round_


@pytest.mark.parametrize("status", [400, 404, 408, 424])
def test_write_that_is_answered_with_a_4xx_keeps_its_key_and_the_servers_words(web, serve, status):
    def in_words(exchange):
        exchange.answer(status, b"Order 17 is gone")

    def as_error(exchange):
        error = {"code": -32000, "message": "Order 17 is gone"}
        exchange.answer(status, {"id": exchange.message["id"], "error": error})

    server = web(stale_status=status)
    wl = serve(w=server.config)
    for trick in (in_words, as_error):
        server.tricks.append(trick)
        for _ in range(2):
            failure = wl.refused("tools.call", tool="w__write", key=trick.__name__)
            assert (failure.kind, "Order 17 is gone" in failure.message) == ("outcome_unknown", True)
    assert (len(server.got("tools/call")), len(server.got("initialize"))) == (2, 1)


def test_status_that_answers_the_write_itself_proves_nothing(web, serve):
    server = web()
    wl = serve(w=server.config)
    for status in (401, 403, 413, 429):
        error = {"code": -32000, "message": "Saved, but the mail service refused"}
        server.tricks.append(
            lambda each, s=status, e=error: each.answer(s, {"id": each.message["id"], "error": e})
        )
        failure = wl.refused("tools.call", tool="w__write")
        assert (failure.kind, "Saved, but" in failure.message) == ("outcome_unknown", True)
    assert len(server.got("tools/call")) == 4


def test_error_page_of_a_proxy_is_no_proof_that_the_session_had_expired(web, serve):
    def away(exchange):
        server.on_post = away if exchange.message["method"] == "tools/call" else None
        exchange.answer(404, b"404 page not found")

    server = web()
    server.tricks.append(away)
    assert serve(w=server.config).refused("tools.call", tool="w__write").kind == "outcome_unknown"
    assert len(server.got("tools/call")) == 1


@pytest.mark.parametrize(
    "reply",
    [
        {"error": {"code": 408, "message": "Timed out while waiting for response to ClientRequest."}},
        {"error": {"code": -32000, "message": "Connection closed"}, "result": None},
        {"result": text("MCP error -32001: Request timed out") | {"isError": True}},
        {"result": text("Request 'tools/call' timed out") | {"isError": True}},
    ],
)
def test_write_that_a_proxy_gave_up_on_is_unknown(web, serve, reply):
    server = web()
    server.tricks.append(lambda exchange: exchange.answer(200, {"id": exchange.message["id"], **reply}))
    assert serve(w=server.config).refused("tools.call", tool="w__write").kind == "outcome_unknown"


def test_failure_of_a_repeat_does_not_settle_the_attempt_before_it(web, serve):
    def in_progress(exchange):
        exchange.reply(text("409: this key is in progress") | {"isError": True})

    server = web()
    wl = serve(w=server.config | {"tools": {"write": {"effect": "idempotent"}}})
    server.tricks.extend([lambda exchange: exchange.answer(504), in_progress, in_progress])
    report = wl.run({"steps": {"pay": {"tool": "w__write"}}, "on_error": "rollback"}, run="r")
    assert (report["status"], "409" in report["error"]["message"]) == ("needs_attention", True)
    assert [wl.ask("runs.resume", run="r")["status"] for _ in range(2)] == ["needs_attention", "succeeded"]
    assert len({seen.message["params"]["_meta"]["warmline/key"] for seen in server.got("tools/call")}) == 1


def test_write_refused_with_429_is_resent_no_sooner_than_asked(web, serve):
    server = web()
    wl = serve(w=server.config)
    names(wl)
    server.tricks.append(lambda exchange: exchange.answer(429, Retry_After=1))
    began = time.monotonic()
    assert wl.value("w__write") == "1"
    assert time.monotonic() - began >= 1
    server.tricks.append(lambda exchange: exchange.answer(429, Retry_After=600))
    failure = wl.refused("tools.call", tool="w__write")
    assert (failure.kind, failure.data["retry_after"]) == ("unavailable", 600)


def test_write_to_a_server_that_refuses_connections_is_unavailable(web, serve):
    server = web()
    # No connection is kept alive, so none outlasts the listener.
    server.RequestHandlerClass = type("Once", (server.RequestHandlerClass,), {"protocol_version": "HTTP/1.0"})
    wl = serve(w=server.config)
    server.tricks.append(lambda exchange: exchange.reply(text("bye"), Connection="close"))
    assert wl.value("w__write") == "bye"
    server.close()
    assert wl.refused("tools.call", tool="w__write").kind == "unavailable"


def test_refused_credentials_are_a_clear_error_at_start_and_later(web, serve):
    def challenge(exchange):
        exchange.answer(401, WWW_Authenticate='Bearer resource_metadata="/.well-known/x"')

    locked, server = web(), web()
    locked.on_post = challenge
    wl = serve(locked=locked.config, w=server.config)
    failure = wl.refused("tools.call", tool="locked__write")
    assert (failure.kind, "warmline login locked" in failure.message) == ("unavailable", True)
    server.tricks.append(lambda exchange: exchange.answer(403))
    failure = wl.refused("tools.call", tool="w__write")
    assert (failure.kind, "403" in failure.message, "headers" in failure.message) == (
        "unavailable",
        True,
        True,
    )
    assert len(server.got("tools/call")) == 1


def test_broken_stream_is_resumed_and_the_write_is_sent_once(web, serve):
    def begin(exchange):
        exchange.stream()
        exchange.wfile.write(b'id: 7\nretry: 10\ndata:\n\nid: 8\ndata: {"half')

    def resume(exchange):
        exchange.stream()
        if exchange.headers["Last-Event-ID"] == "7":
            exchange.event({"id": server.got("tools/call")[0].message["id"], "result": text("done")})

    server = web()
    wl = serve(w=server.config)
    names(wl)
    server.on_get = resume
    server.tricks.extend([begin, begin])
    assert wl.value("w__write") == "done"
    server.on_get = lambda exchange: exchange.answer(404)
    assert wl.refused("tools.call", tool="w__write").kind == "outcome_unknown"
    assert len(server.got("tools/call")) == 2


@pytest.mark.parametrize("stateless", [False, True])
def test_list_changes_are_followed_even_across_a_gap_in_their_stream(web, serve, stateless):
    server = web(stateless=stateless)
    server.on_get = lambda exchange: exchange.push()
    wl = serve(w=server.config)
    assert len(names(wl)) == 2
    for name, push in [("told", CHANGED), ("missed", None), ("told_again", CHANGED)]:
        server.tools.append({"name": name, "inputSchema": {}})
        server.pushes.put(push)
        until(lambda name=name: f"w__{name}" in names(wl))


@pytest.mark.parametrize("stateless", [False, True])
def test_cancellation_reaches_the_server(web, serve, stateless):
    def stall(exchange):
        exchange.stream()
        exchange.rfile.read(1)
        hung_up.set()

    server, hung_up = web(stateless=stateless), threading.Event()
    server.tricks.append(stall)
    wl = serve(w=server.config)
    request = wl.send("tools.call", tool="w__read")
    until(lambda: server.got("tools/call"))
    wl.cancel(request)
    assert wl.failure(request).kind == "cancelled"
    assert hung_up.wait(30)
    until(lambda: stateless or server.got("notifications/cancelled"))


def test_request_for_input_ends_the_call_in_either_era(web, serve):
    def ask(exchange):
        exchange.stream()
        exchange.event({"id": "q", "method": "elicitation/create", "params": {}})
        until(lambda: any("error" in seen.message for seen in old.seen))
        exchange.event({"id": exchange.message["id"], "result": text("no answer") | {"isError": True}})

    old, new = web(), web(stateless=True)
    old.tricks.append(ask)
    new.tricks.append(lambda exchange: exchange.reply({"resultType": "input_required", "inputRequests": {}}))
    wl = serve(old=old.config, new=new.config)
    assert [wl.refused("tools.call", tool=f"{n}__write").kind for n in ("old", "new")] == [
        "input_required"
    ] * 2


def test_result_with_only_a_state_is_repeated_with_it_but_not_for_ever(web, serve):
    def ask(exchange):
        exchange.reply({"resultType": "input_required", "inputRequests": {"a": FORM}, "requestState": "s"})

    server = web(stateless=True)
    server.tricks.append(
        lambda exchange: exchange.reply({"resultType": "input_required", "requestState": "é"})
    )
    wl = serve(new=server.config)
    wl.call("new__write")
    assert [seen.message["params"].get("requestState") for seen in server.got("tools/call")] == [None, "é"]
    server.tricks += [ask] * 40
    request = wl.send("tools.call", tool="new__write", input=True)
    while "method" in (message := json.loads(wl.reader.readline())):
        wl.write({"id": message["id"], "result": {"action": "accept"}})
    assert (message["id"], "after 32 rounds" in message["error"]["message"]) == (request, True)


def test_read_whose_caller_was_asked_is_not_sent_again(web, serve):
    server = web(stateless=True)
    server.tricks.append(
        lambda exchange: exchange.reply({"resultType": "input_required", "inputRequests": {"a": FORM}})
    )
    server.tricks.append(lambda exchange: exchange.stream())
    wl = serve(new=server.config)
    request = wl.send("tools.call", tool="new__read", input=True)
    wl.write({"id": json.loads(wl.reader.readline())["id"], "result": {"action": "accept"}})
    assert (wl.failure(request).kind, len(server.got("tools/call"))) == ("unavailable", 2)


def test_reply_past_the_limit_fails_only_a_read(web, serve):
    def as_json(exchange):
        exchange.reply(text("x" * 200_000))

    def as_event(exchange):
        exchange.stream()
        exchange.event({"id": exchange.message["id"], "result": text("x" * 200_000)})

    server = web()
    wl = serve({"limits": {"message": "64KB"}}, w=server.config)
    for trick in (as_json, as_event):
        server.tricks.extend([trick, trick])
        assert wl.refused("tools.call", tool="w__read").kind == "too_large"
        assert wl.call("w__write")["warning"]["kind"] == "too_large"
    assert wl.value("w__read") == "1"


def test_nothing_is_sent_to_another_origin(web, serve):
    def point_away(exchange):
        exchange.stream()
        exchange.wfile.write(f"event: endpoint\ndata: {other.origin}/messages\n\n".encode())

    server, legacy, other = web(), web(), web()
    legacy.on_get, legacy.on_post = point_away, lambda exchange: exchange.answer(405)
    secret = {"headers": {"X-Key": "opensesame"}}
    wl = serve(w=server.config | secret, legacy=legacy.config | secret)
    server.tricks.append(lambda exchange: exchange.answer(307, Location="/mcp/"))
    assert wl.value("w__write", big="x" * 2_000_000) == "1"
    assert {seen.headers["X-Key"] for seen in server.seen} == {"opensesame"}
    server.tricks.append(lambda exchange: exchange.answer(307, Location=other.config["url"]))
    for name in ("w", "legacy"):
        failure = wl.refused("tools.call", tool=f"{name}__write")
        assert (failure.kind, other.origin in failure.message) == ("unavailable", True)
    assert other.seen == []


def test_forced_transport_tries_no_other(web, serve):
    http, sse = web(), web()
    http.on_post = lambda exchange: exchange.answer(405)
    wl = serve(http=http.config | {"transport": "http"}, sse=sse.config | {"transport": "sse"})
    assert all("405" in wl.refused("tools.call", tool=f"{name}__read").message for name in ("http", "sse"))
    assert (http.got("GET"), sse.got("POST")) == ([], [])


def test_transport_ws_opens_an_http_url_as_a_websocket(serve, quirky):
    wl = serve(q={"url": quirky.server("mcp")["url"].replace("ws:", "http:"), "transport": "ws"})
    assert wl.value("q__echo", value=1) == 1


@pytest.mark.parametrize(
    ("entry", "key"),
    [
        ({"url": "ws://127.0.0.1:1", "transport": "sse"}, "transport"),
        ({"url": "ws://127.0.0.1:1", "proxy": "http://127.0.0.1:2"}, "proxy"),
        ({"url": "http://127.0.0.1:1", "proxy": "socks5://127.0.0.1:2"}, "proxy"),
        ({"url": "http://127.0.0.1:1", "ca_file": "ca.pem"}, "ca_file"),
    ],
)
def test_settings_that_cannot_take_effect_are_refused(entry, key, tmp_path):
    with pytest.raises(WarmlineError, match=key):
        parse_server("w", entry, tmp_path)


def test_session_is_deleted_when_the_daemon_stops(web, daemon):
    server = web()
    running = daemon({"servers": {"w": server.config}})
    running.start().call("w__write")
    running.stop()
    assert server.sessions == {}


def test_https_trusts_the_ca_file_directly_and_through_a_proxy(web, serve, tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    server = web(tls=tls)
    proxy = web(server.server_port, kind=Proxy)
    trusted = server.config | {"ca_file": "ca.pem"}
    login = proxy.origin.replace("//", "//ann:pw@")
    wl = serve(stranger=server.config, direct=trusted, proxied=trusted | {"proxy": login})
    assert [wl.value(f"{name}__write") for name in ("direct", "proxied")] == ["1", "1"]
    assert set(proxy.seen) == {("CONNECT", f"127.0.0.1:{server.server_port}", "Basic YW5uOnB3")}
    assert "ca_file" in wl.refused("tools.call", tool="stranger__write").message


def test_proxy_of_the_environment_is_used_but_never_for_loopback(web, daemon):
    server = web()
    proxy = web(server.server_port, kind=Proxy)
    servers = {"far": {"url": "http://tools.invalid/mcp"}, "near": server.config}
    wl = daemon({"servers": servers}, env=NO_PROXIES | {"http_proxy": proxy.origin}).start()
    assert [wl.value(f"{name}__write") for name in servers] == ["1", "1"]
    assert {path for _, path, _ in proxy.seen} == {"http://tools.invalid/mcp"}


def test_aiohttp_is_not_loaded_without_an_http_server():
    code = "import sys, warmline.dispatch.dispatcher; sys.exit('aiohttp' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
