"""What LangGraph's running task says about a tool call: which call it is, and whether a resume would know it.

LangGraph is not imported. All of this comes from the config that it hands to a node.
"""

from __future__ import annotations

import asyncio
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import ensure_config

from warmline.base.errors import Unavailable
from warmline.base.values import Object
from warmline.client.frameworks.toolset import derive_key

CHECKPOINT_TIMEOUT = 30.0
"""Seconds that a write waits for the checkpointer."""
_FIRST_PAUSE = 0.001
_LONGEST_PAUSE = 0.1

# LangGraph makes a task's state reader anew each time that it runs the task, so these counts start afresh.
_calls_made: WeakKeyDictionary[object, Counter[tuple[int, str]]] = WeakKeyDictionary()
_calls_made_lock = threading.Lock()


class GraphTask:
    """One run of one node, in a graph that has a checkpointer."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self._checkpointer = config["__pregel_checkpointer"]
        self._read_state: Callable[[str], object] = config["__pregel_read"]
        execution = getattr(config.get("__pregel_runtime"), "execution_info", None)
        self._attempt: int = getattr(execution, "node_attempt", 1)
        self._durability: str = config.get("__pregel_durability", "async")
        self._thread = str(config.get("thread_id"))
        # The ids of the tasks from the outermost graph down to this one, joined by `|`.
        self._path: str = config["checkpoint_ns"]
        # The checkpoint that each of those graphs stands at, by its namespace.
        self._checkpoints: Mapping[str, str] = config["checkpoint_map"]

    @classmethod
    def current(cls) -> GraphTask | None:
        """None outside a graph, or in one with no checkpointer: nothing there can be resumed."""
        config = ensure_config().get("configurable", {})
        if config.get("__pregel_checkpointer") and "__pregel_read" in config:
            return cls(config)
        return None

    def next_key(self, call_id: str, tool: str, args: Object) -> str:
        """The key of a call that is about to be made. A resume gets the same one, and a new call never does.

        A task's id changes when a thread is replayed from a checkpoint, so the messages that led to the call
        name it where they can. Equal calls within one run of the task are numbered.

        They can for a call that stands once, unanswered, in the last `AIMessage`. In a subgraph, the task
        that runs it counts too. For any other call, a replay from a `checkpoint_id` or an `update_state`
        makes a new task, and so a new key.
        """
        conversation = self._conversation(call_id, tool, args)
        if conversation is None:
            origin: object = self._path
        else:
            origin = [self._path.rpartition("|")[0], conversation]
        call = derive_key("langgraph", self._thread, origin, call_id, tool, args)
        with _calls_made_lock:
            made = _calls_made.setdefault(self._read_state, Counter())
            made[self._attempt, call] += 1
            return f"{call}/{made[self._attempt, call]}"

    def wait_until_saved(self) -> None:
        """Return once a resume would start from this task. Raises `Unavailable` if that takes too long.

        By default LangGraph saves in the background. After a crash before that, it would ask the model again,
        and the write would come back as a new call.
        """
        if _blocks_a_loop():
            return  # The checkpointer may need that loop.
        started = time.monotonic()
        with suppress(NotImplementedError):  # An async-only checkpointer.
            for namespace in self._namespaces_being_saved():
                while not self._is_saved(namespace, self._checkpointer.get_tuple(self._latest(namespace))):
                    time.sleep(_pause(started))

    async def await_saved(self) -> None:
        """As `wait_until_saved`."""
        started = time.monotonic()
        with suppress(NotImplementedError):  # A blocking-only checkpointer.
            for namespace in self._namespaces_being_saved():
                latest = self._latest(namespace)
                while not self._is_saved(namespace, await self._checkpointer.aget_tuple(latest)):
                    await asyncio.sleep(_pause(started))

    def _conversation(self, call_id: str, tool: str, args: Object) -> list[str] | None:
        """The ids of the messages up to the model's last, if that has this call once and it is unanswered."""
        try:
            messages = self._read_state("messages")
        except KeyError:
            return None
        if not isinstance(messages, Sequence):
            return None
        history = list(messages)
        while history and not isinstance(history[-1], AIMessage):
            later = history.pop()
            if isinstance(later, ToolMessage) and later.tool_call_id == call_id:
                return None
        if not history:
            return None
        calls = [(call["id"] or "", call["name"], call["args"]) for call in history[-1].tool_calls]
        if calls.count((call_id, tool, args)) != 1:
            return None
        ids = [getattr(message, "id", "") for message in history]
        return ids if all(ids) else None

    def _namespaces_being_saved(self) -> list[str]:
        """With `sync` the checkpoints are saved already, and with `exit` they will not be."""
        if self._durability != "async":
            return []
        return list(self._checkpoints)

    def _latest(self, namespace: str) -> Object:
        return {"configurable": {"thread_id": self._thread, "checkpoint_ns": namespace}}

    def _is_saved(self, namespace: str, latest: Any) -> bool:
        if latest is None:
            # Among nested graphs, the config does not tell which of them use this checkpointer.
            return len(self._checkpoints) > 1
        return bool(latest.checkpoint["id"] >= self._checkpoints[namespace])  # The ids grow with time.


def _pause(started: float) -> float:
    waited = time.monotonic() - started
    if waited > CHECKPOINT_TIMEOUT:
        raise Unavailable(
            f"LangGraph's checkpointer did not save this step in {CHECKPOINT_TIMEOUT:g}s, so the write was "
            "not sent: a resume could have repeated it. Mend the checkpointer and resume the thread, or pass "
            'durability="sync" to leave the waiting to LangGraph.'
        )
    return min(_FIRST_PAUSE + waited / 4, _LONGEST_PAUSE)


def _blocks_a_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
