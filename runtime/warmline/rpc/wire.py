"""A peer's channel over an asyncio transport: batched writes, size limits and back-pressure."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import cast

from warmline.base.errors import TooLarge, Unavailable, WarmlineError
from warmline.base.values import LARGE, Json, Object, is_heavy
from warmline.rpc.busy_poll import BusyPoll
from warmline.rpc.codec import JSON, MSGPACK, Codec, encode_in_pieces
from warmline.rpc.framing import Frames, Framing, Lines, Oversized
from warmline.rpc.peer import Peer

WINDOW = 1024
"""Requests served at once on one connection. Later ones are not read until there is room."""
STALL = 60.0
"""Seconds that a client may read nothing, while replies wait for it, before it is dropped."""
_SILENCE = 0.25
"""Seconds without a byte after which an oversized frame is refused unfinished: it may be no frame at all."""
SLACK = 192 * 1024 * 1024
"""WebSocket cannot skip a message. One this far past the limit is still read, so that only its call fails."""
_BATCH = 8192
"""Bytes that go without waiting for the turn's end, so that the other process works while this one does."""


class Wire(asyncio.Protocol):
    """The flow control that all wires share. A subclass cuts the stream into messages.

    A `serving` wire stops reading while its client is not reading, and keeps waiting replies unencoded,
    so that many replies with one large value cost that value once. The asking side always reads:
    if both paused, neither would resume.
    """

    def __init__(self, peer: Peer, codec: Codec, *, limit: int, depth: int, serving: bool) -> None:
        self.codec = codec
        self._peer = peer
        self._limit = limit
        self._small = min(limit, LARGE)
        self._depth = depth
        self._serving = serving
        self._loop = asyncio.get_running_loop()
        self._transport: asyncio.Transport
        self._wrap: Callable[[bytes], bytes]
        """Gives the bytes that carry one message. A subclass sets it."""
        self._busy_poll = BusyPoll()
        self._inbox: deque[bytes | Oversized] = deque()
        self._held: deque[Object] = deque()
        self._batch: list[bytes] = []
        self._batch_size = 0
        self._stall: asyncio.TimerHandle | None = None
        self._flush_due = self._decoding = self._paused = self._eof = self._closing = self._ended = False
        self._encodes_in_thread = self._encoding = False
        self._reason: WarmlineError = Unavailable("The connection closed.")

    @property
    def transport(self) -> asyncio.Transport:
        return self._transport

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._peer.attach(self)

    def eof_received(self) -> bool:
        # A client may close its sending half and still wait for the answers.
        self._eof = self._serving
        self._pump()
        self._peer.handler.on_eof()
        return self._eof

    def connection_lost(self, exc: Exception | None) -> None:
        self._ended = True
        self._held.clear()
        self._end_stall()
        if self._serving:
            self._inbox.clear()
        self._pump()

    def pause_writing(self) -> None:
        if self._serving:
            self._watch_stall(None)

    def resume_writing(self) -> None:
        self._end_stall()
        self._send_held()

    def _send_held(self) -> None:
        while self._held and not (self._stall or self._encoding):
            self.send(self._held.popleft())
        if self._closing:
            self._loop.call_soon(self.close)
        self._pump()

    def send(self, message: Object) -> None:
        if self._stall or self._encoding:
            self._held.append(message)
        elif self._encodes_in_thread and is_heavy(message.get("result")):
            self._encoding = True
            work = self._loop.run_in_executor(None, encode_in_pieces, self.codec, message)
            work.add_done_callback(partial(self._encoded, message["id"]))
        else:
            self._encode(message)

    def close(self) -> None:
        """Start no more requests, since none could be answered. Held replies go as the client reads."""
        self._closing = self._serving
        if not (self._held or self._encoding):
            self._flush()
            self._transport.close()

    def abort(self) -> None:
        self._transport.abort()

    def served(self) -> None:
        if self._inbox or self._eof:
            self._pump()

    def _encode(self, message: Object) -> None:
        try:
            payload = self.codec.encode(message)
        except WarmlineError as error:
            if not self._serving:
                raise
            if "id" not in message:
                return
            payload = self._refusal(message["id"], error)
        if len(payload) > self._limit and not self._serving:
            raise self._too_large()
        self._write(self._wrap(payload))

    def _encoded(self, request_id: Json, work: asyncio.Future[bytes]) -> None:
        self._encoding = False
        try:
            payload = work.result()
        except WarmlineError as error:
            payload = self._refusal(request_id, error)
        if not self._transport.is_closing():
            self._write(self._wrap(payload))
        self._send_held()

    def _refusal(self, request_id: Json, error: WarmlineError) -> bytes:
        return self.codec.encode({"jsonrpc": "2.0", "id": request_id, "error": error.to_wire()})

    def _write(self, data: bytes) -> None:
        self._batch.append(data)
        self._batch_size += len(data)
        if self._batch_size > _BATCH:
            self._flush()
        elif self._flush_due:
            pass
        elif self._peer.is_quiet:
            self._flush()  # Nothing could join it, so waiting for the turn's end would only add a turn.
        else:
            self._flush_due = True
            self._loop.call_soon(self._flush_turn)

    def _flush_turn(self) -> None:
        self._flush_due = False
        self._flush()

    def _flush(self) -> None:
        if self._batch:
            data = b"".join(self._batch)
            self._batch = []
            self._batch_size = 0
            if not self._transport.is_closing():
                self._transport.write(data)
                self._busy_poll.sent()

    def _pump(self) -> None:
        """Deliver what has arrived, in order, for as long as there is room to answer it."""
        inbox = self._inbox
        peer = self._peer
        was_due = self._flush_due
        self._flush_due = True  # Replies wait for the flush below, so that they go in one write.
        try:
            while inbox and len(peer.serving) < WINDOW:
                if self._stall or self._decoding or self._encoding or self._closing:
                    break
                data = inbox.popleft()
                if type(data) is not bytes or len(data) > self._small:
                    self._deliver_large(data)
                    continue
                try:
                    message = self.codec.decode(data, self._depth)
                except WarmlineError as error:
                    self._reject(error, data)
                else:
                    peer.receive(message)
        finally:
            self._flush_due = was_due
        if self._batch:
            self._flush()
        if self._ended:
            if not self._decoding:
                peer.lose(self._reason)
        elif self._eof:
            if not (inbox or self._decoding or self._encoding or self._held or peer.serving):
                self.close()
        elif self._paused != bool(inbox) and not self._transport.is_closing():
            self._paused = not self._paused
            if self._paused:
                self._transport.pause_reading()
            else:
                self._transport.resume_reading()

    def _deliver_large(self, data: bytes | Oversized) -> None:
        if isinstance(data, Oversized) or len(data) > self._limit:
            self._reject(self._too_large(), data)
            return
        self._decoding = True
        work = self._loop.run_in_executor(None, self.codec.decode, data, self._depth)
        work.add_done_callback(partial(self._decoded, data))

    def _decoded(self, data: bytes, work: asyncio.Future[Json]) -> None:
        self._decoding = False
        try:
            self._peer.receive(work.result())
        except WarmlineError as error:
            self._reject(error, data)
        finally:
            self._pump()

    def _reject(self, error: WarmlineError, message: bytes | Oversized) -> None:
        self._peer.reject_unreadable(error, self.codec, message)

    def _too_large(self) -> TooLarge:
        return TooLarge(f"A message is over {self._limit:,} bytes. Make it smaller, or raise limits.message.")

    def _watch_stall(self, waiting_before: int | None) -> None:
        waiting = self._transport.get_write_buffer_size()
        if waiting == waiting_before:
            self.abort()
        else:
            self._stall = self._loop.call_later(STALL, self._watch_stall, waiting)

    def _end_stall(self) -> None:
        if self._stall:
            self._stall.cancel()
            self._stall = None


