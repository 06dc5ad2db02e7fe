"""Middleware that keeps each LangChain thread in a session, and shows the model the assembled view."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.messages import BaseMessage, HumanMessage
from langchain_core.runnables import ensure_config
from langchain_core.utils.function_calling import convert_to_openai_tool

from warmline.base.errors import InvalidRequest, NotFound
from warmline.base.values import Json, Object
from warmline.client.asynchronous import AsyncClient
from warmline.client.blocking import Client
from warmline.client.frameworks.for_langchain import thread_session
from warmline.client.frameworks.langchain_messages import ModelInput, from_view, note_prefix, to_stored
from warmline.client.frameworks.steps import Steps, await_steps, run_steps

_START = "langchain.start"
"""A hidden key of the session's state: the index and the id of the thread's first message."""
_BYTES_PER_TOKEN = 3


class WarmlineMiddleware(AgentMiddleware[Any, Any, Any]):
    """It keeps nothing itself, so one serves any number of threads, in any number of processes."""

    def __init__(self, client: Client | AsyncClient, window: int | None, reserve: int, recall: bool) -> None:
        super().__init__()
        self._client = client
        self._window = window
        self._reserve = reserve
        self._recall = recall

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        session = self._session(request)
        if session is None:
            return handler(request)
        shown, length = run_steps(self._client, self._assemble(session, request))
        response = handler(request.override(messages=shown.messages))
        run_steps(self._client, _append_reply(session, response.result, shown, length))
        return response

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        session = self._session(request)
        if session is None:
            return await handler(request)
        shown, length = await await_steps(self._client, self._assemble(session, request))
        response = await handler(request.override(messages=shown.messages))
        await await_steps(self._client, _append_reply(session, response.result, shown, length))
        return response

    def wrap_tool_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        with self._tools_in_session():
            return handler(request)

    async def awrap_tool_call(self, request: Any, handler: Callable[[Any], Awaitable[Any]]) -> Any:
        with self._tools_in_session():
            return await handler(request)

    def after_agent(self, state: Any, runtime: Any) -> None:
        """A run can end on a tool's result, or on a reply that other middleware has edited."""
        if session := self._session(None):
            run_steps(self._client, _store_thread(session, state["messages"]))

    async def aafter_agent(self, state: Any, runtime: Any) -> None:
        if session := self._session(None):
            await await_steps(self._client, _store_thread(session, state["messages"]))

    @contextmanager
    def _tools_in_session(self) -> Iterator[None]:
        session = self._session(None)
        token = thread_session.set(session.name if session else thread_session.get())
        try:
            yield
        finally:
            thread_session.reset(token)

    def _session(self, request: ModelRequest[Any] | None) -> Any:
        """None if the run has no thread."""
        config = ensure_config().get("configurable", {})
        owner = config.get("warmline_owner")
        if owner is not None:
            owner = str(owner)
        if config.get("thread_id") is None:
            if owner is not None:
                raise InvalidRequest("A `warmline_owner` owns a thread. Give the run a `thread_id` too.")
            return None
        name = str(config["thread_id"])
        # An agent inside another graph shares its thread, but not its messages.
        if outer_tasks := config.get("checkpoint_ns", "").rpartition("|")[0]:
            name += f"/{outer_tasks}"
        window = self._window
        if window is None and request is not None:
            window = (getattr(request.model, "profile", None) or {}).get("max_input_tokens")
        return self._client.session(name, window=window, owner=owner)

    def _assemble(self, session: Any, request: ModelRequest[Any]) -> Steps[tuple[ModelInput, int]]:
        """What to show the model, and the length of the history that it was made from."""
        length = yield from _store_thread(session, request.messages)
        preamble = _preamble(request)
        reserve = self._reserve + len(json.dumps(preamble, ensure_ascii=False).encode()) // _BYTES_PER_TOKEN
        query = _last_question(request.messages) if self._recall else None
        assembly = yield session.assemble(reserve=reserve, recall=query)
        return from_view(assembly.messages, request.messages, preamble), length


def _store_thread(session: Any, thread: Sequence[BaseMessage]) -> Steps[int]:
    """Make the history end with the thread's messages, and give its length.

    Where the thread was edited or rewound, so is the history. A thread that starts anew, as one without a
    checkpointer does in each run, is added to what is there.
    """
    history = (yield session.history()).messages
    messages = [stored for message in thread for stored in to_stored(message)]
    if not messages:
        return len(history)
    try:
        start = (yield session.state.get(_START)).value
    except NotFound:
        start = {"index": 0, "id": None}
    index = min(start["index"], len(history))
    is_same_thread = thread[0].id is not None and thread[0].id == start["id"]
    if not (is_same_thread or _overlaps(history[index:], messages)):
        index = len(history)
    if start != (current := {"index": index, "id": thread[0].id}):
        yield session.state.set(_START, current, hidden=True)
    common = _common_length(history[index:], messages)
    if index + common < len(history):
        yield session.truncate(index + common, if_length=len(history))
    if messages[common:]:
        yield session.append(messages[common:], if_length=index + common)
    return index + len(messages)


def _overlaps(stored: list[Object], messages: list[Object]) -> bool:
    """Whether the messages go on from the stored ones, or repeat one of the model's replies."""
    if messages[: len(stored)] == stored:
        return True
    return any(message in stored for message in messages if message["role"] == "assistant")


def _common_length(stored: list[Object], messages: list[Object]) -> int:
    for index, (kept, message) in enumerate(zip(stored, messages, strict=False)):
        if kept != message:
            return index
    return min(len(stored), len(messages))


def _append_reply(session: Any, reply: Sequence[BaseMessage], shown: ModelInput, length: int) -> Steps[None]:
    for message in reply:
        note_prefix(message, shown.digest)
    yield session.append([stored for message in reply for stored in to_stored(message)], if_length=length)


def _preamble(request: ModelRequest[Any]) -> Json:
    """The system prompt and the tools, which LangChain sends itself."""
    system = request.system_message.content if request.system_message else None
    tools = [tool if isinstance(tool, dict) else convert_to_openai_tool(tool) for tool in request.tools]
    return json.loads(json.dumps([system, tools], default=str))


def _last_question(messages: Sequence[BaseMessage]) -> str | None:
    for message in reversed(messages):
        if isinstance(message, HumanMessage) and message.text.strip():
            return message.text[:1000]
    return None
