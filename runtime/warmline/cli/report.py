"""A run's report for a person: its timeline, its output, what went wrong and what to do next."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from itertools import islice

from warmline.base.values import Object
from warmline.cli import output
from warmline.cli.advice import advice, arguments, calls
from warmline.cli.options import CommandScope

_MAX_PROBLEMS = 10


def show(report: Object, scope: CommandScope) -> None:
    """Print the output on standard output, so that it can be piped, and all else on standard error."""
    if scope.as_json:
        output.data(report)
    elif "ended" in report:
        _show_timeline(report, stderr=True)
        for line in report.get("printed", "").splitlines():
            output.note(line)
        if report.get("output") is not None:
            if sys.stdout.isatty():
                output.say()
            output.value(report["output"])
            sys.stdout.flush()
        for line in _problems_and_warning(report):
            output.note(line)
    sys.stdout.flush()
    for line in advice(report, scope):
        output.note(line)


def describe(report: Object, scope: CommandScope) -> None:
    """Print it all on standard output, for a command whose answer is the report itself."""
    if scope.as_json:
        output.data(report)
        return
    _show_timeline(report, stderr=False)
    for line in report.get("printed", "").splitlines():
        output.say(line)
    if report.get("output") is not None:
        output.data(report["output"])
    for line in _problems_and_warning(report) + advice(report, scope):
        output.say(line)


def _show_timeline(report: Object, *, stderr: bool) -> None:
    from warmline.cli import timeline  # It loads rich, which --json does not need.

    timeline.show(report, stderr=stderr)


def _problems_and_warning(report: Object) -> list[str]:
    lines = problems(report)
    if warning := report.get("warning"):
        lines.append(f"Warning: {warning['message']}")
    return lines


def problems(report: Object) -> list[str]:
    """What went wrong in a run: each message once, with its steps, up to a number that a person will read."""
    steps = _steps_by_message(report)
    by_name = dict(calls(report))
    lines = []
    for message, (first, *rest) in islice(steps.items(), _MAX_PROBLEMS):
        if rest:
            lines.append(f"{first} and {len(rest):,} more: {message}")
        else:
            lines.append(f"{first}: {message}")
        if "args" in by_name.get(first, ()):
            lines.append(f"  Arguments of {first}: {arguments(by_name[first]['args'])}")
    if len(steps) > _MAX_PROBLEMS:
        lines.append(f"... and {len(steps) - _MAX_PROBLEMS:,} more, which --json shows.")
    # A run's own error usually repeats that of a step.
    error = report.get("error")
    if error and not any(message in error["message"] for message in steps):
        lines.append(error["message"])
    return lines


def failed_steps(report: Object) -> list[str]:
    """The failed steps that `problems` names."""
    named = [first for first, *_ in islice(_steps_by_message(report).values(), _MAX_PROBLEMS)]
    failed = {name for name, step in calls(report) if step["status"] == "failed"}
    return [name for name in named if name in failed]


def _steps_by_message(report: Object) -> dict[str, list[str]]:
    steps: dict[str, list[str]] = {}
    for name, problem in _step_problems(report["steps"]):
        steps.setdefault(problem["message"], []).append(name)
    return steps


def _step_problems(steps: Object) -> Iterator[tuple[str, Object]]:
    for name, step in steps.items():
        items = {f"{name}[{index}]": item for index, item in enumerate(step.get("items") or [])}
        problem = step.get("error") or step.get("warning")
        if of_items := list(_step_problems(items)):
            yield from of_items
        elif problem and step["status"] != "cancelled":
            yield name, problem
