"""A stdio MCP server that says where and how it was started. It adds a line to `$LAUNCHES` when it starts."""

import json
import os
import sys
import time

STATELESS = "STATELESS" in os.environ
STATE = {"roots": None}


def where(**_):
    return {"pid": os.getpid(), "cwd": os.getcwd(), "args": sys.argv[1:], "roots": STATE["roots"]}


def note(text, gate=None):
    with open("notes", "a") as notes:
        print(text, file=notes)
    while gate and not os.path.exists(gate):
        time.sleep(0.01)
    return {"cwd": os.getcwd()}


def leak(name):
    raise RuntimeError(f"refused {os.environ[name]}")


UNDO = {"tool": "note", "args": {"text": "undone"}}
TOOLS = {
    "where": ({"effect": "read"}, where),
    "memoized": ({"effect": "read", "ttl": 600}, where),
    "stored": ({"effect": "pure", "cache_version": "1"}, where),
    "env": ({"effect": "read"}, lambda: dict(os.environ)),
    "leak": ({"effect": "read"}, leak),
    "note": ({"effect": "write", "undo": UNDO}, note),
}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def call(name, arguments):
    try:
        return {"content": [], "structuredContent": TOOLS[name][1](**arguments)}
    except RuntimeError as error:
        return {"content": [{"type": "text", "text": str(error)}], "isError": True}


def call_with_roots(params):
    assert "roots" in params["_meta"]["io.modelcontextprotocol/clientCapabilities"]
    if "inputResponses" not in params:
        return {"resultType": "input_required", "inputRequests": {"r": {"method": "roots/list"}}}
    STATE["roots"] = [root["uri"] for root in params["inputResponses"]["r"]["roots"]]
    return call(params["name"], params["arguments"])


def answer(method, params):
    here = os.getcwd()
    match method:
        case "server/discover":
            return {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}
        case "tools/call" if STATELESS:
            return call_with_roots(params)
        case "initialize":
            STATE["may_ask"] = "roots" in params["capabilities"]
            capabilities = {"tools": {}, "prompts": {}, "resources": {}}
            return {"protocolVersion": "2025-11-25", "capabilities": capabilities}
        case "tools/list":
            schema = {"type": "object"}
            metas = {name: {"warmline/policy": policy} for name, (policy, _) in TOOLS.items()}
            return {"tools": [{"name": n, "inputSchema": schema, "_meta": meta} for n, meta in metas.items()]}
        case "tools/call":
            return call(params["name"], params["arguments"])
        case "prompts/list":
            return {"prompts": [{"name": "here", "description": here}]}
        case "prompts/get":
            return {"messages": [{"role": "user", "content": {"type": "text", "text": here}}]}
        case "resources/list":
            return {"resources": [{"uri": "where://here", "name": here}]}
        case "resources/read":
            return {"contents": [{"uri": "where://here", "text": here}]}
    return {}


with open(os.environ.get("LAUNCHES", os.devnull), "a") as launches:
    print(os.getcwd(), file=launches)
if os.path.exists("refuse-to-start"):
    sys.exit("not a project")
for message in map(json.loads, sys.stdin):
    if message.get("method") == "notifications/initialized" and STATE["may_ask"]:
        send(id="roots", method="roots/list")
    elif message.get("id") == "roots":
        STATE["roots"] = [root["uri"] for root in message["result"]["roots"]]
    elif STATELESS and message.get("method") == "initialize":
        send(id=message["id"], error={"code": -32601, "message": "Method not found"})
    elif "id" in message:
        send(id=message["id"], result=answer(message["method"], message.get("params", {})))
