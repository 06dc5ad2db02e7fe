"""`warmline tools` and `warmline call`."""

from __future__ import annotations

import json
from glob import escape
from pathlib import Path

import click

from warmline import Client, InputRequired, connect
from warmline.base import values
from warmline.base.errors import UnknownTool, did_you_mean
from warmline.base.values import Object
from warmline.cli import options, output, pairs


@click.command()
@click.argument("glob", required=False)
@click.option(
    "--advice", is_flag=True, help="List the reads that a ttl would have spared, with the YAML for it."
)
@options.config
@options.namespace
@options.json
def tools(glob: str | None, advice: bool, config: Path | None, namespace: str | None, as_json: bool) -> None:
    """List the tools, or those that match GLOB.

    A single match is shown in full, with its schemas.
    """
    with connect(config=config, namespace=namespace) as client:
        if advice:
            _advise(client.request("tools.usage")["tools"], glob or "*", as_json)
            return
        every = _listing(client)
        servers = client.status().servers
    for name, server in servers.items():
        if server.state == "down":
            output.note(f"Server '{name}' is down. {server.error or ''}".strip())
        elif server.state == "needs_login":
            output.note(server.error or "")
    found = [tool for tool in every if glob is None or values.matches(tool["name"], (glob, f"{glob}__*"))]
    if as_json:
        output.data({"tools": found})
    elif glob is not None and not found:
        hint = did_you_mean(glob, [tool["name"] for tool in every]) or " `warmline tools` lists them all."
        raise UnknownTool(f"No tool matches '{glob}'.{hint}")
    elif glob is not None and len(found) == 1:
        _describe(found[0])
    elif found:
        output.table([[tool["name"], tool["effect"], _first_paragraph(tool)] for tool in found])
    elif not servers:
        output.note("There are no servers. `warmline init` writes a config that has one.")


def _advise(used: list[Object], glob: str, as_json: bool) -> None:
    advised = [
        tool for tool in used if "advice" in tool and values.matches(tool["name"], (glob, f"{glob}__*"))
    ]
    advised.sort(key=lambda tool: -tool["advice"]["saved"])
    if as_json:
        output.data({"tools": advised})
        return
    if not advised:
        output.note(
            "No advice yet. Since the daemon started, no read without a ttl has kept giving one answer."
        )
        return
    rules: dict[str, list[str]] = {}
    for tool in advised:
        advice = tool["advice"]
        ttl = advice["ttl"]
        output.say(
            f"# {tool['name']}: a ttl of {ttl} would have spared "
            f"{advice['repeats']:,} of {tool['calls']:,} calls, and {advice['saved']:.3g} s."
        )
        rules.setdefault(tool["server"], []).append(
            f"      {json.dumps(escape(tool['own_name']))}: {{ttl: {ttl}}}"
        )
    output.say(
        "# None of those answers changed. A change made outside Warmline would go unseen for up to the ttl."
    )
    output.say("# If that is acceptable, merge this into the config and run `warmline reload`.")
    output.say("servers:")
    for server, lines in rules.items():
        for line in (f"  {json.dumps(server)}:", "    tools:", *lines):
            output.say(line)


def _listing(client: Client) -> list[Object]:
    page = client.request("tools.list")
    found: list[Object] = page["tools"]
    while page.get("next") is not None:
        page = client.request("tools.list", {"offset": page["next"]})
        found += page["tools"]
    return found


def _first_paragraph(tool: Object) -> str:
    return (tool.get("description") or "").strip().partition("\n\n")[0]


def _describe(tool: Object) -> None:
    output.say(f"{tool['name']} ({tool['effect']})")
    if tool.get("description"):
        output.say(f"\n{tool['description'].strip()}")
    for title, key in (("Arguments", "input_schema"), ("Result", "output_schema")):
        if tool.get(key) is not None:
            output.say(f"\n{title}:")
            output.data(tool[key])


@click.command()
@click.argument("tool")
@click.argument("arguments", nargs=-1, metavar="[k=v]...")
@click.option("--args", "whole", metavar="JSON", help="The arguments as one JSON object, or @FILE.")
@click.option("--fresh", is_flag=True, help="Ask the server even if the memo has the answer.")
@click.option("--timeout", callback=options.duration, metavar="TIME", help="The deadline, such as 30s.")
@click.option("--key", metavar="KEY", help="Make the call once: the same key again gives its outcome.")
@click.option("--select", metavar="PATH", help="Print only the part at this JMESPath.")
@options.max_tokens
@options.session
@options.config
@options.namespace
@options.json
def call(
    tool: str,
    arguments: tuple[str, ...],
    whole: str | None,
    fresh: bool,
    timeout: float | None,
    key: str | None,
    select: str | None,
    max_tokens: int | None,
    session: str | None,
    config: Path | None,
    namespace: str | None,
    as_json: bool,
) -> None:
    """Call a tool and print its value.

    \b
    k=v       text where the tool wants a string, otherwise JSON
    k:=JSON   exactly that JSON
    k@FILE    the text of a file; k@- reads standard input
    """
    given = pairs.read(arguments, whole)
    scope = options.CommandScope(config, namespace, as_json)
    with connect(config=config, namespace=namespace) as client:
        args = pairs.typed(given, lambda: _schema(client, tool))
        params = {"tool": tool, "args": args, "fresh": fresh, "timeout": timeout, "session": session}
        params |= {"key": key, "select": select, "max_tokens": max_tokens}
        try:
            result = _call_when_approved(client, {k: v for k, v in params.items() if v is not None}, scope)
        except KeyboardInterrupt:
            output.note("\nCancelled. A write that was already sent may still take effect.")
            raise
    if as_json:
        output.data(result)
        return
    if warning := result.get("warning"):
        output.note(f"Warning: {warning['message']}")
    if result.get("content") not in (None, result["value"]):
        output.note("The reply holds more than this value. --json shows all of it.")
    if handle := result.get("handle"):
        command = scope.command("results", handle)
        output.note(f"This is a part. For the whole value, or with --path another part: {command}")
    output.value(result["value"])


def _call_when_approved(client: Client, params: Object, scope: options.CommandScope) -> Object:
    while True:
        try:
            result: Object = client.request("tools.call", params | {"wait": False})
            return result
        except InputRequired as error:
            if "question" not in error.data:
                raise
            question = error.data["question"]
        output.note(f"Waiting for a person to run: {scope.command('approve', question)}")
        client.questions.get(question, wait=True)


def _schema(client: Client, name: str) -> Object:
    # An unknown tool is for the daemon to explain.
    return next((tool.input_schema or {} for tool in client.tools() if tool.name == name), {})
