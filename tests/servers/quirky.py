"""An MCP server with the habits of real ones, written without the product's code.

Its one argument is a JSON object of options:

- `stateless`: speak only the revision that has no handshake.
- `subprotocol`: serve WebSocket on loopback and print the port, with TLS if there is a `certificate`.
- `tools`: a JSON file of more definitions. Those tools answer with their own name. `bare`: only those.
- `page`: tools on each page. `cursor`: `repeats` or `endless`, for a list that has no last page.
- `gate`: answer nothing until that file exists. `banner`: print this first.
- `version`: the revision that it answers the handshake with.
- `restless`: announce a change after every listing.
- `lists`: its `prompts`, `resources` and `resourceTemplates`. Any URI can be read.
- `hello`: more fields for its answer to the handshake.

Calls go to the same ledger as the shop's. Each tool is a read; as `write_NAME` it is a write.
"""

import json
import os
import queue
import sys
import threading
import time

OPTIONS = json.loads(sys.argv[1])
STATELESS = "2026-07-28"
HOLE = "<the raw value goes here>"
LOCK = threading.Lock()


def note(tool, args):
    with LOCK, open("ledger.jsonl", "a") as ledger:
        ledger.write(json.dumps({"tool": tool, "args": args, "pid": os.getpid()}) + "\n")


def wait_for(gate):
    while gate and not os.path.exists(gate):
        time.sleep(0.005)


class Tools:
    def __init__(self, conversation):
        self._conversation = conversation

    def echo(self, value=None):
        return value

    def pid(self):
        return os.getpid()

    def surroundings(self):
        return {"env": dict(os.environ), "cwd": os.getcwd(), "headers": self._conversation.headers}

    def big(self, size):
        return "x" * size

    def raw(self):
        return HOLE

    def result(self, result):
        return result

    def ask(self, method):
        self._conversation.send({"id": "question", "method": method})
        return self._conversation.answers.get()

    def flood(self, lines):
        sys.stderr.write(("noise " * 20 + "\n") * lines)
        with LOCK:
            sys.stdout.buffer.write(b'working...\n[1, 2]\n{"level": "info"}\n\xff\xfe\n')
        return "done"

    def exit(self, words):
        print(words, file=sys.stderr, flush=True)
        os._exit(3)

    def retool(self, tools):
        self._conversation.extra = tools
        self._conversation.announce()


NAMES = [name for name in vars(Tools) if not name.startswith("_")]
BUILT_IN = [{"name": name, "inputSchema": {}, "annotations": {"readOnlyHint": True}} for name in NAMES]
BUILT_IN += [{"name": f"write_{name}", "inputSchema": {}} for name in NAMES]


