"""Those who hear of a store's commits."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence

from warmline.store.base import Partition


class Subscribers:
    def __init__(self) -> None:
        self._listeners: dict[object, Callable[[Partition], None]] = {}
        self._followers: dict[Partition, dict[object, Callable[[Sequence[str]], None]]] = {}

    def add(self, listener: Callable[[Partition], None]) -> Callable[[], None]:
        """Once the result is called, the listener hears nothing more."""
        token = object()
        self._listeners[token] = listener

        def unsubscribe() -> None:
            self._listeners.pop(token, None)

        return unsubscribe

    def follow(self, partition: Partition, listener: Callable[[Sequence[str]], None]) -> Callable[[], None]:
        token = object()
        self._followers.setdefault(partition, {})[token] = listener

        def stop() -> None:
            followers = self._followers.get(partition, {})
            if followers.pop(token, None) and not followers:
                del self._followers[partition]

        return stop

    def notify(self, partition: Partition, about: Sequence[str]) -> None:
        # A callback for each, so that a listener that raises harms nobody else.
        loop = asyncio.get_running_loop()
        for token in self._listeners:
            loop.call_soon(self._call, token, partition)
        for token in self._followers.get(partition, ()):
            loop.call_soon(self._call_follower, token, partition, about)

    def _call_follower(self, token: object, partition: Partition, about: Sequence[str]) -> None:
        if listener := self._followers.get(partition, {}).get(token):
            listener(about)

    def _call(self, token: object, partition: Partition) -> None:
        if listener := self._listeners.get(token):
            listener(partition)
