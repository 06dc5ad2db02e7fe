"""Loopback stand-ins for Bedrock's Converse and for chat completions, which refuse what those would."""

import json
import os
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

KEY = "dummy-key-for-the-stub"
ENVIRONMENT = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": KEY,
    "AWS_SECRET_ACCESS_KEY": "dummy-secret-for-the-stub",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "BOTO_CONFIG": os.devnull,
    "NO_PROXY": "127.0.0.1",
    "no_proxy": "127.0.0.1",
}


class Refused(Exception):
    """With the status and the provider's message."""


def require(condition, message, status=400):
    if not condition:
        raise Refused(status, message)


class Stub:
    """Once `go` is set, answers with `text` that ends as `stop` says, or with `status`, or with `raw`."""

    model = "vendor.small-v1:0"

    def __init__(self):
        self.text, self.stop, self.status, self.raw = "Asked: a summary by the stub.", "done", 200, None
        self.asked = []
        """The system text and the user's text of each valid request."""
        self.go = threading.Event()
        self.go.set()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.stub, self._server.daemon_threads = self, False
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self._thread = threading.Thread(target=self._server.serve_forever, args=(0.01,))
        self._thread.start()

    def close(self):
        self.go.set()
        self._server.shutdown()
        self._server.server_close()
        self._thread.join()

    def answer(self, path, headers, body):
        try:
            self.asked.append(self.check(path, headers, body))
            self.go.wait(60)
            require(self.status == 200, f"Refused the key {KEY}.", self.status)
        except Refused as refused:
            return refused.args[0], *self.error(*refused.args)
        return 200, {}, self.reply() if self.raw is None else self.raw


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status, headers, reply = self.server.stub.answer(unquote(self.path), self.headers, body)
        data = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        with suppress(ConnectionError):  # The client gave up waiting.
            self.send_response(status)
            for name, value in {
                "Content-Type": "application/json",
                "Content-Length": len(data),
                **headers,
            }.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *_):
        pass


class Bedrock(Stub):
    def settings(self):
        return {"provider": "bedrock", "model": self.model, "base_url": self.url, "region": "us-east-1"}

    def check(self, path, headers, body):
        signature = headers.get("Authorization", "")
        require(signature.startswith(f"AWS4-HMAC-SHA256 Credential={KEY}/"), "Not signed.", 403)
        require("/us-east-1/bedrock/aws4_request" in signature, "Signed for another service.", 403)
        require(path == f"/model/{self.model}/converse", "No such model.", 404)
        roles = [message["role"] for message in body["messages"]]
        require(roles == ["user", "assistant"] * (len(roles) // 2) + ["user"], "Roles must alternate.")
        blocks = [block for message in body["messages"] for block in message["content"]]
        require("toolConfig" in body or all("text" in block for block in blocks), "toolConfig is required.")
        require(all(block["text"].strip() for block in blocks + body["system"]), "Text is blank.")
        require(1 <= body["inferenceConfig"]["maxTokens"] <= 4096, "maxTokens is beyond the model's limit.")
        return [block["text"] for block in body["system"] + blocks]

    def reply(self):
        content = [{"reasoningContent": {"reasoningText": {"text": "Let me see."}}}, {"text": self.text}]
        stops = {"done": "end_turn", "cut": "max_tokens", "filtered": "guardrail_intervened"}
        return {
            "output": {"message": {"role": "assistant", "content": content}},
            "stopReason": stops[self.stop],
            "usage": {"inputTokens": 1, "outputTokens": 1, "totalTokens": 2},
            "metrics": {"latencyMs": 1},
        }

    def error(self, status, message):
        names = {403: "AccessDenied", 404: "ResourceNotFound", 429: "Throttling"}
        return {"x-amzn-ErrorType": names.get(status, "Validation") + "Exception"}, {"message": message}


class OpenAI(Stub):
    limit = "max_completion_tokens"
    """The one name that it takes for the limit on output."""

    def settings(self):
        return {"provider": "openai", "model": self.model, "base_url": f"{self.url}/v1", "api_key": KEY}

    def check(self, path, headers, body):
        require(headers.get("Authorization") == f"Bearer {KEY}", "Incorrect API key.", 401)
        require(path == "/v1/chat/completions" and body["model"] == self.model, "No such model.", 404)
        unknown = body.keys() - {"model", "messages", self.limit}
        require(not unknown, f"Unsupported parameter: {unknown}.")
        require(1 <= body[self.limit] <= 4096, "The limit is beyond the model's.")
        for message in body["messages"]:
            require(message["role"] in ("system", "user", "assistant"), "A tool message answers no call.")
            require(isinstance(message["content"], str), "Content is required.")
        return [message["content"] for message in body["messages"]]

    def reply(self):
        stops = {"done": "stop", "cut": "length", "filtered": "content_filter"}
        message = {"role": "assistant", "content": self.text or None}
        choice = {"index": 0, "message": message, "finish_reason": stops[self.stop]}
        return {
            "id": "c",
            "object": "chat.completion",
            "created": 1,
            "model": self.model,
            "choices": [choice],
        }

    def error(self, status, message):
        code = "rate_limit_exceeded" if status == 429 else None
        return {"retry-after-ms": "1"}, {"error": {"message": message, "type": "error", "code": code}}


class Scripted(Stub):
    """Gives each of `replies` in turn, or what it returns if it is a function."""

    def __init__(self):
        super().__init__()
        self.replies = []

    def check(self, path, headers, body):
        return body

    def reply(self):
        reply = self.replies.pop(0)
        return reply() if callable(reply) else reply


def completion(content=None, calls=()):
    message = {"role": "assistant", "content": content}
    for number, (name, args) in enumerate(calls):
        function = {"name": name, "arguments": json.dumps(args)}
        call = {"id": f"{name}-{number}", "type": "function", "function": function}
        message.setdefault("tool_calls", []).append(call)
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    return {"id": "c", "object": "chat.completion", "created": 1, "model": "m", "choices": [choice]}
