"""The stdio MCP server behind every contender: as little work as a server can do.

tool_server.py [SPARE_TOOLS]
"""

import heapq
import json
import os
import select
import sys
import time
from functools import cache
from itertools import count

LARGE = 20 * 2**20
SCHEMA = {
    "type": "object",
    "properties": {"text": {"type": "string", "maxLength": 1000}, "ms": {"type": "number", "minimum": 0}},
    "required": ["text"],
    "additionalProperties": False,
}
NAMES = ["echo", "read", "stamp", "sleep", "large_text", "large_records"]
serial = count()


def tools():
    spare = [f"spare_{n}" for n in range(int(sys.argv[1]) if sys.argv[1:] else 0)]
    return [
        {"name": name, "description": f"The tool {name}.", "inputSchema": SCHEMA | {"title": name}}
        for name in NAMES + spare
    ]


@cache
def large(name):
    if name == "large_text":
        return json.dumps({"content": [{"type": "text", "text": "0123456789abcde " * (LARGE // 16)}]})
    records = [{"id": n, "state": "open", "title": "x" * 84} for n in range(LARGE // 128)]
    return json.dumps({"content": [], "structuredContent": {"records": records}})


def call(name, arguments):
    if name.startswith("large_"):
        return large(name)
    # No two answers of `stamp` are equal, so a repeated one proves a cache hit.
    text = f"{next(serial):08}{arguments['text'][8:]}" if name == "stamp" else arguments["text"]
    return f'{{"content":[{{"type":"text","text":{json.dumps(text)}}}]}}'


def outcome(method, params, tools, call):
    if method == "tools/call":
        return "result", call(params["name"], params["arguments"])
    if method == "tools/list":
        return "result", json.dumps({"tools": tools()})
    if method == "initialize":
        result = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}
        return "result", json.dumps(result | {"serverInfo": {"name": "bench", "version": "1"}})
    if method == "ping":
        return "result", "{}"
    return "error", json.dumps({"code": -32601, "message": "Method not found"})


def answer(line, ready, sleeping, tools, call):
    message = json.loads(line)
    if "id" not in message:
        return
    params = message.get("params") or {}
    field, body = outcome(message["method"], params, tools, call)
    reply = f'{{"jsonrpc":"2.0","id":{json.dumps(message["id"])},"{field}":{body}}}\n'
    if params.get("name") == "sleep":
        heapq.heappush(sleeping, (time.monotonic() + params["arguments"]["ms"] / 1000, reply))
    else:
        ready.append(reply)


def main(tools, call):
    rest, sleeping = b"", []
    while True:
        ready = []
        if not sleeping or select.select([0], [], [], max(0, sleeping[0][0] - time.monotonic()))[0]:
            if not (chunk := os.read(0, 2**16)):
                return
            *lines, rest = (rest + chunk).split(b"\n")
            for line in lines:
                answer(line.decode(), ready, sleeping, tools, call)
        while sleeping and sleeping[0][0] <= time.monotonic():
            ready.append(heapq.heappop(sleeping)[1])
        sys.stdout.buffer.write("".join(ready).encode())
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main(tools, call)
