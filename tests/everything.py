"""The protocol's reference server, `server-everything`, over each of its transports."""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager

from tests.harness import ROOT, SERVERS, missing, until

PROGRAM = ROOT / ".tools/node/node_modules/.bin/mcp-server-everything"
TRANSPORTS = ("stdio", "streamableHttp", "sse")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def listener(command, port, env=None):
    """Run a server process, from when it accepts connections until the block ends."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=os.environ | (env or {}), **quiet) as process:
        try:
            until(lambda: process.poll() is not None or listening(port), "the server to listen")
            assert process.poll() is None, f"{command} exited"
            yield process
        finally:
            process.kill()


@contextmanager
def everything(transport, port=None):
    """Yield the server's entry for a config. The same `port` again makes a restart."""
    node = shutil.which("node")
    if not node or not PROGRAM.exists():
        missing("Node and server-everything")
    if transport == "stdio":
        yield {"command": node, "args": [str(PROGRAM), "stdio"]}
        return
    port = port or free_port()
    command = [node, "--require", str(SERVERS / "loopback.cjs"), str(PROGRAM), transport]
    with listener(command, port, {"PORT": str(port)}):
        yield {"url": f"http://127.0.0.1:{port}/{'sse' if transport == 'sse' else 'mcp'}"}
