"""The lean HTTP server and the full one, held to the same promises, with and without TLS."""

import gzip
import json
import socket
import ssl
import sys
from contextlib import ExitStack, closing, suppress
from http.client import parse_headers
from urllib.parse import urlsplit

import pytest
import trustme

from tests.harness import ROOT, Daemon, until
from tests.shop import Shop

TOKEN = "sesame-0123456789"
LIMIT = 400 * 1024
HEADERS = {"Host": "localhost", "Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
STATELESS = {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": "tools/call", "Mcp-Name": "shop__echo"}
ENVELOPE = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}
PING = b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}'


def request(body=PING, headers=None, start="POST /mcp HTTP/1.1", extra=b""):
    """A header whose value is None is left out."""
    headers = HEADERS | {"Content-Length": len(body)} | (headers or {})
    lines = [f"{name}: {value}\r\n" for name, value in headers.items() if value is not None]
    return f"{start}\r\n{''.join(lines)}".encode() + extra + b"\r\n" + body


def echo(value, meta=None, **arguments):
    params = {"name": "shop__echo", "arguments": {"value": value, **arguments}, "_meta": meta or {}}
    return json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}).encode()


def chunked(body):
    chunks = b"%x\r\n%b\r\n%x\r\n%b\r\n0\r\n\r\n" % (9, body[:9], len(body) - 9, body[9:])
    return request(chunks, {"Content-Length": None, "Transfer-Encoding": "chunked"})


class Connection:
    def __init__(self, url, context, server):
        place = urlsplit(url)
        self.socket = socket.create_connection((place.hostname, place.port), timeout=30)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if context:
            self.socket = context.wrap_socket(self.socket, server_hostname=place.hostname)
        self.reader = self.socket.makefile("rb")
        self.send = self.socket.sendall
        if server == "full":
            assert self.status(request(start="POST /elsewhere HTTP/1.1")) == 404

    def close(self):
        self.reader.close()
        self.socket.close()

    def read(self):
        """The next response's status. Its headers and body are kept."""
        status = int(self.reader.readline().split()[1])
        self.headers = parse_headers(self.reader)
        self.body = self.reader.read(int(self.headers.get("Content-Length", 0)))
        while "Transfer-Encoding" in self.headers:
            size = int(self.reader.readline(), 16)
            self.body += self.reader.read(size + 2)[:-2]
            if not size:
                break
        return status

    def status(self, data):
        self.send(data)
        return self.read()

    def text(self):
        assert self.read() == 200
        return json.loads(self.body)["result"]["content"][0]["text"]

    def server(self):
        """Which of the two gave the last response."""
        return "full" if "aiohttp" in self.headers.get("Server", "") else "lean"

    def has_ended(self):
        with suppress(ConnectionError, ssl.SSLError):
            return self.reader.read() == b""
        return True


def settings(shop, **http):
    return {
        "http": {"listen": "127.0.0.1:0", "tokens": [{"token": TOKEN}], **http},
        "limits": {"message": LIMIT},
        "servers": {"shop": shop.server()},
    }


@pytest.fixture(scope="module", params=["http", "https"])
def site(request, tmp_path_factory):
    shop = Shop(tmp_path_factory.mktemp("servers"))
    context = None
    http = {}
    if request.param == "https":
        authority = trustme.CA()
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
            shop.folder / "own.pem"
        )
        context = ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())
        http = {"tls": {"cert": "own.pem"}}
    config = settings(shop, **http)
    config["servers"]["suite"] = {
        "command": sys.executable,
        "args": ["-S", str(ROOT / "conformance/fixtures.py")],
    }
    with closing(Daemon(shop.folder, config, fork=True)) as daemon:
        line = daemon.start()
        line.ask("tools.list")
        yield shop, line.ask("status")["url"], context
    assert [entry for entry in daemon.log() if "exception" in entry] == []


@pytest.fixture(params=["lean", "full"])
def server(request):
    return request.param


@pytest.fixture
def connect(site, server):
    _, url, context = site
    with ExitStack() as stack:
        yield lambda: stack.enter_context(closing(Connection(url, context, server)))


