"""An MCP client's stdio, joined to the daemon's gateway. Messages pass as they are.

Where it can, the relay lends its stdio to the daemon and only keeps track. Otherwise it copies each line.
"""

from __future__ import annotations

import os
import socket
import threading
from collections import Counter
from contextlib import ExitStack, closing, suppress
from typing import BinaryIO

import msgspec

from warmline.base.errors import OutcomeUnknown, Unavailable, WarmlineError, from_wire
from warmline.base.locate import Place
from warmline.base.values import Json, Object, decode
from warmline.client import process
from warmline.client.lent_stdio import LentStdio, can_lend
from warmline.mcp.protocol import LEND_STDIO, LIST_CHANGES, UNSENT
from warmline.rpc.codec import JSON

_REPLAY = "warmline-replay"
_DROPPED = OutcomeUnknown(
    "The Warmline daemon stopped before it answered, so this may or may not have been done."
)
_DROPPED_UNSENT = Unavailable(
    "The Warmline daemon stopped while this call waited for approval. It was not sent. Call it again."
)


class _Envelope(msgspec.Struct):
    id: Json = None
    method: Json = None


_read_envelope = msgspec.json.Decoder(_Envelope).decode


class _Conversation:
    """What the client is owed if the daemon stops, and what the next daemon must be told. No I/O."""

    def __init__(self) -> None:
        self.pending: Counter[object] = Counter()
        """Counted, since a transcript's requests are noted before its replies, and ids may be reused."""
        self.to_replay: dict[object, Object] = {}
        """The handshake, and subscriptions."""
        self._unsent: dict[object, object] = {}
        """The calls that wait for approval, by the id of the form that asks for it."""

    def from_client(self, message: Object) -> None:
        method = message.get("method")
        request_id = message.get("id")
        params = message.get("params")
        if method == "notifications/cancelled" and isinstance(params, dict):
            cancelled = params.get("requestId")
            if isinstance(cancelled, (int, str)):
                self.pending.pop(cancelled, None)
                self.to_replay.pop(cancelled, None)
        elif method is None and isinstance(request_id, str):
            self._unsent.pop(request_id, None)
        elif method == "subscriptions/listen" and isinstance(request_id, (int, str)):
            self.to_replay[request_id] = message
        elif method and isinstance(request_id, (int, str)):
            self.pending[request_id] = self.pending.get(request_id, 0) + 1
            if method == "initialize":
                self.to_replay[_REPLAY] = message | {"id": _REPLAY}

    def from_daemon(self, line: bytes) -> object:
        """Returns the id of the request that it answers, if any."""
        envelope = _read_envelope(line)
        if envelope.method is None:
            count = self.pending.pop(envelope.id, 0)
            if count > 1:
                self.pending[envelope.id] = count - 1
            return envelope.id
        # A call is sent only after its form has been answered here, or withdrawn by the daemon.
        match _object(line):
            case {"id": str(form), "params": {"_meta": {**meta}}} if UNSENT in meta:
                self._unsent[form] = meta[UNSENT]
            case {"method": "notifications/cancelled", "params": {"requestId": str(form)}}:
                self._unsent.pop(form, None)
        return None

    def catch_up(self, from_client: list[bytes], from_daemon: list[bytes]) -> None:
        """Note all that passed up to some moment. On either side, a request comes before its answer."""
        answers = []
        for message in map(_object, from_client):
            if "method" in message:
                self.from_client(message)
            else:
                answers.append(message)
        for line in from_daemon:
            self.from_daemon(line)
        for message in answers:
            self.from_client(message)

    def fail_pending(self) -> bytes:
        """The replies that end what the daemon has left unanswered."""
        replies = [
            _failure(request_id, _DROPPED_UNSENT if request_id in self._unsent.values() else _DROPPED)
            for request_id in self.pending
        ]
        self.pending.clear()
        self._unsent.clear()
        return b"".join(replies)


