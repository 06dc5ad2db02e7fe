"""The gateway's Streamable HTTP, seen by a client that shares no code with it."""

import json
import sys
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from tests.harness import ROOT, Daemon, until
from tests.shop import Shop
from warmline.base.caller import Caller
from warmline.base.errors import Overloaded
from warmline.listeners.gateway.sessions import McpSessions

ADMIN, OTHER_ADMIN, TENANT, NARROW = (f"{name}-0123456789abcdef" for name in ("root", "boss", "acme", "slim"))
TOKENS = [
    {"token": ADMIN, "admin": True},
    {"token": OTHER_ADMIN, "admin": True, "namespace": "other"},
    {"token": TENANT, "namespace": "acme"},
    {"token": NARROW, "tools": ["suite__test_simple_text"]},
]
STATELESS = "2026-07-28"
ENVELOPE = {
    "io.modelcontextprotocol/protocolVersion": STATELESS,
    "io.modelcontextprotocol/clientCapabilities": {},
}
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}


class Client:
    """Each request has a connection of its own, which `send` returns with the response unread."""

    def __init__(self, url, stack, token=ADMIN, path="/mcp", query=""):
        self.url, self.stack, self.path = url, stack, path
        self.query = query
        self.headers = {
            "Authorization": f"Bearer {token}",
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
        }

    def http(self, verb, body=None, headers=None):
        connection = self.stack.enter_context(closing(HTTPConnection(urlsplit(self.url).netloc, timeout=30)))
        connection.request(verb, self.path + self.query, body, self.headers | (headers or {}))
        return connection

    def response(self, connection):
        return self.stack.enter_context(connection.getresponse())

    def send(self, method, params=None, headers=None, **fields):
        message = {"jsonrpc": "2.0", "method": method, "params": params or {}, **fields}
        return self.http("POST", json.dumps(message), headers)

    def send_stateless(self, method, params, headers=None):
        mirrored = {
            "MCP-Protocol-Version": STATELESS,
            "Mcp-Method": method,
            "Mcp-Name": params.get("name", ""),
        }
        return self.send(method, {"_meta": ENVELOPE} | params, mirrored | (headers or {}), id=1)

    def ask(self, method, **params):
        return self.response(self.send(method, params, id=1))

    def begin(self):
        self.headers["Mcp-Session-Id"] = self.ask("initialize", **HELLO).headers["Mcp-Session-Id"]
        return self

    def stream(self):
        return events(self.response(self.http("GET")))


def events(response):
    return (json.loads(line[5:]) for line in response if line.startswith(b"data:"))


def messages(response):
    return [json.load(response)] if "json" in response.headers["Content-Type"] else list(events(response))


def settings(shop):
    suite = {"command": sys.executable, "args": ["-S", str(ROOT / "conformance/fixtures.py")]}
    return {
        "http": {"listen": "127.0.0.1:0", "tokens": TOKENS},
        "servers": {"shop": shop.server(), "suite": suite},
    }


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    return Shop(tmp_path_factory.mktemp("gateway"))


@pytest.fixture(scope="module")
def line(shop):
    with closing(Daemon(shop.folder, settings(shop), fork=True)) as daemon:
        line = daemon.start()
        line.ask("tools.list")
        yield line
    assert [entry for entry in daemon.log() if "exception" in entry] == []


@pytest.fixture(params=["", "?full"], ids=["lean", "full"])
def client(line, request):
    """A path with a query is left to the full server."""
    with ExitStack() as stack:
        url = line.ask("status")["url"]
        yield lambda *args, **options: Client(url, stack, *args, query=request.param, **options)


def held_call(shop, connect, gate):
    """A call that has reached the shop and waits there, and a way to count cancellations since."""
    calls, cancelled = len(shop.calls("echo")), len(shop.calls("(cancelled)"))
    connection = connect("tools/call", {"name": "shop__echo", "arguments": {"gate": gate}})
    shop.received("echo", calls + 1)
    return connection, lambda: len(shop.calls("(cancelled)")) - cancelled


def test_reply_that_nothing_precedes_is_plain_json(client):
    response = client().begin().ask("tools/call", name="shop__square", arguments={"n": 7})
    assert response.headers["Content-Type"] == "application/json"
    assert json.load(response)["result"]["structuredContent"] == {"result": 49}


def test_progress_turns_the_response_into_events_unless_the_client_takes_none(client):
    call, me = {"name": "suite__test_tool_with_progress", "_meta": {"progressToken": "p"}}, client()
    *updates, reply = events(me.ask("tools/call", **call))
    assert [update["params"] for update in updates] == [
        {"progress": done, "total": 100, "progressToken": "p"} for done in (0, 50, 100)
    ]
    me.headers["Accept"] = "application/json"
    assert json.load(me.ask("tools/call", **call)) == reply


def test_session_belongs_to_its_caller_and_path(client):
    mine = client().begin()
    for other in (client(TENANT), client(NARROW), client(path="/mcp/shop")):
        other.headers["Mcp-Session-Id"] = mine.headers["Mcp-Session-Id"]
        assert other.ask("ping").status == other.response(other.http("DELETE")).status == 404
    assert mine.ask("ping").status == 200


def test_deleted_session_is_gone_and_its_stream_ends(client):
    me = client().begin()
    stream = me.stream()
    assert me.response(me.http("DELETE")).status == 200
    assert list(stream) == []
    assert me.ask("ping").status == 404


