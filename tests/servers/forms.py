"""A server whose one tool asks for the form in its arguments, and gives the answer that it got."""

import json
import sys


def send(message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


for line in sys.stdin:
    message = json.loads(line)
    method = message.get("method")
    if method == "initialize":
        info = {"name": "forms", "version": "1"}
        offer = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info}
        send({"id": message["id"], "result": offer})
    elif method == "tools/list":
        send({"id": message["id"], "result": {"tools": [{"name": "ask", "inputSchema": {"type": "object"}}]}})
    elif method == "tools/call":
        send({"id": message["id"], "method": "elicitation/create", "params": message["params"]["arguments"]})
    elif method is None:
        send({"id": message["id"], "result": {"content": [], "structuredContent": message["result"]}})
    elif "id" in message:
        send({"id": message["id"], "result": {}})
