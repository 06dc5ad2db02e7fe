"""Every row of the method table keeps to the scope that it declares."""

import json
from contextlib import closing, suppress

import msgspec
import pytest

from tests.chat import answer, asks, user
from tests.harness import Daemon, Failure
from tests.runs.test_language import echo
from tests.shop import Shop
from warmline.api.table import METHODS
from warmline.base.access import FOR_TICKETS, WITH_SESSION, Scope

SECRET = "the-parents-secret"
NAMES_SOMETHING = {"session", "run", "handle", "handoff", "question", "include", "recall", "owner"}
"""The parameters by which a ticket could name what is not its own. Each is tried below."""
NAMES_NOTHING = {
    *(
        "args",
        "budget",
        "cache",
        "call_id",
        "format",
        "fresh",
        "graph",
        "hidden",
        "if_length",
        "if_version",
        "inputs",
    ),
    *(
        "key",
        "limit",
        "max_tokens",
        "max_tools",
        "messages",
        "offset",
        "path",
        "input",
        "pin",
        "plan",
        "code",
        "on_error",
        "prefix",
        "progress",
        "query",
    ),
    "action",
    *("redo", "repeat", "reserve", "result", "returns", "select", "settle", "source", "sources", "status"),
    *("steps", "summary", "system", "task", "timeout", "to", "tool", "tools", "traceparent", "transient"),
    *("ttl", "value", "values", "vector", "wait", "window", "write_key", "writes"),
}
"""Plain values, and names that count only within the caller's session, run or grant."""
REQUIRED = {
    "tool": "shop__echo",
    "plan": {"steps": {"a": echo(1)}},
    "messages": [user("Hello.")],
    "call_id": "c",
    "select": "@",
    "key": "k",
    "value": 1,
    "writes": [{"key": "k", "value": 1}],
    "task": "Look.",
    "budget": 600,
    "length": 1,
    "action": "rollback",
}
TOKENS = {"plain": {}, "approver": {"approve": True}, "admin": {"admin": True}}
ADMITS = {
    Scope.SOCKET: set(),
    Scope.ADMIN: {"admin"},
    Scope.APPROVER: {"admin", "approver"},
    Scope.NAMESPACE: {"admin", "approver", "plain"},
}
CONFINED = [name for name, method in METHODS.items() if method.scope in FOR_TICKETS - {Scope.CREDENTIAL}]


def fields(name):
    return {field.name: field for field in msgspec.structs.fields(METHODS[name].params)}


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    """A daemon in which the parent has one of everything that can be named."""
    folder = tmp_path_factory.mktemp("scopes")
    tokens = [{"token": f"{name}-token", **more} for name, more in TOKENS.items()]
    server = Shop(folder).server(tools={"charge": {"ask": True}})
    config = {"http": {"listen": "127.0.0.1:0", "tokens": tokens}, "servers": {"shop": server}}
    with closing(Daemon(folder, config, fork=True)) as running:
        wl = running.start()
        ticket = wl.ask("handoff.open", session="s", task="Look.", budget=600, tools=["shop__*"])["ticket"]
        history = [user(SECRET), asks(("c", "shop__echo", {})), answer("c", SECRET)]
        wl.ask("sessions.append", session="s", messages=history)
        wl.ask("state.set", session="s", key="k", value=SECRET)
        wl.ask("state.set", key="k", value=SECRET)
        handle = wl.call("shop__echo", {"value": [SECRET]}, select="[0]")["handle"]
        running.parents = {
            "session": "s",
            "run": wl.run({"steps": {"a": echo(SECRET)}})["run"],
            "handle": handle,
            "include": [handle],
            "handoff": wl.ask("handoff.open", session="s", task=SECRET, budget=600)["handoff"],
            "question": wl.refused("tools.call", tool="shop__charge", wait=False).data["question"],
            "recall": "secret",
            "owner": "ann",
        }
        running.callers = {name: running.connect(token=f"{name}-token") for name in TOKENS}
        running.callers["ticket"] = child = running.connect()
        running.own_session = child.ask("handoff.accept", ticket=ticket)["session"]
        yield running


@pytest.mark.parametrize("name", METHODS)
def test_method_admits_just_the_callers_of_its_scope(running, name):
    admitted = set()
    for who, line in running.callers.items():
        kind = line.refused(name, no_such_parameter=1).kind
        assert kind in ("denied", "invalid_request")
        if kind == "invalid_request":
            admitted.add(who)
    assert admitted == ADMITS.get(METHODS[name].scope, running.callers.keys())


@pytest.mark.parametrize("name", CONFINED)
def test_ticket_is_denied_whatever_of_its_parents_a_parameter_names(running, name):
    takes = fields(name)
    assert takes.keys() - NAMES_NOTHING - NAMES_SOMETHING == set(), "Say what the new parameter names."
    assert ("session" in takes) == (METHODS[name].scope in WITH_SESSION)
    child = running.callers["ticket"]
    own = {key: value for key, value in REQUIRED.items() if key in takes and takes[key].required}
    if "session" in takes:
        own["session"] = running.own_session
    for parameter in takes.keys() & NAMES_SOMETHING:
        assert child.refused(name, **own | {parameter: running.parents[parameter]}).kind == "denied", (
            parameter
        )
    if METHODS[name].scope is Scope.SESSION and not takes["session"].required:
        assert child.refused(name, **own | {"session": None}).kind == "denied"
    with suppress(Failure):
        assert SECRET not in json.dumps(child.ask(name, **own))
