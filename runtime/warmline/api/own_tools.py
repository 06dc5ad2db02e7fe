"""Warmline's own tools. Each acts with its caller's grant and in its caller's namespace."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import partial
from math import inf

from warmline.api import memory_tools
from warmline.api.method import Services
from warmline.api.results import view_of
from warmline.config.settings import Effect
from warmline.dispatch.call import Call, Outcome, Result
from warmline.dispatch.effects import Policy, Reach
from warmline.dispatch.tool import Tool
from warmline.errors import InvalidPlan, OutcomeUnknown, Unavailable
from warmline.mcp.results import from_value
from warmline.plans.run import KIND
from warmline.plans.runner import Runner
from warmline.results.view import View
from warmline.store.base import Partition
from warmline.values import Json, Object

SERVER = "warmline"
MAX_TOKENS = 8000
"""What a model is shown of an output or a result, unless it asks for more."""
MAX_NESTING = 4
_ITEMS_SHOWN = 100

_nesting: ContextVar[int] = ContextVar("nesting", default=0)

_RUN_PLAN = """\
Run several tool calls in one go. Independent steps run in parallel, and one step's result feeds the next \
without passing through you. Example:
{"plan": {"steps": {
 "find": {"tool": "files__glob", "args": {"pattern": "*.md"}},
 "read": {"tool": "files__read", "for_each": {"$from": "find"}, "args": {"path": {"$from": "item"}}},
 "save": {"tool": "files__write", "when": {"$from": "read", "path": "length(@) > `0`"},
  "args": {"path": "first.txt", "content": {"$text": ["First: ", {"$from": "read", "path": "[0]"}]}}}},
 "output": {"files": {"$from": "find"}}}}
