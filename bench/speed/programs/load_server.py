"""The tools that `loads.py` and `neighbour.py` call. It is `tool_server.py` with more of them."""

import json
from functools import cache

import tool_server

PASSWORD = {"type": "string", "pattern": r"(?=.*\d)(?=.*[A-Z]).{8,}"}
SCHEMAS = {"accept": {"properties": {"password": PASSWORD}}, "text": {}, "rows": {}, "memoized_rows": {}}


@cache
def rows(count):
    listed = [{"id": n, "state": "open", "rank": n * 7 % 1001, "tags": ["a", "b"]} for n in range(count)]
    return json.dumps({"content": [], "structuredContent": {"rows": listed}})


def tools():
    added = [{"name": name, "inputSchema": {"type": "object", **schema}} for name, schema in SCHEMAS.items()]
    return tool_server.tools() + added


def call(name, arguments):
    if name.endswith("rows"):
        return rows(arguments["count"])
    if name in SCHEMAS:
        return json.dumps({"content": [{"type": "text", "text": "x" * arguments.get("size", 1)}]})
    return tool_server.call(name, arguments)


if __name__ == "__main__":
    tool_server.main(tools, call)
