"""An MCP client's own stdin and stdout as a transport, so that no message passes through `warmline mcp`.

`client/lent_stdio.py` is the other side, and describes the exchange.
"""

from __future__ import annotations

import array
import asyncio
import os
import socket
import sys
from contextlib import suppress

import structlog

from warmline.base.values import Object
from warmline.listeners.accepting import is_within_share
from warmline.mcp.protocol import LEND_STDIO
from warmline.rpc.codec import JSON
from warmline.rpc.wire import Wire

_SHARE = 1 / 4
"""Of the limit on descriptors. Past it, clients are relayed, which takes one descriptor and not seven."""
_DESCRIPTORS = 6
_READ = 64 * 1024
_HIGH_WATER = 256 * 1024
_REPORT_EVERY = 256 * 1024
"""Bytes read or sent."""
_MAX_REPORTS = 16
"""With this many unacknowledged, no more is read, so the transcripts stay small."""

_log = structlog.get_logger()


def borrow_stdio(wire: Wire) -> None:
    """Answer a relay's offer. If it is accepted, the wire goes on over the client's descriptors."""
    transport = wire.transport
    if isinstance(transport, BorrowedStdio):
        return
    relay = _take_socket(transport)
    transport.write(_line({"accepted": relay is not None}))
    if relay:
        # The loop's own transport would drop the descriptors that come next.
        transport.set_protocol(asyncio.Protocol())
        transport.close()
        wire.connection_made(BorrowedStdio(wire, relay))


def _take_socket(transport: asyncio.Transport) -> socket.socket | None:
    if sys.platform != "linux" or transport.get_write_buffer_size():
        return None
    try:
        relay = socket.socket(fileno=os.dup(transport.get_extra_info("socket").fileno()))
    except OSError:
        return None
    if not is_within_share(relay, _SHARE):
        relay.close()
        return None
    relay.setblocking(False)
    return relay