def test_session_outlives_the_daemon_and_an_open_stream_does_not_hold_it_up(daemon, tmp_path):
    running = daemon({"http": {"listen": "127.0.0.1:0", "tokens": TOKENS}})
    with ExitStack() as stack:
        me = Client(running.start().ask("status")["url"], stack).begin()
        stream = me.stream()
        assert running.stop() == 0
        assert list(stream) == []
        me.url = running.start().ask("status")["url"]
        assert json.load(me.ask("ping"))["result"] == {}


def test_full_table_forgets_an_idle_session_which_still_works():
    sessions, caller = McpSessions(limit=1), Caller()
    first = sessions.begin(caller, None, None)
    sessions.begin(caller, None, None)
    again = sessions.find(first.id, caller, None, None)
    assert (again is first, again.client.session) == (False, first.client.session)
    again.requests[1] = None
    with pytest.raises(Overloaded):
        sessions.begin(caller, None, None)


def test_cancellation_in_another_post_reaches_the_server_and_ends_the_response(client, shop):
    me = client().begin()
    connection, cancellations = held_call(shop, lambda *call: me.send(*call, id=7), "never")
    stranger = client().begin()
    assert stranger.response(stranger.send("notifications/cancelled", {"requestId": 7})).status == 202
    stranger.ask("tools/call", name="shop__pid").read()
    assert cancellations() == 0
    me.response(me.send("notifications/cancelled", {"requestId": 7}))
    assert messages(me.response(connection)) == []
    until(cancellations)


def test_dropped_connection_cancels_only_in_the_stateless_era(client, shop, line):
    me = client().begin()
    connection, cancellations = held_call(shop, lambda *call: me.send(*call, id=1), "later")
    connection.close()
    me.ask("tools/call", name="shop__pid").read()
    shop.open("later")
    until(lambda: line.ask("status")["servers"]["shop"]["in_flight"] == 0)
    assert cancellations() == 0
    connection, cancellations = held_call(shop, client().send_stateless, "never")
    connection.close()
    until(cancellations)


@pytest.mark.parametrize(
    ("method", "params", "headers", "status", "code"),
    [
        ("tools/list", {"_meta": {}}, {}, 400, -32602),
        ("tools/list", {}, {"Mcp-Method": "prompts/list"}, 400, -32020),
        ("tools/list", {}, {"MCP-Protocol-Version": "2025-11-25"}, 400, -32020),
        ("tools/call", {"name": "shop__count"}, {"Mcp-Name": "shop__get"}, 400, -32020),
        ("tools/call", {"name": "suite__test_custom_header", "arguments": {"region": "eu"}}, {}, 400, -32020),
        ("tools/call", {"name": "shop__nothing"}, {}, 200, -32602),
        ("logging/setLevel", {"level": "info"}, {}, 404, -32601),
        ("ping", {}, {}, 404, -32601),
    ],
)
def test_stateless_refusal_has_its_status_and_the_id(client, method, params, headers, status, code):
    me = client()
    response = me.response(me.send_stateless(method, params, headers))
    reply = json.load(response)
    assert (response.status, reply["error"]["code"], reply["id"]) == (status, code, 1)


@pytest.mark.parametrize(
    "body", ["", "{", "[]", "{}", '{"id": 1.5, "method": "ping"}', '{"id": 1, "method": 2}']
)
def test_malformed_body_is_a_bad_request(client, body):
    me = client()
    response = me.response(me.http("POST", body))
    assert (response.status, json.load(response)["error"]["data"]["kind"]) == (400, "invalid_request")


def test_wrong_verb_type_or_server_is_refused(client):
    me = client()
    assert me.response(me.http("GET")).status == 405
    assert me.response(me.http("POST", "{}", {"Content-Type": "text/plain"})).status == 415
    assert client(path="/mcp/nobody").ask("ping").status == 404


def test_log_messages_go_only_to_the_administrator_who_called(client):
    def logged(who, level):
        if level:
            who.ask("logging/setLevel", level=level).read()
        return len(messages(who.ask("tools/call", name="suite__test_tool_with_logging"))) - 1

    bystander = client(OTHER_ADMIN).begin()
    bystander.ask("logging/setLevel", level="debug").read()
    stream = bystander.stream()
    assert [logged(client().begin(), level) for level in ("info", "error", None)] == [3, 0, 3]
    assert logged(client(TENANT).begin(), "debug") == 0
    bystander.response(bystander.http("DELETE"))
    assert list(stream) == []


def test_prompts_changes_are_not_announced_to_a_grant_that_cannot_see_them(client):
    wide, narrow = client(TENANT).begin().stream(), client(NARROW).begin().stream()
    for kind in ("prompt", "tool"):
        client().ask("tools/call", name=f"suite__test_trigger_{kind}_change").read()
    assert next(wide)["method"] == "notifications/prompts/list_changed"
    assert next(narrow)["method"] == "notifications/tools/list_changed"


def test_resource_update_goes_only_to_its_watchers_even_after_the_server_restarts(client):
    uri, updated = "test://watched-resource", "notifications/resources/updated"
    watcher, leaver, narrow = client(TENANT).begin(), client().begin(), client(NARROW).begin()
    streams = {who: who.stream() for who in (watcher, leaver, narrow)}
    replies = [json.load(who.ask("resources/subscribe", uri=uri)) for who in streams]
    assert ["result" in reply for reply in replies] == [True, True, False]
    leaver.ask("resources/unsubscribe", uri=uri).read()
    leaver.ask("tools/call", name="suite__exit").read()
    until(lambda: uri in leaver.ask("tools/call", name="suite__touch_resources").read().decode())
    for who, stream in streams.items():
        who.response(who.http("DELETE"))
        heard = [event["params"] for event in stream if event["method"] == updated]
        assert heard == ([{"uri": uri}] if who is watcher else [])
