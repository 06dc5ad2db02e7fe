"""Tools and sessions for agent frameworks. A framework is imported only when its function is called."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar, overload

from warmline.base.formats import MAX_OPENAI_TOOLS, Format
from warmline.base.values import Object
from warmline.client.asynchronous import AsyncClient
from warmline.client.blocking import Client
from warmline.client.frameworks.toolset import Toolset
from warmline.client.request import as_list
from warmline.client.results import Tool as ListedTool

if TYPE_CHECKING:
    from agents import Session, Tool
    from langchain.agents.middleware import AgentMiddleware
    from langchain_core.tools import BaseTool

T = TypeVar("T")

_SHAPE: Format = "anthropic"
"""The flat one, with no limit of its own. Its schemas are those of every provider."""


@overload
def langchain_tools(
    client: Client,
    tools: str | Sequence[str] | None = None,
    *,
    session: str | None = None,
    max_tokens: int | None = None,
    images: bool = True,
    max_tools: int | None = MAX_OPENAI_TOOLS,
) -> list[BaseTool]: ...
@overload
def langchain_tools(
    client: AsyncClient,
    tools: str | Sequence[str] | None = None,
    *,
    session: str | None = None,
    max_tokens: int | None = None,
    images: bool = True,
    max_tools: int | None = MAX_OPENAI_TOOLS,
) -> Coroutine[Any, Any, list[BaseTool]]: ...
def langchain_tools(
    client: Client | AsyncClient,
    tools: str | Sequence[str] | None = None,
    *,
    session: str | None = None,
    max_tokens: int | None = None,
    images: bool = True,
    max_tools: int | None = MAX_OPENAI_TOOLS,
) -> list[BaseTool] | Coroutine[Any, Any, list[BaseTool]]:
    """The tools that match the globs, or all, for LangChain and LangGraph. Await it with an async client.

    A failed call is a message to the model, not an exception. A result over `max_tokens` is pruned, and
    the model gets the means to read the rest. A write that a resumed agent asks for again gives its recorded
    outcome. Past `max_tools`, the search tool stands in for the rest. Raises `UnknownTool` for a glob that
    matches nothing.

    The tools fit `create_agent`, `bind_tools` and `ToolNode`. A failure's message has the `status` `error`.
    PNG, JPEG, GIF and WebP images become image blocks, and other binary data a note. A `warning`, or a
    connection that was `reset`, adds a note too. A resumed agent reads afresh, but `warmline__call`,
    `warmline__run_plan` and a tool whose server is reconnecting count as writes. An async client serves only
    agents in its own event loop.
    """
    with _requiring("langchain_core", package="langchain"):
        from warmline.client.frameworks.for_langchain import adapt
    return _adapt_all(Toolset(client, _globs(tools), session, max_tokens, images), adapt, max_tools)


@overload
def openai_agents_tools(
    client: Client,
    tools: str | Sequence[str] | None = None,
    *,
    session: str | None = None,
    max_tokens: int | None = None,
    images: bool = True,
    max_tools: int | None = MAX_OPENAI_TOOLS,
) -> list[Tool]: ...
@overload
def openai_agents_tools(
    client: AsyncClient,
    tools: str | Sequence[str] | None = None,
    *,
    session: str | None = None,
    max_tokens: int | None = None,
    images: bool = True,
    max_tools: int | None = MAX_OPENAI_TOOLS,
) -> Coroutine[Any, Any, list[Tool]]: ...
def openai_agents_tools(
    client: Client | AsyncClient,
    tools: str | Sequence[str] | None = None,
    *,
    session: str | None = None,
    max_tokens: int | None = None,
    images: bool = True,
    max_tools: int | None = MAX_OPENAI_TOOLS,
) -> list[Tool] | Coroutine[Any, Any, list[Tool]]:
    """As `langchain_tools`, for the OpenAI Agents SDK. Each tool is a `FunctionTool`.

    Strict mode is off, since it would make optional arguments required. The SDK has no id for a run, so the
    tools add one to its saved state, as an empty entry `warmline-run:ID` among the approvals. Each
    `Runner.run` from an input is a new run, with or without a `Session`.
    """
    with _requiring("agents", package="openai-agents"):
        from warmline.client.frameworks.for_openai_agents import adapt
    return _adapt_all(Toolset(client, _globs(tools), session, max_tokens, images), adapt, max_tools)


def langchain_middleware(
    client: Client | AsyncClient, *, window: int | None = None, reserve: int = 0, recall: bool = False
) -> AgentMiddleware[Any, Any, Any]:
    """For `create_agent`: keeps each thread in the session of its id, and shows the model the assembled view.

    `window` is by default the model's own, and `reserve` is kept free of it. With `recall`, the memories
    that match the last question are added. The run's `configurable` may give a `warmline_owner`.

    LangGraph's own state keeps every message as it is. A thread that is rewound or edited truncates the
    session where they differ. A run that starts with none of the earlier messages keeps them. An agent inside
    another graph has a session named `THREAD/TASK` for each run. Each call of the model reads the whole
    history.
    """
    with _requiring("langchain", "langchain_core", package="langchain"):
        from warmline.client.frameworks.langchain_middleware import WarmlineMiddleware
    return WarmlineMiddleware(client, window, reserve, recall)


def openai_agents_session(
    client: Client | AsyncClient,
    name: str,
    *,
    window: int | None = None,
    reserve: int = 0,
    owner: str | None = None,
) -> Session:
    """The session of that name as an Agents SDK `Session`. Each run starts from its assembled view.

    The view fits in `window` less `reserve`, which must hold the instructions, the tools and the run itself.

    Items are stored in the `responses` format, reasoning included. `get_items()` gives the view, and
    `get_items(limit)` the latest originals. `add_items` appends all or none, `pop_item` truncates by one, and
    `clear_session` deletes the session with its state.
    """
    with _requiring("agents", package="openai-agents"):
        from warmline.client.frameworks.openai_agents_session import OpenAIAgentsSession
    session = client.session(name, format="responses", window=window, owner=owner)
    return OpenAIAgentsSession(client, session, reserve)


def _adapt_all(
    toolset: Toolset, adapt: Callable[[Toolset, Object], T], max_tools: int | None
) -> list[T] | Coroutine[Any, Any, list[T]]:
    def adapted(schemas: list[Object], tools: list[ListedTool]) -> list[T]:
        listed = toolset.with_effects(tools)
        return [adapt(listed, schema) for schema in schemas]

    async def adapt_async(client: AsyncClient) -> list[T]:
        tools = await client.tools()
        return adapted(await client.tool_schemas(_SHAPE, toolset.choose(tools), max_tools=max_tools), tools)

    client = toolset.client
    if isinstance(client, AsyncClient):
        return adapt_async(client)
    tools = client.tools()
    return adapted(client.tool_schemas(_SHAPE, toolset.choose(tools), max_tools=max_tools), tools)


def _globs(tools: str | Sequence[str] | None) -> tuple[str, ...] | None:
    globs = as_list(tools)
    return None if globs is None else tuple(globs)


@contextmanager
def _requiring(*modules: str, package: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        module = (error.name or "").partition(".")[0]
        if module not in modules:
            raise
        message = f"This adapter needs {package} ({error}). Run `pip install --upgrade {package}`."
        raise ImportError(message, name=module) from error
