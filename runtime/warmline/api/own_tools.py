"""Warmline's own tools, and their backend. Each acts with its caller's grant, namespace and owner."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Hashable
from dataclasses import replace
from functools import partial
from math import inf

from msgspec import structs

from warmline.api import memory_resource, memory_tools, run_tools
from warmline.api.results import view_of
from warmline.base.caller import CALLS_OTHERS, OWN_TOOLS, working_for
from warmline.base.values import Object
from warmline.config.settings import Effect, Retry
from warmline.dispatch.effects import Policy
from warmline.dispatch.questions import Questions
from warmline.dispatch.registry import OWN_SERVER
from warmline.dispatch.search import ToolSearch
from warmline.dispatch.tool import RegisteredTool
from warmline.mcp.results import from_value
from warmline.memory.facts import Facts
from warmline.memory.memory import Memory
from warmline.results.handles import ResultStore
from warmline.runs import nesting
from warmline.runs.code.signatures import signature
from warmline.runs.runs import Runs
from warmline.upstream.sending import Answered, BackendRequest, Sent

MAX_TOKENS = 8000
"""What a model is shown of an output or a result, unless it asks for more."""

_TEXT = {"type": "string"}
_OBJECT = {"type": "object"}
_COUNT = {"type": "integer", "minimum": 1}


def own_tools() -> list[RegisteredTool]:
    return [
        _tool(
            "run_plan",
            "write",
            run_tools.PLAN_DESCRIPTION,
            {"plan": _OBJECT},
            {"inputs": _OBJECT, "max_tokens": _COUNT},
        ),
        _tool(
            "run_code",
            "write",
            run_tools.CODE_DESCRIPTION,
            {"code": _TEXT},
            {"inputs": _OBJECT, "max_tokens": _COUNT},
        ),
        _tool(
            "search_tools",
            "read",
            "Find tools by what they do. Gives the best matches, with their schemas and Python signatures.",
            {"query": _TEXT},
            {"limit": _COUNT},
        ),
        _tool(
            "call",
            "write",
            "Call any tool by its full name, such as one that warmline__search_tools found.",
            {"tool": _TEXT},
            {"args": _OBJECT},
        ),
        _tool(
            "read_result",
            "read",
            "Read more of a result that was shortened, by its handle. `path` is a JMESPath, such as "
            "items[:20].name. `offset` and `limit` page a list or a text; go on from `next`.",
            {"handle": _TEXT},
            {"path": _TEXT, "offset": _COUNT | {"minimum": 0}, "limit": _COUNT, "max_tokens": _COUNT},
        ),
        _tool(
            memory_tools.STORE,
            "idempotent",
            memory_tools.STORE_DESCRIPTION,
            memory_tools.TEXT,
            memory_tools.ITEM_FIELDS,
            prefixed=False,
        ),
        _tool(
            memory_tools.RECALL,
            "read",
            memory_tools.RECALL_DESCRIPTION,
            memory_tools.QUERY,
            {"limit": _COUNT},
            prefixed=False,
        ),
    ]


def _tool(
    name: str, effect: Effect, description: str, required: Object, optional: Object, prefixed: bool = True
) -> RegisteredTool:
    annotations = {"readOnlyHint": effect == "read"}
    if f"{OWN_SERVER}__{name}" in CALLS_OTHERS:
        # Spelt out, since clients that ask before a risky call do not all go by the protocol's defaults.
        annotations |= {"destructiveHint": True, "idempotentHint": False, "openWorldHint": True}
    schema = {"type": "object", "properties": required | optional, "required": list(required)}
    definition = {
        "name": name,
        "description": description,
        "inputSchema": schema | {"additionalProperties": False},
        "annotations": annotations,
    }
    policy = Policy(effect, reach=None, timeout=inf, retry=Retry(attempts=1))
    return RegisteredTool(OWN_SERVER, definition, policy, None if prefixed else name)


class OwnBackend:
    """Serves `own_tools` and the memory resource. It has room for every request, so it is its own channel."""

    def __init__(
        self,
        runs: Runs,
        results: ResultStore,
        search: ToolSearch,
        memory: Memory,
        facts: Facts,
        questions: Questions,
    ) -> None:
        self._questions = questions
        self._runs = runs
        self._results = results
        self._search = search
        self._facts = facts
        # `warmline__call` is not here, since the dispatcher makes it the call that it names.
        self._tools: dict[str, Callable[[BackendRequest], Awaitable[Sent]]] = {
            "run_plan": self._run,
            "run_code": self._run,
            "search_tools": self._search_tools,
            "read_result": self._read_result,
            memory_tools.STORE: partial(memory_tools.store_observation, memory),
            memory_tools.RECALL: partial(memory_tools.recall_context, memory),
        }

    def take_free(self, request: BackendRequest) -> OwnBackend:
        return self

    async def acquire(self, request: BackendRequest) -> OwnBackend:
        return self

    async def send(self, request: BackendRequest) -> Sent:
        caller = replace(request.caller, for_model=True, session=request.session)
        request = structs.replace(request, caller=caller)
        working_for.set(caller.namespace)
        if request.method == "resources/read":
            return await memory_resource.read(self._facts, request)
        return await self._tools[request.params["name"]](request)

    def release(self) -> None:
        """It has held nothing."""

    def was_reset(self, scope: Hashable) -> bool:
        return False

    async def _run(self, request: BackendRequest) -> Sent:
        max_tokens = _max_tokens(request)
        return await run_tools.run_as_tool(self._runs, self._results, self._questions, request, max_tokens)

    async def _search_tools(self, request: BackendRequest) -> Sent:
        query = request.params["arguments"]["query"]
        limit = _integer(request, "limit") or 5
        _, found = await self._search.search(query, request.caller, limit + len(OWN_TOOLS))
        # The model most often has Warmline's own tools already, so one is shown only as the best match.
        found[1:] = [tool for tool in found[1:] if tool.name not in OWN_TOOLS]
        entries = [tool.describe() | {"signature": signature(tool)} for tool in found[:limit]]
        return Answered(from_value({"tools": entries}))

    async def _read_result(self, request: BackendRequest) -> Sent:
        args = request.params["arguments"]
        view = view_of(args.get("path"), _max_tokens(request))
        offset = _integer(request, "offset")
        limit = _integer(request, "limit")
        page = await view.page(self._results, request.caller, args["handle"], offset, limit)
        return Answered(from_value(page))


def _max_tokens(request: BackendRequest) -> int | None:
    """A run's step gets the whole value, since a later step would take a shortened one for all there is."""
    asked = _integer(request, "max_tokens")
    if asked is None and not nesting.is_step():
        return MAX_TOKENS
    return asked


def _integer(request: BackendRequest, name: str) -> int | None:
    """JSON Schema counts 2.0 as an integer."""
    args = request.params["arguments"]
    return int(args[name]) if name in args else None
