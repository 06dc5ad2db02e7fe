"""The command that `conformance client` runs. It drives a real daemon whose one server has the given URL."""

import fcntl
import json
import os
import sys
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import warmline.testing
from warmline import ToolError, Unavailable, WarmlineError

CONTEXT = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
EXAMPLES = {"string": "example", "number": 2, "integer": 2, "boolean": True, "object": {}, "array": []}
MAX_LOGINS = 3


def server_entry(url):
    """What a user would write, given what the scenario has registered for them."""
    oauth = {key: CONTEXT[key] for key in ("client_id", "client_secret") if key in CONTEXT}
    if os.environ.get("MCP_CONFORMANCE_SCENARIO") == "auth/basic-cimd":
        oauth["client_id"] = "https://conformance-test.local/client-metadata.json"
    if oauth:
        return {"url": url, "oauth": oauth}
    return {"url": url}


def calls_for(tools):
    """The calls that the scenario asks for; failing that, each tool once."""
    if "toolCalls" in CONTEXT:
        return [(call["name"], call["arguments"]) for call in CONTEXT["toolCalls"]]
    if "json_schema_echo" in tools:
        return [("json_schema_echo", {"schema": tools["json_schema_2020_12_tool"].input_schema})]
    return [(name, example(tool.input_schema)) for name, tool in tools.items()]


def example(schema):
    properties = schema.get("properties", {})
    return {name: EXAMPLES.get(properties.get(name, {}).get("type")) for name in schema.get("required", [])}


def fetch(url, method="GET", body=None, headers=None):
    """The response's headers and body. No redirect is followed."""
    parts = urlsplit(url)
    with closing(HTTPConnection(parts.netloc)) as connection:
        connection.request(method, f"{parts.path}?{parts.query}", body, headers or {})
        response = connection.getresponse()
        return response.headers, response.read()


def log_in(wl):
    """As a browser whose user agrees at once."""
    if url := wl.login("suite"):
        headers, _ = fetch(url)
        fetch(headers["Location"])
        wl.finish_login("suite")


def ask_gateway(wl, method, params):
    meta = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    headers = {
        "Content-Type": "application/json",
        "Accept": "application/json, text/event-stream",
        "MCP-Protocol-Version": "2026-07-28",
        "Mcp-Method": method,
    }
    if params:
        [headers["Mcp-Name"]] = params.values()
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params | {"_meta": meta}}
    _, body = fetch(f"{wl.request('status')['url']}/mcp/suite", "POST", json.dumps(message), headers)
    return json.loads(body).get("result", {})


def exercise(wl):
    tools = {
        tool.name.removeprefix("suite__"): tool for tool in wl.tools() if tool.name.startswith("suite__")
    }
    server = wl.status().servers["suite"]
    if server.state != "ready":
        raise Unavailable(server.error or server.state)
    for name, args in calls_for(tools):
        try:
            wl.call(f"suite__{name}", args, on_input=lambda _: {})  # It accepts each form as it stands.
        except ToolError:
            continue  # Some list a tool that they do not serve.
    for kind, key, method in [("resources", "uri", "resources/read"), ("prompts", "name", "prompts/get")]:
        for item in ask_gateway(wl, f"{kind}/list", {}).get(kind, []):
            ask_gateway(wl, method, {key: item[key]})


def main(url):
    config = {"memory": {"embeddings": "off"}, "http": {"auth": "none"}}
    with warmline.testing.daemon(config) as wl:
        wl.add_server("suite", server_entry(url))
        for _ in range(MAX_LOGINS):
            try:
                return exercise(wl)
            except Unavailable:
                if wl.status().servers["suite"].state != "needs_login":
                    raise
            log_in(wl)
        return exercise(wl)


if __name__ == "__main__":
    try:
        # The suite starts all scenarios at once. Some are timed, so their daemons take turns.
        with open(sys.argv[1], "w") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            main(sys.argv[-1])
    except WarmlineError as error:
        sys.exit(f"{error.kind}: {error.message}")
