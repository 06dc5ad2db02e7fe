"""`warmline calls`: list and follow the call log, and take a write back."""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

import click

from warmline import Client, connect
from warmline.base import values
from warmline.base.errors import InvalidRequest, Unavailable
from warmline.base.locate import locate
from warmline.base.values import Object
from warmline.cli import groups, output, report
from warmline.cli.groups import scoped
from warmline.cli.options import CommandScope
from warmline.client.request import given

_POLL = 0.25
_OVERLAP = 2.0
"""Each poll looks this far behind the last, for what another daemon stored late."""
_PAGE = 1000


def _since(ctx: click.Context, param: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    with suppress(ValueError):
        return datetime.fromisoformat(text).timestamp()
    with suppress(InvalidRequest):
        return time.time() - values.duration(text)
    raise click.BadParameter(
        "Write a duration such as 10m, or a time such as 2026-03-01 or '2026-03-01 14:00'."
    )


@click.group(invoke_without_command=True)
@click.option("--tool", metavar="GLOB", help="Only calls of these tools, such as 'git__*'.")
@click.option("--session", metavar="ID", help="Only calls of this session.")
@click.option("--since", metavar="WHEN", callback=_since, help="Only the last 10m, say, or since a date.")
@click.option("--search", "query", metavar="TEXT", help="Only calls with this in a name, argument or error.")
@click.option("--status", metavar="STATUS", help="Only calls that ended so, or `failed` for any failure.")
@click.option("-f", "--follow", is_flag=True, help="Oldest first, and go on printing calls as they end.")
@groups.limit
@scoped
def calls(
    scope: CommandScope,
    tool: str | None,
    session: str | None,
    since: float | None,
    query: str | None,
    status: str | None,
    follow: bool,
    limit: int,
) -> None:
    """List the logged calls, newest first, or undo one."""
    if click.get_current_context().invoked_subcommand:
        return
    filters = given(tool=tool, session=session, since=since, query=query, status=status)
    if follow:
        for call in _follow(scope, filters, limit):
            if scope.as_json:
                output.data(call, compact=True)
            else:
                output.say("  ".join(map(output.one_line, _row(call))))
            sys.stdout.flush()
        return
    with groups.connect(scope) as client:
        page = _newest(client, filters, limit)
    if scope.as_json:
        output.data(page)
    else:
        _tabulate(page, scope)


@calls.command()
@click.argument("call", metavar="CALL")
@scoped
def undo(scope: CommandScope, call: str) -> None:
    """Take back one write, once, with its tool's undo."""
    with groups.connect(scope) as client:
        run = client.request("calls.undo", {"call": call, "wait": False})
        while "ended" not in run and run["status"] != "waiting":
            run = client.request("runs.get", {"run": run["run"], "wait": _POLL})
        if "ended" not in run:
            approve = scope.command("approve", run["steps"]["undo"]["question"])
            output.note(f"The undo waits for approval, and goes on waiting if you leave: {approve}")
            run = client.request("runs.get", {"run": run["run"], "wait": True})
    report.show(run, scope)
    sys.exit(0 if run["status"] == "succeeded" else 1)


def _newest(client: Client, filters: Object, limit: int) -> Object:
    """As one page, which has `next` if there are more."""
    page: Object = {"calls": [], "next": None}
    while "next" in page and len(page["calls"]) < limit:
        wanted = min(limit - len(page["calls"]), _PAGE)
        more = client.request("calls.list", filters | given(limit=wanted, offset=page["next"]))
        page = more | {"calls": page["calls"] + more["calls"]}
    return page


def _follow(scope: CommandScope, filters: Object, limit: int) -> Iterator[Object]:
    started = time.time()
    with groups.connect(scope) as client:
        found = _newest(client, filters, limit)["calls"]
    yield from reversed(found)
    seen = set(map(_version, found))
    earliest = max(started, filters.get("since", 0))
    polled = started
    while True:
        # By socket, which starts nothing: following must not bring back a daemon that was stopped.
        with (
            suppress(Unavailable),
            connect(socket=locate(scope.config).socket, namespace=scope.namespace) as client,
        ):
            while True:
                now = time.time()
                since = max(earliest, polled - _OVERLAP)
                found = _newest(client, filters | {"since": since}, sys.maxsize)["calls"]
                yield from (call for call in reversed(found) if _version(call) not in seen)
                seen = set(map(_version, found))
                polled = now
                time.sleep(_POLL)
        time.sleep(_POLL)


def _version(call: Object) -> tuple[str, str]:
    return call["call"], call["status"]


def _tabulate(page: Object, scope: CommandScope) -> None:
    if not page["calls"]:
        groups.note_none(scope, "calls")
        return
    header = ["CALL", "AT", "CALLER", "VIA", "TOOL", "STATUS", "TOOK", "ARGUMENTS"]
    output.table([header, *map(_row, page["calls"])])
    sys.stdout.flush()
    if "next" in page:
        output.note("There are older calls. Raise --limit to see them.")
    if any(call.get("undoable") for call in page["calls"]):
        output.note(f"To take back one that is undoable: {scope.command('calls undo', 'CALL')}")


def _row(call: Object) -> list[str]:
    status = call["status"]
    if call.get("undoable"):
        status += ", undoable"
    if "undo_run" in call:
        status += ", undo asked"
    if "question" in call and call["status"] not in ("denied", "input_required"):
        status += ", approved"
    took = "cached" if call["cached"] else output.duration(call["seconds"])
    args = output.clip(json.dumps(call["args"], ensure_ascii=False), 200)
    at = output.moment(call["at"])
    return [call["call"], at, call["caller"], call["via"], output.clip(call["tool"], 64), status, took, args]
