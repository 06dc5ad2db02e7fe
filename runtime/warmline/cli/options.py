"""The options that commands share, so that each is spelled and explained once."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import click

from warmline.base import values
from warmline.base.errors import InvalidRequest

config = click.option(
    "-c",
    "--config",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="The config. Default: $WARMLINE_CONFIG, the nearest warmline.yaml, then your config folder.",
)
json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
namespace = click.option("--namespace", metavar="NAME", help="The namespace to work in.")
session = click.option("--session", metavar="ID", help="The session that the calls belong to.")
max_tokens = click.option(
    "--max-tokens", type=click.IntRange(min=1), metavar="N", help="Cut the value down to about N tokens."
)


@dataclass(frozen=True)
class CommandScope:
    """The options that say which daemon and namespace a command is about, and how it prints."""

    config: Path | None
    namespace: str | None
    as_json: bool

    def command(self, name: str, *arguments: str, flags: Sequence[str] = ()) -> str:
        """A line to paste into a shell, which reaches the same daemon and namespace."""
        named = list(flags)
        if self.config is not None:
            named += ["-c", str(self.config)]
        if self.namespace is not None:
            named += ["--namespace", self.namespace]
        words = [*arguments, *named]
        if any(argument.startswith("-") for argument in arguments):
            words = [*named, "--", *arguments]
        return f"warmline {name} {shlex.join(words)}".rstrip()


def duration(ctx: click.Context, param: click.Parameter, text: str | None) -> float | None:
    """The callback of an option that takes a duration."""
    if text is None:
        return None
    try:
        return values.duration(text)
    except InvalidRequest as error:
        raise click.BadParameter(error.message) from error
