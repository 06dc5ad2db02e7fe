"""Checking a plan against the registry, before any tool runs."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator
from itertools import islice
from typing import Any, NamedTuple

from warmline.base import references, workers
from warmline.base.caller import Caller
from warmline.base.errors import Denied, InvalidArgs, Unavailable, UnknownTool
from warmline.base.references import Constant, Location, Mapping, Sequence, Template
from warmline.base.tasks import run_in_thread_if
from warmline.base.values import Json
from warmline.base.workers import TooSlow
from warmline.dispatch.registry import Registry
from warmline.dispatch.schemas.names import legal_property
from warmline.dispatch.tool import RegisteredTool, describe_mismatch
from warmline.runs.plans.plan import Findings, Plan, PlanStep, has_long_paths, parse

# Whether one of these applies may depend on a value that is not known yet.
_CONDITIONAL = frozenset({"then", "else", "dependentSchemas", "dependencies"})
_ABOUT_KEYS = frozenset({"required", "additionalProperties", "type"})


async def admit(
    text: Json,
    caller: Caller,
    registry: Registry,
    max_steps: int,
    *,
    large: bool,
    only: Container[str] | None = None,
    on_denied: Callable[[str, Json, Denied], object] | None = None,
) -> tuple[Plan, tuple[str, ...]]:
    """The checked plan, and the full names of its tools. Raises `InvalidPlan`, `Denied` or `TooLarge`.

    A `large` plan, or one with long paths, is checked off the event loop. With `only`, just those steps are
    checked against the registry. The steps of a server that is down cannot be, and fail in their turn.
    `on_denied` hears of the tool, and the arguments as written, for which the plan is denied.
    """
    large = large or has_long_paths(text)
    findings = Findings()
    plan = await run_in_thread_if(large, parse, text, max_steps, findings)
    steps = [step for step in plan.steps.values() if only is None or step.id in only]
    tools: dict[str, RegisteredTool | None] = {}
    unknown: dict[str, str] = {}
    for at, name in _tool_names(steps):
        if name not in tools and len(unknown) < 100:
            try:
                tools[name] = registry.known(name, caller) or await registry.find(name, caller, patient=False)
            except UnknownTool as error:
                tools[name] = None
                unknown[name] = error.message
            except Denied as error:
                if on_denied:
                    on_denied(name, _written_args(plan, at), error)
                raise
            except Unavailable:
                tools[name] = None
        if name in unknown:
            findings.add(at, unknown[name])
    slow = await run_in_thread_if(large, _check_arguments, steps, tools, findings)
    if slow:
        for at, problem in await workers.pool.run(caller.namespace, _all_problems, slow):
            findings.add(at, problem)
    findings.raise_any()
    undos = {tool.policy.undo.tool for tool in tools.values() if tool and tool.policy.undo}
    named = [tool.full_name if tool else name for name, tool in tools.items()]
    return plan, (*named, *filter(caller.may_call, undos))


def _tool_names(steps: list[PlanStep]) -> Iterator[tuple[Location, str]]:
    for step in steps:
        yield ("steps", step.id, "tool"), step.tool
        if step.undo:
            yield ("steps", step.id, "undo", "tool"), step.undo.tool


def _written_args(plan: Plan, tool_at: Location) -> Json:
    written = plan.text
    for key in tool_at[:-1]:
        written = written[key]
    return written.get("args") or {}


class _WrittenCall(NamedTuple):
    at: Location
    args: Template
    tool: RegisteredTool | None


def _check_arguments(
    steps: list[PlanStep], tools: dict[str, RegisteredTool | None], findings: Findings
) -> list[_WrittenCall]:
    """Returns the calls that only a worker may check."""
    slow = []
    for call in _written_calls(steps, tools):
        try:
            for at, problem in _problems(*call):
                findings.add(at, problem)
        except TooSlow:
            slow.append(call)
    return slow


def _written_calls(steps: list[PlanStep], tools: dict[str, RegisteredTool | None]) -> Iterator[_WrittenCall]:
    for step in steps:
        yield _WrittenCall(("steps", step.id, "args"), step.args, tools.get(step.tool))
        if step.undo:
            # Its references were checked with the plan. Found only in a rollback, a slip would be too late.
            args = references.parse(step.undo.args, (), lambda at, message: None)
            yield _WrittenCall(("steps", step.id, "undo", "args"), args, tools.get(step.undo.tool))


def _all_problems(calls: list[_WrittenCall]) -> list[tuple[Location, str]]:
    return [problem for call in calls for problem in _problems(*call)]


def _problems(at: Location, args: Template, tool: RegisteredTool | None) -> Iterator[tuple[Location, str]]:
    if tool is None or not isinstance(args, (Constant, Mapping)):
        return
    skeleton = _skeleton(args)
    if not isinstance(skeleton, dict):
        yield at, "The arguments must be a mapping."
        return
    try:
        skeleton = tool.as_meant(skeleton)
    except InvalidArgs as twice:
        yield at, twice.message
        return
    for error in islice((e for e in tool.mismatches(skeleton) if _is_certain(e, args)), 10):
        hint = "" if error.instance_path else tool.signature()
        yield (*at, *error.instance_path), f"Bad arguments for {tool.name}: {describe_mismatch(error)}.{hint}"


def _skeleton(template: Template) -> Json:
    """The arguments, with null wherever a reference stands."""
    if isinstance(template, Constant):
        return template.value
    if isinstance(template, Mapping):
        return {name: _skeleton(field) for name, field in template.fields.items()}
    if isinstance(template, Sequence) and not template.joined:
        return [_skeleton(part) for part in template.parts]
    return None


def _is_certain(error: Any, template: Template) -> bool:
    """Whether the mismatch stands whatever the references turn out to be."""
    if isinstance(template, Constant):
        return True
    if _CONDITIONAL.intersection(error.evaluation_path):
        return False
    for key in error.instance_path:
        if isinstance(template, Mapping):
            name = str(key)
            template = template.fields[name if name in template.fields else legal_property(name)]
        elif isinstance(template, Sequence):
            template = template.parts[key]
    if isinstance(template, Mapping) or (isinstance(template, Sequence) and not template.joined):
        return bool(error.schema_path) and error.schema_path[-1] in _ABOUT_KEYS
    return isinstance(template, Constant)
