"""Lending an MCP client's stdin and stdout to the daemon, and taking them back. Only Linux can.

The relay offers them with a `LEND_STDIO` notification, and sends them if the daemon accepts. With them go two
files in memory: transcripts of the input and of the output. The daemon moves each byte between the client and
a transcript with a system call that also moves the file's position. So however the daemon dies, the relay
knows exactly what it had read and what it had sent. Until then the daemon reports its positions now and then,
and the relay reads up to them and frees the memory.
"""

from __future__ import annotations

import mmap
import os
import socket
import stat
import sys
from contextlib import suppress

_FREED_AT_ONCE = 2 * 1024 * 1024
"""A huge page. The client's pipe may still refer to what was sent, and freeing part of a page zeroes it."""


def can_lend(stdin: int, stdout: int) -> bool:
    """Reading a file or a terminal could hold up the daemon, and one socket for both can be reset."""
    if sys.platform != "linux" or os.path.sameopenfile(stdin, stdout):
        return False
    return _is_local_stream(stdin) and _is_local_stream(stdout) and _has_transcripts()


def _has_transcripts() -> bool:
    """A sandbox may lack the system calls."""
    try:
        with open(os.memfd_create("warmline-mcp"), "r+b") as file:
            file.truncate(_FREED_AT_ONCE)
            _free(file.fileno(), 0)
    except (OSError, AttributeError):
        return False
    return True


def _free(descriptor: int, offset: int) -> None:
    with mmap.mmap(descriptor, _FREED_AT_ONCE, offset=offset) as pages:
        pages.madvise(mmap.MADV_REMOVE)


def _is_local_stream(descriptor: int) -> bool:
    mode = os.fstat(descriptor).st_mode
    if not stat.S_ISSOCK(mode):
        return stat.S_ISFIFO(mode)
    with socket.socket(fileno=os.dup(descriptor)) as connection:
        return (connection.family, connection.type) == (socket.AF_UNIX, socket.SOCK_STREAM)


class Transcript:
    """A file in memory that only grows, and is read once."""

    def __init__(self) -> None:
        self.descriptor = os.memfd_create("warmline-mcp")
        self.partial = bytearray()
        """What has been read of a line whose end has not."""
        self._read = 0
        self._freed = 0

    def size(self) -> int:
        return os.fstat(self.descriptor).st_size

    def lines_until(self, end: int) -> list[bytes]:
        """The lines that end between the last call's `end` and this one's, without their ends."""
        data = os.pread(self.descriptor, end - self._read, self._read)
        self._read = end
        while end - self._freed >= _FREED_AT_ONCE:
            _free(self.descriptor, self._freed)
            self._freed += _FREED_AT_ONCE
        *lines, rest = data.split(b"\n")
        if lines:
            lines[0] = bytes(self.partial) + lines[0]
            self.partial.clear()
        self.partial += rest
        return lines


class LentStdio:
    """`unread` was taken from stdin already, and the daemon begins with it."""

    def __init__(self, stdin: int, stdout: int, unread: bytes) -> None:
        self.input = Transcript()
        self.output = Transcript()
        self._stdio = [stdin, stdout]
        self._pipe = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        """The input's way to its transcript."""
        with open(self.input.descriptor, "wb", closefd=False) as file:
            file.write(unread)

    def send(self, daemon: socket.socket) -> None:
        socket.send_fds(
            daemon, [b"."], [*self._stdio, *self._pipe, self.input.descriptor, self.output.descriptor]
        )

    def take_back(self) -> bytes:
        """Call once the daemon has let go. Returns the rest of the whole lines that it had yet to send."""
        for descriptor in self._stdio:
            os.set_blocking(descriptor, True)
        sent = os.lseek(self.output.descriptor, 0, os.SEEK_CUR)
        unsent = os.pread(self.output.descriptor, self.output.size() - sent, sent)
        return unsent[: unsent.rfind(b"\n") + 1]

    def unserved(self) -> bytes:
        """What was taken from stdin after the last line of the input's transcript."""
        unserved = bytes(self.input.partial)
        with suppress(BlockingIOError):
            while data := os.read(self._pipe[0], 64 * 1024):
                unserved += data
        return unserved

    def close(self) -> None:
        for descriptor in (*self._pipe, self.input.descriptor, self.output.descriptor):
            os.close(descriptor)
