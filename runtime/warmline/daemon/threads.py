"""The loop's threads. Each namespace has its own, so that none waits behind another's work."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from warmline.base.caller import working_for
from warmline.base.turns import taking_turns

T = TypeVar("T")

_PER_NAMESPACE = 6
_MOST_IDLE = 4


class NamespaceThreads(ThreadPoolExecutor):
    """Hands work to the pool of the namespace that the calling task is `working_for`."""

    def __init__(self) -> None:
        super().__init__(1)
        self._pools: dict[str | None, ThreadPoolExecutor] = {}
        """The most recently used is last."""
        self._unfinished: Counter[str | None] = Counter()
        self._lock = threading.Lock()

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        namespace = working_for.get()
        pool = self._pools.pop(namespace, None) or ThreadPoolExecutor(_PER_NAMESPACE, "warmline")
        self._pools[namespace] = pool
        with self._lock:
            self._unfinished[namespace] += 1
            idle = [name for name in self._pools if name not in self._unfinished]
        for name in idle[:-_MOST_IDLE]:
            self._pools.pop(name).shutdown(wait=False)
        future = pool.submit(taking_turns, partial(fn, *args, **kwargs))
        future.add_done_callback(partial(self._finished, namespace))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        for pool in list(self._pools.values()):
            pool.shutdown(wait, cancel_futures=cancel_futures)

    def _finished(self, namespace: str | None, future: Future[Any]) -> None:
        with self._lock:
            self._unfinished[namespace] -= 1
            if not self._unfinished[namespace]:
                del self._unfinished[namespace]
