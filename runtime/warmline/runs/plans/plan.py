"""A plan's text as a checked graph. What needs the registry is checked in `admission`."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any, Literal

from msgspec import Struct, field

from warmline.base import references
from warmline.base.errors import InvalidPlan, TooLarge, did_you_mean
from warmline.base.references import Location, Template
from warmline.base.values import Json, Object
from warmline.config.binding import Binding
from warmline.config.settings import Duration, Retry, Section, UndoSpec

OnError = Literal["continue", "abort", "rollback"]

_RESERVED = frozenset({"inputs", "item"})
_RESERVED_IN_UNDO = _RESERVED | {"args", "result"}
_STEP_ID = re.compile(r"[^\[\]\x00-\x1f]{1,200}")
_LISTED = 100
_HINTED = 20
_LONG_PATHS = 2000
"""Characters, which take a few milliseconds to compile."""


class _PlanText(Section, frozen=True, kw_only=True):
    steps: Any = None
    inputs: dict[str, Any] = field(default_factory=dict)
    on_error: OnError = "continue"
    output: Any = None
    description: str = ""


class _StepText(Section, frozen=True, kw_only=True):
    tool: str
    args: dict[str, Any] = field(default_factory=dict)
    for_each: Any = None
    when: Any = None
    after: tuple[str, ...] = ()
    timeout: Duration | None = None
    retry: Retry | None = None
    undo: UndoSpec | None = None
    fresh: bool = False
    description: str = ""


class PlanStep(Struct, frozen=True):
    id: str
    tool: str
    args: Template
    for_each: Template | None
    when: Template | None
    when_per_item: bool
    timeout: float | None
    retry: Retry | None
    undo: UndoSpec | None
    fresh: bool
    waits_for: tuple[str, ...]
    """Every step that must end first."""
    needs: tuple[str, ...]
    """Those of them without whose value this step is skipped."""


@dataclass(frozen=True, slots=True)
class Plan:
    steps: dict[str, PlanStep]
    inputs: Object
    on_error: OnError
    output: Template | None
    handles: dict[str, bool]
    """The stored results that it reads, and whether it has no `default` for each."""
    text: Json
    """As it was written."""

    @classmethod
    def empty(cls, on_error: OnError) -> Plan:
        return cls({}, {}, on_error, None, {}, None)

    def descendants(self, names: Iterable[str]) -> set[str]:
        """The steps that wait for any of these, however indirectly."""
        children = defaultdict(list)
        for step in self.steps.values():
            for name in step.waits_for:
                children[name].append(step.id)
        found: set[str] = set()
        _add_reachable(found, names, children.__getitem__)
        return found

    def add_ancestors(self, found: set[str], name: str) -> None:
        """Add the steps that it waits for, however indirectly. Those already there are not followed."""
        _add_reachable(found, [name], lambda each: self.steps[each].waits_for)


class Findings:
    """What parsing finds: the handles, and all that is wrong, so that it can be mended in one go."""

    def __init__(self) -> None:
        self.problems: list[tuple[Location, str]] = []
        self.handles: dict[str, bool] = {}

    def add(self, at: Location, message: str) -> None:
        self.problems.append((at, message))

    def hint(self, word: str, choices: Any) -> str:
        # Each hint reads every choice, which a huge plan full of mistakes could not afford.
        if len(self.problems) < _HINTED and len(choices) < 5000:
            return did_you_mean(word, choices)
        return ""

    def raise_any(self) -> None:
        if not self.problems:
            return
        shown = self.problems[:_LISTED]
        lines = "".join(f"\n- {'.'.join(map(str, at)) or 'plan'}: {message}" for at, message in shown)
        more = ""
        if len(self.problems) > _LISTED:
            more = f"\n- and {len(self.problems) - _LISTED} more"
        problems = [{"path": list(at), "message": message} for at, message in shown]
        raise InvalidPlan(f"The plan cannot run, and no tool was called:{lines}{more}", problems=problems)


def has_long_paths(text: Json) -> bool:
    """Whether the plan's paths, taken together, are slow to parse. It goes through all of the plan."""
    paths = set()
    pending = [text]
    for value in pending:
        if isinstance(value, list):
            pending += value
        elif isinstance(value, dict):
            pending += value.values()
            if ("$from" in value or "$handle" in value) and isinstance(value.get("path"), str):
                paths.add(value["path"])
    return sum(map(len, paths)) > _LONG_PATHS


def parse(text: Json, max_steps: int, findings: Findings) -> Plan:
    """The plan, as far as it makes sense. It may run only if `findings` stays empty."""
    written = text.get("steps") if isinstance(text, dict) else None
    if not isinstance(written, dict):
        shape = "A plan is a mapping whose `steps` maps each step's id to {tool, args}."
        fix = ""
        if isinstance(text, str):
            fix = " This is a string: load the file or parse the text first."
        findings.add(("steps",), shape + fix)
        return Plan({}, {}, "continue", None, {}, text)
    if len(written) > max_steps:
        raise TooLarge(f"The plan has {len(written):,} steps, over limits.steps ({max_steps:,}). Split it.")
    head = _bind(_PlanText, text | {"steps": {}}, (), findings) or _PlanText(steps=None)
    parsed = (_parse_step(name, body, written, findings) for name, body in written.items())
    steps = {step.id: step for step in parsed if step}
    output = _template(head.output, ("output",), findings)
    _sources(output, {"inputs"}, written, findings)
    _find_cycles(steps, findings)
    return Plan(steps, head.inputs, head.on_error, output, findings.handles, text)


