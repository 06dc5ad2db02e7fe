"""`warmline runs`: list runs, and mend those that did not succeed."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import NoReturn

import click

from warmline.base import values
from warmline.base.documents import read_document
from warmline.base.errors import BadFile, InvalidPlan
from warmline.base.values import Json, Object
from warmline.cli import advice, groups, output, report
from warmline.cli.drive import run_to_end, with_arguments, with_line_numbers
from warmline.cli.groups import scoped
from warmline.cli.options import CommandScope
from warmline.client.request import given

_STATUSES = ("running", "waiting", "succeeded", "failed", "cancelled", "rolled_back", "needs_attention")

_status = click.option(
    "--status", type=click.Choice(_STATUSES), metavar="STATUS", help="List only runs with this status."
)


@click.group(invoke_without_command=True)
@_status
@groups.limit
@scoped
def runs(scope: CommandScope, status: str | None, limit: int) -> None:
    """List the runs, newest first, or show and mend one."""
    if not click.get_current_context().invoked_subcommand:
        _list(scope, status, limit)


@runs.command("list")
@_status
@groups.limit
@scoped
def list_(scope: CommandScope, status: str | None, limit: int) -> None:
    """List the runs, newest first. This is the default."""
    _list(scope, groups.option_value("status", status), groups.option_value("limit", limit))


def _list(scope: CommandScope, status: str | None, limit: int) -> None:
    page = groups.list_up_to(scope, "runs", given(status=status), limit)
    if scope.as_json:
        output.data(page)
    else:
        _tabulate(page, scope)


def _tabulate(page: Object, scope: CommandScope) -> None:
    if not page["runs"]:
        groups.note_none(scope, "runs")
        return
    output.table([["RUN", "STATUS", "STARTED", "TOOK", "ERROR"], *map(_row, page["runs"])])
    sys.stdout.flush()
    if "next" in page:
        output.note("There are older runs. Raise --limit to see them.")
    if waiting := [run["run"] for run in page["runs"] if run["status"] == "needs_attention"]:
        output.note(f"To see what needs attention: {scope.command('runs show', waiting[0])}")


def _row(run: Object) -> list[str]:
    took = ""
    if "ended" in run:
        took = output.duration(run["ended"] - run["started"])
    error = output.clip(run.get("error", {}).get("message", ""), 200)
    return [run["run"], run["status"], output.moment(run["started"]), took, error]


@runs.command()
@click.argument("run")
@scoped
def show(scope: CommandScope, run: str) -> None:
    """Show a run, and what to do about it."""
    with groups.connect(scope) as client:
        report.describe(with_arguments(client, client.request("runs.get", {"run": run})), scope)


@runs.command()
@click.argument("run")
@click.option("--steps", type=click.Path(path_type=Path), metavar="FILE", help="Steps to replace or add.")
@click.option("--redo", multiple=True, metavar="STEP", help="Run this step and its descendants again.")
@click.option("--repeat", multiple=True, metavar="STEP", help="Allow this write to be sent again.")
@scoped
def resume(
    scope: CommandScope, run: str, steps: Path | None, redo: tuple[str, ...], repeat: tuple[str, ...]
) -> None:
    """Run what failed, was cancelled, skipped or undone."""
    params: Object = {"run": run, "redo": list(redo), "repeat": list(repeat)}
    if steps is None:
        _finish(scope, "runs.resume", params, "succeeded")
    document = read_document(steps)
    if not isinstance(document.value, dict):
        raise BadFile(f"{steps}:1: Steps are a mapping of ids to steps, alone or under `steps:`.")
    params["steps"] = document.value
    depth = 1
    inner = document.value.get("steps")
    if isinstance(inner, dict) and not isinstance(inner.get("tool"), str):  # A whole plan.
        params["steps"] = inner
        depth = 0
    try:
        _finish(scope, "runs.resume", params, "succeeded")
    except InvalidPlan as error:
        raise with_line_numbers(error, document, depth=depth) from error


def _json(ctx: click.Context, param: click.Parameter, text: str | None) -> Json:
    if text is None:
        return None
    try:
        return values.decode(text)
    except (ValueError, RecursionError) as error:
        raise click.BadParameter(f"""It is not JSON ({error}). Write a string as '"text"'.""") from error


@runs.command()
@click.argument("run")
@click.argument("step")
@click.argument("status", type=click.Choice(["succeeded", "failed"]))
@click.option("--value", callback=_json, metavar="JSON", help="The result of a step that succeeded.")
@click.option("--rollback", is_flag=True, help="Then roll the run back, instead of going on.")
@scoped
def settle(scope: CommandScope, run: str, step: str, status: str, value: Json, rollback: bool) -> None:
    """Say what became of an unknown step or an undo, and go on.

    If the step's undo is unknown, failed or missing, this is about the undo, and the rollback carries
    on: `succeeded` says that the step is undone, and `failed` has the undo tried again.
    """
    with groups.connect(scope) as client:
        steps = dict(advice.calls(client.request("runs.get", {"run": run})))
    about_undo = advice.awaits_undo(steps.get(step, {}))
    if value is not None and (about_undo or status == "failed"):
        raise click.UsageError("--value is only for an unknown step that succeeded. Leave it out.")
    params = {"run": run, "settle": {step: {"status": status, "value": value}}}
    if about_undo:
        # Given a verdict on an undo, `runs.resume` carries on the rollback, and keeps to its `to`.
        _finish(scope, "runs.resume", params, "rolled_back")
    elif rollback:
        _finish(scope, "runs.rollback", params, "rolled_back")
    else:
        _finish(scope, "runs.resume", params, "succeeded")


@runs.command()
@click.argument("run")
@click.option("--to", metavar="STEP", help="Undo only this step's descendants.")
@scoped
def rollback(scope: CommandScope, run: str, to: str | None) -> None:
    """Undo a run's writes, dependants first."""
    _finish(scope, "runs.rollback", given(run=run, to=to), "rolled_back")


@runs.command()
@click.argument("run")
@scoped
def cancel(scope: CommandScope, run: str) -> None:
    """Stop a run, and wait for the writes already sent.

    Exits 0 if the run has ended and needs no attention.
    """
    with groups.connect(scope) as client:
        ended = client.request("runs.cancel", {"run": run})
    report.show(ended, scope)
    if ended["status"] in ("running", "waiting", "needs_attention"):
        sys.exit(1)


def _finish(scope: CommandScope, method: str, params: Object, goal: str) -> NoReturn:
    with groups.connect(scope) as client:
        ended = run_to_end(client, scope, method, params)
    report.show(ended, scope)
    sys.exit(0 if ended["status"] == goal else 1)
