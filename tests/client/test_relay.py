"""`warmline mcp`, whether it lends its stdio to the daemon or copies each line."""

import json
import os
import pty
import socket
import subprocess
import sys
import threading
import tty
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import psutil
import pytest

import warmline
from tests.harness import Daemon, until
from tests.shop import Shop
from warmline.base.locate import locate
from warmline.client import process

HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}}
LENT = ["pipes", "sockets"]
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only there is the stdio lent")


def socket_pair():
    return [end.detach() for end in socket.socketpair()]


def command(config):
    return [sys.executable, "-m", "warmline", "mcp", "-c", str(config)]


def line(number, method, **params):
    return json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params}).encode() + b"\n"


def call(number, tool, **arguments):
    return line(number, "tools/call", name=f"shop__{tool}", arguments=arguments)


class Client:
    """Python's clients give their server pipes, and Node's give it sockets."""

    def __init__(self, config, kind):
        if kind == "pipes":
            stdin, requests = os.pipe()
            replies, stdout = os.pipe()
        elif kind == "sockets":
            stdin, requests = socket_pair()
            replies, stdout = socket_pair()
        else:
            requests, stdin = pty.openpty()
            tty.setraw(stdin)
            replies, stdout = os.pipe()
        self.process = subprocess.Popen(command(config), stdin=stdin, stdout=stdout)
        os.close(stdin)
        os.close(stdout)
        self.requests = os.fdopen(requests, "wb")
        self.replies = os.fdopen(replies, "rb")
        self.notifications = []
        self.send(line(0, "initialize", **HELLO))
        assert self.reply()["result"]["protocolVersion"] == "2025-06-18"

    def send(self, data):
        self.requests.write(data)
        self.requests.flush()

    def reply(self):
        while "id" not in (message := json.loads(self.replies.readline())):
            self.notifications.append(message["method"])
        return message

    def text(self, request=b""):
        if request:
            self.send(request)
        return self.reply()["result"]["content"][0]["text"]

    def close(self):
        self.process.terminate()
        self.process.wait(30)
        self.replies.close()
        self.requests.close()


def settings(shop):
    return {"gateway": {"expose": "search"}, "servers": {"shop": shop.server()}}


@pytest.fixture
def connect():
    with ExitStack() as stack:
        yield lambda running, kind: stack.enter_context(closing(Client(running.config, kind)))


@pytest.fixture
def running(daemon, shop):
    """A daemon to kill. The relay starts the next."""
    running = daemon(settings(shop))
    running.start()
    yield running
    process.stop(locate(running.config), 30)


@pytest.fixture(scope="module")
def lasting(tmp_path_factory):
    shop = Shop(tmp_path_factory.mktemp("relay"))
    with closing(Daemon(shop.folder, settings(shop), fork=True)) as daemon:
        daemon.start()
        daemon.shop = shop
        yield daemon
    assert [entry for entry in daemon.log() if entry["level"] in ("warning", "error")] == []


def transcripts(pid):
    found = []
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            if "warmline-mcp" in os.readlink(descriptor):
                found.append(descriptor)
    return found


def test_many_share_one_server_and_outlive_the_daemon_without_resending(running, shop, connect):
    clients = [connect(running, kind) for kind in (*LENT, "terminal")]
    assert [client.text(call(1, "count")) for client in clients] == ["1", "2", "3"]
    clients[0].send(line(2, "tools/list"))
    assert not any(tool["name"].startswith("shop") for tool in clients[0].reply()["result"]["tools"])
    later = call(2, "count")
    for client in clients:
        # The id has been used before, and the next request is cut in two by the daemon's death.
        client.send(call(1, "charge", gate="never") + later[:30])
    shop.received("charge", 3)
    running.kill()
    for client in clients:
        reply = client.reply()
        assert (reply["id"], reply["error"]["data"]["kind"]) == (1, warmline.OutcomeUnknown.kind)
    assert [client.text(later[30:]) for client in clients] == ["1", "2", "3"]
    assert len(shop.calls("charge")) == 3
    assert all("notifications/tools/list_changed" in client.notifications for client in clients)


