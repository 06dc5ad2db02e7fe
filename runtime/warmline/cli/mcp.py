"""`warmline mcp`: the gateway over stdio."""

from __future__ import annotations

import sys
from pathlib import Path

import click

from warmline.base.caller import unnamed_session
from warmline.base.locate import locate
from warmline.base.workspace import current_folder
from warmline.cli import options
from warmline.client.relay import Relay
from warmline.client.request import given


@click.command()
@click.option("--server", metavar="NAME", help="Serve only this server, under its own tool names.")
@click.option("--owner", metavar="NAME", help="The person on whose behalf the client acts.")
@click.option(
    "--workspace",
    type=click.Path(exists=True, file_okay=False, resolve_path=True),
    metavar="DIR",
    help="The client's project. Default: its first root, else the current folder.",
)
@options.session
@options.config
@options.namespace
def mcp(
    server: str | None,
    owner: str | None,
    workspace: str | None,
    session: str | None,
    config: Path | None,
    namespace: str | None,
) -> None:
    """Serve the daemon's tools to an MCP client over stdio.

    Any number of these share one daemon and one set of servers.
    """
    attach = given(server=server, owner=owner, session=session or unnamed_session(), namespace=namespace)
    attach |= given(workspace=workspace or current_folder(), follow_roots=workspace is None)
    Relay(locate(config), attach, sys.stdin.fileno(), sys.stdout.buffer).run()
