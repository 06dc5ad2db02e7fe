"""`${VAR}` in the values of a config."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping

from warmline.base import workspace
from warmline.base.errors import InvalidRequest

_REFERENCE = re.compile(r"\$\$\{|\$\{(?:([A-Za-z_][A-Za-z0-9_]*)(?::-((?:(?!\$\{)[^}])*))?\})?")


def expand(
    text: str,
    used: dict[str, str] | None = None,
    environment: Mapping[str, str] = os.environ,
    defer: Callable[[str, str | None], str] | None = None,
) -> str:
    """Replace `${VAR}`, `${VAR:-default}` and `$${`, noting in `used` what each variable gave.

    As in a shell, the default also stands in for an empty variable, and what a variable holds is
    never expanded again. Raises InvalidRequest, whose message quotes no value. With `defer`, a variable
    becomes what that makes of its name and its value, if it has one.
    """

    def replace(match: re.Match[str]) -> str:
        name, default = match.groups()
        if match[0] == "$${":
            return "${"
        if name is None:
            raise InvalidRequest(
                "'${' does not begin a variable. Write ${NAME}, ${NAME:-default}, or $${ for a literal ${."
            )
        value = environment.get(name)
        if not value and default is not None:
            value = default
        if value is None and name in workspace.VARIABLES:
            raise InvalidRequest(f"${{{name}}} is only for a server with `isolate: workspace`. Add that.")
        if value is not None and used is not None:
            used[name] = value
        if defer and name not in workspace.VARIABLES:
            return defer(name, value)
        if value is None:
            raise InvalidRequest(
                f"The environment variable {name} is not set. Set it, or write ${{{name}:-default}}."
            )
        return value

    return _REFERENCE.sub(replace, text) if "${" in text else text
