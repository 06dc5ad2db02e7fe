"""`warmline__run_plan` and `warmline__run_code`: a run as one tool call."""

from __future__ import annotations

import asyncio
from collections import Counter
from contextlib import suppress
from math import inf

from warmline.base.errors import OutcomeUnknown, ToolError, WarmlineError
from warmline.base.values import Object
from warmline.dispatch.call import waiting_for
from warmline.dispatch.questions import Questions
from warmline.mcp import protocol
from warmline.mcp.results import from_value, with_meta
from warmline.results.handles import ResultStore
from warmline.results.pruning import prune
from warmline.results.view import View
from warmline.runs.reporter import RunReporter, may_be_running
from warmline.runs.run import RunState
from warmline.runs.runs import Runs
from warmline.runs.script import CodeText
from warmline.store.base import Partition
from warmline.upstream.sending import Answered, BackendRequest, NotSent, Sent, Unknown

_ITEMS_SHOWN = 100
_WRITES_SHOWN = 30
_ARGUMENT_TOKENS = 40

PLAN_DESCRIPTION = """\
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

CODE_DESCRIPTION = """\
Run Python that calls tools. Use it to loop, page, join or compute over results: only the value of its last \
expression, and what it prints, come back to you. Example:
rows, page = [], 1
while page:
    got = await server__tool(page=page)
    rows += got["items"]
    page = got["next"]
more = await asyncio.gather(*[call("server__other-tool", {"id": r["id"]}) for r in rows])
sum(r["n"] for r, m in zip(rows, more) if m["kind"] == inputs["kind"])
Each tool is an async function with its full name and keyword arguments; `await` works at the top level. \
For a name with a hyphen, use call(name, args). warmline__search_tools gives each tool's `signature`. With \
no output schema, a call most often gives text. If you do not know a result's shape, look at one in a run \
that only reads.
A tool's failure raises RuntimeError. `inputs` is the dict that you pass. \
(await warmline__read_result(handle=H))["value"] is a whole stored result.
It is a subset of Python, with no files or network. There is no yield, del, or subclass of a built-in, and \
generator expressions are not lazy. The modules are asyncio (gather, sleep, create_task, wait; no Semaphore \
is needed), json, re, math, datetime, time, random, collections, itertools, functools, statistics, decimal, \
csv (give it lines; there is no io), base64, hashlib, bisect, copy, dataclasses, fnmatch, os.path and \
typing. Rarer methods, such as date.isocalendar, are missing, so compute before you write. Do not call tools \
inside map() or key=.
Syntax errors, bad imports and unknown tools run nothing. If the code fails part-way, the `writes` that are \
listed have happened: leave them out of your next attempt."""


async def run_as_tool(
    runs: Runs, results: ResultStore, questions: Questions, request: BackendRequest, max_tokens: int | None
) -> Sent:
    """The run's id is the call's key, so a call that is sent again finds its run."""
    args = request.params["arguments"]
    run_id = request.params["_meta"][protocol.KEY]
    text = CodeText(args["code"]) if "code" in args else args["plan"]
    try:
        found = await runs.start(request.caller, text, args.get("inputs", {}), run_id, request.session)
    except OutcomeUnknown as error:
        return Unknown(error)
    except WarmlineError as error:
        return NotSent(error)
    try:
        question = await _open_question(found, questions, request.timeout)
        if question:
            situation = f"A step of run '{run_id}' is waiting for a person"
            return waiting_for(question, situation, run=run_id)
        report = await found.report_started(inf if request.timeout == inf else 0)
    except (OutcomeUnknown, asyncio.CancelledError) as error:
        task = asyncio.current_task()
        if task and task.cancelling() and found.runner:
            found.runner.cancel()
        return Unknown(
            error if isinstance(error, OutcomeUnknown) else may_be_running(run_id, "It was cancelled.")
        )
    view = View(None, max_tokens, request.caller.handoff, found.run.head.owner)
    summary = await _run_summary(report, view, results, found.run.partition)
    if report["status"] == "succeeded":
        if found.run.code is None:
            summary |= _plan_steps(report)
        return Answered(from_value(summary))
    run = (await runs.find(request.caller, run_id)).run
    summary |= _code_writes(run) if run.code else _plan_steps(report)
    wrote = any(node.stands for node in run.every_node())
    unfinished = _unfinished(report, wrote).brief()
    return Answered(with_meta(from_value(summary), protocol.UNFINISHED, unfinished))


async def show_printed(report: Object, view: View, results: ResultStore, holder: Partition) -> Object:
    """`{printed, printed_handle?}`, or nothing if the run printed nothing."""
    if "printed" not in report:
        return {}
    shown = await view.of(report["printed"], results, holder.namespace, holder=holder)
    if "handle" in shown:
        return {"printed": shown["value"], "printed_handle": shown["handle"]}
    return {"printed": shown["value"]}


async def _open_question(found: RunReporter, questions: Questions, timeout: float) -> str | None:
    with suppress(TimeoutError):
        async with asyncio.timeout(None if timeout == inf else timeout):
            return await found.open_question(questions)
    return None


def _unfinished(report: Object, wrote: bool) -> WarmlineError:
    """What the run is to a step that called it. One that is merely `failed` would be run afresh on resume."""
    said = f"Its run '{report['run']}' is {report['status']}."
    if "error" in report:
        said += f" {report['error']['message']}"
    if wrote or report["status"] in ("running", "waiting", "needs_attention"):
        advice = "It may have taken effect in part. Finish that run or roll it back, then settle this step."
        return OutcomeUnknown(f"{said} {advice}")
    return ToolError(said)


async def _run_summary(report: Object, view: View, results: ResultStore, holder: Partition) -> Object:
    """A report as a model needs it: the output, and what to mend."""
    shown = await view.of(report.get("output"), results, holder.namespace, holder=holder)
    summary = {"run": report["run"], "status": report["status"], "output": shown.pop("value"), **shown}
    if "error" in report:
        summary["error"] = report["error"]
    return summary | await show_printed(report, view, results, holder)


def _code_writes(run: RunState) -> Object:
    """The writes that have happened, or may have. `more_writes` counts the rest by line."""
    shown: list[Object] = []
    more: Counter[str] = Counter()
    for node in run.every_node():
        if not (node.stands and node.intent and node.site):
            continue
        if len(shown) >= _WRITES_SHOWN and node.status == "succeeded":
            more[f"{node.intent.tool} on line {node.site.line}"] += 1
            continue
        args = prune(node.intent.args, _ARGUMENT_TOKENS)
        write = {"step": node.id, "line": node.site.line, "tool": node.intent.tool, "args": args}
        shown.append(write | {"status": node.status})
    if more:
        return {"writes": shown, "more_writes": dict(more)}
    return {"writes": shown}


def _plan_steps(report: Object) -> Object:
    if all(step["status"] == "succeeded" for step in report["steps"].values()):
        return {}
    return {"steps": {name: _step_summary(step) for name, step in report["steps"].items()}}


def _step_summary(step: Object) -> Object:
    summary: Object = {key: step[key] for key in ("status", "error", "reason") if key in step}
    not_done = [
        n for n, item in enumerate(step.get("items", ())) if item["status"] not in ("succeeded", "skipped")
    ]
    if not_done:
        summary["items_not_done"] = not_done[:_ITEMS_SHOWN]
    return summary