class BorrowedStdio(asyncio.Transport):
    """It ends with the relay's socket, and lets go of the client's descriptors before it closes that."""

    def __init__(self, protocol: asyncio.Protocol, relay: socket.socket) -> None:
        super().__init__()
        self._loop = asyncio.get_running_loop()
        self._protocol = protocol
        self._relay = relay
        self._descriptors: list[int] = []
        self._early = b""
        """What was written before the descriptors came."""
        self._read = 0
        self._written = 0
        self._sent = 0
        self._reported = 0
        self._unacknowledged = 0
        self._wants_input = True
        self._reading = False
        self._awaits_room = False
        self._writing_paused = False
        self._eof = False
        self._closing = False
        self._closed = False
        self._loop.add_reader(relay.fileno(), self._hear_relay)

    def is_closing(self) -> bool:
        return self._closing

    def get_write_buffer_size(self) -> int:
        return self._written - self._sent

    def pause_reading(self) -> None:
        self._wants_input = False
        self._watch_input()

    def resume_reading(self) -> None:
        self._wants_input = True
        self._watch_input()

    def write(self, data: bytes) -> None:  # type: ignore[override]
        if self._closing:
            return
        if not self._descriptors:
            self._early += data
            return
        end = self._written + len(data)
        try:
            at = self._written + os.pwrite(self._output, data, self._written)
            while at < end:
                at += os.pwrite(self._output, data[at - self._written :], at)
        except OSError as error:
            self._fail(error)
            return
        self._written = end
        if not self._awaits_room:
            self._send()
        if end - self._sent > _HIGH_WATER and not (self._writing_paused or self._closing):
            self._writing_paused = True
            self._protocol.pause_writing()

    def close(self) -> None:
        self._closing = True
        self._watch_input()
        if self._sent == self._written:
            self.abort()

    def abort(self) -> None:
        if self._closed:
            return
        self._closed = True
        self._closing = True
        self._watch_input()
        if self._awaits_room:
            self._loop.remove_writer(self._stdout)
        for descriptor in self._descriptors[:2]:
            os.set_blocking(descriptor, True)
        for descriptor in self._descriptors:
            os.close(descriptor)
        self._loop.remove_reader(self._relay.fileno())
        self._relay.close()
        self._loop.call_soon(self._protocol.connection_lost, None)
        del self._protocol  # It holds this transport too.

    def _hear_relay(self) -> None:
        """Each byte after the first acknowledges a report."""
        try:
            if not self._descriptors:
                self._receive_descriptors()
                return
            while acknowledgements := self._relay.recv(_READ):
                self._unacknowledged -= len(acknowledgements)
        except BlockingIOError:
            self._report_if_due()
            self._watch_input()
            return
        except OSError:
            pass
        self.abort()

    def _receive_descriptors(self) -> None:
        received = array.array("i")
        space = socket.CMSG_SPACE(_DESCRIPTORS * received.itemsize)
        first_byte, ancillary, _, _ = self._relay.recvmsg(1, space, socket.MSG_CMSG_CLOEXEC)
        for _, _, data in ancillary:
            received.frombytes(data)
        if len(received) != _DESCRIPTORS:
            for descriptor in received:
                os.close(descriptor)
            self._fail(OSError("The descriptors did not arrive.") if first_byte else ConnectionError())
            return
        self._descriptors = list(received)
        self._stdin, self._stdout, self._pipe_out, self._pipe_in, self._input, self._output = received
        self._watch_input()
        if self._early:
            self.write(self._early)
        if not self._closing and (waiting := os.fstat(self._input).st_size):
            self._deliver(waiting)

    def _watch_input(self) -> None:
        reading = self._wants_input and not (self._eof or self._closing)
        reading = reading and bool(self._descriptors) and self._unacknowledged < _MAX_REPORTS
        if reading and not self._reading:
            self._loop.add_reader(self._stdin, self._receive)
        elif self._reading and not reading:
            self._loop.remove_reader(self._stdin)
        self._reading = reading

    def _receive(self) -> None:
        try:
            # A socket can be spliced only to a pipe.
            size = os.splice(self._stdin, self._pipe_in, _READ, flags=os.SPLICE_F_NONBLOCK)
            left = size
            while left:
                left -= os.splice(self._pipe_out, self._input, left)
            if not size:
                # The last line may lack its end. It is served, so the transcript must show it as whole.
                self._eof = True
                size = os.write(self._input, b"\n")
        except BlockingIOError:
            return
        except OSError as error:
            self._fail(error)
            return
        self._deliver(size)
        if self._eof and not self._closing:
            self._watch_input()
            self._protocol.eof_received()

    def _deliver(self, size: int) -> None:
        data = os.pread(self._input, size, self._read)
        self._read += size
        self._protocol.data_received(data)
        self._report_if_due()

    def _send(self) -> None:
        try:
            # Other processes share this flag, and a blocking write would hold up the daemon.
            os.set_blocking(self._stdout, False)
            self._sent += os.sendfile(self._stdout, self._output, None, self._written - self._sent)
        except BlockingIOError:
            pass
        except OSError as error:
            self._fail(error)
            return
        self._report_if_due()
        if self._closed:
            return
        if self._sent < self._written:
            if not self._awaits_room:
                self._awaits_room = True
                self._loop.add_writer(self._stdout, self._send)
        elif self._awaits_room:
            self._awaits_room = False
            self._loop.remove_writer(self._stdout)
            self._resume_writing()

    def _resume_writing(self) -> None:
        if self._closing:
            self.abort()
        elif self._writing_paused:
            self._writing_paused = False
            self._protocol.resume_writing()

    def _report_if_due(self) -> None:
        """Once the input has ended, any reply may be the last that the relay waits for."""
        progress = self._read + self._sent - self._reported
        if progress < (1 if self._eof else _REPORT_EVERY):
            return
        if self._unacknowledged < _MAX_REPORTS and not self._closed:
            self._reported += progress
            self._unacknowledged += 1
            self._tell_relay({"read": self._read, "sent": self._sent, "eof": self._eof})
            self._watch_input()

    def _fail(self, error: OSError) -> None:
        if not isinstance(error, ConnectionError):
            _log.warning("cannot use a client's stdio, so it will be relayed", error=str(error))
        self._tell_relay({"failed": True})
        self.abort()

    def _tell_relay(self, params: Object) -> None:
        with suppress(OSError):  # It has left, which `_hear_relay` will find.
            self._relay.send(_line(params))


def _line(params: Object) -> bytes:
    return JSON.encode({"jsonrpc": "2.0", "method": LEND_STDIO, "params": params}) + b"\n"
