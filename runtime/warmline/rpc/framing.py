"""Cutting a byte stream into messages, without I/O. A message past the limit is never buffered."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

from warmline.rpc.error_flag import ErrorFlag

EDGE = 1024


@dataclass(frozen=True, slots=True)
class Oversized:
    """The two ends of a message that was dropped."""

    head: bytes
    tail: bytes
    error_flag: bool | None = None
    """If it is a JSON reply, whether its result has `isError`. None if that was not, or cannot be, told."""


class Framing(Protocol):
    @property
    def skipping(self) -> bool:
        """Whether a message's announced length is past the limit, and that has not been reported."""

    def give_up(self) -> list[bytes | Oversized]:
        """What can be told of the unfinished message, if the rest of it never comes."""

    def feed(self, data: bytes) -> list[bytes | Oversized]:
        """The messages that these bytes complete."""

    def wrap(self, payload: bytes) -> bytes:
        """The bytes that carry one message."""


class Partial:
    """A message that is still arriving. Past the limit it keeps only its ends, and of a reply its flag."""

    def __init__(self, limit: int, *, is_reply: bool = False) -> None:
        self.size = 0
        self._limit = limit
        self._is_reply = is_reply
        self._parts: list[bytes] = []
        self._ends: Oversized | None = None
        self._flag: ErrorFlag | None = None

    def add(self, data: bytes, *, oversized: bool = False) -> None:
        """`oversized` says that the message is past the limit, however little of it is given."""
        self.size += len(data)
        self._parts.append(data)
        if not (oversized or self.size > self._limit):
            return
        if oversized:
            self._flag = None
        elif self._ends is None and self._is_reply:
            self._flag = ErrorFlag()
        ends = self._ends or Oversized(b"", b"")
        for part in self._parts:
            ends = Oversized((ends.head + part[:EDGE])[:EDGE], (ends.tail + part[-EDGE:])[-EDGE:])
            if self._flag:
                self._flag.feed(part)
        self._ends = ends
        self._parts = []

    def peek(self) -> Oversized:
        return self._ends or Oversized(b"", b"")

    def take(self) -> bytes | Oversized:
        whole = self._ends or b"".join(self._parts)
        if self._ends and self._flag:
            whole = Oversized(self._ends.head, self._ends.tail, self._flag.finish())
        self.size = 0
        self._parts = []
        self._ends = self._flag = None
        return whole


class Lines:
    """One message a line. Blank lines are skipped."""

    skipping = False

    def __init__(self, limit: int, *, replies: bool = False) -> None:
        self._limit = limit
        self._partial = Partial(limit, is_reply=replies)

    def feed(self, data: bytes) -> list[bytes | Oversized]:
        lines = data.split(b"\n")
        rest = lines.pop()
        if not (rest or self._partial.size) and len(data) <= self._limit:
            return [*filter(bytes.strip, lines)]
        messages: list[bytes | Oversized] = []
        for line in lines:
            message: bytes | Oversized = line
            if self._partial.size or len(line) > self._limit:
                self._partial.add(line)
                message = self._partial.take()
            if isinstance(message, Oversized) or (message and not message.isspace()):
                messages.append(message)
        if rest:
            self._partial.add(rest)
        return messages

    def give_up(self) -> list[bytes | Oversized]:
        return self.feed(b"\n")

    def wrap(self, payload: bytes) -> bytes:
        return payload + b"\n"


class Frames:
    """A 4-byte big-endian length, then the message.

    A frame past the limit is skipped, and reported once: at its end, where its id may be, or by `give_up`.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._header = b""
        self._length = 0
        self._partial = Partial(limit)
        self._reported = False

    def feed(self, data: bytes) -> list[bytes | Oversized]:
        messages: list[bytes | Oversized] = []
        if self._header:
            data = self._header + data
            self._header = b""
        at = 0
        end = len(data)
        while at < end:
            if self._length:
                at = self._continue(data, at, messages)
            elif end - at < 4:
                self._header = data[at:]
                at = end
            else:
                length = int.from_bytes(data[at : at + 4])
                at += 4
                if length <= self._limit and at + length <= end:
                    messages.append(data[at : at + length])
                    at += length
                else:
                    self._length = length
                    self._reported = False
        return messages

    @property
    def skipping(self) -> bool:
        return self._length > self._limit and not self._reported

    def give_up(self) -> list[bytes | Oversized]:
        if not self.skipping:
            return []
        self._reported = True
        return [self._partial.peek()]

    def _continue(self, data: bytes, at: int, messages: list[bytes | Oversized]) -> int:
        piece = data[at : at + self._length - self._partial.size]
        self._partial.add(piece, oversized=self._length > self._limit)
        if self._partial.size == self._length:
            message = self._partial.take()
            self._length = 0
            if not self._reported:
                messages.append(message)
        return at + len(piece)

    def wrap(self, payload: bytes) -> bytes:
        return len(payload).to_bytes(4) + payload
