"""`warmline sessions`: list sessions, read one, and ask why a model did not know something."""

from __future__ import annotations

import sys

import click

from warmline import Client
from warmline.base.errors import NotFound
from warmline.base.values import Object
from warmline.cli import groups, output, transcript
from warmline.cli.groups import scoped
from warmline.cli.options import CommandScope
from warmline.client.request import given

# Each verdict in plain words, and what to do about it.
_VERDICTS = {
    "present": (
        "The model saw it.",
        "If it still answered wrongly, the cause is in the prompt or the model. Read what it saw:",
    ),
    "never_written": (
        "It is in no message, state or transient text of this session.",
        "Append it or set it as state. Only these exact words were sought: try fewer, or read the history:",
    ),
    "transient_only": (
        "It was given as transient text for another call, and never stored.",
        "To keep it, append it or set it as state. The history holds what was stored:",
    ),
    "not_retrieved": (
        "It is stored, but the model did not see it.",
        "To have it always shown, set it as state that is pinned and not hidden. Read what the model saw:",
    ),
    "stale": (
        "It was in the state once, but has expired or was replaced or deleted.",
        "If it still holds, set it again, with a longer ttl or none. Read what the model saw in its place:",
    ),
}
_only_owner = click.option("--owner", metavar="NAME", help="List only this owner's sessions.")


@click.group(invoke_without_command=True)
@groups.limit
@_only_owner
@scoped
def sessions(scope: CommandScope, limit: int, owner: str | None) -> None:
    """List the sessions, or read, explain, compact or delete one."""
    if not click.get_current_context().invoked_subcommand:
        _list(scope, limit, owner)


@sessions.command("list")
@groups.limit
@_only_owner
@scoped
def list_(scope: CommandScope, limit: int, owner: str | None) -> None:
    """List the sessions, the last used first. This is the default."""
    _list(scope, groups.option_value("limit", limit), groups.option_value("owner", owner))


def _list(scope: CommandScope, limit: int, owner: str | None) -> None:
    page = groups.list_up_to(scope, "sessions", given(owner=owner), limit)
    if scope.as_json:
        output.data(page)
    elif not page["sessions"]:
        groups.note_none(scope, "sessions")
    else:
        output.table(_table(page["sessions"]))
        sys.stdout.flush()
        if "next" in page:
            output.note("There are older sessions. Raise --limit to see them.")


def _table(listed: list[Object]) -> list[list[str]]:
    rows = [["SESSION", "MESSAGES", "TOKENS", "UNANSWERED", "UPDATED"], *map(_row, listed)]
    if any("owner" in session for session in listed):
        owners = ["OWNER", *(session.get("owner", "-") for session in listed)]
        for row, owner in zip(rows, owners, strict=True):
            row.append(owner)
    return rows


def _row(session: Object) -> list[str]:
    counts = (f"{session[name]:,}" for name in ("length", "tokens", "pending"))
    return [session["session"], *counts, output.moment(session["updated"])]


@sessions.command()
@click.argument("name")
@click.option("--seen", is_flag=True, help="Show what the model last saw instead, with tokens by tier.")
@click.option("--assembly", metavar="ID", help="As --seen, for this assembly.")
@click.option("--full", is_flag=True, help="Do not shorten tools' arguments and results.")
@scoped
def show(scope: CommandScope, name: str, seen: bool, assembly: str | None, full: bool) -> None:
    """Show a session's history, or what the model saw of it."""
    with groups.connect(scope) as client:
        if seen or assembly:
            _show_seen(client, scope, name, assembly)
        else:
            _show_history(client, scope, name, full)


def _show_history(client: Client, scope: CommandScope, name: str, full: bool) -> None:
    history = client.session(name).history()
    if not history.messages:
        _require(client, name)
    if scope.as_json:
        output.data({"messages": history.messages} | given(left_out=history.left_out or None))
        return
    transcript.show_messages("openai", None, history.messages, full=full)
    sys.stdout.flush()
    if not history.messages:
        output.note("No messages.")
    if kinds := sorted({block["kind"] for block in history.left_out}):
        output.note(f"Not shown: {output.count(len(history.left_out), 'block')} ({', '.join(kinds)}).")


def _show_seen(client: Client, scope: CommandScope, name: str, assembly: str | None) -> None:
    seen = client.request("context.get", given(session=name, assembly=assembly))
    if scope.as_json:
        output.data(seen)
    else:
        transcript.show_assembly(seen)


def _require(client: Client, name: str) -> None:
    """Raises `NotFound` if there is no such session, which an empty history does not tell."""
    try:
        client.request("context.get", {"session": name})
    except NotFound as error:
        if not error.data.get("unassembled"):
            raise


@sessions.command()
@click.argument("name")
@click.argument("text")
@click.option("--assembly", metavar="ID", help="The assembly to ask about. Default: the last.")
@scoped
def explain(scope: CommandScope, name: str, text: str, assembly: str | None) -> None:
    """Say whether the model saw TEXT, and if not, why not.

    TEXT is looked for word for word, whatever its case and spacing.
    """
    if not text.strip():
        raise click.UsageError("TEXT is empty. Give the words to look for.")
    with groups.connect(scope) as client:
        answer = client.request("context.explain", given(session=name, text=text, assembly=assembly))
    if scope.as_json:
        output.data(answer)
        return
    meaning, advice = _VERDICTS.get(answer["verdict"], ("", "Read the session:"))
    output.say(f"{answer['verdict']}: {meaning}\n")
    for evidence in answer["evidence"]:
        output.say(output.one_line(f"{evidence['element']} ({evidence['tier']}): {evidence['reason']}"))
        if "excerpt" in evidence:
            output.say(f'  "{output.one_line(evidence["excerpt"])}"')
        output.say()
    flags = []
    if "assembly" in answer and answer["verdict"] not in ("never_written", "transient_only"):
        flags = ["--assembly", answer["assembly"]]
    output.say(f"{advice}\n  {scope.command('sessions show', name, flags=flags)}")


@sessions.command()
@click.argument("name")
@scoped
def compact(scope: CommandScope, name: str) -> None:
    """Summarise a session's finished milestones now. The originals stay."""
    with groups.connect(scope) as client:
        done = client.request("sessions.compact", {"session": name})
    if scope.as_json:
        output.data(done)
    elif done["after"] == done["before"]:
        output.say(f"Nothing to compact: the view stays at {output.count(done['after'], 'token')}.")
    else:
        milestones = output.count(len(done["milestones"]), "milestone")
        output.say(f"The view went from {done['before']:,} to {done['after']:,} tokens, with {milestones}.")
    if "warning" in done:
        output.note(f"Warning: {done['warning']['message']}")


@sessions.command()
@click.argument("name")
@scoped
def delete(scope: CommandScope, name: str) -> None:
    """Erase a session's messages, state and assemblies. Its forks stay."""
    with groups.connect(scope) as client:
        deleted = client.session(name).delete()
    if not deleted:
        raise NotFound(f"There is no session '{name}'. To list them: {scope.command('sessions')}")
    if scope.as_json:
        output.data({"deleted": True})
    else:
        output.say(f"Deleted session '{name}'.")
