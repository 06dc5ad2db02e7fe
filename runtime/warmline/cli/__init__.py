"""The `warmline` command: the table of commands, and how any of them ends."""

from __future__ import annotations

import io
import os
import signal
import sys
from importlib import import_module
from keyword import iskeyword
from typing import Any, NoReturn

import click

from warmline.base.errors import BadFile, InvalidPlan, WarmlineError, did_you_mean
from warmline.base.version import __version__
from warmline.cli import output

__all__ = ["main"]

# Each command and its module, in the order of the help. A module loads only when it is needed.
COMMANDS = {
    "demo": "demo",
    "init": "configure",
    "import": "importing",
    "check": "configure",
    "serve": "lifecycle",
    "start": "lifecycle",
    "stop": "lifecycle",
    "status": "lifecycle",
    "reload": "lifecycle",
    "login": "login",
    "logout": "login",
    "logs": "logs",
    "tools": "tools",
    "call": "tools",
    "results": "results",
    "run": "run",
    "runs": "runs",
    "calls": "calls",
    "questions": "questions",
    "approve": "questions",
    "decline": "questions",
    "sessions": "sessions",
    "memory": "memory",
    "export": "transfer",
    "restore": "transfer",
    "mcp": "mcp",
    "ui": "ui",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = import_module(f"{__name__}.{COMMANDS[cmd_name]}")
        function = f"{cmd_name}_" if iskeyword(cmd_name) else cmd_name
        command: click.Command = getattr(module, function)
        return command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in COMMANDS and not ctx.resilient_parsing:
            ctx.fail(f"No such command {args[0]!r}.{did_you_mean(args[0], COMMANDS)}")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        # Caught here because click would turn both into exit status 1, which means that the work failed.
        try:
            try:
                return super().invoke(ctx)
            finally:
                sys.stdout.flush()
        except BrokenPipeError:
            _exit_by_signal(signal.SIGPIPE)
        except KeyboardInterrupt:
            _exit_by_signal(signal.SIGINT)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="warmline %(version)s")
def _warmline() -> None:
    """Keep an agent's tools warm, and run its calls and plans through one daemon.

    New here? Try `warmline demo`.

    \b
    For completion, add your shell's line to its start-up file:
      eval "$(_WARMLINE_COMPLETE=bash_source warmline)"
      eval "$(_WARMLINE_COMPLETE=zsh_source warmline)"
      _WARMLINE_COMPLETE=fish_source warmline | source
    """


def main() -> None:
    """Run the command line, and exit: 0 on success, 1 if the work failed, 2 on bad usage or a bad file."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        _warmline(prog_name="warmline")
    except (BadFile, InvalidPlan) as error:
        _fail(error.message, 2)
    except WarmlineError as error:
        _fail(error.message, 1)
    except OSError as error:
        if error.filename:
            _fail(f"{error.filename}: {error.strerror}.", 1)
        _fail(str(error), 1)
    except Exception as error:
        if os.environ.get("WARMLINE_TRACEBACK"):
            raise
        _fail(f"A fault in Warmline: {error!r}. Set WARMLINE_TRACEBACK=1 to see where.", 1)


def _fail(message: str, status: int) -> NoReturn:
    output.note(message)
    try:
        sys.stdout.flush()
    except OSError:
        # Python flushes again on the way out, and would report the same full disk with a traceback.
        os._exit(status)
    sys.exit(status)


def _exit_by_signal(number: signal.Signals) -> NoReturn:
    """End as the signal would have, so that a shell's loop or pipeline knows what happened."""
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)
