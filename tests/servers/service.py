"""An HTTP service that keeps each request as it came, and ways to write its OpenAPI document."""

import json
import threading
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

JSON = {"Content-Type": "application/json"}


def document(paths, **more):
    return {"openapi": "3.0.3", "info": {"title": "Test", "version": "1"}, "paths": paths} | more


def operation(name, *parameters, body=None, media="application/json", encoding=None):
    given = {"operationId": name, "parameters": list(parameters)}
    if body is not None:
        given["requestBody"] = {"content": {media: {"schema": body, "encoding": encoding or {}}}}
    return given


def parameter(name, location, **more):
    return {"name": name, "in": location, "schema": {}} | more


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


class Received(NamedTuple):
    method: str
    target: str
    headers: Message
    body: bytes


class Service:
    """Each of `script` answers one request: `(status, headers, body)`, or a function of the exchange."""

    def __init__(self):
        self.requests = []
        self.script = []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Exchange)
        self._server.service = self
        self._server.handle_error = lambda *_: None  # Clients hang up on purpose.
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def will_give(self, value):
        self.script.append((200, JSON, json.dumps(value).encode()))


class Exchange(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def serve(self):
        service = self.server.service
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        service.requests.append(Received(self.command, self.requestline.split()[1], self.headers, body))
        answer = service.script.pop(0) if service.script else (200, JSON, b'{"ok": true}')
        if callable(answer):
            answer(self)
        else:
            self.respond(*answer)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = serve

    def respond(self, status, headers, body):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


def hang_up(exchange):
    exchange.close_connection = True


def break_off(exchange):
    exchange.respond(200, JSON | {"Content-Length": 100}, b'{"ok"')
    exchange.close_connection = True
