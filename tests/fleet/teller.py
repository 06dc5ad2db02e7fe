"""A stdio MCP server whose copies, one for each daemon, share the files in their working folder.

`pay` notes its name in `payments` as it arrives. `bump` adds one to a named count, and `level` reads it.
Each dawdles, so that a fault can fall inside it.
"""

import json
import os
import random
import sys
import threading
import time

POLICIES = {
    "pay": {"effect": "write", "keeps": ["teller__level"]},
    "bump": {"effect": "write"},
    "level": {"effect": "read", "ttl": 600},
}
LOCK = threading.Lock()


def send(request, result):
    with LOCK:
        os.write(1, json.dumps({"jsonrpc": "2.0", "id": request, "result": result}).encode() + b"\n")


def append(path, text):
    """Gives the file's size just after this text."""
    with open(path, "ab", buffering=0) as file:
        file.write(text.encode())
        return file.tell()


def dawdle():
    time.sleep(random.uniform(0, 0.005))


def call(request, tool, name):
    if tool == "pay":
        value = append("payments", name + "\n")
    elif tool == "bump":
        dawdle()
        value = append(name, ".")
    else:
        value = os.path.getsize(name) if os.path.exists(name) else 0
    dawdle()
    send(
        request, {"content": [], "structuredContent": {"result": value}, "_meta": {"warmline/wrapped": True}}
    )


def describe(name):
    return {"name": name, "inputSchema": {"type": "object"}, "_meta": {"warmline/policy": POLICIES[name]}}


for line in sys.stdin:
    if not line.endswith("\n"):
        break
    message = json.loads(line)
    method, params = message.get("method"), message.get("params")
    if method == "initialize":
        offer = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
        send(message["id"], offer | {"serverInfo": {"name": "teller", "version": "1"}})
    elif method == "tools/list":
        send(message["id"], {"tools": [describe(name) for name in POLICIES]})
    elif method == "tools/call":
        arguments = message["id"], params["name"], params["arguments"]["name"]
        threading.Thread(target=call, args=arguments, daemon=True).start()
    elif "id" in message:
        send(message["id"], {})
os._exit(0)
