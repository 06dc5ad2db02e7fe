"""A restricted token reaches no other namespace and no other tool, whichever way it tries."""

import json

import pytest

from tests.runs.test_language import echo, ref
from tests.web import Bearer
from warmline.api.table import METHODS

SECRET = "the-other-tenants-secret"
FORBIDDEN = {"tool": "shop__charge", "args": {"value": 1}}
ASKS = {
    "role": "assistant",
    "tool_calls": [{"id": "1", "type": "function", "function": {"name": "shop__charge", "arguments": "{}"}}],
}
TOKENS = [
    {"token": "narrow-token", "namespace": "acme", "tools": ["shop__echo", "shop__upsert"]},
    {"token": "broad-token", "namespace": "acme"},
    {"token": "other-token", "namespace": "other"},
]


def plan(**steps):
    return {"steps": steps}


def attempts(handle, assembly):
    """For each method, parameters that aim past the grant, and the error that each must give."""
    runs = [({"run": "theirs"}, "not_found"), ({"run": "broad"}, "denied"), ({"run": "indirect"}, "denied")]
    session = {"session": "theirs"}
    own = {
        "warmline__call": (FORBIDDEN, "denied"),
        "warmline__run_plan": ({"plan": plan(a=FORBIDDEN)}, "denied"),
        "warmline__run_code": ({"code": "await shop__charge(value=1)"}, "denied"),
        "warmline__read_result": ({"handle": handle}, "not_found"),
        "warmline__search_tools": ({"query": "charge square shop"}, None),
        "store_agent_observation": ({"text": "not granted"}, "denied"),
        "recall_semantic_context": ({"query": "secret"}, "denied"),
    }
    return own, {
        "hello": [({"namespace": "other"}, "denied"), ({"token": "wrong"}, "denied")],
        "status": [({}, None)],
        "namespaces.list": [({}, None)],
        "dashboard.open": [({}, "denied")],
        "reload": [({}, "denied")],
        "mcp.attach": [({"namespace": "other"}, "denied")],
        "servers.add": [({"name": "x", "server": {"command": "true"}}, "denied")],
        "servers.remove": [({"name": "shop"}, "denied")],
        "servers.login": [({"name": "shop"}, "denied")],
        "servers.finish_login": [({"name": "shop"}, "denied")],
        "servers.logout": [({"name": "shop"}, "denied")],
        "memo.clear": [({}, "denied")],
        "tools.usage": [({}, "denied")],
        "tools.list": [({}, None), ({"format": "openai"}, None)],
        "tools.search": [({"query": "charge square shop"}, None)],
        "tools.call": [
            (FORBIDDEN, "denied"),
            ({"tool": "shop__square", "args": {"n": 2}}, "denied"),  # It is in the memo.
            ({"tool": "shop__square", "args": {"n": 2}, "key": "k"}, "denied"),  # Its outcome is recorded.
            ({"tool": "shop__chrage"}, "denied"),
            ({"tool": "warmline__call", "args": {"tool": "warmline__call", "args": FORBIDDEN}}, "denied"),
            *(({"tool": name, "args": args}, kind) for name, (args, kind) in own.items()),
        ],
        "results.get": [({"handle": h}, "not_found") for h in (handle, f"m_{assembly.split('_')[1]}_0-1")],
        "runs.start": [
            ({"plan": plan(a=FORBIDDEN)}, "denied"),
            ({"plan": plan(a={"tool": "shop__upsert", "undo": FORBIDDEN})}, "denied"),
            ({"plan": plan(a=echo({"$handle": handle}))}, "not_found"),
            ({"plan": plan(a=echo(1)), "run": "broad"}, "denied"),
            *(
                ({"plan": plan(a={"tool": name, "args": args})}, None if "__" in name else "denied")
                for name, (args, _) in own.items()
            ),
        ],
        "runs.list": [({}, None)],
        "handoff.open": [
            ({"session": "mine", "task": "t", "budget": 500, "tools": ["*", "shop__square"]}, None),
            ({"session": "mine", "task": "t", "budget": 500, "include": [handle]}, "not_found"),
        ],
        "handoff.accept": [({"ticket": "other-token"}, "denied")],
        "handoff.finish": [({"result": 1}, "denied")],
        "handoff.wait": [({"handoff": f"h_{assembly.split('_')[1]}_00000000"}, "not_found")],
        "sessions.append": [({"session": "mine", "messages": [ASKS]}, None)],
        "sessions.run_tools": [({"session": "mine"}, None)],
        "sessions.history": [(session, None)],
        "sessions.prune": [(session | {"call_id": "1", "select": "@"}, "not_found")],
        "sessions.compact": [(session, "not_found")],
        "sessions.fork": [(session | {"into": "copy"}, "not_found")],
        "sessions.truncate": [(session | {"length": 0}, "not_found")],
        "sessions.checkpoint": [({"session": "mine", "name": "c"}, None)],
        "sessions.list": [({}, None)],
        "sessions.delete": [(session, None)],
        "state.get": [({"key": "k"}, "not_found"), (session | {"key": "k"}, "not_found")],
        "state.list": [({}, None), (session, None)],
        "state.watch": [({}, None)],
        "state.delete": [({"prefix": ""}, None)],
        "state.set": [({"key": "k", "value": 0, "if_version": 0}, None)],
        "state.commit": [({"writes": [{"key": "k", "delete": True}]}, None)],
        "context.explain": [(session | {"text": "secret"}, "not_found")],
        "context.assemble": [(session | {"tools": ["*"]}, None)],
        "context.get": [({"assembly": assembly}, "not_found")],
        "context.transcript": [(session | {"assembly": assembly}, "not_found")],
        "memory.history": [({"id": "m"}, "not_found")],
        "memory.recall": [({"query": "secret"}, None)],
        "memory.entity": [({"entity": "e"}, None)],
        "memory.list": [({}, None)],
        "memory.relate": [({"subject": "e", "relation": "is", "object": "f"}, None)],
        "memory.store": [({"items": [{"id": "m", "text": "mine"}]}, None)],
        "memory.forget": [({"ids": ["m"]}, None), ({"entity": "e"}, None)],
        "calls.list": [({"tool": "shop__[!e]*"}, None), ({"tool": "warmline__*"}, None)],
        "calls.get": [({"call": "c_0"}, "not_found")],
        "calls.undo": [({"call": "c_0"}, "not_found")],
        "questions.list": [({"status": "all"}, None)],
        "questions.watch": [({}, None)],
        "questions.get": [({"question": "q_0"}, "not_found")],
        "questions.answer": [({"question": "q_0", "action": "accept"}, "denied")],
        "runs.get": runs,
        "runs.watch": runs,
        "runs.preview": [(params | {"action": "rollback"}, kind) for params, kind in runs],
        "runs.cancel": runs,
        "runs.rollback": [*runs, ({"run": "mine"}, None)],  # Its configured undo is not granted.
        "runs.resume": [
            *runs,
            ({"run": "shared", "steps": {"b": FORBIDDEN}}, "denied"),
            ({"run": "shared", "steps": {"b": {"tool": "warmline__call", "args": FORBIDDEN}}}, "denied"),
        ],
    }