`steps` maps an id to a step. `tool` is the full name, as in server__tool.
A reference may stand wherever a value does. Strings are never interpolated.
- {"$from": STEP, "path"?: JMESPATH, "default"?: X} is that step's result, and waits for it. Text that holds \
JSON is parsed for `path`. A path that finds nothing fails the step, unless there is a `default`.
- {"$from": "item"} is the current element in a `for_each` step, whose result is the list of results. \
{"$from": "inputs", "path": NAME} reads `inputs`. {"$handle": H, "path"?} reads a stored result.
- {"$text": [parts]} joins parts into one string.
`when` skips the step if false. Steps have no order but that of their references, so add "after": [STEP] \
where order matters, as for a read that must follow a write.
`output` picks what you get back; the default is every step's result. `on_error` is continue (the default), \
abort or rollback.
An invalid plan runs nothing, and lists all its problems. If a valid one fails part-way, the steps that \
succeeded have happened: leave their writes out of your next plan."""

_TEXT, _OBJECT, _COUNT = {"type": "string"}, {"type": "object"}, {"type": "integer", "minimum": 1}


def own_tools(services: Services) -> list[Tool]:
    make = partial(_tool, services)
    return [
        make(
            "run_plan",
            "write",
            _run_plan,
            _RUN_PLAN,
            {"plan": _OBJECT},
            {"inputs": _OBJECT, "max_tokens": _COUNT},
        ),
        make(
            "search_tools",
            "read",
            _search_tools,
            "Find tools by what they do. Gives the best matches, with their names and argument schemas.",
            {"query": _TEXT},
            {"limit": _COUNT},
        ),
        make(
            "call",
            "write",
            _call,
            "Call any tool by its full name, such as one that warmline__search_tools found.",
            {"tool": _TEXT},
            {"args": _OBJECT},
        ),
        make(
            "read_result",
            "read",
            _read_result,
            "Read more of a result that was shortened, by its handle. `path` is a JMESPath, such as "
            "items[:20].name. `offset` and `limit` page a list or a text; go on from `next`.",
            {"handle": _TEXT},
            {"path": _TEXT, "offset": _COUNT | {"minimum": 0}, "limit": _COUNT, "max_tokens": _COUNT},
        ),
        make(
            memory_tools.STORE,
            "idempotent",
            memory_tools.store_observation,
            memory_tools.STORE_DESCRIPTION,
            memory_tools.TEXT,
            memory_tools.ITEM_FIELDS,
            prefixed=False,
        ),
        make(
            memory_tools.RECALL,
            "read",
            memory_tools.recall_context,
            memory_tools.RECALL_DESCRIPTION,
            memory_tools.QUERY,
            {"limit": _COUNT},
            prefixed=False,
        ),
    ]


def _tool(
    services: Services,
    name: str,
    effect: Effect,
    perform: Callable[[Services, Call], Awaitable[Json]],
    description: str,
    required: Object,
    optional: Object,
    prefixed: bool = True,
) -> Tool:
    schema = {"type": "object", "properties": required | optional, "required": list(required)}
    definition = {
        "name": name,
        "description": description,
        "inputSchema": schema | {"additionalProperties": False},
    }
    tool = Tool(
        SERVER,
        definition | {"annotations": {"readOnlyHint": effect == "read"}},
        Policy(effect, Reach(SERVER)),
        None if prefixed else name,
    )

    async def outcome(call: Call) -> Outcome:
        value = await perform(services, call)
        if isinstance(value, Outcome):
            return value
        call.attempts = 1
        return Outcome(Result(from_value(value)))

    tool.perform = outcome
    return tool


async def _call(services: Services, call: Call) -> Outcome:
    # The call becomes the inner one, so that what a journal records of it is the write itself.
    call.tool, call.args = call.args["tool"], call.args.get("args", {})
    return await services.dispatcher.call(call)


async def _search_tools(services: Services, call: Call) -> Object:
    _, found = await services.finder.search(call.args["query"], call.caller, _whole(call, "limit") or 5)
    return {"tools": [tool.describe() for tool in found]}


async def _read_result(services: Services, call: Call) -> Object:
    view = view_of(call.args.get("path"), _whole(call, "max_tokens") or MAX_TOKENS)
    value = await services.results.read(call.caller, call.args["handle"])
    return await view.page(value, _whole(call, "offset"), _whole(call, "limit"))


async def _run_plan(services: Services, call: Call) -> Object:
    if _nesting.get() >= MAX_NESTING:
        raise InvalidPlan(
            f"Plans may run plans only {MAX_NESTING} deep. Put the steps in one plan.", problems=[]
        )
    tool = services.dispatcher.registry.last_known(call.tool)
    if call.before_write and tool:
        await call.before_write(call, tool)
    outer, runs = _nesting.set(_nesting.get() + 1), services.runs
    found = None
    try:
        found = await runs.start(
            call.caller, call.args["plan"], call.args.get("inputs", {}), call.key, call.session
        )
        return await _digest(services, call, await runs.report_started(found, call.timeout or inf))
    except asyncio.CancelledError:
        if isinstance(found, Runner):
            found.cancel()
        raise OutcomeUnknown(
            "The plan was cancelled, and some of it may have run. See `warmline runs`."
        ) from None
    except Unavailable as error:
        if error.data.get("uncertain"):
            raise OutcomeUnknown(f"The plan may yet run. See `warmline runs`. {error.message}") from None
        raise
    finally:
        _nesting.reset(outer)


async def _digest(services: Services, call: Call, report: Object) -> Object:
    """A report as a model needs it: the output, and what to mend."""
    namespace = call.caller.namespace
    view = View(None, _whole(call, "max_tokens") or MAX_TOKENS, call.caller.handoff)
    shown = await view.of(
        report.get("output"), services.results, namespace, holder=Partition(KIND, namespace, report["run"])
    )
    digest = {"run": report["run"], "status": report["status"], "output": shown.pop("value"), **shown}
    if "error" in report:
        digest["error"] = report["error"]
    if any(step["status"] != "succeeded" for step in report["steps"].values()):
        digest["steps"] = {name: _verdict(step) for name, step in report["steps"].items()}
    return digest


def _verdict(step: Object) -> Object:
    verdict: Object = {key: step[key] for key in ("status", "error", "reason") if key in step}
    faulty = [
        n for n, item in enumerate(step.get("items", ())) if item["status"] not in ("succeeded", "skipped")
    ]
    return verdict | {"items_not_done": faulty[:_ITEMS_SHOWN]} if faulty else verdict


def _whole(call: Call, name: str) -> int | None:
    """JSON Schema counts 2.0 as an integer."""
    return int(call.args[name]) if name in call.args else None
