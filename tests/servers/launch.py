"""The test's side of the servers in this folder."""

import json
import subprocess
import sys
from contextlib import ExitStack, contextmanager

from tests.harness import SERVERS
from tests.shop import Shop

CARRIERS = ["stdio", "mcp", "mcp.msgpack"]


@contextmanager
def listening(command, folder):
    """Run a server that prints its port, and give that port."""
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as process:
        try:
            yield int(process.stdout.readline())
        finally:
            process.kill()


class Quirky(Shop):
    """Makes `quirky.py` servers. `close` ends those that listen on a port."""

    def __init__(self, folder):
        super().__init__(folder)
        self._running = ExitStack()

    def close(self):
        self._running.close()

    def server(self, carrier="stdio", **options):
        """Its entry in a config. `carrier` is `stdio` or a WebSocket subprotocol."""
        if "tools" in options:
            (self.folder / "tools.json").write_text(json.dumps(options["tools"]))
            options["tools"] = str(self.folder / "tools.json")
        script = str(SERVERS / "quirky.py")
        if carrier == "stdio":
            return {"command": sys.executable, "args": ["-S", script, json.dumps(options)]}
        command = [sys.executable, script, json.dumps(options | {"subprotocol": carrier})]
        port = self._running.enter_context(listening(command, self.folder))
        return {"url": f"{'wss' if 'certificate' in options else 'ws'}://127.0.0.1:{port}"}

    def pids(self):
        return [entry["pid"] for entry in self.calls("(started)")]


def status(wl, server):
    return wl.ask("status")["servers"][server]


def tool_names(wl):
    names, page = [], {"next": 0}
    while "next" in page:
        page = wl.ask("tools.list", offset=page["next"])
        names += [tool["name"] for tool in page["tools"]]
    return names
