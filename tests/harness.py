"""A real daemon in a temporary folder, and a bare client that shares no code with the product."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from tests.forkserver import ForkedProcess

ROOT = Path(__file__).parent.parent
SERVERS = Path(__file__).parent / "servers"


def until(condition, what="the condition", timeout=30):
    """Wait for `condition()` to be true, and return its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return value


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def missing(what):
    """Skip a test that needs something not installed. In CI that is a failure."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


class Failure(Exception):
    """An error reply."""

    def __init__(self, error):
        super().__init__(f"{error['data']['kind']}: {error['message']}")
        self.kind, self.message, self.data = error["data"]["kind"], error["message"], error["data"]


class Line:
    """One connection that speaks JSON lines. `send` and `result` let requests overlap."""

    def __init__(self, path):
        self.socket = socket.socket(socket.AF_UNIX)
        try:
            self.socket.settimeout(60)
            self.socket.connect(str(path))
        except OSError:
            self.socket.close()
            raise
        self.reader = self.socket.makefile("rb")
        self.replies, self.events, self.last_id = {}, [], 0

    def close(self):
        self.reader.close()
        self.socket.close()

    def write(self, message):
        self.socket.sendall(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    def send(self, method, /, **params):
        self.last_id += 1
        self.write({"id": self.last_id, "method": method, "params": params})
        return self.last_id

    def cancel(self, request):
        self.write({"method": "cancel", "params": {"id": request}})

    def read(self):
        line = self.reader.readline()
        if not line:
            raise ConnectionError("the daemon closed the connection")
        message = json.loads(line)
        if "id" in message:
            self.replies[message["id"]] = message
        else:
            self.events.append(message["params"])

    def result(self, request):
        while request not in self.replies:
            self.read()
        reply = self.replies.pop(request)
        if "error" in reply:
            raise Failure(reply["error"])
        return reply["result"]

    def failure(self, request):
        with pytest.raises(Failure) as caught:
            self.result(request)
        return caught.value

    def ask(self, method, /, **params):
        return self.result(self.send(method, **params))

    def refused(self, method, /, **params):
        return self.failure(self.send(method, **params))

    def call(self, tool, args=None, **options):
        return self.ask("tools.call", tool=tool, args=args or {}, **options)

    def value(self, tool, /, **args):
        return self.call(tool, args)["value"]

    def run(self, plan, **options):
        return self.ask("runs.start", plan=plan, **options)

    def run_code(self, code, **options):
        return self.ask("runs.start", code=code, **options)


class Daemon:
    """A daemon process of the test's own. Its config is written as JSON, which is YAML too.

    With `fork`, its first start is the cheap one of `forkserver.py`. A restart is always a new interpreter,
    so that nothing but the store carries over.
    """

    python = sys.executable
    preload = ()
    """Modules that the daemon would import on first use, and that are worth importing before the fork."""

    def __init__(self, folder, config, env=None, fork=False):
        self.fork = fork and sys.platform == "linux"  # macOS's own libraries do not survive a fork.
        self.folder, self.env = Path(folder), env or {}
        self.config = self.folder / "warmline.yaml"
        self.state_dir = self.folder / ".warmline"
        self.process, self.lines = None, []
        self.configure(config)

    def configure(self, config):
        """Only a test that asks for the embedding model loads it."""
        if isinstance(config, dict):
            config = config | {"memory": config.get("memory", {"embeddings": "off"})}
        self.config.write_text(config if isinstance(config, str) else json.dumps(config, indent=1))

    @property
    def socket(self):
        from warmline.base.locate import locate

        return locate(self.config).socket

    def start(self):
        """Start it, and return a connection once it answers."""
        command = [self.python, "-m", "warmline.daemon", str(self.config)]
        with (self.folder / "daemon.stderr").open("ab") as stderr:
            if self.fork and not self.env and self.process is None:
                self.process = ForkedProcess(self.config, stderr, self.preload)
            else:
                self.process = subprocess.Popen(command, stderr=stderr, env=os.environ | self.env)
        return until(self._answering, "the daemon to answer")

    def _answering(self):
        assert self.process.poll() is None, (self.folder / "daemon.stderr").read_text()
        try:
            return self.connect()
        except OSError:
            return None

    def connect(self, **hello):
        self.lines.append(line := Line(self.socket))
        line.ask("hello", **hello)
        return line

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(60)

    def kill(self):
        self.stop(signal.SIGKILL)

    def log(self):
        path = self.state_dir / "daemon.log"
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    def close(self):
        for line in self.lines:
            line.close()
        if self.process and self.process.poll() is None:
            # The first signal drains; a second one says not to wait.
            self.process.send_signal(signal.SIGTERM)
            self.stop(signal.SIGINT)
