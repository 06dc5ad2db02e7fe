"""A stdio MCP server for tests, written without the product's code.

Every call is appended to `ledger.jsonl` in the working folder when it arrives. Any tool also takes
`gate` (wait until that file exists), `fail_while` (fail as long as that file exists), `hang_up` (exit without
a reply) and `replied` (make that file after the reply). A read takes its answer before the gate; a write
takes effect after it.
"""

import json
import os
import sys
import threading
import time

LOCK = threading.Lock()
STATE = {"count": 0, "value": "old", "failed": set()}


def count(**_):
    STATE["count"] += 1
    return STATE["count"]


def flaky(name="", **_):
    if name not in STATE["failed"]:
        STATE["failed"].add(name)
        raise RuntimeError("not this time")
    return "worked"


def put(value, **_):
    STATE["value"] = value
    return value


def die_once(**_):
    if not os.path.exists("died"):
        open("died", "w").close()
        os._exit(1)
    return "survived"


def fail(**_):
    raise RuntimeError("out of stock")


def echo(value=None, **_):
    return value


TOOLS = {
    "echo": ({"effect": "read"}, echo),
    "square": ({"effect": "pure"}, lambda n, **_: n * n),
    "same": ({"effect": "pure"}, lambda **args: args),
    "get": ({"effect": "read", "ttl": 600}, lambda **_: STATE["value"]),
    "flaky": ({"effect": "pure"}, flaky),
    "fail": ({"effect": "read"}, fail),
    "big": ({"effect": "pure"}, lambda size, **_: "x" * size),
    "pid": ({"effect": "read"}, lambda **_: os.getpid()),
    "die_once": ({"effect": "idempotent"}, die_once),
    "count": (None, count),
    "put": (None, put),
    "charge": (None, echo),
    "refund": (None, echo),
    "upsert": ({"effect": "idempotent"}, echo),
}
SCHEMAS = {
    "square": {"properties": {"n": {"type": "integer"}, "gate": {"type": "string"}}, "required": ["n"]},
}


def send(message):
    with LOCK:
        sys.stdout.write(json.dumps({"jsonrpc": "2.0", **message}) + "\n")
        sys.stdout.flush()


def note(entry):
    with LOCK, open("ledger.jsonl", "a") as ledger:
        ledger.write(json.dumps(entry) + "\n")


def wait(args):
    while "gate" in args and not os.path.exists(args["gate"]):
        time.sleep(0.005)


def perform(name, args):
    policy, tool = TOOLS[name]
    reads = policy and policy["effect"] in ("pure", "read")
    if not reads:
        wait(args)
    if os.path.exists(args.get("fail_while") or ""):
        raise RuntimeError("told to fail")
    value = tool(**args)
    if args.get("hang_up"):
        os._exit(1)
    if reads:
        wait(args)
    if args.get("fail_after_gate"):
        raise RuntimeError("told to fail")
    return value


def call(request, name, args):
    try:
        value = perform(name, args)
        result = {"content": [], "structuredContent": {"result": value}, "_meta": {"warmline/wrapped": True}}
    except RuntimeError as error:
        result = {"content": [{"type": "text", "text": str(error)}], "isError": True}
    send({"id": request, "result": result})
    if "replied" in args:
        open(args["replied"], "w").close()


def describe(name):
    policy = {"_meta": {"warmline/policy": TOOLS[name][0]}} if TOOLS[name][0] else {}
    given = json.loads(os.environ.get("SHOP_DEFINITIONS", "{}")).get(name, {})
    return {"name": name, "inputSchema": {"type": "object", **SCHEMAS.get(name, {})}, **policy, **given}


for line in sys.stdin:
    message = json.loads(line)
    method, params = message.get("method"), message.get("params", {})
    if method == "initialize":
        info = {"name": "shop", "version": "1"}
        offer = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}
        send({"id": message["id"], "result": offer})
    elif method == "tools/list":
        send({"id": message["id"], "result": {"tools": [describe(name) for name in TOOLS]}})
    elif method == "tools/call":
        name, args = params["name"], params["arguments"]
        meta = params.get("_meta", {})
        note({"tool": name, "args": args, "key": meta.get("warmline/key"), "trace": meta.get("traceparent")})
        threading.Thread(target=call, args=(message["id"], name, args), daemon=True).start()
    elif method == "notifications/cancelled":
        note({"tool": "(cancelled)", "args": params})
    elif "id" in message:
        send({"id": message["id"], "result": {}})
