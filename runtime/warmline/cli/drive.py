"""Starting a run from the command line, and waiting for it."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress

from warmline import Client, connect
from warmline.base.documents import ParsedDocument
from warmline.base.errors import BadFile, InvalidPlan, NotFound, Unavailable, WarmlineError
from warmline.base.locate import locate
from warmline.base.values import Object
from warmline.cli import output, report
from warmline.cli.options import CommandScope

_LOOK_EVERY = 2.0


def run_to_end(client: Client, scope: CommandScope, method: str, params: Object) -> Object:
    """The run's report at its end, or still `running` if the daemon stopped first. Ctrl-C cancels the run."""
    try:
        on_terminal = sys.stderr.isatty()
        first: Object = client.request(method, params | {"wait": False if on_terminal else _LOOK_EVERY})
        if "ended" in first or "warning" in first:
            return with_arguments(client, first)
        return _until_end(first, scope, _follow if on_terminal else _wait)
    except KeyboardInterrupt:
        output.note("\nCancelling; writes already sent are waited for. Ctrl-C again stops waiting.")
        with suppress(NotFound):
            report.show(client.request("runs.cancel", {"run": params["run"]}), scope)
        raise


def with_arguments(client: Client, latest: Object) -> Object:
    """The report, with the `args` of the failed steps that a person is shown."""
    failed = report.failed_steps(latest)
    if not failed:
        return latest
    try:
        detailed = client.request("runs.get", {"run": latest["run"], "values": failed})
    except WarmlineError:
        return latest  # How the run ended matters more.
    if detailed.get("ended") != latest.get("ended"):
        return latest  # It was resumed meanwhile.
    return latest | {"steps": detailed["steps"]}


def with_line_numbers(error: InvalidPlan, document: ParsedDocument, *, depth: int = 0) -> BadFile:
    """A plan's problems by line. The file holds the part of the plan that is `depth` keys deep."""
    problems = error.data.get("problems") or [{"path": [], "message": error.message}]
    found = sorted((document.line(problem["path"][depth:]), problem["message"]) for problem in problems)
    return BadFile("\n".join(f"{document.path}:{line}: {message}" for line, message in found))


def _until_end(
    first: Object, scope: CommandScope, wait: Callable[[Client, Object, CommandScope], Object]
) -> Object:
    try:
        # By socket, which starts nothing: waiting for a run must not bring back a daemon that was stopped.
        with connect(socket=locate(scope.config).socket, namespace=scope.namespace) as client:
            return with_arguments(client, wait(client, first, scope))
    except Unavailable as error:
        lost = Unavailable(f"If the daemon has stopped, the run goes on at its next start. {error.message}")
        return first | {"warning": lost.brief()}


def _wait(client: Client, latest: Object, scope: CommandScope) -> Object:
    """Silent, except to say once that a person is needed."""
    while "ended" not in latest and "warning" not in latest:
        wait: bool | float = _LOOK_EVERY
        if latest["status"] == "waiting":
            output.note(f"Waiting for a person. To see what for: {scope.command('questions')}")
            wait = True
        latest = client.request("runs.get", {"run": latest["run"], "wait": wait})
    return latest


def _follow(client: Client, first: Object, scope: CommandScope) -> Object:
    from warmline.cli.progress import RunProgress, live

    progress = RunProgress()
    with live(progress.line):
        for event in client.runs.watch(first["run"]):
            if event.step is not None:
                progress.record(event.step, event.status)
        last: Object = client.request("runs.get", {"run": first["run"], "wait": True})
    return last