def test_no_method_step_undo_or_own_tool_reaches_past_the_grant(daemon, shop):
    server = shop.server(tools={"upsert": {"undo": {"tool": "shop__refund"}}})
    wl = daemon({"http": {"listen": "127.0.0.1:0", "tokens": TOKENS}, "servers": {"shop": server}}).start()
    narrow, broad, other = (Bearer(wl.ask("status")["url"], entry["token"]) for entry in TOKENS)
    handle = other.ask("tools.call", tool="shop__echo", args={"value": [SECRET]}, select="[0]")["handle"]
    other.ask("runs.start", plan=plan(a=echo(SECRET)), run="theirs")
    other.ask("sessions.append", session="theirs", messages=[{"role": "user", "content": SECRET}])
    other.ask("state.set", key="k", value=SECRET)
    other.ask("memory.store", items=[{"id": "m", "entity": "e", "key": "k", "text": SECRET}])
    other.ask("state.set", session="theirs", key="k", value=SECRET)
    square = {"tool": "shop__square", "args": {"n": 2}}
    broad.ask("tools.call", key="k", **square)
    broad.ask("runs.start", plan=plan(a=square, b=echo(SECRET)), run="broad")
    indirect = plan(a={"tool": "warmline__call", "args": ref("inputs")}, b=echo(SECRET))
    broad.ask("runs.start", plan=indirect, inputs=square, run="indirect")
    broad.ask("runs.start", plan=plan(a=echo(1)), run="shared")
    narrow.ask("runs.start", plan=plan(a={"tool": "shop__upsert"}), run="mine")
    sent = shop.calls()

    own, table = attempts(handle, other.ask("context.assemble", session="theirs")["assembly"])
    assert table.keys() == METHODS.keys()
    assert own.keys() == {
        tool["name"] for tool in wl.ask("tools.list")["tools"] if not tool["name"].startswith("shop")
    }
    for method, tries in table.items():
        for params, kind in tries:
            reply = narrow.reply(method, params)
            assert reply.get("error", {}).get("data", {}).get("kind") == kind, (method, params, reply)
            said = json.dumps(reply.get("result"))
            assert not any(
                word in said for word in (SECRET, "shop__square", '"broad"', "theirs", str(shop.folder))
            )
    assert shop.calls() == sent
    assert other.ask("state.get", key="k")["value"] == SECRET
    assert other.ask("memory.entity", entity="e")["attributes"] == {"k": SECRET}
    assert other.ask("sessions.history", session="theirs")["messages"] == [
        {"role": "user", "content": SECRET}
    ]
    assert narrow.ask("runs.get", run="mine")["steps"]["a"]["undo"]["error"]["kind"] == "denied"


def test_token_confines_a_socket_connection_too(daemon, shop):
    running = daemon(
        {"http": {"listen": "127.0.0.1:0", "tokens": TOKENS}, "servers": {"shop": shop.server()}}
    )
    running.start()
    wl = running.connect(token="narrow-token")
    assert wl.ask("hello")["namespace"] == "acme"
    assert [tool["name"] for tool in wl.ask("tools.list")["tools"]] == ["shop__echo", "shop__upsert"]
    assert wl.refused("servers.remove", name="shop").kind == "denied"


@pytest.mark.parametrize("path", ["/mcp", "/mcp/shop"])
def test_gateway_keeps_to_the_grant(daemon, shop, path):
    wl = daemon(
        {"http": {"listen": "127.0.0.1:0", "tokens": TOKENS}, "servers": {"shop": shop.server()}}
    ).start()
    narrow, prefix = Bearer(wl.ask("status")["url"], "narrow-token"), "shop__" if path == "/mcp" else ""
    listed = narrow.reply("tools/list", {}, path)["result"]["tools"]
    assert [tool["name"] for tool in listed] == [f"{prefix}echo", f"{prefix}upsert"]
    refusal = narrow.reply("tools/call", {"name": f"{prefix}charge"}, path)["result"]
    assert (refusal["isError"], refusal["_meta"]["warmline/error"], shop.calls()) == (True, "denied", [])
