"""The options that commands share, so that each is spelled and explained once."""

from __future__ import annotations

from pathlib import Path

import click

from warmline import values
from warmline.errors import InvalidRequest

config = click.option(
    "-c",
    "--config",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="The config. Default: $WARMLINE_CONFIG, ./warmline.yaml, then your config folder.",
)
json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
namespace = click.option("--namespace", metavar="NAME", help="The namespace to work in.")
session = click.option("--session", metavar="ID", help="The session that the calls belong to.")


def duration(ctx: click.Context, param: click.Parameter, text: str | None) -> float | None:
    """The callback of an option that takes a duration."""
    try:
        return None if text is None else values.duration(text)
    except InvalidRequest as error:
        raise click.BadParameter(error.message) from error
