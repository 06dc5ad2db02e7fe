"""Tool servers in child processes, and a plain WebSocket client that shares no code with the product."""

import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack

import msgpack
import pytest
from websockets.sync.client import connect

STATELESS = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}


class Client:
    def __init__(self, websocket, stateless=False):
        self.websocket, self.meta = websocket, STATELESS if stateless else {}
        self.binary = websocket.subprotocol == "mcp.msgpack"
        self.replies, self.notices, self.last_id = {}, [], 0
        if not stateless:
            self.ask("initialize", protocolVersion="2025-11-25", capabilities={})

    def write(self, **message):
        self.websocket.send((msgpack.packb if self.binary else json.dumps)({"jsonrpc": "2.0", **message}))

    def send(self, method, meta=None, **params):
        self.last_id += 1
        self.write(id=self.last_id, method=method, params=params | {"_meta": self.meta | (meta or {})})
        return self.last_id

    def read(self):
        message = (msgpack.unpackb if self.binary else json.loads)(self.websocket.recv(30))
        if "id" in message:
            self.replies[message["id"]] = message
        else:
            self.notices.append(message)

    def reply(self, request):
        while request not in self.replies:
            self.read()
        return self.replies.pop(request)

    def notice(self):
        while not self.notices:
            self.read()
        return self.notices.pop(0)

    def ask(self, method, **params):
        return self.reply(self.send(method, **params))["result"]

    def tools(self):
        return {tool["name"]: tool for tool in self.ask("tools/list")["tools"]}

    def start(self, tool, meta=None, /, **arguments):
        return self.send("tools/call", meta, name=tool, arguments=arguments)

    def cancel(self, request):
        self.write(method="notifications/cancelled", params={"requestId": request})

    def call(self, tool, /, **arguments):
        return self.reply(self.start(tool, **arguments))["result"]

    def value(self, tool, /, **arguments):
        return self.value_of(self.start(tool, **arguments))

    def value_of(self, request):
        result = self.reply(request)["result"]
        assert not result.get("isError"), result
        if "structuredContent" not in result:
            return result["content"][0]["text"]
        wrapped = result.get("_meta", {}).get("warmline/wrapped")
        return result["structuredContent"]["result"] if wrapped else result["structuredContent"]

    def failure(self, tool, /, **arguments):
        result = self.call(tool, **arguments)
        assert result.get("isError"), result
        return result["content"][0]["text"]


class Launcher(ExitStack):
    def spawn(self, *args, env=None, **options):
        command = [sys.executable, "-P", "-W", "error", "-m", "warmline_tools", *map(str, args)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        process = self.enter_context(
            subprocess.Popen(command, env=os.environ | (env or {}), **pipes, **options)
        )
        self.callback(process.kill)
        return process

    def connect(self, url, subprotocol="mcp.msgpack", stateless=False, **options):
        websocket = connect(url, subprotocols=[subprotocol], max_size=None, proxy=None, **options)
        return Client(self.enter_context(websocket), stateless)

    def __call__(self, *args, subprotocol="mcp.msgpack", stateless=False, **options):
        """Launch a server as the daemon does. The client's `process` is the child."""
        ours, theirs = socket.socketpair()
        with theirs:
            process = self.spawn("--fd", theirs.fileno(), *args, pass_fds=[theirs.fileno()], **options)
        client = self.connect("ws://localhost", subprotocol, stateless, sock=ours, unix=True)
        client.process = process
        return client


@pytest.fixture
def launch():
    with Launcher() as launcher:
        yield launcher


@pytest.fixture(scope="module")
def launch_shared():
    with Launcher() as launcher:
        yield launcher
