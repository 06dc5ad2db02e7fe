"""The commands that start, stop and look at the daemon."""

from __future__ import annotations

import os
import re
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import click

from warmline import Client, connect
from warmline.base.errors import BadFile, InvalidRequest
from warmline.base.locate import locate
from warmline.base.values import Object
from warmline.cli import options, output
from warmline.client import process
from warmline.client.results import ServerStatus

_NOT_TEXT = re.compile("[\ud800-\udfff]")


@click.command()
@options.config
@click.option("--replace", is_flag=True, help="First stop the daemon that is running, if there is one.")
def serve(config: Path | None, replace: bool) -> None:
    """Run the daemon in the foreground, logging to the terminal."""
    from warmline.config.load import load
    from warmline.daemon import main

    with ExitStack() as stack:
        if replace:
            load(config)  # A bad config must not cost the daemon that works.
            stack.enter_context(process.replacing(locate(config)))
        sys.exit(main.serve(config, terminal=True))


@click.command()
@options.config
@options.json
def start(config: Path | None, as_json: bool) -> None:
    """Start the daemon in the background, and wait until it answers."""
    place = locate(config)
    started = process.start(place)
    pid = process.holder(place)
    if as_json:
        output.data({"started": started, "pid": pid, "socket": str(place.socket)})
    elif started:
        output.say(f"Started: pid {pid}, socket {place.socket}")
    else:
        output.say(f"Already running: pid {pid}, socket {place.socket}")


@click.command()
@options.config
@click.option(
    "--timeout",
    default="60s",
    callback=options.duration,
    metavar="TIME",
    help="How long to wait. Default: 60s.",
)
@options.json
def stop(config: Path | None, timeout: float, as_json: bool) -> None:
    """Let the calls in flight finish, then stop the daemon."""
    stopped = process.stop(locate(config), timeout)
    if as_json:
        output.data({"stopped": stopped})
    elif stopped:
        output.say("Stopped.")
    else:
        output.say("Not running.")


@click.command()
@options.config
@options.json
def status(config: Path | None, as_json: bool) -> None:
    """Show the daemon and its servers. Exits 1 if it is not running."""
    place = locate(config)
    if process.holder(place) is None:
        if as_json:
            output.data({"running": False, "config": str(place.config)})
        else:
            output.say(f"Not running for {place.config}. `warmline start` starts it.")
        sys.exit(1)
    with connect(socket=place.socket) as client:
        report = client.request("status")
    if as_json:
        output.data({"running": True, **report})
    else:
        _describe(report)


def _describe(report: Object) -> None:
    memo = report["memo"]
    servers = report["servers"]
    output.say(f"Warmline {report['version']}, pid {report['pid']}, up {output.duration(report['uptime'])}")
    output.say(f"Config: {report['config']}")
    if url := report.get("url"):
        output.say(f"HTTP: {url}")
    _describe_store(report["durability"])
    if waiting := report["questions"]["open"]:
        output.say(f"Waiting for a person: {output.count(waiting, 'question')}. See `warmline questions`.")
    output.say(f"Memo: hits {memo['hits']:,}, misses {memo['misses']:,}, size {output.size(memo['size'])}\n")
    if not servers:
        output.say("No servers. Add some to the config, then run `warmline reload`.")
        return
    keys = ("state", "tools", "connections", "in_flight", "restarts")
    rows = [[name, *(str(server[key]) for key in keys)] for name, server in servers.items()]
    output.table([["SERVER", "STATE", "TOOLS", "CONNECTIONS", "IN FLIGHT", "RESTARTS"], *rows])
    for server in servers.values():
        if server.get("error"):
            output.say(f"\n{server['error']}")
        elif last := server.get("last_error"):
            output.say(f"\nLast error, at {output.moment(last['at'])}: {last['message']}")
        for warning in server.get("warnings", ()):
            output.say(f"\nWarning: {warning}")


def _describe_store(durability: Object) -> None:
    if "url" in durability:
        output.say(f"Store: {durability['url']}")
    if "error" in durability:
        output.say(f"  Error: {durability['error']}")
    for warning in durability.get("warnings", ()):
        output.say(f"  Warning: {warning}")


@click.command()
@options.config
@options.json
def reload(config: Path | None, as_json: bool) -> None:
    """Apply the config again, with this shell's variables. A bad file changes nothing.

    Waits for the servers that this starts, and exits 1 if one does not come up.
    """
    with connect(config=config) as client:
        try:
            changes = client.request("reload", {"env": _environment()})
        except InvalidRequest as error:
            # The wire has one kind for both, and the only input here is the file.
            raise BadFile(error.message) from error
        if as_json:
            output.data(changes)
        else:
            said = [
                f"{key} {', '.join(changes[key])}" for key in ("added", "changed", "removed") if changes[key]
            ]
            output.say(f"Reloaded: {'; '.join(said) or 'no server changed'}.")
        sys.stdout.flush()
        servers = _wait_for_servers(client, changes["added"] + changes["changed"])
    for server in servers:
        if server.error:
            output.note(server.error.rstrip())
        for warning in server.warnings:
            output.note(f"Warning: {warning}".rstrip())
    if any(server.state == "down" for server in servers):
        sys.exit(1)


def _environment() -> dict[str, str]:
    """Without the variables that are not UTF-8, which the protocol cannot carry."""
    return {name: value for name, value in os.environ.items() if not _NOT_TEXT.search(name + value)}


def _wait_for_servers(client: Client, names: list[str]) -> list[ServerStatus]:
    """Those servers once each is up or has failed, which its `start_timeout` bounds."""
    while True:
        servers = [server for name, server in client.status().servers.items() if name in names]
        if all(server.state != "starting" for server in servers):
            return servers
        time.sleep(0.02)
