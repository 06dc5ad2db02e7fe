"""`warmline run`: the timeline goes to standard error, so that the run's output can be piped."""

from __future__ import annotations

import os
import sys
from pathlib import Path

import click

from warmline import connect
from warmline.base.documents import ParsedDocument, read_document
from warmline.base.errors import BadFile, InvalidPlan
from warmline.base.files import read_text
from warmline.base.values import Object
from warmline.cli import options, pairs, report
from warmline.cli.drive import run_to_end, with_line_numbers
from warmline.cli.inputs import declared_inputs, input_problems

_LARGEST_SCRIPT = 1024 * 1024


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.argument("inputs", nargs=-1, metavar="[k=v]...")
@click.option("--inputs", "whole", metavar="JSON", help="The inputs as one JSON object, or @FILE.")
@click.option("--run", "run_id", metavar="ID", help="The run's id. The same id again gives that run.")
@click.option(
    "--on-error",
    type=click.Choice(["abort", "continue", "rollback"]),
    help="For code: what becomes of its calls if it raises.",
)
@options.session
@options.config
@options.namespace
@options.json
def run(
    file: Path,
    inputs: tuple[str, ...],
    whole: str | None,
    run_id: str | None,
    on_error: str | None,
    session: str | None,
    config: Path | None,
    namespace: str | None,
    as_json: bool,
) -> None:
    """Run a plan, or the code in a .py file, and draw its timeline.

    Inputs are written as for `warmline call`. Ctrl-C cancels the run.

    If the daemon is stopped meanwhile, this exits 1, and the run goes on at its next start.
    """
    document = None
    if file.suffix == ".py":
        params: Object = {"code": read_text(file, _LARGEST_SCRIPT)}
        params["inputs"] = pairs.typed(pairs.read(inputs, whole), dict)
    else:
        document = read_document(file)
        params = {"plan": document.value, "inputs": _plan_inputs(document, inputs, whole)}
    scope = options.CommandScope(config, namespace, as_json)
    if run_id is None:
        run_id = os.urandom(12).hex()
    params["run"] = run_id
    if on_error is not None:
        params["on_error"] = on_error
    if session is not None:
        params["session"] = session
    with connect(config=config, namespace=namespace) as client:
        try:
            ended = run_to_end(client, scope, "runs.start", params)
        except InvalidPlan as error:
            if document is None:
                lines = [f"{file}:{each['line']}: {each['message']}" for each in error.data["problems"]]
                raise BadFile("\n".join(lines)) from error
            raise with_line_numbers(error, document) from error
    report.show(ended, scope)
    sys.exit(0 if ended["status"] == "succeeded" else 1)


def _plan_inputs(document: ParsedDocument, inputs: tuple[str, ...], whole: str | None) -> Object:
    if not isinstance(document.value, dict):
        raise BadFile(f"{document.path}:1: A plan is a mapping. Start it with `steps:`.")
    given = pairs.typed(pairs.read(inputs, whole), lambda: _input_schema(document.value))
    if found := input_problems(document.value, given):
        raise BadFile("\n".join(f"{document.path}: {problem}" for problem in found))
    return given


def _input_schema(plan: Object) -> Object:
    """All that a plan says of its inputs' types is their defaults."""
    defaults = declared_inputs(plan)
    return {"properties": {k: {"type": "string"} for k, v in defaults.items() if isinstance(v, str)}}
