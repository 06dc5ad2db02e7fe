"""The collector runs seldom, so whatever is left in a reference cycle adds to the daemon's memory."""

import signal
from contextlib import closing

import pytest
from websockets.sync.client import connect

from tests.harness import until
from tests.web import Bearer

# Python imports this as it starts. On the signal it names the type of each object that only a cycle keeps.
PROBE = """
import gc, os, signal
gc.disable()
collect, gc.collect = gc.collect, lambda: 0
def report(*_):
    gc.set_debug(gc.DEBUG_SAVEALL)
    collect()
    with open("draft", "w") as file:
        file.write(" ".join(type(each).__name__ for each in gc.garbage))
    gc.garbage.clear()
    gc.set_debug(0)
    collect()
    os.rename("draft", "garbage")
signal.signal(signal.SIGUSR1, report)
"""
VISITS = 20


@pytest.mark.slow
def test_closed_connections_leave_no_cycles(daemon, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(PROBE)
    monkeypatch.chdir(tmp_path)
    running = daemon({"http": {"listen": "127.0.0.1:0", "auth": "none"}}, env={"PYTHONPATH": str(tmp_path)})
    admin = running.start()
    url = admin.ask("status")["url"]

    def garbage():
        found = tmp_path / "garbage"
        found.unlink(missing_ok=True)
        running.process.send_signal(signal.SIGUSR1)
        until(lambda: admin.ask("hello") and found.exists())
        return found.read_text().split()

    def with_watches():
        with closing(running.connect()) as line:
            line.ask("state.watch", prefix="a")
            line.ask("questions.watch")

    def as_mcp():
        with closing(running.connect()) as line:
            line.ask("mcp.attach")
            line.ask("initialize", protocolVersion="2025-11-25", capabilities={})

    def over_websocket():
        with connect(f"ws{url.removeprefix('http')}/ws", proxy=None) as websocket:
            websocket.send('{"jsonrpc": "2.0", "id": 1, "method": "status"}')
            websocket.recv(30)

    def over_http():
        Bearer(url, "").ask("status")

    left = {}
    for visit in (with_watches, as_mcp, over_websocket, over_http):
        visit()
        garbage()
        for _ in range(VISITS):
            visit()
        found = garbage()
        left[visit.__name__] = {name for name in found if found.count(name) >= VISITS / 2}
    assert not any(left.values()), left
