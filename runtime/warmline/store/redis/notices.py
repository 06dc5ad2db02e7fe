"""Notices of commits, from this daemon directly and from the others by pub/sub."""

from __future__ import annotations

import asyncio
import uuid
from collections.abc import Sequence
from contextlib import closing, suppress

from redis.exceptions import ResponseError

from warmline.base.errors import Unavailable
from warmline.store.base import Partition
from warmline.store.redis.layout import join, unjoin
from warmline.store.redis.nodes import Nodes
from warmline.store.subscribers import Subscribers

_PING_EVERY = 1.0
_RETRY_AFTER = 0.25


class Notices:
    def __init__(self, nodes: Nodes) -> None:
        # Channels, unlike keys, are common to all of a server's databases.
        self.channel = f"{nodes.url.prefix}:notices:{nodes.url.db}"
        self.tried = asyncio.Event()
        """Set once the first attempt to subscribe has ended, either way."""
        self._nodes = nodes
        self._signature = uuid.uuid4().hex.encode() + b" "
        self.subscribers = Subscribers()

    def message(self, partition: Partition, about: Sequence[str]) -> bytes:
        return self._signature + join(*partition, *about).encode()

    async def listen(self) -> None:
        """Runs until cancelled. What is published between two subscriptions is missed."""
        while True:
            with suppress(Unavailable):
                await self._stay_subscribed()
            self.tried.set()
            await asyncio.sleep(_RETRY_AFTER)

    async def _stay_subscribed(self) -> None:
        await self._nodes.layout()
        with closing(self._nodes.private_link()) as link:
            link.on_message = self._on_message
            reply = await link.ask(["SUBSCRIBE", self.channel])
            self.tried.set()
            while not isinstance(reply, ResponseError):
                await asyncio.sleep(_PING_EVERY)
                reply = await link.ask(["PING"])

    def _on_message(self, message: bytes) -> None:
        if not message.startswith(self._signature):
            with suppress(TypeError, ValueError):  # Anybody can publish anything.
                kind, namespace, name, *about = unjoin(message[len(self._signature) :])
                self.subscribers.notify(Partition(kind, namespace, name), about)
