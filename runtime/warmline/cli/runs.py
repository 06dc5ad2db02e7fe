"""`warmline runs`: list runs, and mend those that did not succeed."""

from __future__ import annotations

import sys
from collections.abc import Callable
from datetime import datetime
from functools import wraps
from pathlib import Path
from typing import Any, NoReturn

import click

from warmline import Client, connect, values
from warmline.cli import advice, options, output, report
from warmline.cli.drive import drive, located
from warmline.cli.options import Scope
from warmline.client.request import given
from warmline.config.documents import read_document
from warmline.errors import BadFile, InvalidPlan
from warmline.values import Json, Object

_STATUSES = ("running", "succeeded", "failed", "cancelled", "rolled_back", "needs_attention")


def _scoped(command: Callable[..., None]) -> Callable[..., None]:
    """Pass the command a `Scope`, whose options may come after `runs` or after the subcommand."""

    @options.config
    @options.namespace
    @options.json
    @wraps(command)
    def scoped(config: Path | None, namespace: str | None, as_json: bool, **rest: Any) -> None:
        context = click.get_current_context()
        outer = context.find_object(Scope) or Scope(None, None, False)
        namespace = outer.namespace if namespace is None else namespace
        context.obj = Scope(config or outer.config, namespace, as_json or outer.as_json)
        command(context.obj, **rest)

    return scoped


def _connect(scope: Scope) -> Client:
    return connect(config=scope.config, namespace=scope.namespace)


@click.group(invoke_without_command=True)
@click.option(
    "--status", type=click.Choice(_STATUSES), metavar="STATUS", help="List only runs with this status."
)
@click.option(
    "-n", "--limit", type=click.IntRange(min=1), default=20, metavar="N", help="How many. Default: 20."
)
@_scoped
def runs(scope: Scope, status: str | None, limit: int) -> None:
    """List the runs, newest first, or show and mend one."""
    if click.get_current_context().invoked_subcommand:
        return
    with _connect(scope) as client:
        page = client.request("runs.list", given(status=status, limit=limit))
        while "next" in page and (room := limit - len(page["runs"])):
            more = client.request("runs.list", given(status=status, limit=room, offset=page["next"]))
            page = more | {"runs": page["runs"] + more["runs"]}
    if scope.as_json:
        output.data(page)
    else:
        _tabulate(page, scope)


def _tabulate(page: Object, scope: Scope) -> None:
    if not page["runs"]:
        output.note("No runs.")
        return
    output.table([["RUN", "STATUS", "STARTED", "TOOK", "ERROR"], *map(_row, page["runs"])])
    sys.stdout.flush()
    if "next" in page:
        output.note("There are older runs. Raise --limit to see them.")
    if waiting := [run["run"] for run in page["runs"] if run["status"] == "needs_attention"]:
        output.note(f"To see what needs attention: {scope.command('runs show', waiting[0])}")


def _row(run: Object) -> list[str]:
    started = datetime.fromtimestamp(run["started"]).strftime("%Y-%m-%d %H:%M:%S")
    took = output.duration(run["ended"] - run["started"]) if "ended" in run else ""
    return [
        run["run"],
        run["status"],
        started,
        took,
        output.clip(run.get("error", {}).get("message", ""), 200),
    ]


@runs.command()
@click.argument("run")
@_scoped
def show(scope: Scope, run: str) -> None:
    """Show a run, and what to do about it."""
    with _connect(scope) as client:
        report.describe(client.request("runs.get", {"run": run}), scope)


@runs.command()
@click.argument("run")
@click.option("--steps", type=click.Path(path_type=Path), metavar="FILE", help="Steps to replace or add.")
@click.option("--redo", multiple=True, metavar="STEP", help="Run this step and its descendants again.")
@click.option("--repeat", multiple=True, metavar="STEP", help="Allow this write to be sent again.")
@_scoped
def resume(
    scope: Scope, run: str, steps: Path | None, redo: tuple[str, ...], repeat: tuple[str, ...]
) -> None:
    """Run what failed, was cancelled, skipped or undone."""
    params: Object = {"run": run, "redo": list(redo), "repeat": list(repeat)}
    if steps is None:
        _finish(scope, "runs.resume", params, "succeeded")
    document = read_document(steps)
    if not isinstance(document.value, dict):
        raise BadFile(f"{steps}:1: Steps are a mapping of ids to steps, alone or under `steps:`.")
    inner = document.value.get("steps")
    is_plan = isinstance(inner, dict) and not isinstance(inner.get("tool"), str)
    try:
        _finish(scope, "runs.resume", params | {"steps": inner if is_plan else document.value}, "succeeded")
    except InvalidPlan as error:
        raise located(error, document, depth=0 if is_plan else 1) from error


def _json(ctx: click.Context, param: click.Parameter, text: str | None) -> Json:
    try:
        return None if text is None else values.decode(text)
    except (ValueError, RecursionError) as error:
        raise click.BadParameter(f"""It is not JSON ({error}). Write a string as '"text"'.""") from error


@runs.command()
@click.argument("run")
@click.argument("step")
@click.argument("status", type=click.Choice(["succeeded", "failed"]))
@click.option("--value", callback=_json, metavar="JSON", help="The result of a step that succeeded.")
@click.option("--rollback", is_flag=True, help="Then roll the run back, instead of going on.")
@_scoped
def settle(scope: Scope, run: str, step: str, status: str, value: Json, rollback: bool) -> None:
    """Say what became of an unknown step or an undo, and go on.

    If the step's undo is unknown, failed or missing, this is about the undo, and the rollback carries
    on: `succeeded` says that the step is undone, and `failed` has the undo tried again.
    """
    with _connect(scope) as client:
        steps = dict(advice.calls(client.request("runs.get", {"run": run})))
    about_undo = advice.awaits_undo(steps.get(step, {}))
    if value is not None and (about_undo or status == "failed"):
        raise click.UsageError("--value is only for an unknown step that succeeded. Leave it out.")
    # Given a verdict on an undo, `runs.resume` carries on the rollback, and keeps to its `to`.
    method = "runs.rollback" if rollback and not about_undo else "runs.resume"
    params = {"run": run, "settle": {step: {"status": status, "value": value}}}
    _finish(scope, method, params, "rolled_back" if rollback or about_undo else "succeeded")


@runs.command()
@click.argument("run")
@click.option("--to", metavar="STEP", help="Undo only this step's descendants.")
@_scoped
def rollback(scope: Scope, run: str, to: str | None) -> None:
    """Undo a run's writes, dependants first."""
    _finish(scope, "runs.rollback", given(run=run, to=to), "rolled_back")


@runs.command()
@click.argument("run")
@_scoped
def cancel(scope: Scope, run: str) -> None:
    """Stop a run, and wait for the writes already sent."""
    with _connect(scope) as client:
        ended = client.request("runs.cancel", {"run": run})
    report.show(ended, scope)
    sys.exit(1 if ended["status"] in ("running", "needs_attention") else 0)


def _finish(scope: Scope, method: str, params: Object, goal: str) -> NoReturn:
    with _connect(scope) as client:
        ended = drive(client, scope, method, params)
    report.show(ended, scope)
    sys.exit(0 if ended["status"] == goal else 1)
