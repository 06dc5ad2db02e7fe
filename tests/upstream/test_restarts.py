"""However an HTTP server refuses a session or an era, Warmline gets through, and repeats no write."""

from uuid import uuid4

import pytest

from tests.harness import Failure, until
from tests.servers.web import text


def error(status, message, code=-32000, with_id=True):
    def refuse(exchange):
        request = exchange.message.get("id") if with_id else None
        exchange.answer(
            status, {"jsonrpc": "2.0", "id": request, "error": {"code": code, "message": message}}
        )

    return refuse


def as_event(exchange):
    exchange.stream()
    exchange.event(
        {"id": exchange.message.get("id"), "error": {"code": -32602, "message": "Invalid request"}}
    )


REFUSALS = {
    "401": lambda exchange: exchange.answer(401),
    "403 with an id": error(403, "Forbidden"),
    "400 internal": error(400, "Oops", code=-32603),
    "410": lambda exchange: exchange.answer(410, b"Gone"),
    "500": lambda exchange: exchange.answer(500),
    "503": error(503, "Unknown session"),
    "200": error(200, "Server not initialized"),
    "200 without an id": error(200, "No", with_id=False),
    "200 that is not MCP": lambda exchange: exchange.answer(200, {"error": "who?"}),
    "200 as an event": as_event,
    "hanging up": lambda exchange: exchange.hang_up(),
}


@pytest.fixture
def attach(shared_daemon):
    """`attach(server)` adds it to the shared daemon, and gives a function that calls its tools."""
    admin = shared_daemon.connect()
    name = f"w{uuid4().hex[:8]}"

    def call(tool, **args):
        try:
            return admin.call(f"{name}__{tool}", args, timeout=20)["value"]
        except Failure as failure:
            return failure.kind

    def add(server):
        admin.ask("servers.add", name=name, server=server.config)
        return call

    yield add
    admin.ask("servers.remove", name=name)


@pytest.mark.parametrize("refuse", REFUSALS.values(), ids=REFUSALS)
def test_restarted_server_gets_a_new_handshake_and_no_write_twice(web, attach, refuse):
    def act_and_restart(exchange):
        server.sessions.clear()
        refuse(exchange)

    server = web()
    server.on_stranger = refuse
    call = attach(server)
    # A bare 401 is given before a request is read, so no server acts first.
    if refuse is REFUSALS["401"]:
        server.sessions.clear()
        assert call("write") == "1"
        return
    server.tricks.append(act_and_restart)
    assert call("write", order=17) in ("outcome_unknown", "tool_error")
    until(lambda: call("read").isdigit(), "a call to get through")
    assert len([seen for seen in server.got("tools/call") if seen.message["params"]["arguments"]]) == 1


def test_session_outlasts_an_outage_and_a_tools_own_errors(web, attach):
    server = web()
    call = attach(server)
    assert call("write") == "1"
    server.tricks.append(error(200, "The shop's session has expired"))
    assert call("write") == "tool_error"
    server.on_post = lambda exchange: exchange.answer(503, b"No healthy upstream")
    assert call("write") == "outcome_unknown"
    server.on_post = None
    assert call("write") == "2"


def test_server_that_comes_back_in_the_other_era_is_spoken_to_in_that(web, attach):
    server = web(stateless=True)
    call = attach(server)
    server.stateless = False
    until(lambda: call("read") == "1", "a call to get through")


@pytest.mark.parametrize("how", ["401", "403 with an id", "500", "200 that is not MCP", "hanging up"])
def test_any_refusal_of_discovery_falls_back_to_the_handshake(web, attach, how):
    server = web()
    server.on_stranger = REFUSALS[how]
    assert attach(server)("write") == "1"


@pytest.mark.parametrize("spell", [str, float])
def test_id_that_is_echoed_in_another_spelling_is_understood(web, attach, spell):
    server = web()
    server.tricks.append(
        lambda each: each.answer(200, {"id": spell(each.message["id"]), "result": text("ok")})
    )
    assert attach(server)("write") == "ok"