def _bind(kind: Any, text: Json, at: Location, findings: Findings) -> Any:
    """Without its faulty keys, so that the problems in the others are found too."""
    binding = Binding()
    bound = binding.bind(kind, text)
    for path, message in binding.problems.items():
        findings.add((*at, *path), message)
    return bound


def _parse_step(name: str, body: Json, names: Object, findings: Findings) -> PlanStep | None:
    at = ("steps", name)
    if name in _RESERVED or not _STEP_ID.fullmatch(name):
        findings.add(
            at, "Rename this step: an id has 1 to 200 characters, no [ or ], and is not inputs or item."
        )
    text: _StepText | None = _bind(_StepText, body, at, findings)
    if text is None:
        return None
    args = references.parse(text.args, (*at, "args"), findings.add)
    for_each = _template(text.for_each, (*at, "for_each"), findings)
    when = _template(text.when, (*at, "when"), findings)
    _check_literals(at, text, for_each, when, findings)
    local = _RESERVED if for_each else {"inputs"}
    waits_for = _sources(for_each, {"inputs"}, names, findings)
    waits_for += _sources(when, local, names, findings) + _sources(args, local, names, findings)
    if text.undo:
        undo = references.parse(text.undo.args, (*at, "undo", "args"), findings.add)
        waits_for += _sources(undo, {*local, "args", "result"}, names, findings)
    for index, other in enumerate(text.after):
        waits_for += _known(other, (*at, "after", index), names, findings)
    direct = (r for t in (for_each, when, args) if t for r in references.references(t, fallbacks=False))
    return PlanStep(
        id=name,
        tool=text.tool,
        args=args,
        for_each=for_each,
        when=when,
        when_per_item=when is not None and any(r.source == "item" for r in references.references(when)),
        timeout=text.timeout,
        retry=text.retry,
        undo=text.undo,
        fresh=text.fresh,
        waits_for=tuple(dict.fromkeys(waits_for)),
        needs=tuple({r.source for r in direct if r.default is None and not r.stored and r.source in names}),
    )


def _check_literals(
    at: Location, text: _StepText, for_each: Template | None, when: Template | None, findings: Findings
) -> None:
    if isinstance(for_each, references.Constant) and not isinstance(for_each.value, list):
        findings.add((*at, "for_each"), "Give a list, or a reference to one such as {$from: STEP}.")
    if isinstance(text.when, str) and when:
        findings.add((*at, "when"), "A string is not evaluated. Write {$from: STEP, path: CONDITION}.")
    if text.timeout == 0:
        findings.add((*at, "timeout"), "A timeout must be above zero.")


def _template(value: Json, at: Location, findings: Findings) -> Template | None:
    if value is None:
        return None
    return references.parse(value, at, findings.add)


def _sources(template: Template | None, reserved: Any, names: Object, findings: Findings) -> list[str]:
    """The steps that a template reads."""
    found = []
    for reference in references.references(template) if template else ():
        if reference.stored:
            needed = findings.handles.get(reference.source) or reference.default is None
            findings.handles[reference.source] = needed
        elif reference.source not in reserved:
            found += _known(reference.source, reference.at, names, findings)
    return found


def _known(name: str, at: Location, names: Object, findings: Findings) -> list[str]:
    if name in names:
        return [name]
    if name == "item":
        findings.add(at, "'item' exists only in the `args`, `when` and `undo` of a step with `for_each`.")
    elif name.partition(".")[0] in _RESERVED_IN_UNDO or name.partition(".")[0] in names:
        findings.add(
            at, f"There is no step '{name}'. For part of a value, write {{$from: STEP, path: PATH}}."
        )
    else:
        findings.add(at, f"There is no step '{name[:200]}'.{findings.hint(name, names)}")
    return []


def _find_cycles(steps: dict[str, PlanStep], findings: Findings) -> None:
    place = {name: at for at, name in enumerate(steps)}
    if all(place.get(other, -1) < at for at, step in enumerate(steps.values()) for other in step.waits_for):
        return  # Each step follows all that it waits for, as in most plans.
    graph = {name: step.waits_for for name, step in steps.items()}
    for _ in range(_HINTED):
        try:
            TopologicalSorter(graph).prepare()
            return
        except CycleError as error:
            cycle: list[str] = error.args[1][::-1]
        shown = " -> ".join(cycle[:20])
        findings.add(("steps", cycle[0]), f"These steps wait for each other in a cycle: {shown}. Break it.")
        for name in cycle:
            graph[name] = ()


def _add_reachable(found: set[str], names: Iterable[str], neighbours: Callable[[str], Iterable[str]]) -> None:
    stack = list(names)
    while stack:
        for name in neighbours(stack.pop()):
            if name not in found:
                found.add(name)
                stack.append(name)
