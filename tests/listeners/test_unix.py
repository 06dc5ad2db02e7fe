"""The socket of a real daemon, as a client written from the protocol page sees it."""

import json
import select
import socket
from contextlib import suppress

import msgpack
import pytest

from tests.harness import Line, until

LIMIT = 1024 * 1024


class JsonLine(Line):
    def pack(self, message):
        return json.dumps(message).encode() + b"\n"

    def write(self, message):
        self.socket.sendall(self.pack({"jsonrpc": "2.0", **message}))


class Framed(JsonLine):
    def pack(self, message):
        body = msgpack.packb(
            message, default=lambda n: msgpack.ExtType(1, b"%d" % n), unicode_errors="surrogatepass"
        )
        return len(body).to_bytes(4) + body

    def read(self):
        if not (header := self.reader.read(4)):
            raise ConnectionError("the daemon closed the connection")
        message = msgpack.unpackb(self.reader.read(int.from_bytes(header)), ext_hook=lambda _, n: int(n))
        self.replies[message["id"]] = message


def echo(request, value=None, **args):
    params = {"tool": "shop__echo", "args": {"value": value, **args}}
    return {"id": request, "method": "tools.call", "params": params}


def id_last(message):
    return dict(reversed(message.items()))


@pytest.fixture
def running(daemon, shop):
    made = daemon({"servers": {"shop": shop.server()}, "limits": {"message": LIMIT, "depth": 20}})
    made.start().value("shop__pid")
    return made


@pytest.fixture(params=[JsonLine, Framed])
def connect(request, running):
    def connect():
        running.lines.append(line := request.param(running.socket))
        line.socket.settimeout(15)
        return line

    return connect


def test_requests_may_be_split_anywhere_or_pipelined(connect):
    size = len(connect().pack(echo(1, "é")))
    other = connect()
    for at in range(1, size):
        line = connect()
        data = line.pack(echo(1, "é"))
        line.socket.sendall(data[:at])
        other.ask("hello")
        line.socket.sendall(data[at:])
        assert line.result(1)["value"] == "é"
    line.socket.sendall(b"".join(line.pack(echo(n, n)) for n in range(1200)))
    assert [line.result(n)["value"] for n in range(1200)] == list(range(1200))


def test_requests_run_concurrently_and_are_answered_after_a_half_close(connect, shop):
    line = connect()
    line.write(echo("slow", "x" * 600_000, gate="go"))
    line.write(echo("quick", 2))
    line.socket.shutdown(socket.SHUT_WR)
    assert line.result("quick")["value"] == 2
    shop.open("go")
    assert line.result("slow")["value"] == "x" * 600_000
    assert line.reader.read() == b""


def test_bad_request_is_told_its_fix(connect):
    line = connect()
    unknown, misspelt = line.refused("tools.cal"), line.refused("tools.call", tool="shop__echo", arg={})
    assert (unknown.kind, misspelt.kind) == ("unknown_method", "invalid_request")
    assert "'tools.call'" in unknown.message and "'args'" in misspelt.message
    for params in ({}, {"tool": 1}, {"tool": "shop__echo", "timeout": "soon"}, [1], "text"):
        line.write({"id": 9, "method": "tools.call", "params": params})
        assert line.failure(9).kind == "invalid_request"
    for message in ([echo(1)], 5, echo(1.5), echo(True), {}):
        line.socket.sendall(line.pack(message))
        assert line.failure(None).kind == "invalid_request"
    assert line.value("shop__echo", value=1) == 1


def test_message_past_a_limit_fails_its_own_call_alone(connect, running, shop):
    line, other = connect(), connect()
    line.write(echo("waiting", 1, gate="go"))
    for value, limit in [
        ("x" * 3 * LIMIT, "limits.message"),
        (json.loads("[" * 99 + "]" * 99), "limits.depth"),
    ]:
        data = line.pack(echo(7, value))
        line.socket.sendall(data[:4])
        other.ask("hello")
        line.socket.sendall(data[4:])
        failure = line.failure(7)
        assert failure.kind == "too_large" and limit in failure.message
    shop.open("go")
    assert line.result("waiting")["value"] == 1
    assert shop.values("echo") == [1] and line.replies == {}


