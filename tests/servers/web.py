"""An MCP server over HTTP that a test can make misbehave, and a proxy. Both run on threads of the test."""

import json
import select
import socket
import threading
import uuid
from collections import deque
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from queue import Empty, Queue

STATELESS = "2026-07-28"


class Listener(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, handler, tls=None):
        super().__init__(("127.0.0.1", 0), handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.origin = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.seen, self.closing = [], threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()


class Web(Listener):
    """Each of `tricks` takes over one `tools/call`, and gets its `Exchange`."""

    def __init__(self, *, stateless=False, stale_status=404, tls=None):
        self.stateless, self.stale_status = stateless, stale_status
        self.tools = [
            {"name": "write", "inputSchema": {"type": "object"}},
            {"name": "read", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}},
        ]
        self.sessions, self.tricks, self.pushes = {}, deque(), Queue()
        self.hints = {}
        self.on_get = self.on_post = self.on_stranger = None
        super().__init__(Exchange, tls)
        self.config = {"url": f"{self.origin}/mcp"}

    def got(self, method):
        """The exchanges that had this JSON-RPC or HTTP method."""
        return [each for each in self.seen if method in (each.command, each.message.get("method"))]


class Seen:
    def __init__(self, exchange):
        self.command, self.headers, self.message = exchange.command, exchange.headers, exchange.message


class Exchange(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def answer(self, status, body=b"", **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {
            "Content_Type": "application/json",
            "Content_Length": len(body),
            **headers,
        }.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body)

    def stream(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Connection", "close")
        self.end_headers()

    def event(self, message, fields=""):
        self.wfile.write(f"{fields}data: {json.dumps({'jsonrpc': '2.0', **message})}\n\n".encode())

    def hang_up(self):
        self.close_connection = True

    def reply(self, result, **headers):
        self.answer(200, {"jsonrpc": "2.0", "id": self.message["id"], "result": result}, **headers)

    def note(self):
        self.message = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        self.session = self.headers.get("Mcp-Session-Id")
        self.server.seen.append(Seen(self))

    def do_DELETE(self):
        self.note()
        self.server.sessions.pop(self.session, None)
        self.answer(200)

    def do_GET(self):
        self.note()
        if self.server.on_get:
            self.server.on_get(self)
        else:
            self.answer(405)

    def push(self):
        """Stream what the test puts in `pushes`, until it puts None."""
        self.stream()
        while not self.server.closing.is_set():
            with suppress(Empty):
                if (message := self.server.pushes.get(timeout=0.02)) is None:
                    return
                self.event(message)

    def do_POST(self):
        self.note()
        web, method = self.server, self.message.get("method")
        offer = {"capabilities": {"tools": {"listChanged": True}}}
        if web.on_post:
            web.on_post(self)
        elif method == "server/discover" and web.stateless:
            self.reply({"supportedVersions": [STATELESS], **offer})
        elif method == "initialize" and not web.stateless:
            web.sessions[session := uuid.uuid4().hex] = 0
            self.reply({"protocolVersion": "2025-11-25", **offer}, Mcp_Session_Id=session)
        elif web.on_stranger and self.session not in web.sessions:
            web.on_stranger(self)
        elif not web.stateless and self.session not in web.sessions:
            self.answer(web.stale_status, {"id": None, "error": {"code": -32000, "message": "No session"}})
        else:
            self.serve(method)

    def serve(self, method):
        web = self.server
        if method is None or "id" not in self.message:
            self.answer(202)
        elif method == "subscriptions/listen":
            self.push()
        elif method != "tools/call":
            self.reply({"tools": web.tools} | web.hints if method == "tools/list" else {})
        elif web.tricks:
            web.tricks.popleft()(self)
        else:
            web.sessions[self.session] = count = web.sessions.get(self.session, 0) + 1
            self.reply(text(str(count)))


def text(said):
    return {"content": [{"type": "text", "text": said}]}


class Proxy(Listener):
    """Takes every request and tunnel to one loopback port, whatever host it names."""

    def __init__(self, port):
        self.target = ("127.0.0.1", port)
        super().__init__(Relay)


class Relay(BaseHTTPRequestHandler):
    rbufsize = 0

    def relay(self):
        self.server.seen.append((self.command, self.path, self.headers.get("Proxy-Authorization")))
        with socket.create_connection(self.server.target) as target:
            if self.command == "CONNECT":
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                lines = [self.requestline, *(f"{name}: {value}" for name, value in self.headers.items())]
                target.sendall("\r\n".join([*lines, "", ""]).encode())
            other = {target: self.connection, self.connection: target}
            while not self.server.closing.is_set():
                for end in select.select(list(other), [], [], 0.02)[0]:
                    if not (data := end.recv(65536)):
                        return
                    other[end].sendall(data)

    do_CONNECT = do_POST = do_GET = do_DELETE = relay
