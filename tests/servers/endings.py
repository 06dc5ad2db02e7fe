"""An MCP server whose one write ends in whichever way its caller names, over every carrier.

Its argument is the carrier. All but `stdio` listen on loopback and print the port. Each effect is a line
of `effects` in the working folder, written before the reply.
"""

import json
import os
import sys
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from queue import Queue

CARRIER = sys.argv[1]
STATELESS = "2026-07-28"
BULK = "x" * 200_000
SCHEMA = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}
RECEIPT = {"type": "object", "properties": {"paid": {"type": "boolean"}}, "required": ["paid"]}
WRITES = ("pay", "pay_in_haste", "pay_in_less_haste")
TOOLS = [{"name": name, "inputSchema": SCHEMA, "outputSchema": RECEIPT} for name in WRITES]
TOOLS += [{"name": "ready", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}]
FAILURE = {"content": [{"type": "text", "text": "declined"}], "isError": True}
RESULTS = {
    "success": {"content": [], "structuredContent": {"paid": True}},
    "tool error": FAILURE,
    "large success": {"content": [], "structuredContent": {"isError": True, "bulk": BULK, "last": FAILURE}},
    "large failure": {"content": [{"type": "text", "text": BULK}], "isError": True, "more": BULK},
    "no result": "paid",
    "odd content": {"content": [{"type": "resource", "resource": 5}], "structuredContent": {"paid": True}},
    "large unknown": FAILURE | {"bulk": BULK, "_meta": {"warmline/error": "outcome_unknown"}, "more": BULK},
    "input": {"resultType": "input_required", "inputRequests": {}},
    "says unknown": FAILURE | {"_meta": {"warmline/error": "outcome_unknown"}},
}
ERRORS = {
    "protocol error": {"code": -32603, "message": "declined"},
    "proxy gave up": {"code": -32001, "message": "Request timed out"},
}
TURNED_AWAY = set()
ANY_BODY = {"content": {"application/json": {"schema": SCHEMA}}}
DOCUMENT = {
    "openapi": "3.1.0",
    "paths": {f"/{name}": {"put": {"operationId": name, "requestBody": ANY_BODY}} for name in WRITES}
    | {"/ready": {"get": {"operationId": "ready"}}},
}


class HangUp(Exception):
    pass


def act(args):
    with open("effects", "a") as effects:
        effects.write(args["id"] + "\n")


def answer(message):
    """The reply to a request, or None if it is to get none."""
    method = message["method"]
    offer = {"capabilities": {"tools": {}}}
    if method == "tools/call":
        args = message["params"]["arguments"]
        return pay(args) if args else {"result": {"content": []}}
    if method == "tools/list":
        return {"result": {"tools": TOOLS}}
    if method == "server/discover" and CARRIER == "stateless":
        return {"result": offer | {"supportedVersions": [STATELESS]}}
    if method == "initialize":
        return {"result": offer | {"protocolVersion": "2025-11-25"}}
    return {"error": {"code": -32601, "message": "No such method"}}


def pay(args):
    act(args)
    ending = args["ending"]
    if ending == "hang up":
        raise HangUp
    if ending == "silence":
        return None
    while ending == "late" and not os.path.exists(args["id"]):
        time.sleep(0.01)
    return (
        {"error": ERRORS[ending]} if ending in ERRORS else {"result": RESULTS.get(ending, RESULTS["success"])}
    )


def serve(message, send, hang_up):
    """Answer on a thread of its own."""

    def work():
        try:
            if reply := answer(message):
                send({"jsonrpc": "2.0", "id": message["id"], **reply})
        except HangUp:
            hang_up()

    if "id" in message:
        threading.Thread(target=work, daemon=True).start()


def serve_stdio():
    lock = threading.Lock()

    def send(reply):
        with lock:
            print(json.dumps(reply), flush=True)

    for line in sys.stdin:
        serve(json.loads(line), send, lambda: os._exit(1))


