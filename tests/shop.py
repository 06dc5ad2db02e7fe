"""The test's side of `servers/shop.py`."""

import json
import sys

from tests.harness import SERVERS, until


class Shop:
    def __init__(self, folder):
        self.folder = folder

    def server(self, **settings):
        return {"command": sys.executable, "args": ["-S", str(SERVERS / "shop.py")], **settings}

    def calls(self, tool=None):
        """What the server has been sent, in order."""
        ledger = self.folder / "ledger.jsonl"
        lines = ledger.read_text().split("\n")[:-1] if ledger.exists() else []
        return [entry for entry in map(json.loads, lines) if tool in (None, entry["tool"])]

    def values(self, tool):
        return [entry["args"].get("value") for entry in self.calls(tool)]

    def received(self, tool, count=1):
        until(lambda: len(self.calls(tool)) >= count, f"{count} calls of {tool}")

    def open(self, gate):
        (self.folder / gate).touch()

    def shut(self, gate):
        (self.folder / gate).unlink()