def test_plain_requests_are_checked_alike_and_a_refusal_keeps_the_connection(connect, server):
    connection = connect()
    for status, data in [
        (200, request()),
        (
            200,
            request(headers={"Content-Type": "Application/JSON; charset=utf-8", "Connection": "Keep-Alive"}),
        ),
        (200, request(headers={"Origin": "http://localhost", "Host": "localhost  "})),
        (200, request(start="POST /mcp/shop/ HTTP/1.1")),
        (200, request(b"", {"Authorization": None}, "GET /healthz HTTP/1.1")),
        (202, request(b'{"jsonrpc": "2.0", "method": "notifications/initialized"}')),
        (400, request(b"{")),
        (400, request(b"")),
        (413, request(b"[" * 5000)),
        (401, request(headers={"Authorization": None})),
        (401, request(headers={"Authorization": f"Bearer {TOKEN}x"})),
        (401, request(headers={"Authorization": f"Basic {TOKEN}"})),
        (403, request(headers={"Host": "evil.test"})),
        (403, request(headers={"Origin": "http://evil.test"})),
        (403, request(headers={"Warmline-Namespace": "other"})),
        (404, request(headers={"Mcp-Session-Id": "none"})),
        (404, request(start="POST /mcp/nobody HTTP/1.1")),
        (405, request(b"", start="GET /mcp HTTP/1.1")),
        (415, request(headers={"Content-Type": "text/plain"})),
        (200, request()),
    ]:
        assert (connection.status(data), connection.server()) == (status, server), data
        assert ("WWW-Authenticate" in connection.headers) == (status == 401)


def test_every_other_form_of_request_is_served_or_refused_by_the_full_server(connect):
    for status, data in [
        (200, chunked(PING)),
        (200, request(gzip.compress(PING), {"Content-Encoding": "gzip"})),
        (200, request(PING.ljust(LIMIT))),
        (200, request(start="POST /mcp?from=here HTTP/1.1")),
        (200, request(start="POST /mcp HTTP/1.0")),
        (200, request(headers={"Connection": "close"})),
        (200, request(headers={"Connection": "Upgrade", "Upgrade": "h2c"})),
        (200, request(headers={"User-Agent": "Zoë"})),
        (413, request(PING.ljust(LIMIT + 1))),
        (413, request(b"", {"Content-Length": 2**40})),
        (413, chunked(PING.ljust(LIMIT + 1))),
        (401, request(b"", {"Content-Length": LIMIT, "Authorization": None})),
        (400, request(echo(1, ENVELOPE), STATELESS, extra=b"mcp-name: shop__echo\r\n")),
        (400, request(headers={"Host": None})),
        (400, request(headers={"Content-Encoding": "gzip"})),
        (400, request(headers={"Content-Length": "-1"})),
        (400, request(headers={"Content-Length": "4_5"})),
        (400, request(headers={"Transfer-Encoding": "chunked"})),
        (400, request(headers={"Long": "x" * 9000})),
        (400, request(headers={f"Header-{n}": n for n in range(200)})),
        (400, request(extra=b"Content-Length: 3\r\n")),
        (400, request(extra=b"Spaced : name\r\n")),
        (400, request(extra=b"Bare: line\nFeed: here\r\n")),
        (400, request(extra=b"Null: \0\r\n")),
    ]:
        connection = connect()
        assert connection.status(request()) == 200
        assert (connection.status(data), connection.server()) == (status, "full"), data[:300]


def test_pipelined_requests_are_answered_in_order_also_across_the_change_of_server(connect):
    connection = connect()
    requests = [request(echo(f"v{n}")) for n in range(6)]
    requests[3] = chunked(echo("v3"))
    connection.send(b"".join(requests))
    assert [connection.text() for _ in requests] == [f"v{n}" for n in range(6)]


def test_a_connection_serves_on_after_a_response_of_events(connect, server):
    connection = connect()
    params = {"name": "suite__test_tool_with_progress", "_meta": {"progressToken": 1}}
    first = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    connection.send(request(first.encode()) + request(echo("second")))
    assert (connection.read(), connection.headers["Content-Type"]) == (200, "text/event-stream")
    assert b"notifications/progress" in connection.body
    assert (connection.text(), connection.server()) == ("second", server)


