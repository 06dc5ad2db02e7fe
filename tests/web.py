"""Plain HTTP to a daemon's listener."""

import http.client
import json
from contextlib import closing
from urllib.parse import urlsplit

from tests.harness import Failure


def fetch(url, path, body=None, headers=None, *, method=None, context=None):
    """The status, the headers and the body."""
    place = urlsplit(url).netloc
    secure = url.startswith("https")
    connection = (
        http.client.HTTPSConnection(place, context=context) if secure else http.client.HTTPConnection(place)
    )
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    with closing(connection):
        connection.request(method or ("GET" if data is None else "POST"), path, data, headers or {})
        response = connection.getresponse()
        return response.status, response.headers, response.read()


class Bearer:
    """One token's view of `/rpc` and `/mcp`."""

    def __init__(self, url, token, **headers):
        self.url, self.headers = url, {"Authorization": f"Bearer {token}", **headers}

    def reply(self, method, params, path="/rpc"):
        headers = self.headers | {
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
        }
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return json.loads(fetch(self.url, path, message, headers)[2])

    def ask(self, method, /, **params):
        reply = self.reply(method, params)
        if "error" in reply:
            raise Failure(reply["error"])
        return reply["result"]

    def kind(self, method, /, **params):
        """The kind of the error, or None."""
        return self.reply(method, params).get("error", {}).get("data", {}).get("kind")
