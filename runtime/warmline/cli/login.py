"""`warmline login` and `warmline logout`."""

from __future__ import annotations

import os
import select
import sys
import threading
import webbrowser
from concurrent.futures import Future
from pathlib import Path

import click

from warmline import Client, connect
from warmline.base.errors import InvalidRequest
from warmline.cli import options, output
from warmline.client.results import ServerStatus

_POLL = 0.05


@click.command()
@click.argument("name")
@click.option("--scope", "scopes", multiple=True, metavar="SCOPE", help="Ask for this scope too.")
@click.option("--no-open", is_flag=True, help="Only print the address.")
@options.config
def login(name: str, scopes: tuple[str, ...], no_open: bool, config: Path | None) -> None:
    """Log in to a server that asks for OAuth."""
    with connect(config=config) as client:
        if url := client.login(name, scopes=scopes):
            output.note(f"Log in to '{name}' at this address:")
            click.echo(url)
            output.note("If your browser is on another machine, paste here the address at which it ends up.")
            if not no_open and _has_browser():
                threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
            server = _wait(client, name, config)
        else:
            server = client.status().servers[name]
    if server.error:
        output.note(f"Logged in, but: {server.error}")
        sys.exit(1)
    output.say(f"Logged in to '{name}'.")


@click.command()
@click.argument("name")
@options.config
def logout(name: str, config: Path | None) -> None:
    """Forget a server's login, and revoke its tokens."""
    with connect(config=config) as client:
        ended = client.request("servers.logout", {"name": name})
    if not ended["removed"]:
        output.say(f"There was no login to '{name}'.")
    elif ended["revoked"]:
        output.say(f"Logged out of '{name}'.")
    else:
        output.say(f"Logged out of '{name}'. Its tokens were deleted here, but not revoked at the service.")


def _has_browser() -> bool:
    """With no display Python would start a text browser, which takes over the terminal."""
    return sys.platform == "darwin" or any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")))


def _wait(client: Client, name: str, config: Path | None) -> ServerStatus:
    """Until the browser reaches the daemon, or its address is pasted."""
    ended: Future[ServerStatus] = Future()
    threading.Thread(target=_wait_for_browser, args=(name, config, ended), daemon=True).start()
    while sys.stdin and not ended.done():
        if not select.select([sys.stdin], [], [], _POLL)[0]:
            continue
        # Unbuffered, or a second line would be hidden from `select`.
        with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as stdin:
            line = stdin.readline().decode(errors="replace")
        if not line:
            break
        if line.strip():
            try:
                return client.finish_login(name, line)
            except InvalidRequest as error:
                output.note(error.message)
    return ended.result()


def _wait_for_browser(name: str, config: Path | None, ended: Future[ServerStatus]) -> None:
    try:
        with connect(config=config) as client:
            ended.set_result(client.finish_login(name))
    except Exception as error:
        ended.set_exception(error)