def test_expect_is_answered_only_if_the_body_is_wanted(connect):
    expect = {"Expect": "100-continue", "Content-Length": len(PING)}
    connection = connect()
    assert [connection.status(request(b"", expect)), connection.status(PING)] == [100, 200]
    assert connect().status(request(b"", expect | {"Authorization": None})) == 401
    assert connect().status(request(b"", expect | {"Content-Length": LIMIT + 1})) == 413


def test_a_request_may_come_a_byte_at_a_time(connect):
    connection = connect()
    other = connect()
    for position, byte in enumerate(request(echo("slow"))):
        connection.send(bytes([byte]))
        if position % 40 == 0:
            assert other.status(request()) == 200
    assert connection.text() == "slow"


@pytest.mark.parametrize("site", ["http"], indirect=True)
def test_a_stranger_who_withholds_the_body_is_refused_without_it(connect):
    assert connect().status(request(b"{", {"Content-Length": 50, "Authorization": None})) == 401


@pytest.mark.parametrize("half", [False, True], ids=["closed", "half-closed"])
def test_a_client_that_leaves_cancels_its_call_and_what_it_had_queued(connect, site, half):
    shop = site[0]
    calls = len(shop.calls("echo"))
    cancelled = len(shop.calls("(cancelled)"))
    connection = connect()
    connection.send(request(echo("held", ENVELOPE, gate="never"), STATELESS) + request(echo("queued")))
    shop.received("echo", calls + 1)
    if half:
        connection.socket.shutdown(socket.SHUT_WR)
    else:
        connection.close()
    shop.received("(cancelled)", cancelled + 1)
    assert connect().status(request(echo("later"))) == 200
    assert shop.values("echo")[calls:] == ["held", "later"]


@pytest.mark.parametrize("server", ["lean"])
@pytest.mark.parametrize("site", ["http"], indirect=True)
def test_a_probe_that_closes_its_sending_half_is_answered_beside_a_call(connect, site):
    shop = site[0]
    calls = len(shop.calls("echo"))
    busy = connect()
    busy.send(request(echo("held", gate="probed")))
    shop.received("echo", calls + 1)
    for _ in range(20):
        probe = connect()
        probe.send(request(b"", start="GET /healthz HTTP/1.1"))
        probe.socket.shutdown(socket.SHUT_WR)
        assert probe.reader.read().startswith(b"HTTP/1.1 200 ")
    shop.open("probed")
    assert busy.text() == "held"


@pytest.mark.parametrize("site", ["http"], indirect=True)
def test_a_client_that_does_not_read_is_not_read_from_and_loses_nothing(connect):
    connection = connect()
    # The reply repeats the id, so it is as large as the request.
    data = request(json.dumps({"jsonrpc": "2.0", "id": "x" * 200_000, "method": "ping"}).encode())
    connection.socket.settimeout(0.3)
    sent = 0
    with pytest.raises(TimeoutError):
        while sent < 1000:
            connection.send(data)
            sent += 1
    connection.socket.settimeout(30)
    assert connect().status(request()) == 200
    assert [connection.read() for _ in range(sent)] == [200] * sent


def test_a_stopping_daemon_answers_what_is_in_flight_and_refuses_the_rest(daemon, shop, server):
    running = daemon(settings(shop))
    url = running.start().ask("status")["url"]
    with closing(Connection(url, None, server)) as busy, closing(Connection(url, None, server)) as idle:
        busy.send(request(echo("kept", gate="drain")))
        shop.received("echo")
        running.process.terminate()
        until(lambda: idle.status(request(b"", start="GET /healthz HTTP/1.1")) == 503)
        idle.status(request(echo("late")))
        assert json.loads(idle.body)["error"]["data"]["kind"] == "unavailable"
        shop.open("drain")
        assert (busy.text(), busy.server()) == ("kept", server)
        assert busy.has_ended() and idle.has_ended()
    assert (running.process.wait(30), shop.values("echo")) == (0, ["kept"])
