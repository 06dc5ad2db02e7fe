"""A stdio MCP server that notes in `ledger.jsonl` when each call arrives, takes effect and is answered.

It dawdles between the three, and dies with its daemon, so a kill can fall on either side of an effect.
A receipt is new for each call, except that an idempotent tool gives one receipt for one key.
"""

import json
import os
import random
import sys
import threading
import time

EFFECTS = {
    "look": "read",
    "refuse": "read",
    "pay": "write",
    "refund": "write",
    "hold": "idempotent",
    "release": "idempotent",
}
LEDGER = os.open("ledger.jsonl", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
LOCK = threading.Lock()


def send(request, result):
    with LOCK:
        os.write(1, json.dumps({"jsonrpc": "2.0", "id": request, "result": result}).encode() + b"\n")


def call(request, params):
    tool, key = params["name"], params.get("_meta", {}).get("warmline/key")
    receipt = f"for-{key}" if EFFECTS[tool] == "idempotent" else os.urandom(8).hex()
    entry = {"tool": tool, "key": key, "receipt": receipt, **params["arguments"]}
    for stage in ("arrived", "effect", "answered"):
        os.write(LEDGER, json.dumps(entry | {"stage": stage}).encode() + b"\n")
        if stage != "answered":
            time.sleep(random.uniform(0, 0.01))
    send(request, {"content": [{"type": "text", "text": receipt}], "isError": tool == "refuse"})


def describe(name):
    policy = {"warmline/policy": {"effect": EFFECTS[name]}}
    return {"name": name, "inputSchema": {"type": "object"}, "_meta": policy}


for line in sys.stdin:
    if not line.endswith("\n"):
        break
    message = json.loads(line)
    method = message.get("method")
    if method == "initialize":
        offer = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
        send(message["id"], offer | {"serverInfo": {"name": "bank", "version": "1"}})
    elif method == "tools/list":
        send(message["id"], {"tools": [describe(name) for name in EFFECTS]})
    elif method == "tools/call":
        threading.Thread(target=call, args=(message["id"], message["params"]), daemon=True).start()
    elif "id" in message:
        send(message["id"], {})
os._exit(0)