def test_a_kill_amid_traffic_leaves_each_request_one_whole_reply_and_no_write_repeated(
    running, shop, connect
):
    clients = [connect(running, kind) for kind in LENT]
    count = 150
    writers = []
    for kind, client in zip(LENT, clients, strict=True):
        requests = b"".join(call(n, "charge", value=f"{kind} {n}", pad="x" * 2000) for n in range(count))
        # Nobody reads yet, so the daemon dies in the middle of this reply.
        client.send(call("big", "big", size=1_000_000))
        client.replies.peek(1)
        writers.append(threading.Thread(target=client.send, args=(requests,)))
    for writer in writers:
        writer.start()
    assert len(clients[0].text()) == 1_000_000
    shop.received("charge", 10)
    running.kill()
    assert len(clients[1].text()) == 1_000_000
    for kind, client, writer in zip(LENT, clients, writers, strict=True):
        replies = [client.reply() for _ in range(count)]
        assert sorted(reply["id"] for reply in replies) == list(range(count))
        assert {f"{kind} {reply['id']}" for reply in replies if "result" in reply} <= set(
            shop.values("charge")
        )
        writer.join()
        client.requests.close()
        assert (client.process.wait(30), client.replies.read()) == (0, b"")
    assert len(shop.values("charge")) == len(set(shop.values("charge")))


def test_a_last_line_without_its_end_is_not_sent_again_after_a_kill(running, shop, connect):
    client = connect(running, "pipes")
    client.send(call(1, "charge", gate="never").rstrip())
    client.requests.close()
    shop.received("charge")
    running.kill()
    assert client.reply()["error"]["data"]["kind"] == warmline.OutcomeUnknown.kind
    assert (client.process.wait(30), len(shop.calls("charge"))) == (0, 1)


@pytest.mark.parametrize("kind", LENT)
def test_it_exits_once_its_input_has_ended_and_is_answered_whatever_it_subscribed_to(lasting, connect, kind):
    client = connect(lasting, kind)
    envelope = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    client.send(line(1, "subscriptions/listen", notifications={"toolsListChanged": True}, _meta=envelope))
    calls = len(lasting.shop.calls("echo"))
    client.send(call(2, "echo", value="last", gate=kind))
    client.requests.close()
    lasting.shop.received("echo", calls + 1)
    lasting.shop.open(kind)
    assert client.reply()["result"]["content"][0]["text"] == "last"
    assert (client.process.wait(30), client.replies.read()) == (0, b"")


@pytest.mark.parametrize("kind", LENT)
def test_it_exits_when_its_client_has_left(lasting, connect, kind):
    client = connect(lasting, kind)
    client.send(call(1, "big", size=1_000_000))
    client.replies.peek(1)
    client.replies.close()
    client.requests.close()
    assert client.process.wait(30) == 0


def test_its_input_may_be_a_file(lasting, tmp_path):
    (tmp_path / "in").write_bytes(line(0, "initialize", **HELLO) + call(1, "echo", value="filed").rstrip())
    with (tmp_path / "in").open() as stdin:
        output = subprocess.check_output(command(lasting.config), stdin=stdin, timeout=30)
    assert b"filed" in output.splitlines()[-1]


@on_linux
@pytest.mark.parametrize("kind", LENT)
def test_calls_pass_it_by_in_bounded_memory_and_the_daemon_lets_go_when_it_dies(lasting, connect, kind):
    client = connect(lasting, kind)
    relay = psutil.Process(client.process.pid)
    relay.suspend()
    assert client.text(call(1, "echo", value="direct")) == "direct"
    relay.resume()
    for n in range(60):
        text = f"{n:03}" * 40_000
        client.send(line(text, "ping"))
        assert client.reply()["id"] == text
    assert [path.stat().st_size > 7_000_000 for path in transcripts(relay.pid)] == [True, True]
    until(lambda: all(path.stat().st_blocks * 512 < 3_000_000 for path in transcripts(relay.pid)))
    relay.kill()
    assert client.replies.read() == b""
    until(lambda: not transcripts(lasting.process.pid))
