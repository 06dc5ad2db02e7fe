"""`warmline init` and `warmline check`: write a config, and judge one, without launching anything."""

from __future__ import annotations

import shlex
from pathlib import Path

import click

from warmline.base.errors import BadFile, Conflict
from warmline.cli import options, output
from warmline.config.globs import dead_globs
from warmline.config.load import describe_dead, load, warnings
from warmline.dispatch.idle_rules import idle_in_config
from warmline.upstream.openapi.checking import check_documents

STARTER = """\
# Warmline's config. Every key is optional, and relative paths start at this file.
# After a change, `warmline check` validates it and `warmline reload` applies it.
servers:
  files:                          # its tools are files__read, files__glob, files__grep, ...
    python: warmline_tools.files
    args: [.]                     # it cannot leave this folder, or touch this file or .env

  # git:                          # any MCP server over stdio
  #   command: mcp-server-git
  #   args: [--repository, .]

  # crm:                          # any MCP server over WebSocket
  #   url: ws://127.0.0.1:9001
  #   headers: {Authorization: "Bearer ${CRM_TOKEN}"}
  #   tools:                      # a ttl memoizes a read, which can then miss outside changes for that long
  #     list_countries: {effect: read, ttl: 5m}
"""


@click.command()
@click.option(
    "-c",
    "--config",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Where to write it. Default: ./warmline.yaml.",
)
def init(config: Path | None) -> None:
    """Write a starter config. An existing file is never touched."""
    path = config or Path("warmline.yaml")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(STARTER)
    except FileExistsError as error:
        raise Conflict(f"{path} already exists. Edit it, or name another file with -c.") from error
    option = f" -c {shlex.quote(str(config))}" if config else ""
    output.say(f"Wrote {path}. Try:")
    output.say(f"  warmline tools{option}")
    output.say(f"  warmline call{option} files__glob 'pattern=*'")


@click.command()
@options.config
@options.json
def check(config: Path | None, as_json: bool) -> None:
    """Validate the config, launching nothing."""
    loaded = load(config)
    if not loaded.path.exists():
        raise BadFile(
            f"There is no warmline.yaml here or above, and no {loaded.path}. `warmline init` writes one."
        )
    if dead := describe_dead(loaded, [*dead_globs(loaded.settings), *idle_in_config(loaded.settings)]):
        raise BadFile("\n".join(dead))
    servers = list(loaded.settings.servers)
    found = [*warnings(loaded), *check_documents(loaded)]
    if as_json:
        output.data({"config": str(loaded.path), "servers": servers, "warnings": found})
        return
    for warning in found:
        output.note(f"Warning: {warning}")
    summary = output.count(len(servers), "server")
    if servers:
        summary += f" ({', '.join(servers)})"
    output.say(f"{loaded.path} is valid: {summary}.")
