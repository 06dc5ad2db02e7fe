"""An MCP client's short visit to the gateway, over one HTTP connection."""

import json
from http.client import HTTPConnection
from urllib.parse import urlsplit

from tests.harness import Failure

HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "soak", "version": "1"}}


class Assistant:
    def __init__(self, url):
        self.connection = HTTPConnection(urlsplit(url).netloc, timeout=30)
        self.headers = {"Content-Type": "application/json", "Accept": "application/json"}
        self.requests = 0

    def begin(self):
        headers, _ = self.ask("initialize", HELLO)
        self.headers["Mcp-Session-Id"] = headers["Mcp-Session-Id"]

    def ask(self, method, params):
        self.requests += 1
        message = {"jsonrpc": "2.0", "id": self.requests, "method": method, "params": params}
        self.connection.request("POST", "/mcp", json.dumps(message), self.headers)
        response = self.connection.getresponse()
        return response.headers, json.load(response)["result"]

    def text(self, tool, **args):
        _, result = self.ask("tools/call", {"name": tool, "arguments": args})
        if result.get("isError"):
            kind = result.get("_meta", {}).get("warmline/error", "tool_error")
            raise Failure({"message": str(result["content"]), "data": {"kind": kind}})
        return result["content"][0]["text"]

    def close(self):
        self.connection.request("DELETE", "/mcp", headers=self.headers)
        self.connection.getresponse().read()
        self.connection.close()
