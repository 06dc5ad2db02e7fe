"""A connection for each session, and word when a session's connection is replaced."""

import os
import signal
import threading

import pytest

from tests.harness import SERVERS, alive, until
from tests.servers.web import text

COUNTER = {"python": str(SERVERS / "counter.py")}
ISOLATED = {"isolate": "session"}


def test_each_session_of_each_namespace_counts_alone(daemon):
    running = daemon({"servers": {"c": COUNTER | ISOLATED}})
    wl = running.start()
    assert "c__count" in [tool["name"] for tool in wl.ask("tools.list")["tools"]]
    assert [wl.call("c__count", session=session)["value"] for session in "aba"] == [1, 1, 2]
    assert running.connect(namespace="other").call("c__count", session="a")["value"] == 1
    failure = wl.refused("tools.call", tool="c__count")
    assert (failure.kind, "session" in failure.message) == ("invalid_request", True)


@pytest.mark.parametrize("rule", [{}, {"cache_version": "1"}])
def test_results_are_memoized_for_each_session(serve, rule):
    wl = serve(c=COUNTER | ISOLATED | {"tools": {"pid": rule}})
    first, other, again = (wl.call("c__pid", session=session) for session in "aba")
    assert first["value"] != other["value"]
    assert again == first | {"cached": True}


def test_idle_connection_closes_and_its_session_is_told_once(serve):
    wl = serve(c=COUNTER | ISOLATED | {"idle": "500ms"})
    pid = wl.call("c__pid", session="a")["value"]
    until(lambda: not alive(pid), "the idle process to end")
    assert wl.call("c__count", session="a") == {"value": 1, "cached": False, "reset": True}
    assert "reset" not in wl.call("c__count", session="b")


def test_session_on_a_shared_connection_is_told_once_that_it_was_replaced(serve):
    wl = serve(c=COUNTER)
    os.kill(wl.call("c__pid", session="a")["value"], signal.SIGKILL)
    assert "reset" not in wl.call("c__pid", fresh=True)
    assert [wl.call("c__count", session=session).get("reset") for session in "aab"] == [True, None, None]


def test_new_session_displaces_an_idle_one_but_never_a_busy_one(web, serve):
    server, go = web(), threading.Event()
    server.tricks.append(lambda exchange: go.wait(30) and exchange.reply(text("slow")))
    wl = serve(w=server.config | ISOLATED | {"max_sessions": 1})
    slow = wl.send("tools.call", tool="w__write", session="a")
    until(lambda: server.got("tools/call"))
    assert wl.refused("tools.call", tool="w__write", session="b").kind == "overloaded"
    go.set()
    assert wl.result(slow)["value"] == "slow"
    assert wl.call("w__write", session="b")["value"] == "1"
    until(lambda: server.got("DELETE"))
    assert wl.call("w__write", session="a")["reset"] is True


def test_change_announced_to_one_session_reaches_no_other(web, serve):
    def unlock(exchange):
        server.tools.append({"name": "private", "inputSchema": {}})
        exchange.stream()
        exchange.event({"method": "notifications/tools/list_changed"})
        exchange.event({"id": exchange.message["id"], "result": text("unlocked")})

    server = web()
    server.tricks.append(unlock)
    wl = serve(w=server.config | ISOLATED)
    wl.call("w__write", session="a")
    assert wl.refused("tools.call", tool="w__private", session="b").kind == "unknown_tool"
