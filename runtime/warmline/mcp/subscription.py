"""One `subscriptions/listen` to a server of the stateless era, opened again whenever it ends."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Protocol

from warmline.base.backoff import backoff
from warmline.base.errors import WarmlineError
from warmline.base.values import Json, Object
from warmline.rpc.peer import Id, Peer, RemoteError

_FIRST_DELAY = 0.25
_LONGEST_DELAY = 30.0


class Requester(Protocol):
    peer: Peer

    def request(self, method: str, params: Object) -> tuple[int, asyncio.Future[Json]]: ...

    def cancel(self, request_id: Id) -> None: ...


class ListenRequest:
    def __init__(self, client: Requester, wanted: Object, on_gap: Callable[[], None]) -> None:
        """`on_gap` is called when it has been opened again, so notifications may have been missed."""
        self._loop = asyncio.get_running_loop()
        self.request_id = 0
        self.granted: asyncio.Future[Object] = self._loop.create_future()
        """What the server first acknowledged. Empty if the subscription ended before that."""
        self._client = client
        self._wanted = wanted
        self._on_gap = on_gap
        self._reply: asyncio.Future[Json] | None = None
        self._reopening: asyncio.TimerHandle | None = None

    def open(self, failures: int = 0) -> None:
        self.request_id, self._reply = self._client.request(
            "subscriptions/listen", {"notifications": self._wanted}
        )
        self._reply.add_done_callback(partial(self._on_end, self._loop.time(), failures))

    def acknowledge(self, granted: Json) -> None:
        if not self.granted.done():
            self.granted.set_result(granted if isinstance(granted, dict) else {})

    def close(self) -> None:
        if self._reopening:
            self._reopening.cancel()
        if self._reply and self._reply.cancel():
            self._client.peer.forget(self.request_id)
            self._client.cancel(self.request_id)
        self._reply = None

    def _on_end(self, began: float, failures: int, reply: asyncio.Future[Json]) -> None:
        """The reply comes only when the subscription ends. Unless it was refused, another follows."""
        self.acknowledge({})
        if reply.cancelled() or isinstance(reply.exception(), RemoteError) or reply is not self._reply:
            return
        if self._loop.time() - began > _LONGEST_DELAY:
            failures = 0
        pause = backoff(failures, _FIRST_DELAY, _LONGEST_DELAY)
        self._reopening = self._loop.call_later(pause, self._reopen, failures + 1)

    def _reopen(self, failures: int) -> None:
        with suppress(WarmlineError):
            self.open(failures)
            self._on_gap()