class Relay:
    """MCP clients do not restart a server that exits, so this outlives the daemon.

    Requests in flight fail and are never resent. The next one starts a daemon and repeats the handshake.
    """

    def __init__(self, place: Place, attach: Object, stdin: int, out: BinaryIO) -> None:
        self._place = place
        self._attach = attach
        self._stdin = stdin
        self._out = out
        self._lends = can_lend(stdin, out.fileno())
        self._unread = bytearray()
        """Taken from stdin, and not yet passed on."""
        self._socket: socket.socket | None = None
        """Set while lines are being copied to and from a daemon."""
        self._conversation = _Conversation()
        self._changed = threading.Condition()

    def run(self) -> None:
        """Relay until the input ends and its requests are answered. Raises if the daemon cannot be had."""
        self._connect(b"")
        while line := self._read_line():
            if line.strip():
                self._forward(line)
        with self._changed:
            if self._socket:
                # So that no call waits for input that this client can no longer give.
                with suppress(OSError):
                    self._socket.shutdown(socket.SHUT_WR)
            self._changed.wait_for(lambda: not self._conversation.pending)

    def _read_line(self) -> bytes:
        """With its end, even if the input's last line has none. Empty when the input has ended."""
        searched = 0
        while (end := self._unread.find(b"\n", searched)) < 0:
            searched = len(self._unread)
            data = os.read(self._stdin, 64 * 1024)
            if not (data or self._unread):
                return b""
            self._unread += data or b"\n"
        line = bytes(self._unread[: end + 1])
        del self._unread[: end + 1]
        return line

    def _forward(self, line: bytes) -> None:
        message = _object(line)
        try:
            while not self._send(line, message):
                if self._connect(line):
                    return
        except WarmlineError as error:
            if "method" in message and message.get("id") is not None:
                self._emit(_failure(message["id"], error))

    def _send(self, line: bytes, message: Object) -> bool:
        with self._changed:
            connection = self._socket
            if connection is None:
                return False
            self._conversation.from_client(message)
        with suppress(OSError):  # The reader sees the end of the connection, and fails what is pending.
            connection.sendall(line)
        return True

    def _connect(self, line: bytes) -> bool:
        """Begin to copy lines, or else lend the stdio with `line` first, and return True once it is back."""
        process.start(self._place)
        with ExitStack() as stack:
            connection = stack.enter_context(socket.socket(socket.AF_UNIX))
            reader = stack.enter_context(connection.makefile("rb"))
            try:
                takes_stdio = self._attach_to_gateway(connection, reader)
                lending = self._lends and takes_stdio and self._offer_stdio(connection, reader)
            except OSError as error:
                raise WarmlineError(f"Cannot reach the daemon: {error}.") from None
            if lending:
                self._lend(connection, reader, line)
                return True
            stack.pop_all()
        self._socket = connection
        threading.Thread(target=self._receive, args=(connection, reader), daemon=True).start()
        return False

    def _attach_to_gateway(self, connection: socket.socket, reader: BinaryIO) -> bool:
        """Returns whether the daemon knows how to take the stdio."""
        connection.connect(str(self._place.socket))
        connection.sendall(_line({"id": 0, "method": "mcp.attach", "params": self._attach}))
        reply = _object(_next_line(reader))
        if "result" not in reply:
            raise from_wire(reply["error"])
        connection.sendall(b"".join(map(_line, self._conversation.to_replay.values())))
        return bool(reply["result"].get("takes_stdio"))

    def _offer_stdio(self, connection: socket.socket, reader: BinaryIO) -> bool:
        # The reply to a repeated handshake must come here, and not to the client.
        if _REPLAY in self._conversation.to_replay:
            while self._deliver(_next_line(reader)) != _REPLAY:
                pass
        connection.sendall(_line({"method": LEND_STDIO}))
        while _read_envelope(line := _next_line(reader)).method != LEND_STDIO:
            self._deliver(line)
        return bool(_object(line)["params"]["accepted"])

    def _lend(self, connection: socket.socket, reader: BinaryIO, line: bytes) -> None:
        """Returns when the daemon has closed the connection, which is after it has let go of the stdio."""
        with closing(LentStdio(self._stdin, self._out.fileno(), line + self._unread)) as lent:
            with suppress(ConnectionError):
                lent.send(connection)
                for report in reader:
                    self._note_report(connection, lent, _object(report)["params"])
            unsent = lent.take_back()
            self._conversation.catch_up(
                lent.input.lines_until(lent.input.size()), lent.output.lines_until(lent.output.size())
            )
            self._unread = bytearray(lent.unserved())
        self._emit(unsent + self._conversation.fail_pending())

    def _note_report(self, connection: socket.socket, lent: LentStdio, report: Object) -> None:
        if report.get("failed"):
            self._lends = False
            return
        self._conversation.catch_up(
            lent.input.lines_until(report["read"]), lent.output.lines_until(report["sent"])
        )
        with suppress(OSError):  # Only the end of what the daemon says proves that it has let go.
            if report["eof"] and not self._conversation.pending:
                connection.shutdown(socket.SHUT_WR)
            else:
                connection.sendall(b".")

    def _receive(self, connection: socket.socket, reader: BinaryIO) -> None:
        with connection, reader, suppress(OSError):
            for line in reader:
                if line.endswith(b"\n"):
                    self._deliver(line)
        with self._changed:
            self._socket = None
            self._emit(self._conversation.fail_pending())

    def _deliver(self, line: bytes) -> object:
        """Returns the id of the request that it answers, if any."""
        with self._changed:
            reply_to = self._conversation.from_daemon(line)
            if reply_to == _REPLAY:
                line = b"".join(_line({"method": change}) for change in LIST_CHANGES)
            self._emit(line)
        return reply_to

    def _emit(self, lines: bytes) -> None:
        with self._changed:
            with suppress(OSError):  # The client has left, and its input ends too.
                self._out.write(lines)
                self._out.flush()
            self._changed.notify()


def _next_line(reader: BinaryIO) -> bytes:
    line = reader.readline()
    if not line.endswith(b"\n"):
        raise WarmlineError("The daemon closed the connection.")
    return line


def _failure(request_id: Json, error: WarmlineError) -> bytes:
    return _line({"id": request_id, "error": error.to_wire()})


def _line(message: Object) -> bytes:
    return JSON.encode({"jsonrpc": "2.0", **message}) + b"\n"


def _object(line: bytes) -> Object:
    """What is not a message is passed on all the same, for the daemon to refuse."""
    try:
        message = decode(line)
    except (ValueError, RecursionError):
        return {}
    return message if isinstance(message, dict) else {}
