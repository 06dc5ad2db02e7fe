"""`warmline questions`, `approve` and `decline`: what a person must answer."""

from __future__ import annotations

import time
from collections.abc import Iterator
from pathlib import Path

import click

from warmline import connect
from warmline.base.values import Object, literal
from warmline.cli import options, output, pairs
from warmline.client.request import given

_note = click.option("--note", metavar="TEXT", help="Say why. The caller, and so its model, reads this.")


@click.command()
@click.option(
    "--status",
    type=click.Choice(["open", "accepted", "declined", "all"]),
    default="open",
    help="Which to list. Default: open.",
)
@options.config
@options.namespace
@options.json
def questions(status: str, config: Path | None, namespace: str | None, as_json: bool) -> None:
    """List the calls that wait for a person, in every namespace unless one is named."""
    found = list(_every_question(config, namespace, status))
    if as_json:
        output.data({"questions": found})
        return
    for question in found:
        for line in _lines(question):
            output.say(line)
        output.say("")
    if not found:
        output.say("There are no questions." if status == "all" else f"No question is {status}.")
    elif status == "open":
        scope = options.CommandScope(config, namespace, as_json)
        output.say(f"To answer: {scope.command('approve', 'ID')}, or {scope.command('decline', 'ID')}")


@click.command()
@click.argument("question", metavar="ID")
@click.argument("fields", nargs=-1, metavar="[NAME=VALUE]...")
@_note
@options.config
@options.namespace
@options.json
def approve(
    question: str,
    fields: tuple[str, ...],
    note: str | None,
    config: Path | None,
    namespace: str | None,
    as_json: bool,
) -> None:
    """Let a waiting call go on, once, with exactly the arguments that `warmline questions` shows.

    For a server's request for input, give the fields as for `warmline call`.
    """
    with connect(config=config, namespace=namespace) as client:
        asked = client.request("questions.get", {"question": question})
        content = None
        if fields or asked["kind"] == "input":
            content = pairs.typed(pairs.read(fields, None), lambda: asked.get("schema", {}))
        params = given(question=question, action="accept", content=content, note=note)
        _show_answer(client.request("questions.answer", params), as_json)


@click.command()
@click.argument("question", metavar="ID")
@_note
@options.config
@options.namespace
@options.json
def decline(
    question: str, note: str | None, config: Path | None, namespace: str | None, as_json: bool
) -> None:
    """Refuse a waiting call. It is not sent, and its caller is told so."""
    with connect(config=config, namespace=namespace) as client:
        params = given(question=question, action="decline", note=note)
        _show_answer(client.request("questions.answer", params), as_json)


def _every_question(config: Path | None, namespace: str | None, status: str) -> Iterator[Object]:
    with connect(config=config, namespace=namespace) as client:
        names = [namespace] if namespace else client.request("namespaces.list")["namespaces"]
    for name in names:
        with connect(config=config, namespace=name) as client:
            page: Object = {"next": 0}
            while "next" in page:
                page = client.request("questions.list", {"status": status, "offset": page["next"]})
                yield from (question | {"namespace": name} for question in page["questions"])


def _lines(question: Object) -> Iterator[str]:
    asked = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(question["asked"]))
    yield f"{question['question']}  {question['status']}  {literal(question['tool'])[1:-1]}  asked {asked}"
    for name in (
        "namespace",
        "caller",
        "session",
        "workspace",
        "run",
        "step",
        "message",
        "schema",
        "by",
        "note",
        "content",
    ):
        if name in question and (name, question[name]) != ("namespace", "default"):
            yield f"  {name + ':':<11}{literal(question[name])}"
    yield f"  {'arguments:':<11}{literal(question['args'])}"


def _show_answer(question: Object, as_json: bool) -> None:
    if as_json:
        output.data(question)
    else:
        output.say(f"{question['status'].capitalize()}: {question['tool']} {literal(question['args'])}")