def test_oversized_message_whose_id_comes_last_is_refused(connect):
    line = connect()
    line.write(id_last(echo(7, "x" * 3 * LIMIT)))
    # The end of a msgpack map cannot be told from the end of a map inside it.
    assert line.failure(None if isinstance(line, Framed) else 7).kind == "too_large"
    assert line.value("shop__echo", value=1) == 1


def test_awkward_values_arrive_unchanged_or_fail_their_own_call(connect, shop):
    line = connect()
    kept = [2**64, -(2**63) - 1, 10**400, 2**64 - 1, "a\0b", {"\0": "😀\u2028"}, -0.0, 1e308, 1.0]
    for value in kept:
        assert repr(line.value("shop__echo", value=value)) == repr(value)
    refused = [float("nan"), float("-inf"), "\ud800", {"\udc00": 1}]
    if isinstance(line, Framed):
        refused += [
            b"raw",
            {1: 2},
            {None: 2},
            {b"k": 2},
            {(1,): 2},
            msgpack.ExtType(5, b""),
            msgpack.Timestamp(1),
        ]
    for value in refused:
        for pad in ("", "x" * 5000, "x" * 400_000):
            for order in (dict, id_last):
                line.write(order(echo("odd", value, pad=pad)))
                assert line.failure("odd").kind == "invalid_request"
    assert repr(shop.values("echo")) == repr(kept)


def test_requests_past_the_limit_in_flight_are_refused_until_there_is_room(serve, shop):
    wl = serve({"limits": {"in_flight": 2}}, shop=shop.server())
    held = [wl.send("tools.call", tool="shop__charge", args={"value": n, "gate": "go"}) for n in range(2)]
    assert wl.refused("tools.call", tool="shop__count").kind == "overloaded"
    assert "shop" in wl.ask("status")["servers"]
    shop.open("go")
    assert [wl.result(request)["value"] for request in held] == [0, 1]
    assert wl.value("shop__count") == 1


def test_client_that_never_reads_is_no_longer_read_and_loses_nothing(connect):
    deaf, other = connect(), connect()
    other.value("shop__big", size=20_000)
    params, sent = {"tool": "shop__big", "args": {"size": 20_000}}, 0
    for _ in range(3):
        while select.select([], [deaf.socket], [], 0.1)[1]:
            sent = deaf.send("tools.call", **params)
            assert sent < 20_000, "the daemon keeps reading"
        assert other.value("shop__echo", value=1) == 1
    assert all(len(deaf.result(n + 1)["value"]) == 20_000 for n in range(sent))


def test_garbage_and_half_messages_touch_nobody_else(running, shop):
    wl = running.connect()
    waiting = wl.send("tools.call", tool="shop__echo", args={"value": 1, "gate": "go"})
    for data in (
        b"\0\0",
        b"\0\0\0\x09ab",
        b'{"id": 1, "meth',
        bytes(range(256)) * 99,
        bytes(99_999),
        b"{\n" * 999,
    ):
        with socket.socket(socket.AF_UNIX) as stray, suppress(ConnectionError):
            stray.connect(str(running.socket))
            stray.sendall(data)
            wl.ask("hello")
    shop.open("go")
    assert wl.result(waiting)["value"] == 1


def test_frame_that_announces_too_much_is_refused_without_the_rest(running):
    running.lines.append(line := Framed(running.socket))
    line.socket.sendall(b"GET / HTTP/1.1\r\n\r\n")
    assert line.failure(None).kind == "too_large"


def test_client_dropped_for_garbage_starts_nothing_that_it_could_not_hear_of(running, shop):
    running.lines.append(line := JsonLine(running.socket))
    write = {"id": 1, "method": "tools.call", "params": {"tool": "shop__count"}}
    line.socket.sendall(b"{\n" * 200 + line.pack(write))
    with pytest.raises(ConnectionError):
        line.result(1)
    assert running.connect().value("shop__count") == 1


def test_write_goes_on_when_its_client_leaves(running, shop):
    line = running.connect()
    line.send("tools.call", tool="shop__put", args={"value": "new", "gate": "go"})
    shop.received("put")
    line.close()
    wl = running.connect()
    shop.open("go")
    until(lambda: wl.value("shop__get") == "new")
    assert shop.calls("(cancelled)") == []