class Conversation:
    """Any call also takes `gate` (wait for that file), `block` (reading nothing meanwhile), `id_last`,
    `raw`: JSON text, or msgpack in hex, that stands for the value unchecked,
    and over stdio `twice`: the reply comes two times in one write."""

    def __init__(self, write, encode, headers=None):
        self.write, self.encode, self.headers = write, encode, headers
        self.answers, self.extra = queue.Queue(), []
        self.listening = not OPTIONS.get("stateless")
        if "tools" in OPTIONS:
            with open(OPTIONS["tools"]) as file:
                self.extra = json.load(file)

    def send(self, message, raw=None, twice=False):
        data = self.encode({"jsonrpc": "2.0", **message})
        if raw:
            data = data.replace(self.encode(HOLE), raw if isinstance(data, str) else bytes.fromhex(raw))
        with LOCK:
            self.write(f"{data}\n{data}" if twice else data)

    def announce(self):
        if self.listening:
            self.send({"method": "notifications/tools/list_changed"})

    def receive(self, message):
        method, params = message.get("method"), message.get("params", {})
        version = params.get("_meta", {}).get("io.modelcontextprotocol/protocolVersion")
        if method is None:
            self.answers.put(message)
        elif "id" not in message:
            pass
        elif (version == STATELESS) != bool(OPTIONS.get("stateless")):
            self.send({"id": message["id"], "error": {"code": -32022, "message": "Wrong revision"}})
        elif method == "subscriptions/listen":
            self.listening = params["notifications"].get("toolsListChanged")
        elif method == "tools/call":
            note(params["name"], params["arguments"])
            call = threading.Thread(target=self.call, args=(message["id"], params), daemon=True)
            (call.run if params["arguments"].pop("block", False) else call.start)()
        else:
            self.send({"id": message["id"], "result": self.answer(method, params)})
            if method == "tools/list" and OPTIONS.get("restless"):
                self.announce()

    def answer(self, method, params):
        note(f"({method})", params)
        offer = {"capabilities": {"tools": {"listChanged": True}}} | OPTIONS.get("hello", {})
        if "lists" in OPTIONS:
            offer["capabilities"] |= {"prompts": {}, "resources": {}}
            if method == "resources/read":
                return {"contents": [{"uri": params["uri"], "text": json.dumps(OPTIONS["lists"])}]}
            if method.startswith(("prompts/", "resources/")):
                return {"prompts": [], "resources": [], "resourceTemplates": []} | OPTIONS["lists"]
        if method == "initialize":
            return offer | {"protocolVersion": OPTIONS.get("version", "2025-06-18")}
        if method == "server/discover":
            return offer | {"supportedVersions": [STATELESS]}
        return self.page(int(params.get("cursor", 0))) if method == "tools/list" else {}

    def page(self, start):
        tools = self.extra if OPTIONS.get("bare") else BUILT_IN + self.extra
        end = start + OPTIONS.get("page", len(tools))
        if OPTIONS.get("cursor") == "endless":
            return {"tools": [tools[n % len(tools)] for n in range(start, end)], "nextCursor": str(end)}
        last = {"nextCursor": "0"} if OPTIONS.get("cursor") == "repeats" else {}
        return {"tools": tools[start:end]} | ({"nextCursor": str(end)} if end < len(tools) else last)

    def call(self, request, params):
        args, name = params["arguments"], params["name"].removeprefix("write_")
        wait_for(args.pop("gate", None))
        id_last, raw = args.pop("id_last", False), args.pop("raw", None)
        twice = args.pop("twice", False)
        value = (
            getattr(Tools(self), name)(**args)
            if name in NAMES and not OPTIONS.get("bare")
            else params["name"]
        )
        result = {"content": [], "structuredContent": {"result": value}, "_meta": {"warmline/wrapped": True}}
        if name == "result":
            result = value
        reply = {"result": result, "id": request} if id_last else {"id": request, "result": result}
        self.send(reply, raw, twice)


def serve_stdio():
    def write(text):
        sys.stdout.buffer.write(text.encode() + b"\n")
        sys.stdout.buffer.flush()

    if "banner" in OPTIONS:
        write(OPTIONS["banner"])
    conversation = Conversation(write, json.dumps)
    for line in sys.stdin:
        conversation.receive(json.loads(line))


def serve_websocket():
    import ssl

    import msgpack
    from websockets.sync.server import serve

    def big_integer(number):
        return msgpack.ExtType(1, str(number).encode())

    def converse(socket):
        binary = socket.subprotocol == "mcp.msgpack"
        encode = (lambda value: msgpack.packb(value, default=big_integer)) if binary else json.dumps
        conversation = Conversation(socket.send, encode, dict(socket.request.headers.raw_items()))
        for data in socket:
            assert isinstance(data, bytes) == binary
            conversation.receive(
                msgpack.unpackb(data, ext_hook=lambda _, digits: int(digits)) if binary else json.loads(data)
            )

    def admit(socket, request):
        return socket.respond(401, "Who are you?") if request.path == "/locked" else None

    tls = None
    if "certificate" in OPTIONS:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(OPTIONS["certificate"])
    offer = {"subprotocols": [OPTIONS["subprotocol"]], "process_request": admit, "ssl": tls}
    with serve(converse, "127.0.0.1", OPTIONS.get("port", 0), max_size=None, **offer) as server:
        print(server.socket.getsockname()[1], flush=True)
        server.serve_forever()


note("(started)", {})
wait_for(OPTIONS.get("gate"))
serve_websocket() if "subprotocol" in OPTIONS else serve_stdio()