def serve_websocket():
    import msgpack
    from websockets.sync.server import serve as listen

    encode, decode = (json.dumps, json.loads) if CARRIER == "mcp" else (msgpack.packb, msgpack.unpackb)

    def converse(socket):
        for data in socket:
            serve(decode(data), lambda reply: socket.send(encode(reply)), socket.close)

    with listen(converse, "127.0.0.1", 0, subprotocols=[CARRIER]) as server:
        print(server.socket.getsockname()[1], flush=True)
        server.serve_forever()


class Exchange(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    sessions = {}  # noqa: RUF012

    def log_message(self, *args):
        pass

    def respond(self, status, body="", kind="application/json", **headers):
        self.send_response(status)
        for name, value in {"Content-Type": kind, "Content-Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body.encode())

    def do_GET(self):
        if CARRIER == "openapi":
            return self.respond(200, json.dumps(DOCUMENT))
        if CARRIER != "sse":
            return self.respond(405)
        session = uuid.uuid4().hex
        self.sessions[session] = replies = Queue()
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(f"event: endpoint\ndata: /{session}\n\n".encode())
        while reply := replies.get():
            self.wfile.write(f"data: {json.dumps(reply)}\n\n".encode())
        return None

    def do_PUT(self):
        """The write as an OpenAPI operation, in a method that HTTP libraries like to send again."""
        args = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        ending = args["ending"]
        if ending == "unauthorized":
            return self.respond(401)
        if ending == "busy" and args["id"] not in TURNED_AWAY:
            TURNED_AWAY.add(args["id"])
            return self.respond(429)
        try:
            reply = pay(args)
        except HangUp:
            self.close_connection = True
            return None
        if reply is None:
            time.sleep(1)
            self.close_connection = True
            return None
        status = {"tool error": 402, "large failure": 402, "says unknown": 500}.get(ending, 200)
        return self.respond(status, json.dumps(reply))

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        session = self.path[1:] if CARRIER == "sse" else self.headers.get("Mcp-Session-Id")
        args = message.get("params", {}).get("arguments", {})
        ending = args.get("ending", "")
        first_try = ending in ("expired", "busy") and args["id"] not in TURNED_AWAY
        TURNED_AWAY.add(args.get("id"))
        if (first_try and ending == "expired") or ending == "acts and expires":
            self.sessions.pop(session, None)
        if ending.startswith("acts"):
            act(args)
            self.respond(int(ending[-3:]) if ending[-3:].isdigit() else 404, "order 17 is gone")
        elif session and session not in self.sessions:
            self.respond(404, "No such session")
        elif ending == "forbidden" or (first_try and ending == "busy"):
            self.respond(429 if ending == "busy" else 403)
        elif CARRIER == "sse":
            serve(
                message, self.sessions[session].put, lambda replies=self.sessions[session]: replies.put(None)
            )
            self.respond(202)
        elif "id" not in message:
            self.respond(202)
        else:
            self.reply(message)

    def reply(self, message):
        try:
            reply = answer(message)
        except HangUp:
            self.close_connection = True
            return
        if reply is None:
            time.sleep(1)
            self.close_connection = True
            return
        headers = {}
        if message["method"] == "initialize":
            headers["Mcp_Session_Id"] = session = uuid.uuid4().hex
            self.sessions[session] = None
        body = json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply})
        if CARRIER == "stateless":
            self.respond(200, body)
        else:
            self.respond(200, f"data: {body}\n\n", "text/event-stream", **headers)


def serve_http():
    ThreadingHTTPServer.request_queue_size = 128
    server = ThreadingHTTPServer(("127.0.0.1", 0), Exchange)
    server.handle_error = lambda *_: None  # Clients hang up on purpose.
    print(server.server_port, flush=True)
    server.serve_forever()


{"stdio": serve_stdio, "mcp": serve_websocket, "mcp.msgpack": serve_websocket}.get(CARRIER, serve_http)()
