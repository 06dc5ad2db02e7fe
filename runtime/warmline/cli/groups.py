"""What `runs` and `sessions` share: options on either side of the subcommand, and a list by default."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar, cast

import click
from click.core import ParameterSource

import warmline
from warmline.base.values import Object
from warmline.cli import options, output
from warmline.cli.options import CommandScope

T = TypeVar("T")

_PAGE = 1000
_NAMESPACES_SHOWN = 10

limit = click.option(
    "-n", "--limit", type=click.IntRange(min=1), default=20, metavar="N", help="How many. Default: 20."
)


def scoped(command: Callable[..., None]) -> Callable[..., None]:
    """Pass the command a `CommandScope`, whose options may come before or after the subcommand."""

    @options.config
    @options.namespace
    @options.json
    @wraps(command)
    def with_scope(config: Path | None, namespace: str | None, as_json: bool, **rest: Any) -> None:
        context = click.get_current_context()
        outer = context.find_object(CommandScope) or CommandScope(None, None, False)
        if namespace is None:
            namespace = outer.namespace
        context.obj = CommandScope(config or outer.config, namespace, as_json or outer.as_json)
        command(context.obj, **rest)

    return with_scope


def option_value(name: str, value: T) -> T:
    """The value of a subcommand's option or, if it was not given there, the group's."""
    context = click.get_current_context()
    if context.parent and context.get_parameter_source(name) is ParameterSource.DEFAULT:
        return cast("T", context.parent.params[name])
    return value


def connect(scope: CommandScope) -> warmline.Client:
    return warmline.connect(config=scope.config, namespace=scope.namespace)


def note_none(scope: CommandScope, things: str) -> None:
    """Say that a list is empty, and where else to look if the daemon has other namespaces."""
    with connect(scope) as client:
        namespaces = client.request("namespaces.list")["namespaces"]
    if len(namespaces) == 1:
        output.note(f"No {things}.")
        return
    names = ", ".join(map(output.one_line, namespaces[:_NAMESPACES_SHOWN]))
    if len(namespaces) > _NAMESPACES_SHOWN:
        names += f" and {len(namespaces) - _NAMESPACES_SHOWN} more"
    output.note(f"No {things} in this namespace. Choose one with --namespace: {names}.")


def list_up_to(scope: CommandScope, things: str, params: Object, limit: int) -> Object:
    """The first `limit` runs or sessions as one page, which has `next` if there are more."""
    page: Object = {things: [], "next": 0}
    with connect(scope) as client:
        while "next" in page and len(page[things]) < limit:
            wanted = min(limit - len(page[things]), _PAGE)
            more = client.request(f"{things}.list", params | {"limit": wanted, "offset": page["next"]})
            page = more | {things: page[things] + more[things]}
    return page