class StreamWire(Wire):
    """JSON lines or msgpack frames on a socket or pipe. With no codec, the first byte decides."""

    def __init__(self, peer: Peer, codec: Codec | None, *, limit: int, depth: int, serving: bool) -> None:
        super().__init__(peer, codec or JSON, limit=limit, depth=depth, serving=serving)
        self._encodes_in_thread = serving
        self._decided = codec is not None
        self._framing: Framing = Frames(limit) if self.codec.binary else Lines(limit, replies=not serving)
        self._wrap = self._framing.wrap
        self._silence: asyncio.TimerHandle | None = None

    def data_received(self, data: bytes) -> None:
        self._busy_poll.received()
        if not self._decided:
            self._decided = True
            if data[:1] != b"{":
                self.codec = MSGPACK
                self._framing = Frames(self._limit)
                self._wrap = self._framing.wrap
        self._inbox.extend(self._framing.feed(data))
        if self._silence:
            self._silence.cancel()
        self._silence = self._loop.call_later(_SILENCE, self._give_up) if self._framing.skipping else None
        self._pump()

    def eof_received(self) -> bool:
        self._inbox.extend(self._framing.give_up())
        return super().eof_received()

    def _give_up(self) -> None:
        # While reading is paused the silence is ours.
        if self._paused and not self._ended:
            self._silence = self._loop.call_later(_SILENCE, self._give_up)
        else:
            self._inbox.extend(self._framing.give_up())
            self._pump()
