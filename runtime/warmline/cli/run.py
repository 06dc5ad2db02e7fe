"""`warmline run`: the timeline goes to standard error, so that the plan's output can be piped."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import click

from warmline import Client, connect
from warmline.cli import options, output, pairs
from warmline.config.documents import Document, read_document
from warmline.errors import BadFile, InvalidPlan, NotFound
from warmline.values import Object

_MOST_PROBLEMS = 10


@click.command()
@click.argument("plan", type=click.Path(path_type=Path))
@click.argument("inputs", nargs=-1, metavar="[k=v]...")
@click.option("--inputs", "whole", metavar="JSON", help="The inputs as one JSON object, or @FILE.")
@options.session
@options.config
@options.namespace
@options.json
def run(
    plan: Path,
    inputs: tuple[str, ...],
    whole: str | None,
    session: str | None,
    config: Path | None,
    namespace: str | None,
    as_json: bool,
) -> None:
    """Run a plan file, and draw its timeline.

    Inputs are written as for `warmline call`. Ctrl-C cancels the run.
    """
    document = read_document(plan)
    if not isinstance(document.value, dict):
        raise BadFile(f"{plan}:1: A plan is a mapping. Start it with `steps:`.")
    given = pairs.typed(pairs.read(inputs, whole), lambda: _input_schema(document.value))
    params = {"plan": document.value, "inputs": given, "run": os.urandom(12).hex()}
    if session is not None:
        params["session"] = session
    with connect(config=config, namespace=namespace) as client:
        try:
            report = _finish(client, params)
        except InvalidPlan as error:
            raise _located(error, document) from error
        except KeyboardInterrupt:
            output.note("\nCancelling; writes already sent are waited for. Ctrl-C again stops waiting.")
            with suppress(NotFound):
                _show(client.request("runs.cancel", {"run": params["run"]}), as_json)
            raise
    _show(report, as_json)
    sys.exit(0 if report["status"] == "succeeded" else 1)


def _input_schema(plan: Object) -> Object:
    """All that a plan says of its inputs' types is their defaults."""
    defaults = plan["inputs"] if isinstance(plan.get("inputs"), dict) else {}
    return {"properties": {k: {"type": "string"} for k, v in defaults.items() if isinstance(v, str)}}


def _finish(client: Client, params: Object) -> Object:
    report: Object = client.request("runs.start", params | {"wait": not sys.stderr.isatty()})
    if report["status"] == "running":
        _follow(client, params["run"])
        report = client.request("runs.get", {"run": params["run"], "wait": True})
    return report


def _follow(client: Client, run: str) -> None:
    from warmline.cli.progress import Progress, live

    progress = Progress()
    with live(progress.line):
        for event in client.runs.watch(run):
            if event.step is not None:
                progress.record(event.step, event.status)


def _located(error: InvalidPlan, document: Document) -> BadFile:
    problems = error.data.get("problems") or [{"path": [], "message": error.message}]
    found = sorted((document.line(problem["path"]), problem["message"]) for problem in problems)
    return BadFile("\n".join(f"{document.path}:{line}: {message}" for line, message in found))


def _show(report: Object, as_json: bool) -> None:
    if as_json:
        output.data(report)
        return
    from warmline.cli import timeline

    timeline.show(report, stderr=True)
    if report.get("output") is not None:
        if sys.stdout.isatty():
            output.say()
        output.value(report["output"])
        sys.stdout.flush()
    for line in problems(report):
        output.note(line)


def problems(report: Object) -> list[str]:
    """What went wrong in a run: each message once, with its steps, up to a number that a person will read."""
    steps: dict[str, list[str]] = {}
    for name, problem in _step_problems(report["steps"]):
        steps.setdefault(problem["message"], []).append(name)
    lines = [
        f"{first}{f' and {len(rest):,} more' if rest else ''}: {message}"
        for message, (first, *rest) in islice(steps.items(), _MOST_PROBLEMS)
    ]
    if len(steps) > _MOST_PROBLEMS:
        lines.append(f"... and {len(steps) - _MOST_PROBLEMS:,} more, which --json shows.")
    # A run's own error usually repeats that of a step.
    error = report.get("error")
    if error and not any(message in error["message"] for message in steps):
        lines.append(error["message"])
    return lines


def _step_problems(steps: Object) -> Iterator[tuple[str, Object]]:
    for name, step in steps.items():
        items = {f"{name}[{index}]": item for index, item in enumerate(step.get("items") or [])}
        if of_items := list(_step_problems(items)):
            yield from of_items
        elif step["status"] != "cancelled" and (problem := step.get("error") or step.get("warning")):
            yield name, problem
